"""Tiled OME-TIFF, with the pyramid levels of each plane in its SubIFDs."""

import itertools
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
import tifffile

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.saved_geometry import GEOMETRY_KEY, serialize_geometry
from napari_pixelpeaks.io.writers.metadata import (
    TIME_SYMBOLS,
    build_legend_entries,
    serialize_provenance,
)
from napari_pixelpeaks.io.writers.pyramid import TileLayout
from napari_pixelpeaks.io.writers.spool import build_tiff_color_options, spool_tiles
from napari_pixelpeaks.raster.geometry import Geometry
from napari_pixelpeaks.raster.labels import LabelRaster
from napari_pixelpeaks.raster.units import LENGTH_SYMBOLS

_OME_NAMESPACE = "http://www.openmicroscopy.org/Schemas/OME/2016-06"


def write_ome_tiff(label_raster: LabelRaster, path: Path) -> None:
    """Write a pyramidal OME-TIFF. uint64 labels are stored as uint32, the widest OME type."""
    labels = label_raster.labels
    if labels.dtype == np.uint64:
        labels = labels.map_blocks(_cast_to_uint32, dtype=np.uint32)
    z_first = label_raster.image.label_axes.startswith("ZT")
    ome_xml = _build_ome_xml(label_raster, labels.dtype, z_first)
    layout = TileLayout.create_pyramid(labels)
    with (
        spool_tiles(labels, layout, path) as spool,
        tifffile.TiffWriter(path, bigtiff=spool.needs_bigtiff, ome=False) as tiff,
    ):
        for level, (frame_count, depth, height, width) in enumerate(layout.level_shapes):
            level_options: dict[str, Any]
            if level == 0:
                level_options = {"description": ome_xml, "subifds": len(layout.level_shapes) - 1}
            else:
                level_options = {"subfiletype": tifffile.FILETYPE.REDUCEDIMAGE}
            tiff.write(
                spool.iter_tiles(level, z_first=z_first),
                shape=(frame_count * depth, height, width),
                dtype=labels.dtype,
                tile=layout.tile_shape,
                compression="zlib",
                metadata=None,
                software="napari-pixelpeaks",
                **level_options,
                **build_tiff_color_options(label_raster),
            )


def _cast_to_uint32(block: np.ndarray) -> np.ndarray:
    if block.max(initial=0) > np.iinfo(np.uint32).max:
        raise InputError("OME-TIFF cannot hold labels above 4,294,967,295. Save them as .ome.zarr.")
    return block.astype(np.uint32)


def _build_ome_xml(label_raster: LabelRaster, dtype: np.dtype, z_first: bool) -> bytes:
    frame_count, depth, height, width = label_raster.labels.shape
    geometry = label_raster.image.geometry
    root = Element("OME", xmlns=_OME_NAMESPACE, Creator="napari-pixelpeaks")
    image = _add_element(root, "Image", ID="Image:0", Name="labels")
    pixels = _add_element(
        image,
        "Pixels",
        ID="Pixels:0",
        Type=dtype.name,
        DimensionOrder="XYCTZ" if z_first else "XYCZT",
        SizeX=width,
        SizeY=height,
        SizeZ=depth,
        SizeC=1,
        SizeT=frame_count,
        **_build_spacing_attributes(geometry, label_raster.image.axes),
    )
    _add_element(pixels, "Channel", ID="Channel:0:0", Name="labels", SamplesPerPixel=1)
    _add_element(pixels, "TiffData", IFD=0, PlaneCount=frame_count * depth)
    _add_plane_positions(pixels, geometry, frame_count, depth)
    _add_element(image, "AnnotationRef", ID="Annotation:0")
    _add_legend(_add_element(root, "StructuredAnnotations"), label_raster)
    # Bio-Formats fails on a character reference such as &#181;, and falls back to plain TIFF.
    return tostring(root, encoding="UTF-8", xml_declaration=True)


def _build_spacing_attributes(geometry: Geometry, axes: str) -> dict[str, object]:
    """Return the pixel size and frame interval with their units, for the calibrated ``axes``."""
    attributes: dict[str, object] = {}
    for axis, spacing in zip("TZYX", geometry.spacing, strict=True):
        if axis == "T":
            name, unit = "TimeIncrement", TIME_SYMBOLS.get(geometry.time_unit or "")
        else:
            name, unit = f"PhysicalSize{axis}", _get_length_unit(geometry)
        is_stated = axis != "Z" or not geometry.is_z_step_assumed
        if axis in axes and is_stated and unit and (spacing != 1 or unit != "pixel"):
            attributes |= {name: spacing, f"{name}Unit": unit}
    return attributes


def _get_length_unit(geometry: Geometry) -> str:
    """Return an OME length unit for any geometry, as OME assumes micrometers if it is omitted."""
    fallback_unit = "pixel" if geometry.area_unit == "pixel" else "reference frame"
    return LENGTH_SYMBOLS.get(geometry.unit or "", fallback_unit)


def _add_plane_positions(pixels: Element, geometry: Geometry, frame_count: int, depth: int) -> None:
    _, origin_z, origin_y, origin_x = geometry.origin
    if not (origin_z or origin_y or origin_x):
        return
    units = {f"Position{axis}Unit": _get_length_unit(geometry) for axis in "XYZ"}
    for t, z in itertools.product(range(frame_count), range(depth)):
        _add_element(
            pixels,
            "Plane",
            TheC=0,
            TheT=t,
            TheZ=z,
            PositionX=origin_x,
            PositionY=origin_y,
            PositionZ=origin_z + z * geometry.spacing[1],
            **units,
        )


def _add_legend(annotations: Element, label_raster: LabelRaster) -> None:
    map_annotation = _add_element(annotations, "MapAnnotation", ID="Annotation:0")
    entries = _add_element(map_annotation, "Value")
    for key, text in build_legend_entries(label_raster).items():
        _add_element(entries, "M", K=key).text = text
    _add_element(entries, "M", K="pixelpeaks").text = serialize_provenance(label_raster)
    _add_element(entries, "M", K=GEOMETRY_KEY).text = serialize_geometry(label_raster.image)


def _add_element(parent: Element, tag: str, **attributes: object) -> Element:
    return SubElement(parent, tag, {name: str(value) for name, value in attributes.items()})
