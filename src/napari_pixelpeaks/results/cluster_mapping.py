"""The mapping from clusters to output labels, given a legend and a background."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.model.legend import ClassKey, Legend
from napari_pixelpeaks.raster.class_info import ClassInfo, find_unused_code


@dataclass(frozen=True, eq=False)
class ClusterMapping:
    """A legend in which some clusters have label 0."""

    legend: Legend
    background: frozenset[int] = frozenset()
    """Cluster indices, which unlike class codes are the same after every cut and edit."""

    @cached_property
    def codes(self) -> np.ndarray:
        """The label of each cluster: its class code, or 0 in the background."""
        codes = self.legend.cluster_codes
        codes[list(self.background)] = 0
        return codes

    @cached_property
    def classes(self) -> tuple[ClassInfo, ...]:
        """The classes that have a cluster outside the background."""
        return tuple(info for info in self.legend.classes if info.code in self.codes)

    @property
    def fractions(self) -> np.ndarray:
        """The fraction of the foreground in each of `classes`, as the legend estimates it."""
        fractions = self.build_membership_matrix(self.codes) @ self.legend.cluster_fractions
        return fractions / (fractions.sum() or 1)

    @property
    def cleanup_labels(self) -> np.ndarray:
        """A label from 1 for each cluster, by which the background of each class is a class too.

        Cleanup works on these, so that a small region can merge into the background.
        """
        keys = 2 * self.legend.cluster_classes + (self.codes == 0)
        _, indices = np.unique(keys, return_inverse=True)
        return (indices + 1).astype(np.min_scalar_type(len(indices)))

    def build_membership_matrix(self, codes: np.ndarray) -> np.ndarray:
        """Return a (classes, codes) float matrix, with 1 where a code is that of the class."""
        class_codes = np.array([info.code for info in self.classes])
        return (codes == class_codes[:, None]).astype(float)

    def build_strata(self) -> ClusterMapping:
        """Return a mapping with no background, in which the background clusters have classes too.

        Those of a class that is only partly background form a new class with an unused code.
        """
        codes = self.legend.cluster_codes.astype(np.int64)
        classes = list(self.legend.classes)
        is_partial = (self.codes == 0) & np.isin(codes, self.codes)
        if is_partial.any():
            codes[is_partial] = code = find_unused_code(self.legend.codes.tolist())
            classes = sorted([*classes, ClassInfo(code=code)], key=lambda info: info.code)
        cluster_classes = np.unique(codes, return_inverse=True)[1] + 1
        return ClusterMapping(
            Legend(tuple(classes), cluster_classes, self.legend.cluster_fractions)
        )

    def resolve_codes(self, keys: Iterable[ClassKey]) -> list[int]:
        """Return the codes of one or more foreground classes, or raise `InputError`."""
        codes = []
        for key in keys:
            code = self.legend.get_class_code(key)
            if code not in self.codes:
                raise InputError(f"Class {key!r} is background, so it has no pixels.")
            codes.append(code)
        if not codes:
            raise InputError("Name at least one class, by code or by name.")
        return codes

    def extend_background(self, keys: Iterable[ClassKey]) -> frozenset[int]:
        """Return the union of the background and the clusters of these classes."""
        is_background = np.isin(self.codes, [0, *self.resolve_codes(keys)])
        if is_background.all():
            raise InputError("Not every class can be background. Leave at least one.")
        return frozenset(np.flatnonzero(is_background).tolist())

    def find_cut_size(self, n_classes: int) -> int:
        """Return the size of the smallest cut that has ``n_classes`` foreground classes."""
        max_size = n_classes + len(self.background)
        for size in range(n_classes, max_size):
            mapping = ClusterMapping(self.legend.cut_hierarchy(size), self.background)
            if len(mapping.classes) >= n_classes:
                return size
        return max_size
