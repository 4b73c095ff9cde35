"""A lazy array in which each band is a function of some bands of a source array."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, override

import numpy as np

from napari_pixelpeaks.raster.array_views import CalibratedArray
from napari_pixelpeaks.raster.image import (
    ArrayLike,
    fill_masked_values,
    get_chunk_shape,
    is_dask_array,
    read_window,
)
from napari_pixelpeaks.raster.lazy_arrays import LazyArray
from napari_pixelpeaks.raster.windows import Window

if TYPE_CHECKING:
    import dask.array as da


class BandFunction(NamedTuple):
    """The definition of one output band."""

    source_bands: tuple[int, ...]
    function: Callable[..., np.ndarray] | None = None
    """It takes one array for each of `source_bands`. None copies the only source band."""
    reads_raw_values: bool = False
    """Whether it bypasses the file's scale and offset, as class codes and flags must."""

    def compute_band(self, values_by_band: Mapping[int, np.ndarray]) -> np.ndarray:
        arguments = [values_by_band[band] for band in self.source_bands]
        return self.function(*arguments) if self.function else arguments[0]


def build_computed_array(
    source: ArrayLike,
    band_axis: int,
    groups: Sequence[Sequence[BandFunction]],
    dtype: np.dtype,
    *,
    read_bands_together: bool = False,
) -> ArrayLike:
    """Return a lazy array with one band along `band_axis` for each function in `groups`.

    Parameters
    ----------
    groups
        The functions of a group are usually read together. A dask source computes each group in
        tasks of its own.
    read_bands_together
        Whether to declare one chunk along `band_axis`, so that a reader requests its bands in one
        call. Source bands that several functions use are then decoded once.
    """
    if not is_dask_array(source):
        functions = [function for group in groups for function in group]
        return _ComputedArray(source, band_axis, functions, dtype, read_bands_together)
    import dask.array as da  # Opening a file does not need dask.

    group_arrays = [_build_dask_group(source, band_axis, group, dtype) for group in groups]
    return da.concatenate(group_arrays, band_axis)


class _ComputedArray(LazyArray):
    """The computed bands of a source that is not a dask array. It reads only the bands in use."""

    def __init__(
        self,
        source: ArrayLike,
        band_axis: int,
        functions: Sequence[BandFunction],
        dtype: np.dtype,
        read_bands_together: bool,
    ):
        self._source = source
        self._band_axis = band_axis
        self._functions = tuple(functions)
        chunks = get_chunk_shape(source)
        self._decodes_bands_separately = not chunks or chunks[band_axis] == 1
        if chunks and (read_bands_together or not self._decodes_bands_separately):
            chunks = _replace_item(chunks, band_axis, len(functions))
        super().__init__(_replace_item(source.shape, band_axis, len(functions)), dtype, chunks)

    @override
    def read_window(self, window: Window) -> np.ndarray:
        source, band_axis = self._source, self._band_axis
        functions = self._functions[window[band_axis]]
        raw_bands: dict[int, np.ndarray] = {}
        calibrated_bands: dict[int, np.ndarray] = {}
        for span in self._plan_band_reads(_list_source_bands(functions)):
            source_window = _replace_item(window, band_axis, span)
            if isinstance(source, CalibratedArray):
                raw_block = read_window(source.raw_array, source_window)
                calibrated_block = source.apply_calibration(raw_block, source_window)
            else:
                raw_block = calibrated_block = read_window(source, source_window)
            raw_bands.update(enumerate(np.moveaxis(raw_block, band_axis, 0), span.start))
            calibrated_bands.update(
                enumerate(np.moveaxis(calibrated_block, band_axis, 0), span.start)
            )
        output_bands = [
            function.compute_band(raw_bands if function.reads_raw_values else calibrated_bands)
            for function in functions
        ]
        return _stack_bands(output_bands, band_axis, self.dtype)

    def _plan_band_reads(self, bands: Sequence[int]) -> list[slice]:
        """Cover the sorted `bands` with one span, or with one for each consecutive run."""
        if not self._decodes_bands_separately:
            return [slice(bands[0], bands[-1] + 1)]
        runs = np.split(np.array(bands), np.flatnonzero(np.diff(bands) > 1) + 1)
        return [slice(int(run[0]), int(run[-1]) + 1) for run in runs]


def _build_dask_group(
    source: "da.Array", band_axis: int, functions: Sequence[BandFunction], dtype: np.dtype
) -> "da.Array":
    import dask.array as da

    bands = _list_source_bands(functions)
    inputs = source if len(bands) == source.shape[band_axis] else da.take(source, bands, band_axis)
    if list(functions) == [BandFunction((band,)) for band in bands]:
        return inputs.astype(dtype)
    inputs = inputs.rechunk({band_axis: -1})
    return inputs.map_blocks(
        partial(_compute_block, functions, band_axis, dtype),
        chunks=_replace_item(inputs.chunks, band_axis, (len(functions),)),
        meta=np.empty((0,) * source.ndim, dtype),
    )


def _compute_block(
    functions: Sequence[BandFunction], band_axis: int, dtype: np.dtype, block: np.ndarray
) -> np.ndarray:
    """Apply `functions` to a dask block that has exactly their source bands."""
    bands_first = np.moveaxis(fill_masked_values(block), band_axis, 0)
    values_by_band = dict(zip(_list_source_bands(functions), bands_first, strict=True))
    output_bands = [function.compute_band(values_by_band) for function in functions]
    return _stack_bands(output_bands, band_axis, dtype)


def _list_source_bands(functions: Sequence[BandFunction]) -> list[int]:
    return sorted({band for function in functions for band in function.source_bands})


def _stack_bands(bands: Sequence[np.ndarray], band_axis: int, dtype: np.dtype) -> np.ndarray:
    # A band of a masked array is promoted to float, to hold NaN.
    promoted_dtype = np.result_type(dtype, *{band.dtype for band in bands})
    return np.moveaxis(np.array(bands, promoted_dtype), 0, band_axis)


def _replace_item[T](items: Sequence[T], index: int, value: T) -> tuple[T, ...]:
    return (*items[:index], value, *items[index + 1 :])
