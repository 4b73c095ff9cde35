"""Fit a model to a stream of table rows, in bounded memory."""

from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from napari_pixelpeaks.clustering.key_table import GridKeyTable, KeyGrid
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.kernels.buffers import to_padded_points
from napari_pixelpeaks.kernels.subsampling import sample_indices_evenly
from napari_pixelpeaks.limits import get_limits
from napari_pixelpeaks.model.channels import ModelChannels
from napari_pixelpeaks.model.fitted_model import FittedModel
from napari_pixelpeaks.parameters import Parameters
from napari_pixelpeaks.pipeline.fit import fit_table
from napari_pixelpeaks.pipeline.fit_pixels import cluster_key_table, cut_legend
from napari_pixelpeaks.pipeline.fit_preprocessing import PreprocessingFit, fit_preprocessing
from napari_pixelpeaks.pipeline.tabular import convert_table_to_image
from napari_pixelpeaks.raster.image import ArrayLike, is_dask_array, read_window
from napari_pixelpeaks.raster.windows import compute_chunk_sizes, sizes_to_slices

if TYPE_CHECKING:
    import dask.array as da

_MAX_BUFFERED_VALUE_COUNT = 1 << 23


class _CountedRows(NamedTuple):
    """The key table of all rows so far, with the embedding and grid that the first rows fixed."""

    preprocessing: PreprocessingFit
    grid: KeyGrid
    key_table: GridKeyTable

    def add_rows(self, rows: np.ndarray) -> _CountedRows:
        """Return a copy that also counts the (n, features) ``rows``."""
        points = self.preprocessing.embedding_fit.embedding.project_features(rows.T)
        new_table = self.grid.build_key_table(to_padded_points(points))
        return self._replace(key_table=GridKeyTable.merge_tables(self.key_table, new_table))


class IncrementalTableFit:
    """Accumulates batches of rows. The result does not depend on how the stream is batched.

    Rows are buffered until they fill a sample. That sample fixes the embedding and the key grid,
    and from then on every row is counted in a key table. The paper preset needs two passes, which
    a stream cannot give, so it decimates the buffer instead.
    """

    def __init__(self, feature_count: int, parameters: Parameters) -> None:
        self._parameters = parameters
        self._capacity = min(get_limits().sample_pixels, _MAX_BUFFERED_VALUE_COUNT // feature_count)
        self._buffer: list[np.ndarray] = []
        self._buffered_row_count = 0
        self._total_row_count = 0
        self._decimation_step = 1
        self._deferred_batches: list[ArrayLike] = []
        self._counted_rows: _CountedRows | None = None

    def add_batch(self, table: ArrayLike) -> None:
        """Read a NumPy or dask array now, one block at a time, skipping rows with NaN or inf."""
        while self._deferred_batches:
            self.add_batch(self._deferred_batches.pop())
        if is_dask_array(table):
            block_sizes = cast("da.Array", table).chunks[0]
        else:
            block_sizes = compute_chunk_sizes(table.shape[0], self._capacity)
        for row_span in sizes_to_slices(block_sizes):
            rows = read_window(table, (row_span,))
            self._add_rows(rows[np.isfinite(rows).all(axis=1)])

    def add_deferred_batch(self, table: ArrayLike) -> None:
        """Add a sample of a NumPy array now, or a dask array only once another batch follows."""
        if is_dask_array(table):
            self._deferred_batches.append(table)
        else:
            self.add_batch(table[sample_indices_evenly(table.shape[0], self._capacity)])

    def build_model(self, parameters: Parameters) -> FittedModel:
        """Cluster all rows so far. More batches may be added afterwards."""
        if self._counted_rows:
            preprocessing, grid, key_table = self._counted_rows
            channels = ModelChannels.from_image(preprocessing.counted_pixels.images[0])
            classifier, legend = cluster_key_table(preprocessing, grid, key_table, parameters)
            return FittedModel(parameters, channels, classifier, cut_legend(legend, parameters))
        if not self._buffer:
            raise InputError(
                "Every row so far has a missing value. Add a batch with complete rows."
            )
        return fit_table(convert_table_to_image(np.vstack(self._buffer)), parameters)

    def _add_rows(self, rows: np.ndarray) -> None:
        """Decimate the finite (n, features) ``rows``, and then count or buffer them."""
        first_index = -self._total_row_count % self._decimation_step
        self._total_row_count += len(rows)
        rows = rows[first_index :: self._decimation_step]
        if not len(rows):
            return
        if self._counted_rows:
            self._counted_rows = self._counted_rows.add_rows(rows)
            return
        self._buffer.append(rows)
        self._buffered_row_count += len(rows)
        if self._buffered_row_count <= self._capacity:
            return
        if self._parameters.is_paper_preset:
            self._decimate_buffer()
        else:
            self._start_counting()

    def _decimate_buffer(self) -> None:
        """Keep every second row, of the buffer and of the rows to come."""
        rows = np.vstack(self._buffer)[::2].copy()
        self._buffer, self._buffered_row_count = [rows], len(rows)
        self._decimation_step *= 2

    def _start_counting(self) -> None:
        """Fit the embedding and the grid to a full sample, and move the buffer to a key table."""
        sample_rows, remaining_rows = np.split(np.vstack(self._buffer), [self._capacity])
        self._buffer = []
        table = convert_table_to_image(sample_rows.copy())
        preprocessing = fit_preprocessing(
            [table], self._parameters, spatial=False, is_incremental=True
        )
        grid, key_table = preprocessing.counted_pixels.build_key_table()
        self._counted_rows = _CountedRows(preprocessing, grid, key_table).add_rows(remaining_rows)
