"""The paper preset's clusterer: from histograms to bases, and from their key table to clusters.

The pipeline calls the three public functions in order, with a pass over the pixels before the first
and before the last.
"""

import copy
from typing import NamedTuple

import numpy as np

from napari_pixelpeaks.clustering.agglomeration import (
    COOCCURRENCE_DISTANCE,
    ClusterHierarchy,
    ClusterStatistics,
    agglomerate_clusters,
)
from napari_pixelpeaks.clustering.gaussian_mixture import GaussianMixture
from napari_pixelpeaks.clustering.histograms import BinnedProjections, Histograms
from napari_pixelpeaks.clustering.microclusters import Microclusters
from napari_pixelpeaks.clustering.paper.bases import ProjectionBasis
from napari_pixelpeaks.clustering.paper.bimodulation import compute_bimodulation
from napari_pixelpeaks.clustering.paper.boxes import ClusterBoxes
from napari_pixelpeaks.clustering.paper.classifier import PaperStages
from napari_pixelpeaks.clustering.paper.key_table import KeyPairTable
from napari_pixelpeaks.clustering.peaks import find_peak_intervals, select_best_projections
from napari_pixelpeaks.clustering.splits import HyperplaneSplits
from napari_pixelpeaks.features.pixel.point_sample import PointSample
from napari_pixelpeaks.hyperparameters import get_hyperparameters
from napari_pixelpeaks.kernels.buffers import to_padded_points
from napari_pixelpeaks.kernels.subsampling import sample_indices_evenly
from napari_pixelpeaks.parameters import Parameters

_MIN_DEFAULT_PROJECTION_COUNT = 5
"""The paper selects a tenth of the projections, which is none for an image with few channels."""
_SUBSAMPLE_POINT_COUNT = 1 << 14
"""Points of the sample from which splits and Gaussians are estimated."""
_RELATIVE_RIDGE = 1e-3
"""Fraction of the mean variance added to each variance, so a constant color has a Gaussian."""


class PaperClustering(NamedTuple):
    """The result of `cluster_key_pairs`. Cluster ids are in order of decreasing size."""

    mixture: GaussianMixture
    """Describes the clusters, but does not assign points to them."""
    boxes: ClusterBoxes
    intermediate_stages: PaperStages
    hierarchy: ClusterHierarchy
    groups: np.ndarray
    """The automatic cut of `hierarchy`, in which each cluster is a class."""


def rank_histograms(counts: np.ndarray, parameters: Parameters) -> Histograms:
    """Find the peaks of each histogram, and select the best projections of each basis.

    `counts` has a row for each projection of the first basis, then for each of the second.
    """
    basis_size = len(counts) // 2
    intervals = [find_peak_intervals(histogram, parameters.beta) for histogram in counts]
    max_count = parameters.n_projections or max(_MIN_DEFAULT_PROJECTION_COUNT, basis_size // 10)
    first_rows = select_best_projections(counts[:basis_size], intervals[:basis_size], max_count)
    second_rows = select_best_projections(counts[basis_size:], intervals[basis_size:], max_count)
    return Histograms(counts, intervals, first_rows + [basis_size + row for row in second_rows])


def build_projection_bases(
    histograms: Histograms,
    projections: BinnedProjections,
    sample: PointSample,
    requested_cluster_count: int,
) -> tuple[ProjectionBasis, ProjectionBasis]:
    """Return the two bases of the selected projections.

    Unless `requested_cluster_count` is 0, the keys of each basis with the most variance are split
    until `sample` has that many keys.
    """

    def build_basis(rows: list[int]) -> ProjectionBasis:
        intervals = [histograms.intervals[row] for row in rows]
        basis = ProjectionBasis.from_intervals(projections[rows], intervals)
        if not requested_cluster_count:
            return basis
        return _add_splits(basis, sample, requested_cluster_count)

    basis_size = len(histograms.counts) // 2
    first_rows = [row for row in histograms.selected_rows if row < basis_size]
    second_rows = [row for row in histograms.selected_rows if row >= basis_size]
    return build_basis(first_rows), build_basis(second_rows)


def cluster_key_pairs(
    bases: tuple[ProjectionBasis, ProjectionBasis],
    table: KeyPairTable,
    sample: PointSample,
    parameters: Parameters,
) -> PaperClustering:
    """Find the primary clusters of `table`, bimodulate and expand them, and build their tree."""
    bimodulation = compute_bimodulation(table, parameters.delta)
    cluster_count = bimodulation.cluster_count
    table_ids = bimodulation.lookup_clusters(*table.keys)
    boxes = ClusterBoxes.from_key_table(table, table_ids, parameters.epsilon)
    bimodulated_ids = bimodulation.lookup_clusters(
        *(basis.compute_keys(sample.points) for basis in bases)
    )
    sample_ids = boxes.expand_clusters(bimodulated_ids, sample.points)[: sample.point_count]

    # Relabel the clusters by decreasing size. Id 0 remains unclassified.
    sizes = np.bincount(sample_ids, minlength=cluster_count + 1)[1:]
    id_mapping = np.append(0, np.argsort(np.argsort(-sizes, kind="stable")) + 1)
    bimodulation = bimodulation.relabel_clusters(id_mapping)
    boxes = copy.replace(boxes, cluster_ids=id_mapping[boxes.cluster_ids])
    sample_ids, table_ids = id_mapping[sample_ids], id_mapping[table_ids]
    fractions = np.sort(sizes)[::-1] / max(1, int(sizes.sum()))

    mixture = _fit_diagonal_gaussians(sample, sample_ids, table, table_ids)
    statistics = ClusterStatistics(
        centers=mixture.centers,
        fractions=mixture.weights,
        cooccurrence=sample.compute_cooccurrence(sample_ids, cluster_count, COOCCURRENCE_DISTANCE),
        is_isolated=np.zeros(cluster_count, bool),
        is_constant_region=np.zeros(cluster_count, bool),
    )
    merges, _ = agglomerate_clusters(statistics, get_hyperparameters())
    return PaperClustering(
        mixture=mixture,
        boxes=boxes,
        intermediate_stages=PaperStages(bases, bimodulation),
        hierarchy=ClusterHierarchy(merges, fractions),
        groups=np.arange(cluster_count),
    )


def _subsample_points(sample: PointSample) -> tuple[Microclusters, np.ndarray]:
    """Return evenly spaced points of `sample` as microclusters, and their indices in it."""
    indices = sample_indices_evenly(sample.point_count, _SUBSAMPLE_POINT_COUNT)
    return Microclusters.from_points(sample.points[:, indices].astype(float)), indices


def _add_splits(basis: ProjectionBasis, sample: PointSample, key_count: int) -> ProjectionBasis:
    """Return `basis` with the hyperplane splits that give `sample` up to `key_count` keys."""
    subsample, _ = _subsample_points(sample)
    keys = basis.compute_keys(to_padded_points(subsample.centers))[: len(subsample)]
    is_classified = keys > 0
    split_count = key_count - len(np.unique(keys[is_classified])) if is_classified.any() else 0
    splits, _ = HyperplaneSplits.from_microclusters(
        subsample[is_classified], keys[is_classified], split_count, basis.unused_key
    )
    return copy.replace(basis, splits=splits)


def _fit_diagonal_gaussians(
    sample: PointSample, sample_ids: np.ndarray, table: KeyPairTable, table_ids: np.ndarray
) -> GaussianMixture:
    """Fit a Gaussian to each cluster, given the cluster id of each sample point and table row.

    Each row adds a uniform distribution over its bounding box. The rows together weigh as much as
    one point, so they matter only for a cluster that has no point in the subsample.
    """
    subsample, indices = _subsample_points(sample)
    lower_bounds, upper_bounds = table.lower_bounds.T.astype(float), table.upper_bounds.T
    uniform_boxes = Microclusters(
        centers=(lower_bounds + upper_bounds) / 2,
        variances=(upper_bounds - lower_bounds) ** 2 / 12,
        counts=table.counts / table.counts.sum(),
    )
    microclusters = subsample + uniform_boxes
    cluster_ids = np.append(sample_ids[indices], table_ids)
    is_classified = cluster_ids > 0
    clusters = microclusters[is_classified].merge_groups(cluster_ids[is_classified] - 1)
    ridge = _RELATIVE_RIDGE * (clusters.centers.var(axis=1).mean() or 1)
    return GaussianMixture(
        clusters.centers.T,
        clusters.variances.T + ridge,
        clusters.counts / clusters.total_count,
        np.arange(1, len(clusters) + 1),
    )
