"""Read Zeiss CZI files through czifile, which the ``vendor`` extra installs.

A CZI file is a list of subblocks: separately compressed tiles, each with its position along every
dimension. czifile parses and decodes them, and this module composites those that a window
intersects. As in Zeiss's libCZI, the subblock with the higher mosaic index is drawn on top.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, override
from xml.etree import ElementTree

import numpy as np
from czifile import (
    CziDirectoryEntryDV,
    CziFile,
    CziSegment,
    CziSubBlockDirectorySegmentData,
    CziSubBlockSegmentData,
)

from napari_pixelpeaks.io.source_selection import SceneSelector, select_scene
from napari_pixelpeaks.raster.axes import build_image
from napari_pixelpeaks.raster.geometry import Geometry
from napari_pixelpeaks.raster.image import ArrayLike, Image
from napari_pixelpeaks.raster.lazy_arrays import FileHandlePool, LazyArray
from napari_pixelpeaks.raster.metadata import (
    RGBA_BAND_NAMES,
    build_geometry,
    make_unique_band_names,
)
from napari_pixelpeaks.raster.units import MICROMETERS_PER_METER
from napari_pixelpeaks.raster.windows import (
    Window,
    get_window_shape,
    intersect_windows,
    to_relative_window,
)

_CHUNK_SIDE_PIXELS = 2048
_RGB_SAMPLE_COUNT = 3
_STANDARD_AXES = "TCZYX"
_OTHER_AXES = "BHIRV"  # block, phase, illumination, rotation, view
_NO_SCENE = -1


def read_czi(path: str, scene: SceneSelector) -> Image:
    """Read one scene at full resolution. The tiles of a mosaic are stitched, with gaps masked."""
    handles = FileHandlePool(partial(CziFile, path))
    with handles.acquire_handle() as file:
        entries = _read_directory(file)
        metadata = ElementTree.fromstring(file.metadata())
    scene_entries = _select_scene_entries(path, entries, scene)
    layout = _compute_layout(scene_entries, entries)
    data = _CziArray(path, handles, layout, scene_entries)
    image = build_image(data, layout.axes + "S")

    channels = metadata.findall(".//Image/Dimensions/Channels/Channel")
    channel_names = [channel.get("Name") for channel in channels]
    is_rgb = data.shape[-1] == _RGB_SAMPLE_COUNT
    band_names = RGBA_BAND_NAMES[:_RGB_SAMPLE_COUNT] if is_rgb else channel_names
    return replace(
        image,
        masks=_build_coverage_masks(layout),
        band_names=make_unique_band_names(band_names, image.band_count),
        geometry=_parse_geometry(metadata),
    )


class _SubblockLayout(NamedTuple):
    """The positions of a scene's subblocks, relative to the scene's first pixel."""

    axes: str
    """Ends in YX, and excludes the color samples."""
    shape: tuple[int, ...]
    starts: np.ndarray
    """(subblock, axis) int64, in drawing order."""
    stops: np.ndarray
    """(subblock, axis) int64, exclusive."""

    def find_subblocks(self, window: Window) -> list[tuple[int, Window]]:
        """Return the index and window of each subblock that intersects `window`, in order."""
        starts_before_end = self.starts < [span.stop for span in window]
        stops_after_start = self.stops > [span.start for span in window]
        indices = np.flatnonzero((starts_before_end & stops_after_start).all(axis=1))
        return [(index, self.get_window(index)) for index in indices.tolist()]

    def get_window(self, index: int) -> Window:
        bounds = zip(self.starts[index].tolist(), self.stops[index].tolist(), strict=True)
        return tuple(slice(start, stop) for start, stop in bounds)

    def drop_axis(self, letter: str) -> _SubblockLayout:
        """Return the projection of the layout along one axis."""
        axis = self.axes.index(letter)
        return _SubblockLayout(
            self.axes.replace(letter, ""),
            self.shape[:axis] + self.shape[axis + 1 :],
            np.delete(self.starts, axis, axis=1),
            np.delete(self.stops, axis, axis=1),
        )


class _CziArray(LazyArray):
    """One scene, along the axes of its layout and a last axis of samples. Gaps are 0."""

    def __init__(
        self,
        path: str,
        handles: FileHandlePool,
        layout: _SubblockLayout,
        entries: Sequence[CziDirectoryEntryDV],
    ):
        self._handles, self._layout = handles, layout
        self._file_offsets = np.array([entry.file_position for entry in entries], np.int64)
        pixel_types = {entry.pixel_type for entry in entries}
        dtype = np.result_type(*(pixel_type.dtype for pixel_type in pixel_types))
        # The fourth sample of a BGRA pixel is always opaque.
        is_rgb = any(pixel_type.samples >= _RGB_SAMPLE_COUNT for pixel_type in pixel_types)
        sample_count = _RGB_SAMPLE_COUNT if is_rgb else 1
        chunks = [_CHUNK_SIDE_PIXELS if axis in "YX" else 1 for axis in layout.axes]
        shape = (*layout.shape, sample_count)
        super().__init__(shape, dtype, (*chunks, sample_count), path, cache_chunks=True)

    @override
    def read_window(self, window: Window) -> np.ndarray:
        pixel_window, sample_span = window[:-1], window[-1]
        values = np.zeros((*get_window_shape(pixel_window), self.shape[-1]), self.dtype)
        for index, subblock_window in self._layout.find_subblocks(pixel_window):
            with self._handles.acquire_handle() as file:
                pixels = _decode_subblock(file, int(self._file_offsets[index]), self._layout.axes)
            overlap = intersect_windows(subblock_window, pixel_window)
            pixels = pixels[to_relative_window(overlap, subblock_window)]
            values[to_relative_window(overlap, pixel_window)] = pixels[..., :_RGB_SAMPLE_COUNT]
        return values[..., sample_span]


class _CoverageMask(LazyArray):
    """A boolean array that is true inside any subblock."""

    def __init__(self, layout: _SubblockLayout):
        super().__init__(layout.shape, bool)
        self._layout = layout

    @override
    def read_window(self, window: Window) -> np.ndarray:
        is_covered = np.zeros(get_window_shape(window), bool)
        for _, subblock_window in self._layout.find_subblocks(window):
            overlap = intersect_windows(subblock_window, window)
            is_covered[to_relative_window(overlap, window)] = True
        return is_covered


def _read_directory(file: CziFile) -> list[CziDirectoryEntryDV]:
    """Return the directory entries of all subblocks except the downsampled pyramid levels."""
    # `file.subblock_directory` would return a partial list for an incomplete or multi-file image.
    directory = CziSubBlockDirectorySegmentData(CziSegment(file, file.header.directory_position))
    if any(entry.file_part not in (0, file.header.file_part) for entry in directory.entries):
        raise OSError("it is one part of a multi-file CZI image, which is not supported")
    entries = [entry for entry in directory.entries if entry.stored_size >= entry.size]
    if not entries:
        raise OSError("it contains no subblock at full resolution")
    return entries


def _select_scene_entries(
    path: str, entries: Sequence[CziDirectoryEntryDV], scene: SceneSelector
) -> list[CziDirectoryEntryDV]:
    """Return the entries of `scene` and those that belong to no scene, in drawing order."""
    scene_ids = sorted({entry.scene_index for entry in entries} - {_NO_SCENE}) or [_NO_SCENE]
    scene_names = [f"scene {index}" for index in range(len(scene_ids))]
    scene_id = scene_ids[select_scene(path, scene_names, scene)]
    scene_entries = [entry for entry in entries if entry.scene_index in (scene_id, _NO_SCENE)]
    return sorted(scene_entries, key=lambda entry: entry.mosaic_index)


def _compute_layout(
    scene_entries: Sequence[CziDirectoryEntryDV], file_entries: Sequence[CziDirectoryEntryDV]
) -> _SubblockLayout:
    """Lay out a scene. It spans its own bounding box in YX, and the file's along other axes."""
    file_axes = {axis for entry in file_entries for axis in entry.dims}
    axes = "".join(axis for axis in _OTHER_AXES if axis in file_axes) + _STANDARD_AXES
    starts, stops = _get_subblock_bounds(scene_entries, axes)
    file_starts, file_stops = _get_subblock_bounds(file_entries, axes)
    is_in_plane = [axis in "YX" for axis in axes]
    origin = np.where(is_in_plane, starts.min(axis=0), file_starts.min(axis=0))
    end = np.where(is_in_plane, stops.max(axis=0), file_stops.max(axis=0))
    return _SubblockLayout(axes, tuple((end - origin).tolist()), starts - origin, stops - origin)


def _get_subblock_bounds(
    entries: Sequence[CziDirectoryEntryDV], axes: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return the starts and stops, each (subblock, axis). An absent dimension spans 0 to 1."""
    starts = [_order_by_axes(entry, entry.start, axes, default=0) for entry in entries]
    stops = [_order_by_axes(entry, entry.stop, axes, default=1) for entry in entries]
    return np.array(starts, np.int64), np.array(stops, np.int64)


def _order_by_axes(
    entry: CziDirectoryEntryDV, values: Sequence[int], axes: str, default: int
) -> list[int]:
    """Reorder `values`, which follow the dimensions of `entry`, to follow `axes`."""
    value_by_axis = dict(zip(entry.dims, values, strict=True))
    return [value_by_axis.get(axis, default) for axis in axes]


def _decode_subblock(file: CziFile, file_offset: int, axes: str) -> np.ndarray:
    """Return the pixels of one subblock, along `axes` and a last axis of gray or RGB samples."""
    subblock = CziSubBlockSegmentData(CziSegment(file, file_offset))
    entry = subblock.directory_entry
    # Rows and columns are always stored last, whatever order the entry lists its dimensions in.
    pixels = subblock.data().reshape(_order_by_axes(entry, entry.stored_shape, axes + "S", 1))
    for axis, size in enumerate(_order_by_axes(entry, entry.shape, axes, 1)):
        stored_size = pixels.shape[axis]
        if stored_size != size:  # a supersampled channel, as in PALM: take the nearest pixels
            pixels = pixels.take(np.arange(size) * stored_size // size, axis)
    return pixels


def _build_coverage_masks(layout: _SubblockLayout) -> tuple[ArrayLike, ...]:
    """Return a mask of the pixels in any channel, or none if one subblock fills each plane."""
    layout = layout.drop_axis("C")
    fills_plane = ((layout.stops - layout.starts)[:, -2:] == layout.shape[-2:]).all(axis=1)
    is_plane_filled = np.zeros(layout.shape[:-2], bool)
    for index in np.flatnonzero(fills_plane).tolist():
        is_plane_filled[layout.get_window(index)[:-2]] = True
    if is_plane_filled.all():
        return ()
    return (build_image(_CoverageMask(layout), layout.axes).data,)


def _parse_geometry(metadata: ElementTree.Element) -> Geometry:
    spacing = {
        distance.get("Id", ""): float(distance.findtext("Value") or 0) * MICROMETERS_PER_METER
        for distance in metadata.findall(".//Scaling/Items/Distance")
    }
    spacing["T"] = float(metadata.findtext(".//Dimensions/T/Positions/Interval/Increment") or 0)
    return build_geometry(spacing, "micrometer", "second")
