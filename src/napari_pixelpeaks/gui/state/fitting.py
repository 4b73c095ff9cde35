"""The operations that create an unedited step: fitting, refitting, applying and updating a model.

Those that read pixels are called on a worker thread.
"""

import math
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import NamedTuple

from napari_pixelpeaks.gui.script_export import ScriptValue, unwrap_values
from napari_pixelpeaks.gui.state.annotation_set import AnnotationSet
from napari_pixelpeaks.gui.state.request import ParentSelection, SegmentationRequest
from napari_pixelpeaks.gui.state.script_lines import (
    format_model_apply_line,
    format_model_update_lines,
    format_result_lines,
    format_segmentation_source,
)
from napari_pixelpeaks.gui.state.step import HistoryStep, StepAction
from napari_pixelpeaks.parameters import Parameters
from napari_pixelpeaks.results.model import Model, load_model
from napari_pixelpeaks.results.segmentation_result import Result

_DRAFT_FIT_PIXEL_COUNT = 10_000
_MAX_NEIGHBORHOOD_TABLE_PIXELS = 1 << 19
"""The largest image whose class table is computed automatically for a neighborhood model."""


class InteractiveFit(NamedTuple):
    """The inputs of a fit that follows a change of the strokes or of a training parameter."""

    request: SegmentationRequest
    parameters: Parameters

    def is_fit_compatible(self, other: InteractiveFit) -> bool:
        """Return whether at most the annotations differ."""
        return self.parameters == other.parameters and self.request.is_fit_compatible(other.request)

    def run_fit(self, cached_step: HistoryStep | None) -> HistoryStep:
        """Return an unedited step, reusing the fit stages of ``cached_step`` if possible."""
        request = self.request
        parameters = request.constrain_parameters(self.parameters)
        if (
            cached_step
            and cached_step.result.fit
            and request.is_fit_compatible(cached_step.request)
        ):
            step = refit_without_edits(cached_step, request, parameters)
        else:
            step = create_fit_step(request, request.run_segmentation(parameters))
        return replace(step, requested_class_count=self.parameters.n_classes)


def create_fit_step(request: SegmentationRequest, result: Result) -> HistoryStep:
    """Return the step for an unedited ``result`` that was fitted to ``request``."""
    parameters = result.model.parameters
    source = format_segmentation_source(request, parameters)
    step = _create_initial_step(request, result, source, StepAction.SEGMENT)
    return replace(step, fit_parameters=parameters, requested_class_count=parameters.n_classes)


def fit_draft(request: SegmentationRequest, parameters: Parameters) -> HistoryStep:
    """Return a step to display during the full fit. It has no script, and is never in history."""
    result = request.run_segmentation(replace(parameters, fit_pixels=_DRAFT_FIT_PIXEL_COUNT))
    return HistoryStep(result, request, initial_source="", action=StepAction.DRAFT)


def refit_without_edits(
    step: HistoryStep, request: SegmentationRequest, parameters: Parameters
) -> HistoryStep:
    """Refit ``step`` with ``parameters`` and the annotations of ``request``, dropping its edits."""
    changes = asdict(parameters)
    if request.annotations is not step.request.annotations:
        changes |= {"examples": None} | unwrap_values(request.example_options)
    refitted_step = create_fit_step(request, step.result.refit_without_edits(**changes))
    return replace(refitted_step, requested_class_count=step.requested_class_count)


def apply_saved_model(request: SegmentationRequest, model_path: str) -> HistoryStep:
    model = ScriptValue(load_model(model_path), f"pp.load_model({model_path!r})")
    return _apply_model(request, model, (), StepAction.APPLY_MODEL)


def update_step_model(step: HistoryStep, request: SegmentationRequest) -> HistoryStep:
    """Update the model of ``step`` with the image of ``request``, and label that image with it."""
    previous_model = step.result.model
    model = previous_model.updated(request.image, **unwrap_values(request.options))
    model_lines = format_model_update_lines(step, request)
    new_names = tuple(info.name for info in model.classes if info not in previous_model.classes)
    updated_step = replace(
        _apply_model(request, ScriptValue(model, "model"), model_lines, StepAction.UPDATE_MODEL),
        new_class_names=new_names,
    )
    if request.has_same_image(step.request):
        return updated_step.with_cleanup_from(step)
    return updated_step


def create_subset_request(step: HistoryStep, codes: Iterable[int]) -> SegmentationRequest:
    """Return an unannotated request for the pixels of the classes ``codes`` of ``step``."""
    selection = ParentSelection(step.result, tuple(format_result_lines(step)), tuple(codes))
    return replace(step.request, parent_selection=selection, annotations=AnnotationSet())


def resolve_parameters(
    previous_step: HistoryStep, request: SegmentationRequest, parameters: Parameters
) -> Parameters:
    """Return ``parameters`` with the ``n_classes`` for segmenting an image again.

    A changed ``n_classes`` takes precedence. Otherwise, identical inputs repeat the previous fit,
    so that its edits can be replayed, and different inputs keep the class count of an edited
    result, so that its edits can be transferred.
    """
    if parameters.n_classes != previous_step.requested_class_count:
        return parameters
    fit_parameters = previous_step.fit_parameters
    if (
        fit_parameters
        and request.has_same_options(previous_step.request)
        and replace(parameters, n_classes=fit_parameters.n_classes) == fit_parameters
    ):
        return fit_parameters
    result = previous_step.result
    if result.model.legend.is_edited or result.background or previous_step.missing_classes:
        return replace(parameters, n_classes=result.model.parameters.n_classes)
    return parameters


def _apply_model(
    request: SegmentationRequest,
    model: ScriptValue[Model],
    model_lines: Iterable[str],
    action: StepAction,
) -> HistoryStep:
    """Label the image with ``model``, whose expression ``model_lines`` define."""
    options = {name: value for name, value in request.options.items() if name != "fit_mask"}
    result = model.value.apply(request.image, **unwrap_values(options))
    apply_line = format_model_apply_line(model.expression, replace(request, options=options))
    return _create_initial_step(request, result, "\n".join([*model_lines, apply_line]), action)


def _create_initial_step(
    request: SegmentationRequest, result: Result, source: str, action: StepAction
) -> HistoryStep:
    """Return an unedited step, with a class table unless that would delay the next stroke."""
    step = HistoryStep(result, request, source, action, result.coverage)
    pixel_count = math.prod(request.image.grid_shape)
    is_prediction_fast = result.model.is_pixelwise or pixel_count <= _MAX_NEIGHBORHOOD_TABLE_PIXELS
    return step.with_class_table() if request.is_small_image and is_prediction_fast else step
