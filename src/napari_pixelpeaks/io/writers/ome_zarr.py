"""An OME-Zarr label image, in version 0.5 or 0.4 of the specification.

Viewers expect a label image inside an image, and for a standalone label image napari-ome-zarr
writes to the directory two levels above it. So the root group is an image with the same values.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numcodecs
import numpy as np
import zarr
from zarr.codecs import ZstdCodec

from napari_pixelpeaks.io.saved_geometry import GEOMETRY_KEY, serialize_geometry
from napari_pixelpeaks.io.writers.metadata import TIME_SYMBOLS, build_palette
from napari_pixelpeaks.io.writers.pyramid import EncodedTile, TileEncoder, TileLayout, stream_tiles
from napari_pixelpeaks.io.writers.spool import DEFLATE_LEVEL, deflate_tile
from napari_pixelpeaks.raster.geometry import Geometry
from napari_pixelpeaks.raster.labels import LabelRaster
from napari_pixelpeaks.raster.units import LENGTH_SYMBOLS
from napari_pixelpeaks.raster.windows import GRID_AXES

type _Attributes = dict[str, Any]
"""A JSON object in the attributes of a zarr group."""

_ZSTD_LEVEL = 1
_LABEL_IMAGE_NAME = "pixelpeaks"
_LABEL_ARRAY_PREFIX = f"labels/{_LABEL_IMAGE_NAME}/"


class _StoreFormat(NamedTuple):
    """The choices that differ between versions of the specification."""

    version: str
    axes: str
    image_array_prefix: str
    """The path of the root image's arrays, relative to the root group."""

    @property
    def is_zarr_v2(self) -> bool:
        return self.version == "0.4"

    @property
    def array_options(self) -> dict[str, Any]:
        """Keyword arguments for `zarr.Group.create_array`."""
        if self.is_zarr_v2:
            return {
                "compressors": numcodecs.Zlib(DEFLATE_LEVEL),
                "chunk_key_encoding": {"name": "v2", "separator": "/"},
            }
        return {
            "compressors": ZstdCodec(level=_ZSTD_LEVEL),
            "dimension_names": list(self.axes.lower()),
        }

    def wrap_attributes(self, fields: _Attributes) -> _Attributes:
        """Return OME ``fields`` as group attributes. Version 0.5 nests them under "ome"."""
        return fields if self.is_zarr_v2 else {"ome": {"version": self.version, **fields}}


def write_ome_zarr(label_raster: LabelRaster, path: Path) -> None:
    """Write version 0.5 (zarr 3, Zstandard), in which the root image shares the label arrays."""
    # The specification requires time first. The spatial axes keep the order of the image.
    axes = "".join(sorted(label_raster.image.label_axes, key=lambda axis: axis != "T"))
    encode_tile = partial(_compress_tile, transpose=axes.index("X") < axes.index("Y"))
    _write_store(label_raster, path, _StoreFormat("0.5", axes, _LABEL_ARRAY_PREFIX), encode_tile)


def write_ome_zarr_v04(label_raster: LabelRaster, path: Path) -> None:
    """Write version 0.4 for older readers: zarr 2, zlib, TCZYX axes and separate image arrays."""
    _write_store(label_raster, path, _StoreFormat("0.4", "TCZYX", ""), deflate_tile)


def _write_store(
    label_raster: LabelRaster, path: Path, store_format: _StoreFormat, encode_tile: TileEncoder
) -> None:
    """Write the metadata through zarr, and each compressed tile directly to its chunk file."""
    axes = store_format.axes
    layout = TileLayout.create_pyramid(label_raster.labels)
    root = _create_groups(label_raster, path, store_format, len(layout.level_shapes))
    pyramids = [
        [
            root.create_array(
                f"{prefix}{level}",
                shape=_to_axis_order(shape, axes),
                chunks=_to_axis_order((1, 1, *layout.tile_shape), axes),
                dtype=label_raster.labels.dtype,
                fill_value=0,
                **store_format.array_options,
            )
            for level, shape in enumerate(layout.level_shapes)
        ]
        for prefix in {_LABEL_ARRAY_PREFIX, store_format.image_array_prefix}
    ]

    def write_chunk(tile: EncodedTile) -> None:
        chunk_index = _to_axis_order(tile.grid_index, axes, channel_value=0)
        for pyramid in pyramids:
            array = pyramid[tile.level]
            chunk_path = path / array.path / array.metadata.encode_chunk_key(chunk_index)
            chunk_path.parent.mkdir(parents=True, exist_ok=True)
            chunk_path.write_bytes(tile.data)

    stream_tiles(label_raster.labels, layout, encode_tile, write_chunk)


def _to_axis_order[T](
    values: Sequence[T], axes: str, channel_value: int = 1
) -> tuple[T | int, ...]:
    """Reorder TZYX ``values`` to ``axes``, with ``channel_value`` for the C axis."""
    return tuple(channel_value if axis == "C" else values[GRID_AXES.index(axis)] for axis in axes)


def _compress_tile(tile: np.ndarray, transpose: bool) -> bytes:
    raw_bytes = tile.tobytes(order="F" if transpose else "C")
    return bytes(imagecodecs.zstd_encode(raw_bytes, level=_ZSTD_LEVEL))


def _create_groups(
    label_raster: LabelRaster, path: Path, store_format: _StoreFormat, level_count: int
) -> zarr.Group:
    """Create the root image group, its "labels" group and the label image. Return the root."""
    geometry, axes = label_raster.image.geometry, store_format.axes
    version_field = {"version": store_format.version}

    def build_image_attributes(array_prefix: str, fields: _Attributes) -> _Attributes:
        multiscale = {
            **(version_field if store_format.is_zarr_v2 else {}),
            "name": _LABEL_IMAGE_NAME,
            "type": "nearest",
            "axes": [_build_axis_metadata(axis, geometry) for axis in axes],
            "datasets": [
                _build_dataset_metadata(array_prefix, level, axes, geometry)
                for level in range(level_count)
            ],
        }
        ome_attributes = store_format.wrap_attributes({"multiscales": [multiscale], **fields})
        return ome_attributes | _build_custom_attributes(label_raster)

    root = zarr.create_group(
        path,
        zarr_format=2 if store_format.is_zarr_v2 else 3,
        attributes=build_image_attributes(
            store_format.image_array_prefix, _build_display_metadata(label_raster)
        ),
    )
    labels_group = root.create_group(
        "labels", attributes=store_format.wrap_attributes({"labels": [_LABEL_IMAGE_NAME]})
    )
    legend = {"image-label": version_field | _build_legend_metadata(label_raster)}
    labels_group.create_group(_LABEL_IMAGE_NAME, attributes=build_image_attributes("", legend))
    return root


def _build_custom_attributes(label_raster: LabelRaster) -> _Attributes:
    """Return the provenance and georeferencing, for which OME-Zarr has no fields."""
    geometry = label_raster.image.geometry
    attributes: _Attributes = {
        "pixelpeaks": dict(label_raster.provenance),
        GEOMETRY_KEY: serialize_geometry(label_raster.image),
    }
    if geometry.transform or geometry.control_points:
        attributes["georeferencing"] = {
            "crs": geometry.crs,
            "transform": geometry.transform,
            "control_points": geometry.control_points,
        }
    return attributes


def _build_display_metadata(label_raster: LabelRaster) -> _Attributes:
    """Return contrast limits, without which the root image displays small codes as nearly black."""
    if not label_raster.classes:
        return {}
    max_code = max(info.code for info in label_raster.classes)
    limits = {"min": 0, "max": max_code, "start": 0, "end": max_code}
    return {"omero": {"channels": [{"label": "class number", "color": "FFFFFF", "window": limits}]}}


def _build_legend_metadata(label_raster: LabelRaster) -> _Attributes:
    classes = label_raster.classes
    if not classes:
        return {}
    palette = build_palette(classes)
    return {
        "colors": [
            {"label-value": info.code, "rgba": palette[info.code].tolist()} for info in classes
        ],
        "properties": [{"label-value": info.code, "name": info.name} for info in classes],
    }


def _build_axis_metadata(axis: str, geometry: Geometry) -> _Attributes:
    if axis == "C":
        return {"name": "c", "type": "channel"}
    axis_type, unit = ("time", geometry.time_unit) if axis == "T" else ("space", geometry.unit)
    metadata: _Attributes = {"name": axis.lower(), "type": axis_type}
    is_stated = axis != "Z" or not geometry.is_z_step_assumed
    if is_stated and (unit in LENGTH_SYMBOLS or unit in TIME_SYMBOLS):
        metadata["unit"] = unit
    return metadata


def _build_dataset_metadata(
    array_prefix: str, level: int, axes: str, geometry: Geometry
) -> _Attributes:
    spacing_t, spacing_z, spacing_y, spacing_x = map(float, geometry.spacing)
    scale = (spacing_t, spacing_z, spacing_y * 2**level, spacing_x * 2**level)
    # Subsampling keeps the first pixel, so every level has the same translation.
    translation = _compute_translation(geometry)
    return {
        "path": f"{array_prefix}{level}",
        "coordinateTransformations": [
            {"type": "scale", "scale": _to_axis_order(scale, axes)},
            {
                "type": "translation",
                "translation": _to_axis_order(translation, axes, channel_value=0),
            },
        ],
    }


def _compute_translation(geometry: Geometry) -> tuple[float, ...]:
    """Return the TZYX world coordinates of the center of the first pixel."""
    t, z, y, x = geometry.to_world_coordinates(np.zeros((1, 4)))[0].tolist()
    # A scale cannot be negative, so on a north-up map y is the negated northing.
    is_north_up = geometry.map_matrix is not None and geometry.map_matrix[1, 1] < 0
    return t, z, -y if is_north_up else y, x
