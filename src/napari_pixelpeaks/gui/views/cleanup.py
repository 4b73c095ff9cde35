"""Controls for the majority filter and the removal of small regions."""

from magicgui.widgets import SpinBox

from napari_pixelpeaks.gui.controller import SegmentationController
from napari_pixelpeaks.gui.views.layouts import create_column, create_form
from napari_pixelpeaks.gui.views.widgets import create_button, format_tooltip
from napari_pixelpeaks.results.edits import CleanLabels


class CleanupView:
    """Collects the arguments of `Result.cleaned`. Setting both to 0 removes the cleanup."""

    def __init__(self, controller: SegmentationController) -> None:
        self._controller = controller
        self.majority_spin_box = SpinBox(
            value=1,
            max=32,
            tooltip=format_tooltip("Each pixel takes the commonest class within this radius."),
        )
        self.min_size_spin_box = SpinBox(
            value=0,
            max=10**9,
            tooltip=format_tooltip(
                "A region of fewer pixels joins the neighbour that it borders most."
            ),
        )
        self.apply_button = create_button(
            "Clean up", "Remove speckle. This labels every pixel.", self._apply_cleanup
        )
        form = create_form(
            {"Majority radius": self.majority_spin_box, "Smallest region": self.min_size_spin_box}
        )
        self.native = create_column(form, self.apply_button)

    def _apply_cleanup(self) -> None:
        step = self._controller.current_step
        assert step is not None
        majority_radius, min_size = self.majority_spin_box.value, self.min_size_spin_box.value
        if majority_radius or min_size or step.result.is_cleaned:
            self._controller.apply_cleanup(CleanLabels(majority_radius, min_size))
        else:
            message = "Set a majority radius or a smallest region."
            self._controller.message_emitted.emit(message, True)
