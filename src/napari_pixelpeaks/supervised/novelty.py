"""Novel class discovery: match the examples to unsupervised classes, and keep the rest."""

from typing import NamedTuple

import numpy as np

from napari_pixelpeaks.clustering.agglomeration import build_ward_hierarchy, cut_ward_hierarchy
from napari_pixelpeaks.kernels.subsampling import sample_indices_evenly
from napari_pixelpeaks.supervised.training_set import TrainingSet

_MIN_STROKE_COVERAGE = 0.05
"""A stroke covers a cluster if at least this fraction of its pixels lie in it."""
_MIN_STROKE_PURITY = 0.9
"""A stroke is mixed if less than this fraction of it lies in any one unsupervised class."""
_MAX_PSEUDO_LABELS_PER_CLASS = 100
_NEIGHBORHOOD_CLUSTER_COUNT = 16
_MAX_MERGE_VARIANCE_FRACTION = 0.05
"""Merging neighborhood clusters at a higher Ward cost would merge two classes."""


class ClusterAssignment(NamedTuple):
    """The outcome for each cluster of an `UnsupervisedPartition`. At most one field is nonzero."""

    discovered_classes: np.ndarray
    """Its new class, from 1, if no example resembles it; or else 0."""
    example_classes: np.ndarray
    """The index plus 1 of the examples' class that it unambiguously belongs to; or else 0."""


class UnsupervisedPartition(NamedTuple):
    """The clusters and classes that a fit without examples would give. Clusters start at 0."""

    cluster_classes: np.ndarray
    """The unsupervised class of each cluster, from 1."""
    training_clusters: np.ndarray
    """The cluster of each training sample."""
    image_clusters: np.ndarray
    """The cluster of each unlabeled sample of the images."""

    @classmethod
    def from_neighborhood_features(
        cls, training_features: np.ndarray, image_features: np.ndarray
    ) -> UnsupervisedPartition:
        """Partition the (features, n) ``image_features`` by k-means and Ward linkage."""
        from scipy.cluster.vq import kmeans, vq  # Slow to import, and rarely needed.

        seed_indices = sample_indices_evenly(image_features.shape[1], _NEIGHBORHOOD_CLUSTER_COUNT)
        centers, _ = kmeans(image_features.T, image_features.T[seed_indices])
        training_clusters, _ = vq(training_features.T, centers)
        image_clusters, _ = vq(image_features.T, centers)
        hierarchy, costs = build_ward_hierarchy(image_features, image_clusters, len(centers))
        max_cost = _MAX_MERGE_VARIANCE_FRACTION * image_features.var(axis=1).sum()
        cluster_classes = cut_ward_hierarchy(hierarchy, costs, max_cost) + 1
        return cls(cluster_classes, training_clusters, image_clusters)

    def has_mixed_strokes(self, training_set: TrainingSet) -> bool:
        """Return whether some class lies mostly in strokes that mix unsupervised classes."""
        class_indices, stroke_ids = training_set.class_indices, training_set.stroke_ids
        counts = _count_pairs(
            stroke_ids, self.cluster_classes[self.training_clusters], self.cluster_classes.max() + 1
        )
        is_mixed = counts.max(axis=1) < _MIN_STROKE_PURITY * counts.sum(axis=1)
        mixed_counts = np.bincount(class_indices, is_mixed[stroke_ids])
        return bool((2 * mixed_counts > np.bincount(class_indices)).any())

    def assign_clusters(self, training_set: TrainingSet) -> ClusterAssignment:
        """Decide which clusters the examples account for, and which are new classes.

        Each class of examples matches the unsupervised class that holds most of it, and is assigned
        the clusters of that class that no other class matches or covers. From other unsupervised
        classes, only the clusters that strokes cover are withheld from discovery, unless those make
        up most of the class, in which case all of it is.
        """
        class_indices, stroke_ids = training_set.class_indices, training_set.stroke_ids
        cluster_classes, cluster_count = self.cluster_classes, len(self.cluster_classes)

        stroke_counts = _count_pairs(stroke_ids, self.training_clusters, cluster_count)
        stroke_sizes = stroke_counts.sum(axis=1, keepdims=True)
        stroke_covers_cluster = stroke_counts >= _MIN_STROKE_COVERAGE * stroke_sizes
        is_covered = stroke_covers_cluster.any(axis=0)
        cluster_sizes = np.bincount(self.image_clusters, minlength=cluster_count) + 1e-3
        covered_sizes = np.bincount(cluster_classes, cluster_sizes * is_covered)
        is_class_covered = 2 * covered_sizes > np.bincount(cluster_classes, cluster_sizes)

        class_counts = _count_pairs(
            class_indices, cluster_classes[self.training_clusters], len(is_class_covered)
        )
        class_matches_cluster = class_counts.argmax(axis=1)[:, None] == cluster_classes
        is_matched = class_matches_cluster.any(axis=0)
        is_known = is_covered | is_class_covered[cluster_classes] | is_matched
        novel_classes = np.where(is_known, 0, cluster_classes)
        # The prepended 0 keeps the consecutive ids from starting at 0 if every cluster is novel.
        _, consecutive_ids = np.unique(np.append(0, novel_classes), return_inverse=True)

        class_strokes = _count_pairs(class_indices, stroke_ids, len(stroke_counts))
        class_covers_cluster = class_strokes @ stroke_covers_cluster > 0
        candidate_counts = (class_matches_cluster | class_covers_cluster).sum(axis=0)
        is_unambiguous = is_matched & (candidate_counts == 1)
        example_classes = np.where(is_unambiguous, class_matches_cluster.argmax(axis=0) + 1, 0)
        return ClusterAssignment(consecutive_ids[1:], example_classes)


def sample_pseudo_labels(sample_classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Select up to 100 samples of each class, where ``sample_classes`` is from 1, or 0 for none.

    Returns their indices, and their class indices from 0.
    """
    selections = []
    for class_id in range(1, sample_classes.max(initial=1) + 1):
        indices = np.flatnonzero(sample_classes == class_id)
        selections.append(
            indices[sample_indices_evenly(len(indices), _MAX_PSEUDO_LABELS_PER_CLASS)]
        )
    selected_indices = np.concatenate(selections)
    return selected_indices, sample_classes[selected_indices] - 1


def _count_pairs(rows: np.ndarray, columns: np.ndarray, column_count: int) -> np.ndarray:
    """Return the contingency table of two arrays of indices."""
    counts = np.zeros((rows.max() + 1, column_count))
    np.add.at(counts, (rows, columns), 1)
    return counts
