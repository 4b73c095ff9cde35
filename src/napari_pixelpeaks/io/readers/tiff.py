"""Read microscopy, whole-slide and generic TIFF files. GeoTIFF is delegated to GDAL."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPageSeries

from napari_pixelpeaks.io.readers.ome_multifile import list_linked_files
from napari_pixelpeaks.io.readers.tiff_arrays import TiffArray, create_tiff_array
from napari_pixelpeaks.io.readers.tiff_files import ALL_SERIES, get_series_level, open_tiff
from napari_pixelpeaks.io.readers.tiff_vendors import (
    is_associated_image,
    is_microscopy_series,
    parse_series_metadata,
)
from napari_pixelpeaks.io.saved_geometry import GEOMETRY_KEY, restore_geometry
from napari_pixelpeaks.io.source_selection import SceneSelector, select_scene
from napari_pixelpeaks.raster.array_views import (
    AxisSampling,
    PaletteArray,
    ResampledArray,
    TransposedArray,
)
from napari_pixelpeaks.raster.axes import build_image, select_retained_axes
from napari_pixelpeaks.raster.image import ArrayLike, Image
from napari_pixelpeaks.raster.metadata import (
    RGBA_BAND_NAMES,
    detect_alpha_band,
    make_unique_band_names,
)

_GEOTIFF_TAGS = ("GeoKeyDirectoryTag", "ModelTiepointTag", "ModelTransformationTag")
_GDAL_TAGS = ("GDAL_NODATA", "GDAL_METADATA")
_WORLD_FILE_SUFFIXES = (".tfw", ".tifw", ".tiffw", ".wld")
_GDAL_SIDECAR_SUFFIXES = (".aux.xml", ".msk", ".ovr")
_LSM_POSITION_AXES = "MP"  # mosaic tiles and stage positions


def read_tiff(path: str, scene: SceneSelector) -> Image:
    """Read one scene: a series, or one stage position of a series."""
    with open_tiff(path) as tiff:
        if not _requires_gdal(tiff, Path(path)):
            return _read_scene(tiff, _select_tiff_scene(tiff, path, scene))
    from napari_pixelpeaks.io.readers.gdal import read_gdal  # rasterio is slow to import

    return read_gdal(path, scene)


def read_own_entries(tiff: TiffFile) -> dict[str, str]:
    """Return the key-value metadata of an OME-TIFF or ImageJ TIFF, if this package wrote it."""
    # Other programs copy the metadata to files that they derive, such as an RGB rendering.
    if tiff.pages.first.software != "napari-pixelpeaks":
        return {}
    if tiff.is_ome:
        entries = ElementTree.fromstring(tiff.pages.first.description).iterfind(".//{*}M")
        return {entry.attrib["K"]: entry.text or "" for entry in entries}
    lines = (tiff.imagej_metadata or {}).get("Info", "").split("\n")
    return {key: value for key, _, value in (line.partition(" = ") for line in lines)}


class _TiffScene(NamedTuple):
    """The address of a scene in a file."""

    series_index: int
    fixed_indices: Mapping[int, int]
    """The index along each axis of the series that enumerates positions."""


def _requires_gdal(tiff: TiffFile, path: Path) -> bool:
    """Return whether the file has georeferencing, metadata or colors that only GDAL interprets."""
    page = tiff.pages.first
    has_geotiff_tags = any(tag in page.tags for tag in _GEOTIFF_TAGS)
    is_georeferenced = has_geotiff_tags or _has_sidecar(path.with_suffix(""), _WORLD_FILE_SUFFIXES)
    if tiff.is_ome or tiff.is_imagej or tiff.is_svs or tiff.is_qpi:
        # A GIS that georeferences an image preserves the description tag that these flags test.
        return is_georeferenced and _has_single_image(tiff)
    if is_georeferenced or any(tag in page.tags for tag in _GDAL_TAGS):
        return True
    # tifffile converts YCbCr to RGB only as part of JPEG decoding.
    is_ycbcr = page.photometric == PHOTOMETRIC.YCBCR and page.compression != COMPRESSION.JPEG
    return (is_ycbcr or _has_sidecar(path, _GDAL_SIDECAR_SUFFIXES)) and _has_single_image(tiff)


def _has_sidecar(base_path: Path, suffixes: Iterable[str]) -> bool:
    """Return whether `base_path` plus any of `suffixes` exists, in lowercase or uppercase."""
    variants = (variant for suffix in suffixes for variant in (suffix, suffix.upper()))
    return any(Path(f"{base_path}{variant}").exists() for variant in variants)


def _has_single_image(tiff: TiffFile) -> bool:
    """Return whether exactly one page is neither an overview nor a mask."""
    pages = (page.aspage() for page in tiff.pages)
    return sum(not (page.is_reduced or page.is_mask) for page in pages) == 1


def _select_tiff_scene(tiff: TiffFile, path: str, scene: SceneSelector) -> _TiffScene:
    if scene is None and _is_appended_stack(tiff.series):
        return _TiffScene(ALL_SERIES, {})
    scenes: list[_TiffScene] = []
    names = []
    for series_index, series in enumerate(tiff.series):
        if is_associated_image(tiff, series_index):
            continue
        series_name = series.name or f"series {series_index}"
        for fixed_indices in _list_positions(series):
            names.append(f"position {len(scenes)}" if fixed_indices else series_name)
            scenes.append(_TiffScene(series_index, fixed_indices))
    return scenes[select_scene(path, names, scene)]


def _is_appended_stack(all_series: Sequence[TiffPageSeries]) -> bool:
    """Return whether the series are the slices of one stack: tifffile makes one per append."""
    layouts = {
        (series.kind, series.name, series.shape, series.axes, series.dtype, series.keyframe.hash)
        for series in all_series
    }
    if len(all_series) < 2 or len(layouts) > 1:
        return False
    if all_series[0].kind != "shaped" or all_series[0].name:
        return False
    return not any(series.is_pyramidal or series.is_truncated for series in all_series)


def _list_positions(series: TiffPageSeries) -> list[dict[int, int]]:
    """Return the fixed indices of each position in an LSM series, or [{}] for other series."""
    if series.kind != "lsm":
        return [{}]
    axes = [axis for axis, letter in enumerate(series.axes) if letter in _LSM_POSITION_AXES]
    positions = np.ndindex(*(series.shape[axis] for axis in axes))
    return [dict(zip(axes, position, strict=True)) for position in positions]


def _read_scene(tiff: TiffFile, scene: _TiffScene) -> Image:
    """Read a scene with its pyramid, band names, geometry and alpha band."""
    series = get_series_level(tiff, scene.series_index, 0)
    page = series.keyframe
    image, *coarser_levels = (
        _read_level(tiff, scene, level) for level in range(len(series.levels))
    )
    channel_names, geometry = parse_series_metadata(tiff, scene.series_index)
    band_count = image.band_count
    band_names = make_unique_band_names(channel_names, band_count)
    is_rgb = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
    if band_names is None and (is_rgb or isinstance(image.data, PaletteArray)):
        band_names = make_unique_band_names(RGBA_BAND_NAMES[:band_count], band_count)
    files = _list_files(tiff, series)
    image = replace(image, band_names=band_names, geometry=geometry, files=files)
    image = image.with_pyramid(level for level in coarser_levels if level.axes == image.axes)
    image = restore_geometry(image, read_own_entries(tiff).get(GEOMETRY_KEY))
    has_alpha = page.extrasamples in [(EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,)]
    if has_alpha and band_count == page.samplesperpixel:
        return detect_alpha_band(image, band_count - 1)
    return image


def _list_files(tiff: TiffFile, series: TiffPageSeries) -> tuple[str, ...]:
    """Return the files of `series`, and those of the other scenes in its OME-TIFF dataset."""
    pages = series if series.is_multifile else [series.keyframe]
    paths = [page.parent.filehandle.path for page in pages if page is not None]
    if series.kind == "ome" and (ome_xml := tiff.ome_metadata):
        paths += filter(os.path.exists, list_linked_files(tiff.filehandle.path, ome_xml))
    return tuple(dict.fromkeys(paths))


def _read_level(tiff: TiffFile, scene: _TiffScene, level: int) -> Image:
    """Read the pixels and masks of one pyramid level."""
    series = get_series_level(tiff, scene.series_index, level)
    data = create_tiff_array(tiff, scene.series_index, level)
    # E is tifffile's letter for emission wavelength.
    axes = series.axes if "C" in series.axes else series.axes.replace("E", "C")
    masks = _build_coverage_masks(data, axes, scene.fixed_indices)
    page = series.keyframe
    # Microscopy formats use the palette only to tint measured intensities.
    if page.photometric == PHOTOMETRIC.PALETTE and not is_microscopy_series(series):
        colormap = np.asarray(page.colormap)
        palette = colormap >> 8 if colormap.max() > 255 else colormap
        data, axes = PaletteArray(data, palette.astype(np.uint8)), "C" + axes
    return replace(build_image(data, axes, scene.fixed_indices), masks=masks)


def _build_coverage_masks(
    data: ArrayLike, axes: str, fixed_indices: Mapping[int, int]
) -> tuple[ArrayLike, ...]:
    """Return a mask of the tiles stored in any channel, or none if the scanner skipped no tile."""
    if not isinstance(data, TiffArray):
        return ()
    is_stored, chunk_shape = data.get_chunk_presence()
    channel_axes = tuple(axis for axis, letter in enumerate(axes) if letter in "CS")
    is_stored = np.asarray(is_stored.any(channel_axes, keepdims=True))
    if is_stored.all():
        return ()
    mask = ResampledArray(is_stored, data.shape, [AxisSampling(1 / size) for size in chunk_shape])
    image_axes = select_retained_axes(data.shape, axes, fixed_indices)
    mask_axes = [axis for axis in image_axes if axis not in channel_axes]
    return (TransposedArray(mask, mask_axes, fixed_indices),)
