"""The Python source that reproduces a request or a step, with its output in ``result``."""

from collections.abc import Iterable

from napari_pixelpeaks.gui.script_export import ScriptValue
from napari_pixelpeaks.gui.state.annotation_export import format_geojson_literal
from napari_pixelpeaks.gui.state.request import SegmentationRequest
from napari_pixelpeaks.gui.state.step import HistoryStep
from napari_pixelpeaks.parameters import Parameters
from napari_pixelpeaks.results.edits import Edit, format_call


def format_segmentation_source(request: SegmentationRequest, parameters: Parameters) -> str:
    """Return the source that is equivalent to ``request.run_segmentation(parameters)``."""
    examples = request.example_options.get("examples")
    example_lines = []
    if isinstance(examples, ScriptValue):
        example_lines.append(f"{examples.expression} = {format_geojson_literal(examples.value)}")

    parent = request.parent_selection
    if parent is None:
        options = request.options | request.example_options | parameters.to_options()
        segment_call = format_call("pp.segment", request.source, **options)
        return "\n".join([*example_lines, f"result = {segment_call}"])

    options = parent.get_changed_options(parameters)
    within_call = format_call("result.within", *parent.codes, **options)
    lines = [*parent.script_lines, f"result = {within_call}", *example_lines]
    if examples:
        options = request.example_options | {"discover": parameters.discover}
        lines.append(f"result = {format_call('result.refit', **options)}")
    return "\n".join(lines)


def format_model_update_lines(step: HistoryStep, request: SegmentationRequest) -> list[str]:
    """Return the lines that set ``model`` to the model of ``step``, updated with ``request``."""
    update_call = format_call("result.model.updated", request.source, **request.options)
    return [step.initial_source, *_format_edit_lines(step.model_edits), f"model = {update_call}"]


def format_model_apply_line(model_expression: str, request: SegmentationRequest) -> str:
    apply_call = format_call(f"{model_expression}.apply", request.source, **request.options)
    return f"result = {apply_call}"


def format_result_lines(step: HistoryStep) -> list[str]:
    """Return the lines that reproduce ``step.result``."""
    return [step.initial_source, *_format_edit_lines(step.edits)]


def format_step_lines(step: HistoryStep) -> list[str]:
    """Return the lines that reproduce ``step.result`` and any ``step.objects``."""
    lines = format_result_lines(step)
    if step.objects is not None:
        lines.append(f"objects = {format_call('result.objects', **step.object_options)}")
    return lines


def _format_edit_lines(edits: Iterable[Edit]) -> list[str]:
    return [f"result = {edit.to_source('result')}" for edit in edits]
