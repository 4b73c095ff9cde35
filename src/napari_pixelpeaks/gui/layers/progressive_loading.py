"""Pyramid levels that load in the background, so that drawing never blocks the GUI thread.

napari slices layers on the GUI thread. A `ProgressiveArray` returns the tiles that are cached,
computes one batch of the missing tiles on a worker thread, and then redraws its layers, which makes
napari read it again. Loading is thus driven by reads: it stops when a layer is hidden or replaced,
or when the viewport moves.
"""

import concurrent.futures
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import override

import numpy as np
from napari.layers import Layer
from napari.utils.events import Event
from napari.utils.notifications import show_error
from qtpy.QtCore import QCoreApplication, QTimer

from napari_pixelpeaks.gui.layers.tile_cache import CachedTileArray, TileIndex
from napari_pixelpeaks.raster.image import ArrayLike
from napari_pixelpeaks.raster.lazy_arrays import LazyArray
from napari_pixelpeaks.raster.windows import Window, get_window_shape

_READ_TIMEOUT_SECONDS = 0.03
"""How long the GUI thread waits for a new batch, so that fast tiles appear without flicker."""
_BATCH_DURATION_SECONDS = 0.3
"""A batch ends with the first run of tiles that finishes after this time."""
_POLL_INTERVAL_MILLISECONDS = 25

_executor = concurrent.futures.ThreadPoolExecutor(2, "pixelpeaks-preview")
_is_slicing = ContextVar("is_slicing", default=False)
_loading_arrays: set[ProgressiveArray] = set()
_tracked_levels: weakref.WeakKeyDictionary[Layer, Sequence[ArrayLike]] = weakref.WeakKeyDictionary()


class ProgressiveArray(LazyArray):
    """A view of ``tiles`` that gives the GUI thread placeholders for the tiles that are not cached.

    Reads from other threads, and reads that are too large to cache, block and return exact values.

    Parameters
    ----------
    tiles
        The exact values.
    fallback
        A coarser level, whose cached tiles are upsampled as placeholders. Otherwise they are zero.
    is_exact
        Whether reads on the GUI thread also block, except while a layer with `SliceTrackingMixin`
        is sliced for display. The finest level needs this, as user code may read it.
    """

    def __init__(
        self,
        tiles: CachedTileArray,
        fallback: CachedTileArray | None = None,
        is_exact: bool = False,
    ) -> None:
        super().__init__(tiles.shape, tiles.dtype, tiles.chunks)
        self.tiles = tiles
        self._fallback = fallback
        self._is_exact = is_exact
        self._has_failed = False

    @override
    def read_window(self, window: Window) -> np.ndarray:
        must_block = not _is_gui_thread() or (self._is_exact and not _is_slicing.get())
        if must_block or not self.tiles.fits_in_cache(window):
            return self.tiles.read_window(window)
        values = np.empty(get_window_shape(window), self.dtype)
        if missing_indices := self.tiles.copy_cached_tiles(window, values):
            self._start_batch(missing_indices)
            values = self._create_placeholder(window)
            self.tiles.copy_cached_tiles(window, values)
        return values

    def _start_batch(self, indices: Sequence[TileIndex]) -> None:
        """Start to compute tiles in the background, unless a batch is running or one has failed."""
        if self in _loading_arrays or self._has_failed:
            return
        _loading_arrays.add(self)
        batch = _executor.submit(self._compute_batch, indices)
        concurrent.futures.wait([batch], _READ_TIMEOUT_SECONDS)
        self._schedule_poll(batch)

    def _compute_batch(self, indices: Sequence[TileIndex]) -> None:
        deadline = time.monotonic() + _BATCH_DURATION_SECONDS
        for run in self.tiles.group_tile_runs(indices):
            self.tiles.compute_tile_run(run)
            if time.monotonic() > deadline:
                break

    def _schedule_poll(self, batch: concurrent.futures.Future[None]) -> None:
        QTimer.singleShot(_POLL_INTERVAL_MILLISECONDS, lambda: self._poll_batch(batch))

    def _poll_batch(self, batch: concurrent.futures.Future[None]) -> None:
        """Once ``batch`` has finished, report any error and redraw the layers of this level."""
        if not batch.done():
            self._schedule_poll(batch)
            return
        _loading_arrays.discard(self)
        if error := batch.exception():
            self._has_failed = True
            show_error(str(error))
        for layer, levels in list(_tracked_levels.items()):
            if self not in levels:
                continue
            is_coarsest = self is levels[-1]
            if layer.visible:
                redraw_layer(layer, is_coarsest)
            elif is_coarsest:
                # Otherwise napari would show its cached placeholders, and never read again.
                layer.events.visible.connect(_redraw_once_visible)

    def _create_placeholder(self, window: Window) -> np.ndarray:
        """Return ``window`` upsampled (nearest neighbor) from the cached tiles of the fallback."""
        if self._fallback is None:
            return np.zeros(get_window_shape(window), self.dtype)
        coarse_indices = [
            np.arange(span.start, span.stop) * coarse_size // size
            for span, coarse_size, size in zip(
                window, self._fallback.shape, self.shape, strict=True
            )
        ]
        coarse_window = tuple(
            slice(int(indices[0]), int(indices[-1]) + 1) for indices in coarse_indices
        )
        values = np.zeros(get_window_shape(coarse_window), self.dtype)
        self._fallback.copy_cached_tiles(coarse_window, values)
        for axis in reversed(range(self.ndim)):
            values = values.take(coarse_indices[axis] - coarse_window[axis].start, axis)
        return values


class SliceTrackingMixin:
    """A layer mixin that marks napari's reads for display, which may return placeholders.

    napari calls `set_view_slice` on a pan or a refresh, and `_slice_dims` when a slider moves.
    """

    def set_view_slice(self) -> None:
        with _mark_slicing():
            super().set_view_slice()  # type: ignore[misc]

    def _slice_dims(self, *args: object, **kwargs: object) -> None:
        with _mark_slicing():
            super()._slice_dims(*args, **kwargs)  # type: ignore[misc]


def set_tracked_levels(layer: Layer, levels: Sequence[ArrayLike]) -> None:
    """Set the pyramid levels, finest first, whose newly loaded tiles cause ``layer`` to redraw."""
    _tracked_levels[layer] = levels


def has_pending_tiles() -> bool:
    """Return whether any `ProgressiveArray` has a batch that has not been drawn yet."""
    return bool(_loading_arrays)


def redraw_layer(layer: Layer, is_coarsest: bool) -> None:
    """Redraw ``layer`` after the values of a level have changed, the coarsest or another."""
    if is_coarsest and layer.multiscale:
        # napari caches a plane of the coarsest level until `layer.data` is assigned.
        replace_layer_data(layer, list(layer.data))
    else:
        layer.refresh(extent=False)


def replace_layer_data(
    layer: Layer, data: ArrayLike | Sequence[ArrayLike], **attributes: object
) -> None:
    """Set ``data`` and other attributes with one texture upload, and keep the displayed level.

    A plain assignment to `layer.data` would switch to the coarsest level.
    """
    data_level, locked_data_level = layer.data_level, layer.locked_data_level
    with layer.events.set_data.blocker():
        layer.data = data
        for name, value in attributes.items():
            setattr(layer, name, value)
        if locked_data_level is None:
            layer.data_level = data_level
        else:
            layer.locked_data_level = locked_data_level
    layer.events.set_data()


def _redraw_once_visible(event: Event) -> None:
    layer = event.source
    if layer.visible:
        layer.events.visible.disconnect(_redraw_once_visible)
        redraw_layer(layer, is_coarsest=True)


@contextmanager
def _mark_slicing() -> Iterator[None]:
    token = _is_slicing.set(True)
    try:
        yield
    finally:
        _is_slicing.reset(token)


def _is_gui_thread() -> bool:
    is_main_thread = threading.current_thread() is threading.main_thread()
    return is_main_thread and QCoreApplication.instance() is not None
