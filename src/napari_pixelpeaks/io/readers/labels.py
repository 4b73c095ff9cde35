"""Recognize a label file that this package wrote, and read its legend and provenance."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, override

import numpy as np

from napari_pixelpeaks.io.saved_geometry import GEOMETRY_KEY, restore_geometry
from napari_pixelpeaks.raster.array_views import PaletteArray, transpose_axes
from napari_pixelpeaks.raster.class_info import ClassInfo
from napari_pixelpeaks.raster.colors import get_palette_color
from napari_pixelpeaks.raster.image import ArrayLike, Image, get_chunk_shape, read_window
from napari_pixelpeaks.raster.labels import get_user_codes
from napari_pixelpeaks.raster.lazy_arrays import PlaneArray, translate_read_errors
from napari_pixelpeaks.raster.windows import Window

_PROVENANCE_KEY = "pixelpeaks"
_ZARR_LABEL_GROUP = "labels/pixelpeaks"

type _Metadata = Mapping[str, Any]
"""The provenance, and the entries "class <code>" and "color <code>" for each class."""


class SavedLabels(NamedTuple):
    """The contents of a label file."""

    image: Image
    """The labels, along the axes that they had when saved."""
    classes: tuple[ClassInfo, ...]
    """Empty if the labels are object ids."""
    provenance: Mapping[str, Any] = {}


def read_saved_labels(image: Image) -> SavedLabels | None:
    """Interpret a newly opened image as labels, if it is a TIFF or OME-Zarr from this package."""
    path = Path(image.files[0] if image.files else "")
    with translate_read_errors(str(path)):
        if path.suffix.lower() in (".tif", ".tiff") and path.is_file():
            metadata = _read_tiff_metadata(path, image.geometry.is_georeferenced)
        elif (path / _ZARR_LABEL_GROUP).is_dir():
            metadata = _read_zarr_metadata(path)
        else:
            return None
    if _PROVENANCE_KEY not in metadata:
        return None
    provenance = metadata[_PROVENANCE_KEY]
    if isinstance(provenance, str):
        provenance = json.loads(provenance)
    labels = image.map_levels(remove_palette).map_levels(_restore_label_axes)
    # A GeoTIFF has no steps along T and Z. Its georeferencing prevails if a GIS has edited it.
    restored = restore_geometry(labels, metadata.get(GEOMETRY_KEY.replace("_", " ")))
    if _has_same_georeferencing(restored, labels):
        labels = restored
    return SavedLabels(labels, _parse_classes(metadata, provenance), provenance)


def remove_palette(image: Image) -> Image:
    """Return the indices of a palette image, which are its classes, in place of their colors."""
    if not isinstance(image.data, PaletteArray):
        return image
    return replace(image, data=image.data.indices, axes=image.label_axes, band_names=None)


def _has_same_georeferencing(first: Image, second: Image) -> bool:
    fields = ("crs", "transform", "control_points")
    return all(getattr(first.geometry, name) == getattr(second.geometry, name) for name in fields)


def _parse_classes(metadata: _Metadata, provenance: Mapping[str, Any]) -> tuple[ClassInfo, ...]:
    codes = sorted(int(key.split()[1]) for key in metadata if re.fullmatch(r"class \d+", key))
    user_codes = get_user_codes(provenance, codes)
    classes = []
    for index, code in enumerate(codes):
        color = metadata.get(f"color {code}") or get_palette_color(index)
        name = metadata[f"class {code}"]
        classes.append(ClassInfo(name, color, code, has_user_code=code in user_codes))
    return tuple(classes)


def _read_tiff_metadata(path: Path, is_georeferenced: bool) -> _Metadata:
    import tifffile

    from napari_pixelpeaks.io.readers.tiff import read_own_entries

    try:
        tiff = tifffile.TiffFile(path)
    except tifffile.TiffFileError:
        return {}
    with tiff:
        # Other programs copy the metadata to files that they derive, such as an RGB rendering.
        if tiff.pages.first.software != "napari-pixelpeaks":
            return {}
        if tiff.is_ome or tiff.is_imagej or not is_georeferenced:
            return read_own_entries(tiff)
    return _read_geotiff_metadata(path)


def _read_geotiff_metadata(path: Path) -> _Metadata:
    import rasterio

    with rasterio.open(path) as dataset:
        tags = {key.lower().replace("_", " "): text for key, text in dataset.tags().items()}
        has_palette = dataset.colorinterp[0] == rasterio.enums.ColorInterp.palette
        palette = dataset.colormap(1) if has_palette else {}
    return tags | {f"color {code}": _format_color(rgba) for code, rgba in palette.items()}


def _read_zarr_metadata(path: Path) -> _Metadata:
    import zarr

    if _PROVENANCE_KEY not in zarr.open_group(path, mode="r").attrs:
        return {}
    metadata: dict[str, Any] = dict(zarr.open_group(path / _ZARR_LABEL_GROUP, mode="r").attrs)
    legend = metadata.get("ome", metadata)["image-label"]
    for row in legend.get("properties", ()):
        metadata[f"class {row['label-value']}"] = row["name"]
    for row in legend.get("colors", ()):
        metadata[f"color {row['label-value']}"] = _format_color(row["rgba"])
    return metadata


def _format_color(rgba: Sequence[int]) -> str:
    return f"#{bytes(rgba[:3]).hex()}"


def _restore_label_axes(image: Image) -> Image:
    """Remove the channel axis that a format added to the labels.

    OME-Zarr 0.4 stores all five axes. A GeoTIFF stores each plane as a band, and the name of the
    last one, such as "labels T=4 Z=2", gives the sizes.
    """
    if "C" not in image.axes:
        return image
    if image.band_count == 1:
        sizes = zip(image.axes, image.shape, strict=True)
        axes = "".join(axis for axis, size in sizes if size > 1 or axis in "YX")
        data = transpose_axes(image.data, image.axes, axes)
    else:
        last_indices = dict(re.findall(r"([TZ])=(\d+)", image.channel_names[-1]))
        axes = "".join(last_indices) + "YX"
        leading_shape = tuple(int(index) + 1 for index in last_indices.values())
        data = _UnflattenedBands(transpose_axes(image.data, image.axes, "CYX"), leading_shape)
    return replace(image, data=data, axes=axes, band_names=None, bands=None)


class _UnflattenedBands(PlaneArray):
    """A lazy view of a CYX array, with its first axis reshaped to ``leading_shape``."""

    def __init__(self, bands: ArrayLike, leading_shape: tuple[int, ...]) -> None:
        self._bands = bands
        self.leading_axis_count = len(leading_shape)
        chunk_shape = get_chunk_shape(bands)
        if chunk_shape:
            chunk_shape = (1,) * len(leading_shape) + chunk_shape[1:]
        super().__init__(leading_shape + bands.shape[1:], bands.dtype, chunk_shape)

    @override
    def read_plane(self, index: tuple[int, ...], window: Window) -> np.ndarray:
        band = int(np.ravel_multi_index(index, self.shape[: self.leading_axis_count]))
        return read_window(self._bands, (slice(band, band + 1), *window))
