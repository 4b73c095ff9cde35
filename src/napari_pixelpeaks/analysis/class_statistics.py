"""Sum the pixel count, the area and the channel values of each label.

A *statistics* array is float64, with a row for each label from 0 and these columns:

- `PIXEL_COUNT_COLUMN`.
- `AREA_COLUMN`, in the square of `Geometry.area_unit`.
- `CHANNEL_COLUMNS`: the sum of each channel's values, then each channel's count of missing values.
  They are 0 for label 0. `compute_channel_means` reads them.

Every column is a plain sum, so the statistics of tiles, frames or clusters merge by addition.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numba
import numpy as np

from napari_pixelpeaks.execution.deferred import defer
from napari_pixelpeaks.execution.graph import strip_data
from napari_pixelpeaks.execution.halo import PixelFunction
from napari_pixelpeaks.execution.map_reduce import map_reduce_pixels, map_reduce_tiles
from napari_pixelpeaks.execution.tiling import compute_tiles
from napari_pixelpeaks.kernels.jit import compile_kernel
from napari_pixelpeaks.kernels.pixel_loads import make_strided_array_type, to_native_dtype
from napari_pixelpeaks.pipeline.predictor import Predictor
from napari_pixelpeaks.raster.ground import compute_pixel_areas
from napari_pixelpeaks.raster.image import ArrayLike, Image, PixelBlock
from napari_pixelpeaks.raster.patches import find_channel_gaps
from napari_pixelpeaks.raster.windows import Window, get_window_shape, to_relative_window

PIXEL_COUNT_COLUMN = 0
AREA_COLUMN = 1
_FIRST_CHANNEL_COLUMN = 2
CHANNEL_COLUMNS = slice(_FIRST_CHANNEL_COLUMN, None)

MEASUREMENT_STAGE = "Measuring classes"

_MAX_PLANAR_CHANNEL_COUNT = 12
"""With more channel planes in one loop, their rows evict each other from the CPU cache."""

type LabelCallback = Callable[[Window, np.ndarray], None]
"""Receives each TZYX window of a pass and its labels, for example to cache them."""

type _FrameStatistics = dict[int, np.ndarray]
"""Statistics by frame index."""


def compute_class_statistics(
    image: Image,
    labels: ArrayLike,
    max_label: int,
    *,
    means: bool = True,
    on_labels: LabelCallback | None = None,
    stage: str = MEASUREMENT_STAGE,
) -> np.ndarray:
    """Return the (frames, max_label + 1, columns) statistics of TZYX ``labels``, in one pass.

    Without ``means``, ``image`` is not read and the result has no channel columns.
    """
    frame_statistics = map_reduce_tiles(
        [labels, image if means else None],
        functools.partial(_measure_tile, max_label, strip_data(image), on_labels),
        _merge_frame_statistics,
        tiles=compute_tiles(image),
        stage=stage,
    )
    return _stack_frames(frame_statistics)


def predict_class_statistics(
    image: Image,
    measurement_image: Image,
    predictor: Predictor,
    max_label: int,
    on_labels: LabelCallback | None = None,
    stage: str = MEASUREMENT_STAGE,
) -> np.ndarray:
    """Return `compute_class_statistics` of the labels that ``predictor`` gives ``image``.

    ``measurement_image`` is ``image`` with any further bands after its channels. If the predictor
    has a local kernel, prediction and measurement share one read of the pixels.
    """
    kernel = predictor.make_local_kernel(image)
    if kernel is None:
        labels = predictor.to_dask(image, "measured")
        return compute_class_statistics(
            measurement_image, labels, max_label, on_labels=on_labels, stage=stage
        )
    # The pixel function is itself deferred, so it is bound in a task.
    predict_and_measure = defer(
        functools.partial,
        _predict_and_measure,
        kernel.pixel_function,
        len(image.channels),
        max_label,
        strip_data(measurement_image),
        on_labels,
    )
    frame_statistics = map_reduce_pixels(
        measurement_image,
        predict_and_measure,
        _merge_frame_statistics,
        halo=kernel.halo,
        stage=stage,
    )
    return _stack_frames(frame_statistics)


def compute_window_statistics(
    labels: np.ndarray, max_label: int, image: Image, values: np.ndarray, window: Window
) -> np.ndarray:
    """Return the statistics of the TZYX ``labels`` and CTZYX ``values`` of one window.

    ``image`` supplies the geometry and the no-data value, and is not read.
    """
    pixel_areas = compute_pixel_areas(image.measurement_geometry, *window[2:])
    is_missing = find_channel_gaps(values, image)
    if is_missing is None:
        sums = _sum_by_label(labels, max_label, values, pixel_areas)
        return np.pad(sums, [(0, 0), (0, len(values))])
    valid_values = np.where(is_missing, values.dtype.type(0), values)
    sums = _sum_by_label(labels, max_label, valid_values, pixel_areas)
    missing_counts = _sum_by_label(labels, max_label, is_missing, pixel_areas)[:, CHANNEL_COLUMNS]
    return np.hstack([sums, missing_counts])


def compute_channel_means(statistics: np.ndarray) -> np.ndarray:
    """Return the (rows, channels) means, with NaN where no pixel has a value in the channel."""
    channel_sums, missing_counts = np.hsplit(statistics[:, CHANNEL_COLUMNS], 2)
    valid_counts = statistics[:, [PIXEL_COUNT_COLUMN]] - missing_counts
    return channel_sums / np.where(valid_counts > 0, valid_counts, np.nan)


def with_unused_bands(image: Image, unused_bands: Sequence[int] = ()) -> Image:
    """Return the image to measure: its channels, then ``unused_bands``, then its other bands.

    Alpha and ancillary bands, such as quality flags, are not measurements and are not added.
    """
    default_bands = replace(image, bands=None).channels
    bands = tuple(dict.fromkeys([*image.channels, *unused_bands, *default_bands]))
    return image if bands == image.channels else image.replace_fields(bands=bands)


def read_tile_values(image: Image | None, tile: Window) -> np.ndarray:
    """Read the CTZYX values of ``tile`` without its masks. For None, return zero channels."""
    if image is None:
        return np.empty((0, *get_window_shape(tile)), np.uint8)
    return replace(image, masks=(), alpha=None, bands=image.channels).read_window(tile).values


def _measure_tile(
    max_label: int,
    metadata: Image,
    on_labels: LabelCallback | None,
    tile: Window,
    labels: ArrayLike,
    channel_source: Image | None,
) -> _FrameStatistics:
    tile_labels = labels[tile]
    if on_labels:
        on_labels(tile, tile_labels)
    values = read_tile_values(channel_source, tile)
    return _measure_frames(tile_labels, max_label, metadata, values, tile)


def _predict_and_measure(
    predict_labels: PixelFunction[np.ndarray],
    model_channel_count: int,
    max_label: int,
    metadata: Image,
    on_labels: LabelCallback | None,
    pixels: PixelBlock,
    padded_window: Window,
    window: Window,
) -> _FrameStatistics:
    """Label ``window`` from the first ``model_channel_count`` channels, and measure them all."""
    model_pixels = pixels._replace(values=pixels.values[:model_channel_count])
    labels = predict_labels(model_pixels, padded_window, window)
    if on_labels:
        on_labels(window, labels)
    values = pixels.values[:, *to_relative_window(window, padded_window)]
    return _measure_frames(labels, max_label, metadata, values, window)


def _measure_frames(
    labels: np.ndarray, max_label: int, metadata: Image, values: np.ndarray, window: Window
) -> _FrameStatistics:
    return {
        frame: compute_window_statistics(
            labels[offset, None], max_label, metadata, values[:, offset, None], window
        )
        for offset, frame in enumerate(range(window[0].start, window[0].stop))
    }


def _merge_frame_statistics(*partial_results: _FrameStatistics) -> _FrameStatistics:
    totals: _FrameStatistics = {}
    for partial_result in partial_results:
        for frame, statistics in partial_result.items():
            totals[frame] = totals.get(frame, 0) + statistics
    return totals


def _stack_frames(frame_statistics: _FrameStatistics) -> np.ndarray:
    return np.stack([frame_statistics[frame] for frame in range(len(frame_statistics))])


def _sum_by_label(
    labels: np.ndarray, max_label: int, values: np.ndarray, pixel_areas: np.ndarray
) -> np.ndarray:
    """Return statistics without the missing-value counts. ``pixel_areas`` has the axes YX."""
    is_planar = values.strides[0] > values.strides[-1]
    if is_planar and len(values) > _MAX_PLANAR_CHANNEL_COUNT:
        channel_groups = np.array_split(values, math.ceil(len(values) / _MAX_PLANAR_CHANNEL_COUNT))
        first_sums, *other_sums = (
            _sum_by_label(labels, max_label, group, pixel_areas) for group in channel_groups
        )
        return np.hstack([first_sums, *(sums[:, CHANNEL_COLUMNS] for sums in other_sums)])
    sums = np.zeros((max_label + 1, _FIRST_CHANNEL_COLUMN + len(values)))
    values = to_native_dtype(values)
    accumulate_plane = _compile_plane_accumulator(values.dtype)
    for t, z in np.ndindex(labels.shape[:2]):
        accumulate_plane(labels[t, z].astype(np.uint32), values[:, t, z], pixel_areas, sums)
    return sums


@functools.cache
def _compile_plane_accumulator(dtype: np.dtype) -> Callable[..., None]:
    """Compile `_accumulate_plane` for values of ``dtype`` in any memory layout."""
    labels_type = make_strided_array_type(np.uint32, 2)
    values_type = make_strided_array_type(dtype, 3)
    areas_type = make_strided_array_type(np.float64, 2)
    signature = (labels_type, values_type, areas_type, numba.float64[:, ::1])
    return compile_kernel(_accumulate_plane, signature)


def _accumulate_plane(
    labels: np.ndarray, values: np.ndarray, pixel_areas: np.ndarray, sums: np.ndarray
) -> None:
    """Add one plane of YX ``labels`` and CYX ``values`` to ``sums``, in place."""
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            label = labels[y, x]
            sums[label, PIXEL_COUNT_COLUMN] += 1
            sums[label, AREA_COLUMN] += pixel_areas[y, x]
            if label:
                for channel in range(len(values)):
                    sums[label, _FIRST_CHANNEL_COLUMN + channel] += values[channel, y, x]
