"""The assignment of clusters to classes, and the rules by which edits preserve each class."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np

from napari_pixelpeaks.clustering.agglomeration import ClusterHierarchy
from napari_pixelpeaks.clustering.must_link import (
    MustLinkGroups,
    cut_with_must_links,
    prune_must_link_groups,
)
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.raster.class_info import (
    ZERO_CLASS_NAME,
    ClassInfo,
    find_unused_code,
    validate_class_code,
)
from napari_pixelpeaks.raster.colors import find_unused_color, get_palette_color, parse_color
from napari_pixelpeaks.validation import require_consistent

type ClassKey = int | str
"""The code or the name of a class."""

MIN_CLUSTER_WEIGHT = 1e-12
"""Added to cluster fractions, so that a class with no fitted pixel still matches itself."""


@dataclass(frozen=True, eq=False)
class Legend:
    """A partition of clusters into classes. It is immutable: each edit returns a new legend."""

    classes: tuple[ClassInfo, ...]
    """In ascending order of code. Without edits, codes count from 1 by decreasing fraction."""
    cluster_classes: np.ndarray
    """(clusters,): the position of each cluster's class in ``classes``, counted from 1."""
    cluster_fractions: np.ndarray
    """(clusters,): the fraction of the pixels in each cluster."""
    merge_tree: ClusterHierarchy | None = None
    """The hierarchy of a fit. Imported labels have none, so they cannot be cut or split."""
    must_link_groups: MustLinkGroups = ()
    """The clusters that the user merged. Each group lies within one class."""

    def __post_init__(self) -> None:
        cluster_count = len(self.cluster_fractions)
        is_partition = np.array_equal(np.unique(self.cluster_classes), np.arange(1, len(self) + 1))
        require_consistent(
            len(self.cluster_classes) == cluster_count and is_partition, "the classes"
        )
        require_consistent((np.diff(self.codes) > 0).all(), "the codes")
        linked_clusters = [cluster for group in self.must_link_groups for cluster in group]
        valid_clusters = set(linked_clusters).intersection(range(cluster_count))
        require_consistent(len(valid_clusters) == len(linked_clusters), "the ties")
        for group in self.must_link_groups:
            require_consistent(len(set(self.cluster_classes[list(group)])) == 1, "the ties")

    def __len__(self) -> int:
        return len(self.classes)

    @classmethod
    def from_groups(cls, hierarchy: ClusterHierarchy, groups: np.ndarray) -> Legend:
        """Create a default class for each distinct value of ``groups``, one label per cluster."""
        return _build_legend(hierarchy.fractions, hierarchy, groups, {})

    @classmethod
    def from_class_infos(cls, hierarchy: ClusterHierarchy, classes: Sequence[ClassInfo]) -> Legend:
        """Create one class per cluster. The first ones are ``classes``, and the rest defaults."""
        groups = np.arange(len(hierarchy))
        return _build_legend(hierarchy.fractions, hierarchy, groups, dict(enumerate(classes)))

    @property
    def fractions(self) -> np.ndarray:
        """The fraction of the pixels in each class."""
        return np.bincount(self.class_indices, self.cluster_fractions)

    @property
    def codes(self) -> np.ndarray:
        """The code of each class."""
        return np.array([info.code for info in self.classes], np.int64)

    @property
    def class_indices(self) -> np.ndarray:
        """For each cluster, the index of its class in ``classes``."""
        return self.cluster_classes - 1

    @property
    def cluster_codes(self) -> np.ndarray:
        """The class code of each cluster, in the smallest dtype that holds them all."""
        codes = self.codes
        return codes[self.class_indices].astype(np.min_scalar_type(codes[-1]))

    @property
    def pinned_classes(self) -> dict[int, ClassInfo]:
        """The pinned classes, by their index in ``classes``."""
        return {index: info for index, info in enumerate(self.classes) if info.is_pinned}

    @property
    def is_edited(self) -> bool:
        """Whether the user named, styled or merged any class."""
        return bool(self.must_link_groups or self.pinned_classes)

    @property
    def hierarchy(self) -> ClusterHierarchy:
        """The ``merge_tree`` of a legend that must have one, such as that of a model."""
        if self.merge_tree is None:
            raise ValueError("the legend of imported labels has no hierarchy")
        return self.merge_tree

    def get_cluster_colors(self, count: int) -> list[str]:
        """Return the colors of cluster ids 1 to ``count``, which may exceed the final clusters."""
        cluster_count = len(self.cluster_classes)
        ranks = [*_get_color_ranks(self.merge_tree, cluster_count), *range(cluster_count, count)]
        return [get_palette_color(rank) for rank in ranks]

    def get_class_code(self, key: ClassKey) -> int:
        """Return the code of a class, or raise `InputError` unless exactly one class matches."""
        return self.classes[self._find_class_index(key)].code

    def add_clusters(self, hierarchy: ClusterHierarchy, groups: np.ndarray) -> Legend:
        """Append the new clusters of ``hierarchy``. Every class keeps its name, color and code.

        ``groups`` starts with ``cluster_classes``. A new cluster has one of those labels to join
        that class, or a higher one to form a new class.
        """
        is_extension = np.array_equal(groups[: len(self.cluster_classes)], self.cluster_classes)
        require_consistent(is_extension, "the old and new classes")
        must_link_groups = []
        for group in self.must_link_groups:
            label = self.cluster_classes[group[0]]
            covers_class = len(group) == np.count_nonzero(self.cluster_classes == label)
            must_link_groups.append(_to_indices(groups == label) if covers_class else group)
        classes = dict(enumerate(self.classes, start=1))
        return _build_legend(
            hierarchy.fractions, hierarchy, groups, classes, tuple(must_link_groups)
        )

    def cut_hierarchy(self, n_classes: int) -> Legend:
        """Cut the merge tree into ``n_classes``. Pinned classes pass to their `match_by_iou`."""
        hierarchy = self.hierarchy
        groups = cut_with_must_links(hierarchy, self.must_link_groups, n_classes)
        overlap = np.zeros((len(self), len(groups)))
        weights = self.cluster_fractions + MIN_CLUSTER_WEIGHT
        np.add.at(overlap, (self.class_indices, groups), weights)
        matches = match_by_iou(overlap)
        classes = {
            matches[index]: info for index, info in self.pinned_classes.items() if index in matches
        }
        must_link_groups = prune_must_link_groups(hierarchy, self.must_link_groups, groups)
        return self._regroup_clusters(groups, classes, must_link_groups)

    def merge_classes(self, keys: Iterable[ClassKey]) -> Legend:
        """Merge classes into the largest of them that is named, or else pinned, or else any."""
        indices = sorted({self._find_class_index(key) for key in keys})
        if len(indices) < 2:
            raise InputError("Merging takes at least two different classes.")
        fractions = self.fractions

        def get_priority(index: int) -> tuple[bool, bool, float]:
            info = self.classes[index]
            return bool(info.custom_name), info.is_pinned, fractions[index]

        is_merged = np.isin(self.class_indices, indices)
        groups = np.where(is_merged, max(indices, key=get_priority), self.class_indices)
        other_groups = [group for group in self.must_link_groups if not is_merged[group[0]]]
        must_link_groups = (*other_groups, _to_indices(is_merged))
        return self._regroup_clusters(groups, self.pinned_classes, must_link_groups)

    def split_class(self, key: ClassKey) -> Legend:
        """Split a class at the coarsest cut that divides it. The larger side remains that class."""
        hierarchy = self.hierarchy
        is_member = self.class_indices == self._find_class_index(key)
        for cut in hierarchy.compute_cuts():
            subtrees = np.unique(cut[is_member])
            if len(subtrees) > 1:
                sizes = np.bincount(cut[is_member], self.cluster_fractions[is_member])[subtrees]
                is_detached = is_member & (cut != subtrees[sizes.argmax()])
                groups = np.where(is_detached, -1, self.class_indices)
                must_link_groups = prune_must_link_groups(hierarchy, self.must_link_groups, groups)
                return self._regroup_clusters(groups, self.pinned_classes, must_link_groups)
        raise InputError(
            f"Class {key!r} is a single cluster, which cannot be split. "
            "Segment again with a higher `max_classes`."
        )

    def rename_class(self, key: ClassKey, name: str) -> Legend:
        """Name and pin a class. A blank ``name`` restores the default name."""
        if not isinstance(name, str):
            raise InputError(f"The name of a class is text, and {name!r} is not.")
        index, custom_name = self._find_class_index(key), name.strip() or None
        info = self.classes[index]
        is_pinned = info.is_pinned or custom_name is not None
        return self._replace_class(
            index, info.replace_fields(name=custom_name, is_pinned=is_pinned)
        )

    def style_class(
        self, key: ClassKey, code: int | None, color: str | None, pin: bool = True
    ) -> Legend:
        """Set the code and the color of a class, each unless it is None."""
        index = self._find_class_index(key)
        info = self.classes[index]
        styled = info.replace_fields(
            code=info.code if code is None else validate_class_code(code),
            color=info.color if color is None else parse_color(color),
            is_pinned=info.is_pinned or bool(pin),
        )
        return self._replace_class(index, styled)

    def _find_class_index(self, key: ClassKey) -> int:
        """Return the index in ``classes`` of the only match for ``key``, or raise `InputError`."""
        lookup_key = ZERO_CLASS_NAME if isinstance(key, Integral) and key == 0 else key
        keys = [info.name if isinstance(lookup_key, str) else info.code for info in self.classes]
        if isinstance(key, Integral | str) and keys.count(lookup_key) == 1:
            return keys.index(lookup_key)
        if self.codes[-1] == len(self):
            choices = f"from 1 to {len(self)}"
        else:
            choices = f"among {', '.join(map(str, self.codes))}"
        raise InputError(f"{key!r} does not name one class. Give a code {choices}.")

    def _replace_class(self, index: int, new_info: ClassInfo) -> Legend:
        """Replace one class. An unpinned class with the same code or color gets an unused one."""
        classes = list(self.classes)
        classes[index] = new_info
        for other_index, other in enumerate(classes):
            if other_index == index:
                continue
            if other.code == new_info.code:
                if other.is_pinned:
                    raise InputError(
                        f"The code {new_info.code} belongs to {other.name!r}, which was named or "
                        "styled. Give that class another code first."
                    )
                other = other.replace_fields(code=find_unused_code({info.code for info in classes}))
            if other.color == new_info.color and not other.is_pinned:
                other = other.replace_fields(
                    color=find_unused_color({info.color for info in classes})
                )
            classes[other_index] = other
        sorted_classes, cluster_classes = _sort_by_code(classes, self.class_indices)
        return replace(self, classes=sorted_classes, cluster_classes=cluster_classes)

    def _regroup_clusters(
        self, groups: np.ndarray, classes: Mapping[int, ClassInfo], must_link_groups: MustLinkGroups
    ) -> Legend:
        return _build_legend(
            self.cluster_fractions, self.merge_tree, groups, classes, must_link_groups
        )


def match_by_iou(overlap: np.ndarray) -> dict[int, int]:
    """Map each row of a contingency table to the column whose intersection over union exceeds 0.5.

    That threshold makes the matches one-to-one. Rows without a match are omitted.
    """
    unions = overlap.sum(axis=1, keepdims=True) + overlap.sum(axis=0) - overlap
    return {int(row): int(column) for row, column in np.argwhere(2 * overlap > unions)}


def get_automatic_codes(classes: Sequence[ClassInfo], *, is_supervised: bool) -> frozenset[int]:
    """Return the codes of a model's ``classes`` that the fit assigned, rather than the user.

    A model file stores one pin per class, for its name, color and code together. The answer is
    derived from that alone, so that a model and its saved copy export the same provenance.
    """
    class_count = len(classes)
    has_user_codes = is_supervised or classes[-1].code != class_count

    def is_user_code(info: ClassInfo) -> bool:
        # A class that was only named keeps a code within the count.
        may_be_automatic = bool(info.custom_name) and info.code <= class_count
        return has_user_codes and info.is_pinned and not may_be_automatic

    return frozenset(info.code for info in classes if not is_user_code(info))


def _build_legend(
    cluster_fractions: np.ndarray,
    hierarchy: ClusterHierarchy | None,
    groups: np.ndarray,
    classes_by_group: Mapping[int, ClassInfo],
    must_link_groups: MustLinkGroups = (),
) -> Legend:
    """Create a class for each distinct label in ``groups``.

    Groups that ``classes_by_group`` omits take the unused codes, by decreasing fraction.
    """
    group_labels, group_indices = np.unique(groups, return_inverse=True)
    order = np.argsort(-np.bincount(group_indices, cluster_fractions), kind="stable")
    class_indices = np.argsort(order)[group_indices]
    # A class has the color of its representative cluster, so one side of a split keeps the color.
    ranks = _get_color_ranks(hierarchy, len(groups))
    default_colors = [
        get_palette_color(ranks[class_indices == index].min()) for index in range(len(order))
    ]
    known_classes = [classes_by_group.get(label) for label in group_labels[order].tolist()]
    classes = _fill_default_classes(known_classes, default_colors)
    sorted_classes, cluster_classes = _sort_by_code(classes, class_indices)
    return Legend(sorted_classes, cluster_classes, cluster_fractions, hierarchy, must_link_groups)


def _fill_default_classes(
    known_classes: Sequence[ClassInfo | None], default_colors: Sequence[str]
) -> list[ClassInfo]:
    """Replace each None with a class that has the lowest unused code, and a distinct color."""
    entries = list(zip(known_classes, default_colors, strict=True))
    used_codes = {info.code for info in known_classes if info}
    reserved_colors = {info.color for info in known_classes if info}
    used_colors = reserved_colors | {color for info, color in entries if info is None}
    unused_codes = (code for code in itertools.count(1) if code not in used_codes)
    classes = []
    for info, color in entries:
        if info is None:
            if color in reserved_colors:
                color = find_unused_color(used_colors)
                used_colors.add(color)
            info = ClassInfo(color=color, code=next(unused_codes))
        classes.append(info)
    return classes


def _sort_by_code(
    classes: Sequence[ClassInfo], class_indices: np.ndarray
) -> tuple[tuple[ClassInfo, ...], np.ndarray]:
    """Return `Legend.classes` and `Legend.cluster_classes` for classes in any order."""
    order = np.argsort([info.code for info in classes])
    return tuple(classes[index] for index in order), np.argsort(order)[class_indices] + 1


def _get_color_ranks(hierarchy: ClusterHierarchy | None, cluster_count: int) -> np.ndarray:
    """Return the palette index of each cluster."""
    return np.arange(cluster_count) if hierarchy is None else hierarchy.ranks


def _to_indices(mask: np.ndarray) -> tuple[int, ...]:
    return tuple(np.flatnonzero(mask).tolist())
