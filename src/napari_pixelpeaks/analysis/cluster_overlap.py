"""The contingency table of the clusters of two fits, by which edits are transferred between them.

It is estimated from a sample of bounded size, so that a refit takes no pass over a large image.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from napari_pixelpeaks.analysis.contingency_table import (
    ContingencyTable,
    compute_contingency_table,
    count_label_pairs,
    merge_tables,
)
from napari_pixelpeaks.execution.deferred import compute_deferred, defer
from napari_pixelpeaks.execution.window_reader import defer_patch
from napari_pixelpeaks.features.pixel.filters import PixelFeatures
from napari_pixelpeaks.features.sampling import sample_windows
from napari_pixelpeaks.features.window_sampling import create_bounded_layouts
from napari_pixelpeaks.limits import get_limits
from napari_pixelpeaks.parameters import Parameters
from napari_pixelpeaks.pipeline.predictor import Predictor
from napari_pixelpeaks.progress import report_progress
from napari_pixelpeaks.raster.image import Image

_STAGE = "Matching classes"
_SAMPLE_WINDOW_SIDE_PIXELS = 8

_count_all_pairs = functools.partial(count_label_pairs, include_zero_reference=True)


class OverlapInput(NamedTuple):
    """The labels from 0 to ``max_label`` that ``predictor`` gives ``image``, not yet computed."""

    predictor: Predictor
    image: Image
    max_label: int


def compute_overlap_counts(source: OverlapInput, target: OverlapInput) -> np.ndarray:
    """Count every pixel, in a matrix with a row for each source and a column for each target label.

    Both axes start at label 0. The images must have one grid, and may differ in everything else.
    """
    table = compute_contingency_table(
        source.predictor.to_dask(source.image, "overlap"),
        target.predictor.to_dask(target.image, "overlap"),
        image=target.image,
        by_frame=False,
        include_zero_reference=True,
        stage=_STAGE,
    )
    return _to_overlap_matrix(table, source, target)


def estimate_overlap_counts(source: OverlapInput, target: OverlapInput, seed: int) -> np.ndarray:
    """Return the matrix of `compute_overlap_counts` for a sample, or for all of a small image."""
    fraction = get_limits().sample_pixels / math.prod(source.image.grid_shape)
    if fraction >= 1:
        return compute_overlap_counts(source, target)
    source_kernel = source.predictor.make_local_kernel(source.image)
    target_kernel = target.predictor.make_local_kernel(target.image)
    if source_kernel is None or target_kernel is None:
        return _to_overlap_matrix(_count_large_windows(source, target, seed), source, target)
    (source_layout, target_layout), _ = create_bounded_layouts(
        [source.image, target.image],
        [source_kernel.halo, target_kernel.halo],
        fraction,
        _SAMPLE_WINDOW_SIDE_PIXELS,
        seed,
    )
    table = defer(
        _count_all_pairs,
        defer(source_kernel.predict_patch, defer_patch(*source_layout)),
        defer(target_kernel.predict_patch, defer_patch(*target_layout)),
    )
    return _to_overlap_matrix(compute_deferred(table, stage=_STAGE), source, target)


def _count_large_windows(source: OverlapInput, target: OverlapInput, seed: int) -> ContingencyTable:
    """Count a few large windows, since neighborhoods are far wider than the usual small ones."""
    default_features = PixelFeatures.from_parameters(Parameters(), (1, 1, 1))
    tables = []
    for window in sample_windows(target.image, default_features, seed):
        report_progress(_STAGE, 0, 1)
        source_labels = source.predictor.predict_window(source.image, window)
        target_labels = target.predictor.predict_window(target.image, window)
        tables.append(_count_all_pairs(source_labels, target_labels))
    return merge_tables(*tables)


def _to_overlap_matrix(
    table: ContingencyTable, source: OverlapInput, target: OverlapInput
) -> np.ndarray:
    return table.to_dense(range(source.max_label + 1), range(target.max_label + 1))
