"""Unsupervised clustering of individual pixels: the passes that each preset needs, in order."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from napari_pixelpeaks.clustering.classifier import ClusterClassifier, PixelSummary
from napari_pixelpeaks.clustering.histograms import (
    BinnedProjections,
    Histograms,
    choose_bin_count,
    generate_orthonormal_basis,
)
from napari_pixelpeaks.clustering.key_table import (
    GridKeyTable,
    KeyGrid,
    build_display_histograms,
    compress_microclusters,
)
from napari_pixelpeaks.clustering.mixture_clusterer import cluster_microclusters
from napari_pixelpeaks.clustering.paper.clusterer import (
    build_projection_bases,
    cluster_key_pairs,
    rank_histograms,
)
from napari_pixelpeaks.clustering.paper.key_table import KeyPairTable, build_key_pair_table
from napari_pixelpeaks.execution.map_reduce import sum_arrays
from napari_pixelpeaks.features.pixel.point_sample import PointSample
from napari_pixelpeaks.kernels.blas import limit_blas_threads
from napari_pixelpeaks.model.legend import Legend
from napari_pixelpeaks.parameters import OPTIONS, Parameters
from napari_pixelpeaks.pipeline.accumulation import Accumulator, HistogramPreview
from napari_pixelpeaks.pipeline.fit_preprocessing import PreprocessingFit, fit_preprocessing
from napari_pixelpeaks.pipeline.stage_cache import StageCache
from napari_pixelpeaks.progress import report_progress
from napari_pixelpeaks.raster.image import Image

CLUSTERING_STAGE = "Growing clusters"

_PREPROCESSING_OPTIONS = (
    "preset",
    "fit_pixels",
    "seed",
    *(name for name, option in OPTIONS.items() if option.section == "Features"),
)
_CLUSTERING_OPTIONS = tuple(name for name, option in OPTIONS.items() if option.section == "Method")


@dataclass(frozen=True, eq=False)
class PixelFit(ABC):
    """The clusters and classes of individual pixels."""

    preprocessing: PreprocessingFit
    classifier: ClusterClassifier
    legend: Legend
    histograms: Histograms

    @property
    def sample(self) -> PointSample:
        """The sampled points, on which the iterative algorithms ran."""
        return self.preprocessing.counted_pixels.sample

    @property
    @abstractmethod
    def outlier_count(self) -> int:
        """The number of counted pixels whose key lies far from every cluster."""


@dataclass(frozen=True, eq=False)
class MixturePixelFit(PixelFit):
    """The fit of the default preset."""

    grid: KeyGrid
    key_table: GridKeyTable

    @functools.cached_property
    @override
    def outlier_count(self) -> int:
        quantization_variance = self.preprocessing.embedding_fit.quantization_variance
        microclusters = self.grid.to_microclusters(self.key_table, quantization_variance)
        is_outlier = self.classifier.mixture.detect_outliers(microclusters.centers)
        return int(is_outlier @ microclusters.counts)


@dataclass(frozen=True, eq=False)
class PaperPixelFit(PixelFit):
    """The fit of the paper preset, which leaves outliers unclassified and so counts none."""

    projections: BinnedProjections
    """One for each row of ``histograms``."""

    @property
    @override
    def outlier_count(self) -> int:
        return 0


def fit_pixel_clusters(
    images: Sequence[Image], parameters: Parameters, stages: StageCache, *, spatial: bool
) -> PixelFit:
    """Fit the preprocessing and the pixel clusters. ``spatial`` is False for a table."""
    preprocessing = stages.run_stage(
        "preprocessing",
        _get_option_values(parameters, _PREPROCESSING_OPTIONS),
        lambda: fit_preprocessing(images, parameters, spatial=spatial),
    )
    fit_preset = _fit_paper_preset if parameters.is_paper_preset else _fit_default_preset
    return fit_preset(preprocessing, parameters, stages)


def cluster_key_table(
    preprocessing: PreprocessingFit, grid: KeyGrid, table: GridKeyTable, parameters: Parameters
) -> tuple[ClusterClassifier, Legend]:
    """Cluster a key table by the default preset. The legend is not yet cut to ``n_classes``."""
    embedding_fit = preprocessing.embedding_fit
    variance = embedding_fit.quantization_variance
    with limit_blas_threads():
        microclusters = compress_microclusters(grid.to_microclusters(table, variance))
        summary = PixelSummary(microclusters, embedding_fit.structure, variance)
        clustering = cluster_microclusters(
            summary,
            preprocessing.counted_pixels.sample,
            embedding_fit.constant_region_points,
            parameters,
        )
    classifier = ClusterClassifier(
        embedding_fit.embedding, clustering.intermediate_stages, clustering.mixture, summary=summary
    )
    return classifier, Legend.from_groups(clustering.hierarchy, clustering.groups)


def cut_legend(legend: Legend, parameters: Parameters) -> Legend:
    """Return ``legend`` cut to ``n_classes``, or unchanged if that is None."""
    return legend if parameters.n_classes is None else legend.cut_hierarchy(parameters.n_classes)


def _fit_default_preset(
    preprocessing: PreprocessingFit, parameters: Parameters, stages: StageCache
) -> MixturePixelFit:
    """Count the pixels in a key table, in one pass, and fit a Gaussian mixture to it."""
    grid, table = stages.run_stage("key table", (), preprocessing.counted_pixels.build_key_table)
    histograms = build_display_histograms(grid.compute_marginal_histograms(table))
    report_progress(CLUSTERING_STAGE, 0, 1, histograms)
    # `n_classes` affects the clusters only through their number, so most changes of it are cached.
    uncut_parameters = replace(
        parameters, n_classes=None, max_classes=parameters.requested_cluster_count or None
    )
    classifier, legend = stages.run_stage(
        "clusters",
        _get_option_values(uncut_parameters, _CLUSTERING_OPTIONS),
        lambda: cluster_key_table(preprocessing, grid, table, uncut_parameters),
    )
    legend = cut_legend(legend, parameters)
    return MixturePixelFit(preprocessing, classifier, legend, histograms, grid, table)


def _fit_paper_preset(
    preprocessing: PreprocessingFit, parameters: Parameters, stages: StageCache
) -> PaperPixelFit:
    """Count projection histograms in one pass and key pairs in a second, and cluster the keys."""
    pixels = preprocessing.counted_pixels
    projections, counts = stages.run_stage(
        "histograms", (parameters.bins,), lambda: _count_projections(preprocessing, parameters)
    )
    histograms = rank_histograms(counts, parameters)
    cluster_count = parameters.requested_cluster_count if parameters.max_classes else 0
    with limit_blas_threads():
        bases = build_projection_bases(histograms, projections, pixels.sample, cluster_count)
    accumulator = Accumulator(
        functools.partial(build_key_pair_table, bases), KeyPairTable.merge_tables
    )
    table = stages.run_stage(
        "key pairs",
        (parameters.beta, parameters.n_projections, cluster_count),
        lambda: pixels.accumulate_summary(accumulator, "Sorting keys"),
    )
    report_progress(CLUSTERING_STAGE, 0, 1, histograms)
    clustering = cluster_key_pairs(bases, table, pixels.sample, parameters)
    classifier = ClusterClassifier(
        pixels.embedding, clustering.intermediate_stages, clustering.mixture, clustering.boxes
    )
    legend = cut_legend(Legend.from_groups(clustering.hierarchy, clustering.groups), parameters)
    return PaperPixelFit(preprocessing, classifier, legend, histograms, projections)


def _count_projections(
    preprocessing: PreprocessingFit, parameters: Parameters
) -> tuple[BinnedProjections, np.ndarray]:
    """Draw two random orthonormal bases, and return them with their (projections, bins) counts."""
    pixels = preprocessing.counted_pixels
    rng = np.random.default_rng([parameters.seed, 1])
    bin_count = parameters.bins or choose_bin_count(pixels.estimated_pixel_count)
    with limit_blas_threads():
        bases = [
            generate_orthonormal_basis(pixels.embedding.dimension_count, rng) for _ in range(2)
        ]
        projections = BinnedProjections.from_points(
            pixels.sample.valid_points,
            np.vstack(bases),
            bin_count,
            preprocessing.embedding_fit.quantization_steps,
        )
    accumulator = Accumulator(projections.compute_histograms, sum_arrays)
    preview = HistogramPreview[np.ndarray](
        np.asarray, lambda counts: rank_histograms(counts, parameters)
    )
    return projections, pixels.accumulate_summary(accumulator, "Histograms", preview)


def _get_option_values(parameters: Parameters, names: Iterable[str]) -> tuple[Hashable, ...]:
    return tuple(getattr(parameters, name) for name in names)
