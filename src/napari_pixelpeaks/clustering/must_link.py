"""Cuts of a cluster hierarchy under must-link constraints, which record the user's merges."""

from collections.abc import Iterable, Iterator

import numpy as np

from napari_pixelpeaks.clustering.agglomeration import ClusterHierarchy

type MustLinkGroups = tuple[tuple[int, ...], ...]
"""Disjoint sets of cluster indices, each of which should stay within one class."""


def cut_with_must_links(
    hierarchy: ClusterHierarchy, must_link_groups: MustLinkGroups, class_count: int
) -> np.ndarray:
    """Return a group label for each cluster, with ``class_count`` distinct labels.

    The merges within must-link groups come before those of the hierarchy, so a group is divided
    only if there are too few other clusters.
    """
    constraint_merges = [
        merge for group in must_link_groups for merge in _iter_group_merges(hierarchy, group)
    ]
    labels, label_count = np.arange(len(hierarchy)), len(hierarchy)
    for target, source in [*constraint_merges, *hierarchy.merges.tolist()]:
        if label_count > class_count and labels[target] != labels[source]:
            labels[labels == labels[source]] = labels[target]
            label_count -= 1
    return labels


def prune_must_link_groups(
    hierarchy: ClusterHierarchy, must_link_groups: MustLinkGroups, labels: np.ndarray
) -> MustLinkGroups:
    """Return the constraints that remain once the clusters are partitioned by ``labels``.

    A group that the partition divides is replaced by those of its subsets that are not subtrees of
    the hierarchy, since an unconstrained cut would not produce them.
    """
    remaining_groups = []
    for group in must_link_groups:
        clusters = np.array(group)
        subsets = [clusters[labels[clusters] == label] for label in np.unique(labels[clusters])]
        remaining_groups += [
            tuple(subset.tolist())
            for subset in subsets
            if len(subsets) == 1 or not _is_subtree(hierarchy, subset)
        ]
    return tuple(remaining_groups)


def find_must_link_cut_size(hierarchy: ClusterHierarchy, must_link_groups: MustLinkGroups) -> int:
    """Return the smallest class count at which every group is a union of unconstrained classes."""
    return next(
        class_count
        for class_count, labels in enumerate(hierarchy.compute_cuts(), start=1)
        if all(
            np.isin(labels, labels[list(group)]).sum() == len(group) for group in must_link_groups
        )
    )


def _is_subtree(hierarchy: ClusterHierarchy, clusters: np.ndarray) -> bool:
    """Return whether some cut of ``hierarchy`` has a class of exactly these clusters."""
    cuts = hierarchy.compute_cuts()
    is_with_first_cluster = cuts == cuts[:, clusters[:1]]
    is_member = np.isin(np.arange(len(hierarchy)), clusters)
    return bool((is_with_first_cluster == is_member).all(axis=1).any())


def _iter_group_merges(
    hierarchy: ClusterHierarchy, group: Iterable[int]
) -> Iterator[tuple[int, int]]:
    """Yield pairs of clusters that connect ``group``, in the order in which the tree joins them."""
    member_by_representative = {cluster: cluster for cluster in group}
    for target, source in hierarchy.merges.tolist():
        if source in member_by_representative:
            member = member_by_representative.pop(source)
            yield member_by_representative.setdefault(target, member), member
