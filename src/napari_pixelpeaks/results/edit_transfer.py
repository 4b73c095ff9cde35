"""Transfer the user's edits to another fit of the same image, for `Result.refit` and the widget.

Classes are matched through the contingency table of the two sets of clusters. The output is a
list of public edits, so that a script can repeat them on a plain `segment`.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import numpy as np

from napari_pixelpeaks.analysis.cluster_overlap import (
    OverlapInput,
    compute_overlap_counts,
    estimate_overlap_counts,
)
from napari_pixelpeaks.clustering.must_link import cut_with_must_links, find_must_link_cut_size
from napari_pixelpeaks.model.fitted_model import FittedModel
from napari_pixelpeaks.model.legend import MIN_CLUSTER_WEIGHT, Legend, match_by_iou
from napari_pixelpeaks.pipeline.fit import ModelFit
from napari_pixelpeaks.pipeline.predict import make_cluster_predictor
from napari_pixelpeaks.raster.class_info import ClassInfo
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.results.cluster_mapping import ClusterMapping
from napari_pixelpeaks.results.edits import (
    AddToBackground,
    ClassEdit,
    Edit,
    MergeClasses,
    RenameClass,
    SetClassCount,
    SplitClass,
    StyleClass,
)


class AppliedModel(Protocol):
    """The attributes of a `Result` that a transfer reads."""

    @property
    def model(self) -> FittedModel: ...
    @property
    def image(self) -> Image: ...
    @property
    def background(self) -> frozenset[int]: ...
    @property
    def fit(self) -> ModelFit | None: ...


@dataclass(frozen=True, eq=False)
class MissingClass:
    """A pinned class that a cut or a fit removed, and that a later one may contain again."""

    info: ClassInfo
    model: FittedModel
    """The last model that had the class."""
    image: Image
    """The input of ``model``."""
    overlap: np.ndarray
    """(2, clusters of the current fit): the size of each inside the class, and outside it."""

    @classmethod
    def from_result(cls, info: ClassInfo, result: AppliedModel) -> Self:
        """Record a class of ``result``, with that as the current fit."""
        legend = result.model.legend
        weights = legend.cluster_fractions + MIN_CLUSTER_WEIGHT
        return cls(info, result.model, result.image, _build_class_sides(legend, info) * weights)

    def with_fit(self, target: AppliedModel) -> Self:
        """Return the record with ``target`` as the current fit. This labels a sample."""
        overlap = _compute_cluster_overlap(self.model, self.image, target, require_pinned=False)
        return replace(self, overlap=_build_class_sides(self.model.legend, self.info) @ overlap)


class EditTransfer(NamedTuple):
    """The edits to apply to a result, and the pinned classes that it lacks."""

    edits: list[Edit]
    lost_names: tuple[str, ...] = ()
    """The names of the pinned classes and of the merges of the source that have no match."""
    missing_classes: tuple[MissingClass, ...] = ()
    """The classes that are still missing after ``edits``, if they are tracked."""


def transfer_edits(
    source: AppliedModel,
    target: AppliedModel,
    missing_classes: Sequence[MissingClass] | None = None,
) -> EditTransfer:
    """Return the edits that give ``target`` the merges, styles and background of ``source``.

    Parameters
    ----------
    source, target
        Results on one grid, of which ``target`` has no edits.
    missing_classes
        The classes that ``source`` lacks of earlier results. If given, even empty, they and the
        newly lost ones are restored where possible, and otherwise returned for the next transfer.
        That labels a sample for each of them.
    """
    editor = _ModelEditor(target.model)
    target_names = {info.name for info in target.model.classes}
    unmatched, lost_merges = _transfer_classes(source, target, editor)
    lost_names = tuple(info.name for info in unmatched if info.name not in target_names)
    merge_names = [f"the merged {name}" for name in lost_merges if name not in lost_names]
    lost_names = (*lost_names, *merge_names)
    if missing_classes is None:
        return EditTransfer(editor.edits, lost_names)
    lost_classes = [
        MissingClass.from_result(info, source)
        for info in source.model.legend.pinned_classes.values()
        if info.name in lost_names
    ]
    tracked = [missing.with_fit(target) for missing in (*missing_classes, *lost_classes)]
    still_missing = _restore_classes(tracked, editor)
    return EditTransfer(editor.edits, lost_names, still_missing)


def find_lost_classes(source: AppliedModel, target: AppliedModel) -> list[MissingClass]:
    """Return the pinned classes of ``source`` that ``target``, another cut of it, lacks."""
    retained = target.model.legend.pinned_classes.values()
    return [
        MissingClass.from_result(info, source)
        for info in source.model.legend.pinned_classes.values()
        if info not in retained
    ]


def restore_missing_classes(
    result: AppliedModel, missing_classes: Sequence[MissingClass]
) -> EditTransfer:
    """Return the edits that restore each missing class that ``result`` contains again."""
    editor = _ModelEditor(result.model, result.background)
    still_missing = _restore_classes(missing_classes, editor)
    return EditTransfer(editor.edits, missing_classes=still_missing)


class _ModelEditor:
    """Applies edits to a model, which reads no pixel, and records them."""

    def __init__(self, model: FittedModel, background: frozenset[int] = frozenset()) -> None:
        self.model = model
        self.edits: list[Edit] = []
        self._background = background

    @property
    def legend(self) -> Legend:
        return self.model.legend

    @property
    def mapping(self) -> ClusterMapping:
        return ClusterMapping(self.legend, self._background)

    def apply_edit(self, edit: ClassEdit) -> None:
        self.model = edit.apply(self.model)
        self.edits.append(edit)

    def add_to_background(self, codes: Sequence[int]) -> None:
        self._background = self.mapping.extend_background(codes)
        self.edits.append(AddToBackground(tuple(codes)))

    def get_available_code(self, code: int, current_code: int) -> int:
        """Return ``code``, or ``current_code`` if a pinned class has ``code``."""
        is_reserved = any(info.code == code for info in self.legend.pinned_classes.values())
        return current_code if is_reserved else code


class _ClassMatcher:
    """Edits a target model until its classes correspond to those of a source model."""

    def __init__(self, source: FittedModel, editor: _ModelEditor, overlap: np.ndarray) -> None:
        """``overlap`` is the contingency table of source (rows) and target clusters (columns)."""
        self._source = source
        self._editor = editor
        self._cluster_overlap = overlap

    def transfer_partition(self) -> None:
        """Repeat the merges and splits, and preserve a requested class count."""
        source, editor = self._source, self._editor
        must_link_groups = source.legend.must_link_groups
        requested_count = editor.model.parameters.n_classes
        is_count_unchanged = requested_count == source.parameters.n_classes
        if requested_count:
            cut_size = find_must_link_cut_size(source.legend.hierarchy, must_link_groups)
            if cut_size > requested_count:
                editor.apply_edit(SetClassCount(cut_size))
        for group in must_link_groups:
            codes = self._find_covered_codes(group)
            if len(codes) > 1:
                editor.apply_edit(MergeClasses(tuple(codes)))
        if is_count_unchanged:
            for index in source.legend.pinned_classes:
                self._split_until_matched(index)
        if requested_count and must_link_groups:
            # Merges and splits after the count was requested have changed it.
            final_count = source.n_classes if is_count_unchanged else requested_count
            if final_count != editor.model.n_classes:
                editor.apply_edit(SetClassCount(final_count))

    def transfer_styles(self) -> list[ClassInfo]:
        """Pass names, colors and codes to matching classes. Return the unmatched pinned ones."""
        matches, unmatched = self._match_classes(), []
        for index, info in enumerate(self._source.classes):
            # An unpinned class keeps its style too, unless its code would leave a gap.
            if index in matches and (info.is_pinned or info.code <= self._editor.model.n_classes):
                self._assign_class(matches[index], info)
            elif info.is_pinned:
                unmatched.append(info)
        return unmatched

    def transfer_to_examples(
        self, source_examples: Sequence[ClassInfo], target_examples: Sequence[ClassInfo]
    ) -> list[ClassInfo]:
        """Transfer merges and pinned classes to a supervised fit. Return the unmatched classes.

        The classes of the examples are the first clusters of each fit. They match by equality, and
        only discovered clusters match by overlap.
        """
        legend, editor = self._source.legend, self._editor
        target_clusters = {
            cluster: target_examples.index(info)
            for cluster, info in enumerate(source_examples)
            if info in target_examples
        }
        for group in legend.must_link_groups:
            clusters = [target_clusters[cluster] for cluster in group if cluster in target_clusters]
            if len(clusters) > 1:
                codes = editor.legend.cluster_codes[clusters]
                editor.apply_edit(MergeClasses(tuple(codes.tolist())))

        matches = {
            index: cluster
            for index, cluster in self._match_classes().items()
            if cluster >= len(target_examples)
        }
        for source_cluster, target_cluster in target_clusters.items():
            matches[legend.class_indices[source_cluster]] = target_cluster
        unmatched = []
        for index, info in legend.pinned_classes.items():
            if index in matches:
                current_code = int(editor.legend.cluster_codes[matches[index]])
                expected = info.replace_fields(
                    code=editor.get_available_code(info.code, current_code)
                )
                if expected not in editor.legend.pinned_classes.values():
                    self._assign_class(matches[index], expected)
            elif info not in source_examples:
                unmatched.append(info)
        return unmatched

    def transfer_background(self, background: Collection[int]) -> None:
        """Make background of the classes that lie mostly in it, unless all of them do."""
        codes = self._find_covered_codes(background)
        if 0 < len(codes) < self._editor.model.n_classes:
            self._editor.add_to_background(codes)

    def find_lost_merges(self) -> list[str]:
        """Return the names of the merged classes whose merge the target does not hold.

        Their parts are then in different classes, or in an unmerged class with other pixels.
        """
        legend, target_legend = self._source.legend, self._editor.legend
        cut_size = find_must_link_cut_size(legend.hierarchy, legend.must_link_groups)
        parts = cut_with_must_links(legend.hierarchy, (), cut_size)
        overlap = _sum_columns_by_class(self._cluster_overlap, target_legend)
        class_overlap = self._get_class_overlap(target_legend)
        class_targets = class_overlap[class_overlap.any(axis=1)].argmax(axis=1).tolist()
        merged_targets = {
            target_legend.class_indices[group[0]] for group in target_legend.must_link_groups
        }
        lost_names = []
        for group in legend.must_link_groups:
            index = legend.class_indices[group[0]]
            part_sizes = [overlap[parts == part].sum(axis=0) for part in set(parts[list(group)])]
            targets = {sizes.argmax() for sizes in part_sizes if sizes.any()}
            is_absorbed = any(
                class_targets.count(target) > 1 for target in targets - merged_targets
            )
            if len(targets) > 1 or is_absorbed:
                lost_names.append(legend.classes[index].name)
        return list(dict.fromkeys(lost_names))

    def _split_until_matched(self, source_index: int) -> None:
        """Split a source class off a larger one, if that takes no more classes than the source."""
        model, splits = self._editor.model, []
        while source_index not in match_by_iou(overlap := self._get_class_overlap(model.legend)):
            target_index = overlap[source_index].argmax()
            is_single_cluster = np.count_nonzero(model.legend.class_indices == target_index) == 1
            if is_single_cluster or model.n_classes >= self._source.n_classes:
                return
            splits.append(SplitClass(model.classes[target_index].code))
            model = splits[-1].apply(model)
        for split in splits:
            self._editor.apply_edit(split)

    def _assign_class(self, target_cluster: int, info: ClassInfo) -> None:
        """Give the class of ``target_cluster`` the name, color, code and pin of ``info``."""
        legend = self._editor.legend
        current = legend.classes[legend.class_indices[target_cluster]]
        is_restyled = (current.code, current.color) != (info.code, info.color)
        # Renaming pins a class too.
        if is_restyled or (info.is_pinned and not info.custom_name):
            self._editor.apply_edit(StyleClass(current.code, info.code, info.color, info.is_pinned))
        if info.custom_name:
            self._editor.apply_edit(RenameClass(info.code, info.custom_name))

    def _match_classes(self) -> dict[int, int]:
        """Map each matched source class to a cluster of its match, whose code may still change."""
        legend = self._editor.legend
        first_clusters = _build_membership_matrix(legend).argmax(axis=1)
        matches = match_by_iou(self._get_class_overlap(legend))
        return {source: first_clusters[target] for source, target in matches.items()}

    def _find_covered_codes(self, source_clusters: Iterable[int]) -> list[int]:
        """Return the codes of the target classes that lie mostly in ``source_clusters``."""
        legend = self._editor.legend
        overlap = _sum_columns_by_class(self._cluster_overlap, legend)
        covered_sizes = overlap[list(source_clusters)].sum(axis=0)
        return legend.codes[2 * covered_sizes > overlap.sum(axis=0)].tolist()

    def _get_class_overlap(self, target_legend: Legend) -> np.ndarray:
        """Return the contingency table of source classes (rows) and target classes (columns)."""
        overlap = _sum_columns_by_class(self._cluster_overlap, target_legend)
        return _build_membership_matrix(self._source.legend) @ overlap


def _transfer_classes(
    source: AppliedModel, target: AppliedModel, editor: _ModelEditor
) -> tuple[list[ClassInfo], list[str]]:
    """Record the edits of ``source`` in ``editor``.

    Return the unmatched pinned classes, and the names of the classes whose merge is lost.
    """
    legend, source_examples = source.model.legend, _get_example_classes(source)
    is_edited = bool(legend.must_link_groups) or any(
        info not in source_examples for info in legend.pinned_classes.values()
    )
    if not (is_edited or source.background):
        return [], []
    # Every class of a fit occurs in its image, while that of an applied model may not.
    overlap = _compute_cluster_overlap(
        source.model, source.image, target, require_pinned=source.fit is not None
    )
    matcher, unmatched = _ClassMatcher(source.model, editor, overlap), []
    if target_examples := _get_example_classes(target):
        unmatched = matcher.transfer_to_examples(source_examples, target_examples)
    elif is_edited:
        matcher.transfer_partition()
        unmatched = matcher.transfer_styles()
    matcher.transfer_background(source.background)
    return unmatched, matcher.find_lost_merges()


def _restore_classes(
    missing_classes: Sequence[MissingClass], editor: _ModelEditor
) -> tuple[MissingClass, ...]:
    """Restore each class that matches an unpinned one, latest first. Return the others.

    A class whose name is in use again is dropped, as the user has moved that name.
    """
    still_missing = []
    for missing in reversed(missing_classes):
        info, legend = missing.info, editor.legend
        if any(current.name == info.custom_name for current in editor.mapping.classes):
            continue
        match_index = match_by_iou(_sum_columns_by_class(missing.overlap, legend)).get(0)
        if match_index is None or legend.classes[match_index].is_pinned:
            still_missing.append(missing)
            continue
        current_code = legend.classes[match_index].code
        code = editor.get_available_code(info.code, current_code)
        editor.apply_edit(StyleClass(current_code, code, info.color))
        if info.custom_name:
            editor.apply_edit(RenameClass(code, info.custom_name))
    return tuple(reversed(still_missing))


def _compute_cluster_overlap(
    model: FittedModel, image: Image, target: AppliedModel, *, require_pinned: bool
) -> np.ndarray:
    """Return the contingency table of the clusters of ``model`` (rows) and ``target`` (columns).

    It is estimated from a sample. With ``require_pinned``, every pixel is counted instead if the
    sample misses a pinned class, which is then tiny or lies in a sparse mask.
    """
    source_labels = OverlapInput(make_cluster_predictor(model), image, model.max_classes)
    target_labels = OverlapInput(
        make_cluster_predictor(target.model), target.image, target.model.max_classes
    )
    overlap = estimate_overlap_counts(source_labels, target_labels, model.parameters.seed)
    class_sizes = np.bincount(model.legend.class_indices, overlap[1:].sum(axis=1))
    if require_pinned and not class_sizes[list(model.legend.pinned_classes)].all():
        overlap = compute_overlap_counts(source_labels, target_labels)
    return overlap[1:, 1:]


def _get_example_classes(result: AppliedModel) -> tuple[ClassInfo, ...]:
    """Return the classes of the first clusters as the examples defined them, if there are any."""
    training_pixels = result.fit.training_pixels if result.fit else None
    return training_pixels.class_infos if training_pixels else ()


def _build_membership_matrix(legend: Legend) -> np.ndarray:
    """Return a (classes, clusters) float matrix, with 1 where the cluster is in the class."""
    return (legend.class_indices == np.arange(len(legend))[:, None]).astype(float)


def _sum_columns_by_class(table: np.ndarray, legend: Legend) -> np.ndarray:
    """Convert a table with a column per cluster of ``legend`` to one with a column per class."""
    return table @ _build_membership_matrix(legend).T


def _build_class_sides(legend: Legend, info: ClassInfo) -> np.ndarray:
    """Return (2, clusters) float indicators of the clusters inside a class, and outside it."""
    is_inside = legend.cluster_codes == info.code
    return np.array([is_inside, ~is_inside], float)
