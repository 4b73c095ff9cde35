"""One undo step: a result with the edits that produced it, and the transitions to other steps."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import TYPE_CHECKING, Self, TypedDict

import numpy as np

from napari_pixelpeaks.analysis.objects import Objects
from napari_pixelpeaks.gui.state.request import SegmentationRequest
from napari_pixelpeaks.parameters import Parameters
from napari_pixelpeaks.results.edit_transfer import (
    MissingClass,
    find_lost_classes,
    restore_missing_classes,
    transfer_edits,
)
from napari_pixelpeaks.results.edits import (
    CleanLabels,
    Edit,
    MergeClasses,
    ReplaceLabels,
    SetClassCount,
    SplitClass,
)
from napari_pixelpeaks.results.segmentation_result import Result

if TYPE_CHECKING:
    import pandas as pd


class StepAction(Enum):
    """The operations other than an `Edit` that create a step."""

    DRAFT = auto()
    SEGMENT = auto()
    APPLY_MODEL = auto()
    UPDATE_MODEL = auto()
    REMOVE_CLEANUP = auto()
    FIND_OBJECTS = auto()


class ObjectOptions(TypedDict, total=False):
    """The keywords of `Result.objects`."""

    classes: int | list[int] | None
    connectivity: int
    diameter: float | str | None
    shape: bool


@dataclass(frozen=True, eq=False)
class HistoryStep:
    """An immutable state of the widget's result. Every transition returns a new step."""

    result: Result
    request: SegmentationRequest
    initial_source: str
    """The Python source that reproduces the result before any of ``edits``."""
    action: StepAction | Edit
    """The operation that created this step."""
    coverage: dict[str, float] = field(default_factory=dict)
    """`Result.coverage` of the unedited result."""
    fit_parameters: Parameters | None = None
    """None for a draft, and for the result of applying or updating a model."""
    requested_class_count: int | None = None
    """The ``n_classes`` that the user entered for the fit, which may have used another value."""

    edits: tuple[Edit, ...] = ()
    missing_classes: tuple[MissingClass, ...] = ()
    """The customized classes that this or any earlier step lost, and that are not yet restored."""
    step_before_label_edit: HistoryStep | None = None
    """The last step before labels were painted. A later fit inherits the edits of that step."""

    table: "pd.DataFrame | None" = None
    """The class table, if every pixel has been counted."""
    objects: Objects | None = None
    object_options: ObjectOptions = field(default_factory=ObjectOptions)
    """The keywords with which ``objects`` were found."""

    lost_class_names: tuple[str, ...] = ()
    """The named or styled classes of the previous step that this step lacks."""
    new_class_names: tuple[str, ...] = ()
    """The classes that a model update added."""

    @property
    def is_draft(self) -> bool:
        return self.action is StepAction.DRAFT

    @property
    def is_fit_evicted(self) -> bool:
        """Whether the result came from a fit that `without_fit` has released."""
        return self.fit_parameters is not None and self.result.fit is None

    @property
    def model_edits(self) -> list[Edit]:
        """The edits that determine the model: those before any label painting, except cleanups."""
        edits = itertools.takewhile(lambda edit: not isinstance(edit, ReplaceLabels), self.edits)
        return [edit for edit in edits if not isinstance(edit, CleanLabels)]

    def apply_edit(self, edit: Edit) -> Self:
        """Return the next step, in which missing classes are restored if they match again."""
        step = replace(self._append_edits([edit]), action=edit, lost_class_names=())
        if isinstance(edit, SetClassCount):
            lost_classes = find_lost_classes(self.result, step.result)
            step = replace(
                step,
                missing_classes=(*self.missing_classes, *lost_classes),
                lost_class_names=tuple(missing.info.name for missing in lost_classes),
            )
        changes_partition = isinstance(edit, SetClassCount | SplitClass | MergeClasses)
        if changes_partition and not step.result.has_edited_labels:
            transfer = restore_missing_classes(step.result, step.missing_classes)
            step = step._append_edits(transfer.edits)
            step = replace(step, missing_classes=transfer.missing_classes)
        return step._refresh_class_table()

    def with_edited_labels(self, edit: ReplaceLabels) -> Self:
        """Return the next step, with painted labels and their class table."""
        unpainted_step = self.step_before_label_edit or self.without_fit()
        step = replace(self.apply_edit(edit), step_before_label_edit=unpainted_step)
        return step.with_class_table()

    def with_edits_from(self, source: HistoryStep) -> Self:
        """Transfer the edits and the cleanup of another step on the same image to this one.

        If both fits are identical, the edits are replayed verbatim, including splits. Otherwise
        `transfer_edits` matches the classes.
        """
        source = source.step_before_label_edit or source
        if self._has_same_fit(source):
            step = self._append_edits(source.model_edits)
            step = replace(step, missing_classes=source.missing_classes)
        else:
            transfer = transfer_edits(source.result, self.result, source.missing_classes)
            step = replace(
                self._append_edits(transfer.edits),
                missing_classes=transfer.missing_classes,
                lost_class_names=transfer.lost_names,
            )
        return step.with_cleanup_from(source)

    def with_cleanup_from(self, source: HistoryStep) -> Self:
        cleanups = [edit for edit in source.edits if isinstance(edit, CleanLabels)]
        return self._append_edits(cleanups)._refresh_class_table()

    def without_cleanup(self) -> Self:
        step = replace(
            self,
            result=self.result.without_cleanup(),
            edits=tuple(edit for edit in self.edits if not isinstance(edit, CleanLabels)),
            action=StepAction.REMOVE_CLEANUP,
            objects=None,
        )
        return step._refresh_class_table()

    def with_objects(self, options: ObjectOptions) -> Self:
        objects = self.result.objects(**options)
        objects.table()  # Cached here, so that displaying the objects reads no pixels.
        return replace(
            self, action=StepAction.FIND_OBJECTS, objects=objects, object_options=options
        )

    def with_class_table(self) -> Self:
        """Compute the class table, which reads every pixel. It has one row for each class."""
        return replace(self, table=self.result.table(by_frame=False).query("label > 0"))

    def without_fit(self) -> Self:
        """Release the fit, whose pixel sample dominates the memory of a step."""
        return replace(self, result=replace(self.result, fit=None))

    def with_recomputed_fit(self) -> Self:
        """Restore an evicted fit by segmenting again."""
        assert self.fit_parameters is not None
        fit = self.request.run_segmentation(self.fit_parameters).fit
        return replace(self, result=replace(self.result, fit=fit))

    def _append_edits(self, edits: Iterable[Edit]) -> Self:
        """Apply and record ``edits``, which invalidate the objects. The table is not updated."""
        step = self
        for edit in edits:
            result = edit.apply(step.result)
            step = replace(step, result=result, edits=(*step.edits, edit), objects=None)
        return step

    def _refresh_class_table(self) -> Self:
        """Recompute the class table if there is one, or if the labels are cleaned."""
        if self.table is not None or self.result.is_cleaned:
            return self.with_class_table()
        return self

    def _has_same_fit(self, other: HistoryStep) -> bool:
        hierarchy = self.result.model.legend.hierarchy
        other_hierarchy = other.result.model.legend.hierarchy
        return (
            self.request.annotations.has_same_training_data(other.request.annotations)
            and self.fit_parameters == other.fit_parameters
            and np.array_equal(hierarchy.fractions, other_hierarchy.fractions)
            and np.array_equal(hierarchy.merges, other_hierarchy.merges)
        )
