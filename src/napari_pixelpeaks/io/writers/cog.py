"""Cloud-Optimized GeoTIFF (COG): all image file directories, then the tiles, coarsest level first.

GDAL's COG driver copies a finished GeoTIFF. That doubles the work (see benchmarks/cog.py), in a
second pass that can neither report progress nor be canceled. Here GDAL only encodes the tags,
tifffile writes directories with empty tiles, and the tiles that dask compressed are appended.
"""

import itertools
import math
import os
import struct
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np
import rasterio
import tifffile
from rasterio.control import GroundControlPoint

from napari_pixelpeaks.io.saved_geometry import GEOMETRY_KEY, serialize_geometry
from napari_pixelpeaks.io.writers.metadata import (
    build_palette,
    sanitize_class_names,
    serialize_provenance,
)
from napari_pixelpeaks.io.writers.pyramid import TileLayout
from napari_pixelpeaks.io.writers.spool import TileSpool, build_tiff_color_options, spool_tiles
from napari_pixelpeaks.raster.geometry import Geometry
from napari_pixelpeaks.raster.labels import LabelRaster

type _ExtraTag = tuple[int | str, int | str, int | None, Any, bool]
"""An entry of tifffile's ``extratags``: code, datatype, count, value and "first page only"."""

_GDAL_TAG_CODES = (
    33550,  # ModelPixelScale
    33922,  # ModelTiepoint
    34264,  # ModelTransformation
    34735,  # GeoKeyDirectory
    34736,  # GeoDoubleParams
    34737,  # GeoAsciiParams
    42112,  # GDAL_METADATA
    42113,  # GDAL_NODATA
)

# GDAL recognizes a COG by this text after the header: https://gdal.org/drivers/raster/cog.html
_STRUCTURAL_METADATA = (
    b"LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    b"BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)
_GHOST_AREA = (
    b"GDAL_STRUCTURAL_METADATA_SIZE=%06d bytes\n" % len(_STRUCTURAL_METADATA) + _STRUCTURAL_METADATA
)
_TILE_LEADER_BYTES = 4
_TILE_TRAILER_BYTES = 4


def write_cog(label_raster: LabelRaster, path: Path) -> None:
    """Write a COG with one band per plane, and the legend in an ``.aux.xml`` sidecar file."""
    gdal_tags = _encode_gdal_tags(label_raster, path)
    if label_raster.classes:
        _write_legend_sidecar(label_raster, Path(f"{path}.aux.xml"))
    layout = TileLayout.create_pyramid(label_raster.labels)
    with spool_tiles(label_raster.labels, layout, path) as spool:
        _write_image_file_directories(label_raster, spool, gdal_tags, path)
        _append_tiles(spool, path)


def _count_bands(label_raster: LabelRaster) -> int:
    return math.prod(label_raster.labels.shape[:2])


def _encode_gdal_tags(label_raster: LabelRaster, path: Path) -> list[_ExtraTag]:
    """Have GDAL write a one-pixel GeoTIFF to ``path``, and return its GeoTIFF and GDAL tags.

    GDAL stores what no tag can represent, such as an unusual CRS, in the sidecar file.
    """
    profile = {"width": 1, "height": 1, "count": _count_bands(label_raster), "dtype": "uint8"}
    profile |= _build_georeferencing_options(label_raster.image.geometry)
    class_tags = {
        f"CLASS_{code}": name for code, name in sanitize_class_names(label_raster).items()
    }
    with rasterio.open(path, "w", driver="GTiff", nodata=0, **profile) as template:
        template.update_tags(PIXELPEAKS=serialize_provenance(label_raster), **class_tags)
        template.update_tags(**{GEOMETRY_KEY: serialize_geometry(label_raster.image)})
        template.descriptions = _build_band_descriptions(label_raster)
    with tifffile.TiffFile(path) as tiff:
        return [_to_extra_tag(tag) for tag in tiff.pages.first.tags if tag.code in _GDAL_TAG_CODES]


def _to_extra_tag(tag: tifffile.TiffTag) -> _ExtraTag:
    value: Any
    code, datatype, count, value, first_page_only = tag.astuple()
    if datatype == tifffile.DATATYPE.ASCII:
        # tifffile strips the text and pads it with null bytes, which makes GDAL warn.
        value = value.rstrip(b"\0")
    return code, datatype, count, value, first_page_only


def _build_georeferencing_options(geometry: Geometry) -> dict[str, object]:
    if geometry.transform:
        return {"crs": geometry.crs, "transform": rasterio.Affine(*geometry.transform)}
    control_points = [GroundControlPoint(*point) for point in geometry.control_points]
    return {"crs": geometry.crs or rasterio.CRS(), "gcps": control_points}


def _build_band_descriptions(label_raster: LabelRaster) -> list[str]:
    """Return a description such as "labels T=2" for each plane."""
    indices_per_axis = [
        [f"{axis}={index}" for index in range(size)]
        for axis, size in zip("TZ", label_raster.labels.shape[:2], strict=True)
        if size > 1
    ]
    return [" ".join(("labels", *indices)) for indices in itertools.product(*indices_per_axis)]


def _write_legend_sidecar(label_raster: LabelRaster, sidecar_path: Path) -> None:
    """Add the category names, from which QGIS builds its legend, and for which TIFF has no tag."""
    if sidecar_path.exists():
        root = ElementTree.parse(sidecar_path).getroot()
    else:
        root = Element("PAMDataset")
    names = {0: "no data"} | sanitize_class_names(label_raster)
    # The index of a category is its class code, so unused codes get empty entries.
    categories = Element("CategoryNames")
    for code in range(max(names) + 1):
        SubElement(categories, "Category").text = names.get(code)
    for band_number in range(1, _count_bands(label_raster) + 1):
        band = SubElement(root, "PAMRasterBand", band=str(band_number))
        band.append(categories)
        if band_number == 1:
            _add_color_table(band, build_palette(label_raster.classes))
    sidecar_path.write_bytes(ElementTree.tostring(root, encoding="utf-8"))


def _add_color_table(band: Element, palette: np.ndarray) -> None:
    """Add a compact color table. TIFF's own lists every value of the dtype, and needs one band."""
    SubElement(band, "ColorInterp").text = "Palette"
    table = SubElement(band, "ColorTable")
    for red, green, blue, alpha in palette:
        SubElement(table, "Entry", c1=str(red), c2=str(green), c3=str(blue), c4=str(alpha))


def _write_image_file_directories(
    label_raster: LabelRaster, spool: TileSpool, gdal_tags: list[_ExtraTag], path: Path
) -> None:
    """Write the header and a directory for each pyramid level, with empty tiles."""
    band_count = _count_bands(label_raster)
    color_options: dict[str, Any]
    if band_count > 1:
        color_options = {"photometric": "minisblack", "planarconfig": "separate"}
    else:
        color_options = build_tiff_color_options(label_raster, max_bit_depth=16)
    with tifffile.TiffWriter(path, bigtiff=spool.needs_bigtiff, ome=False) as tiff:
        tiff.filehandle.write(_GHOST_AREA)
        for level, shape in enumerate(spool.layout.level_shapes):
            tiff.write(
                itertools.repeat(b"", spool.get_byte_counts(level).size),
                shape=(band_count, *shape[2:]) if band_count > 1 else shape[2:],
                dtype=label_raster.labels.dtype,
                tile=spool.layout.tile_shape,
                compression="zlib",
                subfiletype=tifffile.FILETYPE.REDUCEDIMAGE if level else None,
                extratags=None if level else gdal_tags,
                metadata=None,
                software="napari-pixelpeaks",
                **color_options,
            )


def _append_tiles(spool: TileSpool, path: Path) -> None:
    """Append each tile with its leader and trailer, and update the offsets in the directories."""
    with tifffile.TiffFile(path, mode="r+") as tiff:
        file = tiff.filehandle
        for level, page in reversed(list(enumerate(tiff.pages))):
            level_offset = file.seek(0, os.SEEK_END)
            for tile in spool.iter_tiles(level):
                file.write(struct.pack("<I", len(tile)) + tile + tile[-_TILE_TRAILER_BYTES:])
            byte_counts = spool.get_byte_counts(level).ravel()
            record_sizes = _TILE_LEADER_BYTES + byte_counts + _TILE_TRAILER_BYTES
            record_offsets = level_offset + np.cumsum(record_sizes) - record_sizes
            tags = page.aspage().tags
            tags["TileOffsets"].overwrite((record_offsets + _TILE_LEADER_BYTES).tolist())
            tags["TileByteCounts"].overwrite(byte_counts.tolist())
