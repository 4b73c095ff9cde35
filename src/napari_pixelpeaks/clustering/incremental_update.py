"""Incremental update of a fitted mixture with more pixels. Its existing Gaussians do not move."""

import copy
from typing import NamedTuple

import numpy as np

from napari_pixelpeaks.clustering.agglomeration import ClusterHierarchy
from napari_pixelpeaks.clustering.classifier import PixelSummary
from napari_pixelpeaks.clustering.gaussian_mixture import GaussianMixture
from napari_pixelpeaks.clustering.key_table import compress_microclusters
from napari_pixelpeaks.clustering.microclusters import Microclusters
from napari_pixelpeaks.clustering.mixture_clusterer import (
    cluster_microclusters,
    compute_cluster_fractions,
)
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.features.pixel.pixel_pairs import MAX_CATEGORY_COUNT
from napari_pixelpeaks.features.pixel.point_sample import PointSample
from napari_pixelpeaks.parameters import MAX_CLUSTERS, Parameters

_MIN_NOVELTY_RATIO = 20
"""A cluster is novel if its fraction of the new pixels is over this multiple of that of the old."""
_CATEGORY_RELATIVE_TOLERANCE = 1e-4
"""Each image has its own key grid, which quantizes a point with a smaller relative error."""


class ClusteringUpdate(NamedTuple):
    """The result of `update_clustering`. Added clusters follow the existing ones."""

    mixture: GaussianMixture
    summary: PixelSummary
    hierarchy: ClusterHierarchy
    groups: np.ndarray
    """The class of each cluster: `cluster_classes`, then higher labels for the added clusters."""


def update_clustering(
    mixture: GaussianMixture,
    summary: PixelSummary,
    hierarchy: ClusterHierarchy,
    cluster_classes: np.ndarray,
    new_microclusters: Microclusters,
    sample: PointSample,
    parameters: Parameters,
) -> ClusteringUpdate:
    """Recluster the old and new microclusters together, and add the novel clusters to `mixture`.

    Parameters
    ----------
    mixture, summary, hierarchy
        The state of the fitted model.
    cluster_classes
        The class of each existing cluster, numbered consecutively from 1.
    new_microclusters, sample
        The summary and a sample of the new pixels, in the model's embedding.
    parameters
        The model's options. Its class counts and outlier rejection are ignored.
    """
    merged_summary = _add_microclusters(summary, new_microclusters)
    refit = cluster_microclusters(
        merged_summary,
        sample,
        constant_region_points=np.empty((new_microclusters.dimension_count, 0)),
        parameters=copy.replace(
            parameters, max_classes=None, n_classes=None, reject_outliers=False
        ),
    )
    old_fractions = compute_cluster_fractions(refit.mixture, summary.microclusters)
    new_fractions = compute_cluster_fractions(refit.mixture, new_microclusters)
    is_novel = new_fractions > _MIN_NOVELTY_RATIO * old_fractions

    updated_mixture = _append_components(mixture, refit.mixture, is_novel)
    if updated_mixture.cluster_count > MAX_CLUSTERS:
        raise InputError(
            f"The model would pass the limit of {MAX_CLUSTERS} clusters. Fit one to all the images."
        )
    class_count = int(cluster_classes.max())
    novel_classes = class_count + refit.hierarchy.rank_groups(refit.groups)[is_novel]
    nearest_indices = _find_nearest_clusters(mixture, refit.mixture.centers[is_novel])
    updated_hierarchy = ClusterHierarchy(
        _insert_merges(hierarchy, class_count, novel_classes, nearest_indices),
        compute_cluster_fractions(updated_mixture, merged_summary.microclusters),
    )
    groups = np.append(cluster_classes, novel_classes)
    return ClusteringUpdate(updated_mixture, merged_summary, updated_hierarchy, groups)


def _add_microclusters(summary: PixelSummary, new_microclusters: Microclusters) -> PixelSummary:
    """Return `summary` with `new_microclusters` added, within the same size bound."""
    microclusters = summary.microclusters + new_microclusters
    if summary.structure != "categories":
        return summary._replace(microclusters=compress_microclusters(microclusters))

    # In a categorical image each microcluster is a cluster, so equal values must share one.
    first_matches = []
    for center in microclusters.centers.T:
        tolerance = _CATEGORY_RELATIVE_TOLERANCE * (1 + np.linalg.norm(center))
        first_matches.append(np.argmax(microclusters.compute_distances(center) <= tolerance))
    categories, category_indices = np.unique(first_matches, return_inverse=True)
    if len(categories) > MAX_CATEGORY_COUNT:
        return summary._replace(
            microclusters=compress_microclusters(microclusters), structure="pattern"
        )
    return summary._replace(microclusters=microclusters.merge_groups(category_indices))


def _append_components(
    target: GaussianMixture, source: GaussianMixture, is_selected: np.ndarray
) -> GaussianMixture:
    """Return `target` with the selected components of `source` as additional clusters."""
    new_ids = target.cluster_count + np.arange(1, np.count_nonzero(is_selected) + 1)
    return copy.replace(
        target,
        centers=np.concatenate([target.centers, source.centers[is_selected]]),
        covariances=np.concatenate([target.covariances, source.covariances[is_selected]]),
        weights=np.append(target.weights, source.weights[is_selected]),
        cluster_ids=np.append(target.cluster_ids, new_ids),
    )


def _find_nearest_clusters(mixture: GaussianMixture, centers: np.ndarray) -> np.ndarray:
    """Return the cluster index of the component nearest to each of (n, dimensions) `centers`."""
    distances = np.linalg.norm(centers[:, None] - mixture.centers, axis=2)
    return mixture.cluster_ids[distances.argmin(axis=1)] - 1


def _insert_merges(
    hierarchy: ClusterHierarchy,
    class_count: int,
    novel_classes: np.ndarray,
    nearest_indices: np.ndarray,
) -> np.ndarray:
    """Return the merges of `hierarchy` with those of the novel clusters inserted at its cut.

    Each novel class forms just below the cut into `class_count` classes. Just above that cut, it
    merges into the class of the nearest existing cluster, which `nearest_indices` gives.
    """
    representatives = hierarchy.compute_cuts()[class_count - 1]
    within_class_merges, between_class_merges = [], []
    for novel_class in np.unique(novel_classes):
        members = np.flatnonzero(novel_classes == novel_class)
        target, *sources = len(hierarchy) + members
        within_class_merges += [(target, source) for source in sources]
        between_class_merges.append((representatives[nearest_indices[members[0]]], target))
    cut_index = len(hierarchy) - class_count
    merges = [
        *hierarchy.merges[:cut_index],
        *within_class_merges,
        *between_class_merges,
        *hierarchy.merges[cut_index:],
    ]
    return np.array(merges, np.int64).reshape(-1, 2)
