"""Controls for opening several scenes as one mosaic."""

from qtpy.QtWidgets import QFileDialog

from napari_pixelpeaks.gui.controller import SegmentationController
from napari_pixelpeaks.gui.layers.image_layers import (
    LayerData,
    create_image_layer_data,
    create_layer,
)
from napari_pixelpeaks.gui.script_export import ScriptValue, unwrap_values
from napari_pixelpeaks.gui.views.layouts import (
    create_collapsible_section,
    create_column,
    create_form,
)
from napari_pixelpeaks.gui.views.metadata_text import parse_nodata
from napari_pixelpeaks.gui.views.widgets import create_button, create_checkbox, create_line_edit
from napari_pixelpeaks.pipeline.mosaic import mosaic
from napari_pixelpeaks.raster.masks import Mask
from napari_pixelpeaks.results.edits import format_call


class MosaicView:
    """Collects the arguments of `mosaic`, and adds the mosaic to the viewer as lazy layers."""

    def __init__(self, controller: SegmentationController) -> None:
        self._controller = controller
        self.mask_edit = create_line_edit(
            "A band and the values to keep, such as SCL=4,5,6 or not QA_PIXEL bits cloud,shadow. "
            "What it hides in one scene is filled from the next.",
            "none, or SCL=4,5,6",
        )
        self.nodata_edit = create_line_edit(
            "The value of a collar that the files do not declare.", "as declared"
        )
        self.normalization_checkbox = create_checkbox(
            "Level their brightness",
            "Undo the gain by which scenes differ where they overlap (levelling=True). It also "
            "erases a real change, such as a burn, and tables report the levelled values.",
        )
        self.open_button = create_button(
            "Choose the scenes...", "They open as one lazy image.", self._open_mosaic
        )
        form = create_form({"Cloud mask": self.mask_edit, "No data": self.nodata_edit})
        self.native = create_collapsible_section(
            "Open scenes as a mosaic",
            create_column(form, self.normalization_checkbox, self.open_button),
        )

    def refresh_view(self) -> None:
        self.open_button.enabled = not self._controller.is_busy

    def _open_mosaic(self) -> None:
        with self._controller.report_errors():
            options = self._build_options()
            selected_paths, _ = QFileDialog.getOpenFileNames(self.native, "Choose the scenes")
            if not selected_paths:
                return
            paths = sorted(selected_paths)
            expression = format_call("pp.mosaic", paths, **options)

            def build_layer_data() -> list[LayerData]:
                return create_image_layer_data(mosaic(paths, **unwrap_values(options)), expression)

            self._controller.run_job("Joining the scenes", build_layer_data, self._add_layers)

    def _build_options(self) -> dict[str, object]:
        options: dict[str, object] = {}
        if self.normalization_checkbox.value:
            options["levelling"] = True
        if mask_text := self.mask_edit.value.strip():
            expression = format_call("pp.Mask.parse", mask_text)
            options["mask"] = ScriptValue(Mask.parse(mask_text), expression)
        if nodata_text := self.nodata_edit.value.strip():
            options["nodata"] = parse_nodata(nodata_text)
        return options

    def _add_layers(self, layer_data: list[LayerData]) -> str:
        """Add the mosaic's layers, and return a status message."""
        viewer = self._controller.viewer
        for data in layer_data:
            viewer.add_layer(create_layer(data))
        viewer.reset_view()
        return "The scenes are one image. Press Segment."
