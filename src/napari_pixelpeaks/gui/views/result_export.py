"""Buttons that export the labels, outlines, class table, figures and model of a result."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

from napari_pixelpeaks.gui.controller import SegmentationController
from napari_pixelpeaks.gui.layers.placement import LayerPlacement
from napari_pixelpeaks.gui.script_export import ScriptValue
from napari_pixelpeaks.gui.views.export import (
    FIGURE_FORMATS,
    LABEL_FORMATS,
    MODEL_FORMATS,
    OUTLINE_FORMATS,
    TABLE_FORMATS,
    ExportSpec,
    FileExporter,
    FileFormats,
    SaveFunction,
)
from napari_pixelpeaks.gui.views.layouts import create_column, create_row
from napari_pixelpeaks.gui.views.unit_selector import UnitSelector
from napari_pixelpeaks.gui.views.widgets import create_button
from napari_pixelpeaks.results.segmentation_result import Result


class ResultExportView:
    """Exports the current result. The parent view disables it while there is none."""

    def __init__(
        self,
        controller: SegmentationController,
        exporter: FileExporter,
        get_typed_spacing: Callable[[], str],
    ) -> None:
        self._get_typed_spacing = get_typed_spacing
        self._controller = controller
        self._exporter = exporter
        self.unit_selector = UnitSelector()
        self.save_labels_button = create_button(
            "Export labels...",
            "At full resolution, with georeferencing, names and colours.",
            lambda: self._save_result("classes", LABEL_FORMATS),
        )
        self.save_outlines_button = create_button(
            "Export outlines...",
            "An annotation for each class, for QuPath or a GIS.",
            lambda: self._save_result("outlines", OUTLINE_FORMATS),
        )
        self.save_table_button = create_button(
            "Export table...",
            "A row a class: its area and the mean of each channel.",
            self._save_table,
        )
        self.save_map_button = create_button(
            "Map figure...",
            "The plane in view, with a legend and a scale bar.",
            lambda: self._save_figure("map", "class_map", **self._get_displayed_plane()),
        )
        self.save_profiles_button = create_button(
            "Profiles figure...",
            "A heat map of each class's means, with a colour bar.",
            lambda: self._save_figure("profiles", "profiles"),
        )
        self.save_model_button = create_button(
            "Save model...",
            "To give other images the same classes, names and colours.",
            self._save_model,
        )
        self.native = create_column(
            create_row(self.save_labels_button, self.save_outlines_button),
            create_row(self.save_table_button, self.unit_selector),
            create_row(self.save_map_button, self.save_profiles_button),
            self.save_model_button,
        )

    def refresh_view(self) -> None:
        if step := self._controller.current_step:
            self.unit_selector.set_unit_choices(step.result.image)

    @property
    def _result(self) -> Result:
        assert self._controller.current_step is not None
        return self._controller.current_step.result

    def _save_result(self, content_name: str, formats: FileFormats, **options: object) -> None:
        save_function: SaveFunction = ScriptValue(self._result.save, "result.save")
        self._export_file(ExportSpec(content_name, formats, save_function, self._result), **options)

    def _save_table(self) -> None:
        """Export the class table, with any pixel size that was typed after the fit."""
        options: dict[str, object] = {**self.unit_selector.options}
        if spacing := self._get_typed_spacing():
            options["spacing"] = spacing
        self._save_result("classes", TABLE_FORMATS, **options)

    def _save_model(self) -> None:
        save_function: SaveFunction = ScriptValue(self._result.model.save, "result.model.save")
        self._export_file(ExportSpec("model", MODEL_FORMATS, save_function, self._result))

    def _save_figure(
        self, content_name: str, function_name: Literal["class_map", "profiles"], **options: object
    ) -> None:
        """Export a figure with the function of `pp.figures` that has this name."""

        def draw_figure(result: Result, path: str | Path, **figure_options: object) -> None:
            # Imported in the job, to keep the figure modules out of the widget's start-up.
            from napari_pixelpeaks import figures

            getattr(figures, function_name)(result, path, **figure_options)

        spec = ExportSpec(
            content_name,
            FIGURE_FORMATS,
            save_function=ScriptValue(draw_figure, f"pp.figures.{function_name}"),
            subject=self._result,
            arguments=(ScriptValue(self._result, "result"),),
        )
        self._export_file(spec, **options)

    def _export_file(self, spec: ExportSpec, **options: object) -> None:
        self._exporter.export_file(self.native, self._result.image.name, spec, **options)

    def _get_displayed_plane(self) -> dict[str, int]:
        """Return the ``frame`` and ``z`` keywords of `class_map` for the viewer's sliders."""
        viewer, image = self._controller.viewer, self._result.image
        layer = next(iter(self._controller.result_layers.layers_by_name.values()), None)
        if layer is None:
            return {}
        layer_axes = LayerPlacement.from_viewer(image, viewer).layer_axes
        position = dict(zip(layer_axes, layer.world_to_data(viewer.dims.point), strict=True))
        frame_count, slice_count = image.grid_shape[:2]
        plane = {}
        for keyword, axis, size in (("frame", "T", frame_count), ("z", "Z", slice_count)):
            if size > 1:
                plane[keyword] = min(max(round(position[axis]), 0), size - 1)
        return plane
