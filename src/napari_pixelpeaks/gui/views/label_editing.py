"""Controls for correcting a result by hand, on an in-memory copy of its labels."""

import math

import numpy as np
from napari.layers import Labels

from napari_pixelpeaks.execution.scheduler import compute_with_progress
from napari_pixelpeaks.gui.controller import SegmentationController
from napari_pixelpeaks.gui.views.layouts import create_column, create_row
from napari_pixelpeaks.gui.views.source_picker import SourcePicker
from napari_pixelpeaks.gui.views.widgets import create_button

_MAX_EDITABLE_PIXEL_COUNT = 1 << 30


class LabelEditingView:
    """Creates an editable Labels layer, and applies edited labels to the current result."""

    def __init__(self, controller: SegmentationController) -> None:
        self._controller = controller
        self.copy_button = create_button(
            "Editable copy", "A Labels layer that you can paint on.", self._create_editable_copy
        )
        self.labels_picker = SourcePicker(
            controller,
            "The labels that you corrected.",
            (Labels,),
            [("Make a copy, and paint on it", None)],
        )
        self.apply_button = create_button(
            "Use it",
            "Areas, objects, scores and exports are then of these labels, as they are now.",
            lambda: controller.apply_edited_labels(self.labels_picker.script_value),
        )
        self.native = create_column(
            self.copy_button, create_row(self.labels_picker, self.apply_button)
        )
        self.labels_picker.changed.connect(self._update_apply_button)
        self._update_apply_button()

    def _update_apply_button(self) -> None:
        self.apply_button.enabled = self.labels_picker.value is not None

    def _create_editable_copy(self) -> None:
        controller = self._controller
        assert controller.current_step is not None
        result = controller.current_step.result
        if math.prod(result.image.grid_shape) > _MAX_EDITABLE_PIXEL_COUNT:
            controller.message_emitted.emit(
                f"{result.image.name} is too large to paint on, as napari holds such labels in "
                "memory. Crop the image to under a gigapixel, or export the labels.",
                True,
            )
            return

        def add_layer(labels: np.ndarray) -> str:
            controller.result_layers.add_editable_copy(result, labels)
            self.labels_picker.select_value(controller.viewer.layers[-1])
            return "Paint on the copy, and then press Use it to measure and export it."

        controller.run_job(
            "Copying", lambda: compute_with_progress(result.labels, "Copying"), add_layer
        )
