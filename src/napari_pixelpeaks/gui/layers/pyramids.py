"""Build and cache the multiscale levels that layers display, for images, labels and predictions.

A "phase" is a key of `Result.phases`, or "confidence".
"""

import functools
import math
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple, override

import cachetools
import numpy as np
from numpy.typing import DTypeLike

from napari_pixelpeaks.clustering.classifier import Stage
from napari_pixelpeaks.execution.tiling import compute_tile_chunks
from napari_pixelpeaks.gui.layers.progressive_loading import ProgressiveArray
from napari_pixelpeaks.gui.layers.tile_cache import CachedTileArray
from napari_pixelpeaks.limits import get_limits
from napari_pixelpeaks.pipeline.predict import make_confidence_predictor
from napari_pixelpeaks.pipeline.predictor import Predictor
from napari_pixelpeaks.progress import report_progress
from napari_pixelpeaks.raster.array_views import select_band
from napari_pixelpeaks.raster.image import ArrayLike, Image, from_grid_axes, read_window
from napari_pixelpeaks.raster.lazy_arrays import LazyArray
from napari_pixelpeaks.raster.windows import GRID_AXES, Window, make_full_window
from napari_pixelpeaks.results.preview import make_preview_predictor
from napari_pixelpeaks.results.segmentation_result import Result

_LABEL_TILE_SIDE_PIXELS = 256
_MAX_CACHED_PYRAMID_GROUPS = 6
"""The clusters, the confidence and the cleanup of two results: the displayed one and the next."""

type PyramidLevels = Sequence[ArrayLike]
"""Arrays with the same axes, finest first. The finest returns placeholders only for display."""
type LayerArray = ArrayLike | list[ArrayLike]
"""The `data` of a layer: one array, or the levels of a multiscale layer."""
type TiledLevel = CachedTileArray | ProgressiveArray


class Viewport(NamedTuple):
    """The region of a phase that the canvas displays."""

    phase: str
    level_shape: tuple[int, ...]
    window: Window
    """In the pixels of the displayed level."""


class PyramidCache:
    """A thread-safe LRU cache of the pyramids of results.

    Pyramids are keyed by what determines their values. All class counts and legend edits of one
    fit therefore share a pyramid, and its cached tiles.
    """

    def __init__(self) -> None:
        self._groups: cachetools.LRUCache[Hashable, dict[str, list[TiledLevel]]] = (
            cachetools.LRUCache(_MAX_CACHED_PYRAMID_GROUPS)
        )
        self._lock = threading.Lock()

    def get_levels(self, result: Result, phase: str) -> list[TiledLevel]:
        """Return the pyramid of ``phase``.

        That of "classes" holds cluster ids, which `Result.cluster_codes` maps to class codes.
        """
        if phase == "classes" and not result.has_edited_labels:
            phase = Stage.EXPANDED
        key = _get_pyramid_group_key(result, phase)
        with self._lock:
            group = self._groups.setdefault(key, {})
        if phase not in group:
            group[phase] = _create_phase_pyramid(result, phase)
        return group[phase]

    def prefetch_tiles(
        self, result: Result, phases: Sequence[str], viewport: Viewport | None = None
    ) -> None:
        """Compile the kernels of ``phases``, and cache the tiles that napari will read first.

        Call this on a worker thread. Those tiles are the coarsest level, if it is cheap to compute.
        For a neighborhood model, the phase in ``viewport`` gets only the displayed tiles.
        """
        if viewport and viewport.phase in phases and not result.model.is_pixelwise:
            is_prefetched = self._prefetch_viewport(result, viewport)
            if is_prefetched:
                phases = [
                    phase for phase in phases if phase not in (viewport.phase, Stage.EXPANDED)
                ]
        for phase in phases:
            tiles = _get_tiles(self.get_levels(result, phase)[-1])
            value_count = math.prod(tiles.source.shape) * len(result.image.channels)
            if value_count <= get_limits().max_prefetch_values:
                tiles.read_window(make_full_window(tiles.shape))
            else:  # One pixel is enough to compile the kernels.
                read_window(tiles.source, (slice(0, 1),) * tiles.ndim)
            report_progress("Drawing", 0, 1)

    def _prefetch_viewport(self, result: Result, viewport: Viewport) -> bool:
        """Cache the tiles of ``viewport``, and return whether that was possible.

        It is not if the viewport is of another image, or of a decimated level, whose tiles cost
        many more pixels than they display.
        """
        for level in self.get_levels(result, viewport.phase):
            tiles = _get_tiles(level)
            if tiles.shape == viewport.level_shape and not tiles.is_decimated:
                tiles.read_window(viewport.window)
                return True
        return False


def create_image_pyramid(image: Image, band: int | None = None) -> list[ArrayLike]:
    """Return the stored levels of one ``band`` or of all, then any decimated levels it needs."""
    axes = image.axes if band is None else image.label_axes
    stored_levels = [
        level.data if band is None else select_band(level, band) for level in image.levels
    ]
    decimated_levels = _create_decimated_levels(
        stored_levels[-1], axes, image.levels[-1], get_limits().max_coarsest_image_side
    )
    return [*stored_levels, *_to_progressive_levels(decimated_levels)]


def create_label_pyramid(labels: ArrayLike, image: Image) -> list[TiledLevel]:
    """Return the levels of ``labels``, an array with the label shape of ``image``."""
    finest_level, coarser_levels = _create_tiled_levels([labels], image)
    return [finest_level, *coarser_levels]


def to_layer_array(levels: PyramidLevels) -> LayerArray:
    """Return ``levels`` as layer data. napari would treat a list of one level as an extra axis."""
    return list(levels) if len(levels) > 1 else levels[0]


class _PredictionArray(LazyArray):
    """The predictions for one pyramid level, with its label axes.

    The first read creates the predictor, because a preview predictor has to be trained.
    """

    def __init__(
        self, make_predictor: Callable[[Image], Predictor], level: Image, dtype: DTypeLike
    ) -> None:
        super().__init__(level.label_shape, dtype)
        self._get_predictor = functools.cache(make_predictor)
        self._level = level
        self._lock = threading.Lock()

    @override
    def read_window(self, window: Window) -> np.ndarray:
        with self._lock:
            predictor = self._get_predictor(self._level)
        axes = self._level.label_axes
        spans = dict(zip(axes, window, strict=True))
        grid_window = tuple(spans.get(axis, slice(0, 1)) for axis in GRID_AXES)
        return from_grid_axes(predictor.predict_window(self._level, grid_window), axes)


def _get_pyramid_group_key(result: Result, phase: str) -> Hashable:
    """Return the parts of ``result`` that determine the values of ``phase``."""
    model, image = result.model, result.image
    if phase == "classes" and result.has_edited_labels:
        return result.source.uncleaned, image
    if phase == "confidence":
        return model.output_classifier, image, model.legend.cluster_classes.tobytes()
    if phase == "cleaned":
        return result.source, result.cluster_codes.tobytes(), image
    if model.is_taught and phase != Stage.EXPANDED:  # Annotations do not affect earlier stages.
        return model.classifier, image
    return model.output_classifier, image


def _create_phase_pyramid(result: Result, phase: str) -> list[TiledLevel]:
    image = result.image
    if phase == "classes" and result.has_edited_labels:
        clusters = from_grid_axes(result.source.uncleaned.to_dask(), image.label_axes)
        return create_label_pyramid(clusters, image)
    if phase == "cleaned":
        return create_label_pyramid(result.labels, image)
    return _create_prediction_pyramid(result, phase)


def _create_prediction_pyramid(result: Result, phase: str) -> list[TiledLevel]:
    """Return levels that are each predicted from the matching stored level of the image."""
    is_pixelwise = result.model.is_pixelwise
    dtype = _make_level_predictor(result, phase, result.image).dtype
    # The pyramid would keep the fit in memory, and only a neighborhood model's previews need it.
    retained_result = replace(result, fit=None) if is_pixelwise else result
    make_predictor = functools.partial(_make_level_predictor, retained_result, phase)
    image_levels = result.image.levels
    finest_level, coarser_levels = _create_tiled_levels(
        [_PredictionArray(make_predictor, level, dtype) for level in image_levels], image_levels[-1]
    )
    if is_pixelwise:
        return [finest_level, *coarser_levels]
    # Neighborhood features are too slow to compute for a whole viewport on the GUI thread.
    fallback = coarser_levels[-1].tiles if coarser_levels else None
    return [ProgressiveArray(finest_level, fallback, is_exact=True), *coarser_levels]


def _make_level_predictor(result: Result, phase: str, level: Image) -> Predictor:
    """Return the predictor of "confidence" or of a `Stage`, for one pyramid level of the image."""
    if phase == "confidence":
        return make_confidence_predictor(result.model).for_pyramid_level(result.image, level)
    return make_preview_predictor(result, Stage(phase), level)


def _create_tiled_levels(
    arrays: PyramidLevels, coarsest_image: Image
) -> tuple[CachedTileArray, list[ProgressiveArray]]:
    """Cache ``arrays`` by tile, and add decimated levels below the last, over ``coarsest_image``.

    Returns the finest level, and the coarser levels, which load in the background.
    """
    axes = coarsest_image.label_axes
    tile_shape = [_LABEL_TILE_SIDE_PIXELS if axis in "YX" else 1 for axis in axes]
    finest_level, *coarser_levels = (CachedTileArray(array, tile_shape) for array in arrays)
    coarser_levels += _create_decimated_levels(
        arrays[-1], axes, coarsest_image, get_limits().max_coarsest_label_side
    )
    return finest_level, _to_progressive_levels(coarser_levels)


def _create_decimated_levels(
    source: ArrayLike, axes: str, image: Image, max_side: int
) -> list[CachedTileArray]:
    """Halve ``source``, an array over ``image``, in Y and X until neither exceeds ``max_side``.

    A tile of any level covers one processing tile of ``image``, one plane, and all channels.
    """
    source_tile_sizes = dict(zip(GRID_AXES, map(max, compute_tile_chunks(image)), strict=True))
    other_tile_sizes = dict(zip(axes, source.shape, strict=True)) | {"T": 1, "Z": 1}
    level_count = ((max(image.grid_shape[2:]) - 1) // max_side).bit_length()
    levels = []
    for level_index in range(1, level_count + 1):
        stride = 2**level_index
        tile_shape = [
            max(1, source_tile_sizes[axis] // stride) if axis in "YX" else other_tile_sizes[axis]
            for axis in axes
        ]
        strides = [stride if axis in "YX" else 1 for axis in axes]
        levels.append(CachedTileArray(source, tile_shape, strides))
    return levels


def _to_progressive_levels(levels: Sequence[CachedTileArray]) -> list[ProgressiveArray]:
    """Load ``levels`` in the background, with the coarsest as the fallback of the others."""
    return [
        ProgressiveArray(level, fallback=None if level is levels[-1] else levels[-1])
        for level in levels
    ]


def _get_tiles(level: TiledLevel) -> CachedTileArray:
    return level.tiles if isinstance(level, ProgressiveArray) else level
