"""The status message that summarizes a step."""

from napari_pixelpeaks.gui.state.step import HistoryStep, StepAction
from napari_pixelpeaks.results.segmentation_result import Result

_VIEWPORT_SIDE_PIXELS = 1000
"""A larger image is assumed not to fit in the canvas at full resolution."""


def format_step_summary(step: HistoryStep) -> str:
    """Return the object count, or else the class count followed by any hints and warnings."""
    if step.objects is not None:
        return f"{len(step.objects):,} objects. Their measurements are the layer's features."
    sentences = [_format_class_count(step.result)]
    if step.action is StepAction.UPDATE_MODEL:
        new_names = step.new_class_names
        sentences.append(f"New: {', '.join(new_names)}." if new_names else "None is new.")
    unannotated_classes = step.request.annotations.classes_without_strokes
    if step.request.example_options and unannotated_classes:
        sentences.append(f"Now paint {unannotated_classes[0].name}.")
    if step.lost_class_names:
        lost_names = ", ".join(step.lost_class_names)
        sentences.append(f"No class is now like {lost_names}. Undo goes back.")
    sentences.extend(step.result.notes)
    if _has_approximate_overview(step.result):
        sentences.append("Zoomed out, you see a preview.")
    return " ".join(sentences)


def _format_class_count(result: Result) -> str:
    noun = "classes" if result.n_classes > 1 else "class"
    phrases = [f"{result.n_classes} {noun}"]
    if result.has_edited_labels:
        phrases.append("as painted")
    if result.is_cleaned:
        phrases.append("cleaned up")
    if result.background:
        phrases.append("besides the background")
    return f"{', '.join(phrases)}."


def _has_approximate_overview(result: Result) -> bool:
    """Return whether zoomed-out labels are predicted from averaged pixels of a pyramid level."""
    image = result.image
    exceeds_viewport = max(image.grid_shape) > _VIEWPORT_SIDE_PIXELS
    return bool(image.pyramid) and exceeds_viewport and not result.is_cleaned
