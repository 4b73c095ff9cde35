"""Display of three bands as an RGB composite."""

from functools import partial

from napari.layers import Layer

from napari_pixelpeaks.gui.controller import SegmentationController
from napari_pixelpeaks.gui.layers.auxiliary_layers import (
    AuxiliaryLayers,
    create_composite_layer_data,
)
from napari_pixelpeaks.gui.layers.image_layers import LayerData
from napari_pixelpeaks.gui.layers.image_sources import ImageLayerSource
from napari_pixelpeaks.gui.layers.placement import LayerPlacement
from napari_pixelpeaks.gui.views.layouts import create_column, create_form, create_row
from napari_pixelpeaks.gui.views.widgets import create_button, create_combo_box, set_combo_choices
from napari_pixelpeaks.raster.band_math import get_band_names
from napari_pixelpeaks.raster.image import Image

_DEFAULT_BANDS = {"red": 2, "green": 1, "blue": 0}
"""The band index for each color, used if no band has the color's name."""


class DisplayView:
    """Shows a composite in place of the source's layers. It does not affect segmentation."""

    def __init__(self, controller: SegmentationController) -> None:
        self._controller = controller
        self._composite_layers = AuxiliaryLayers(controller.viewer)
        self._source_and_image: tuple[ImageLayerSource, Image] | None = None
        self._hidden_layers: list[Layer] = []
        self.band_combo_boxes = {
            color: create_combo_box(f"The band to show in {color}.") for color in _DEFAULT_BANDS
        }
        self.show_button = create_button(
            "Show", "It changes only the view, and not the classes.", self._create_composite
        )
        self.reset_button = create_button(
            "Reset", "Show the image's own layers again.", self._remove_composite
        )
        fields = {color.title(): combo_box for color, combo_box in self.band_combo_boxes.items()}
        self.native = create_column(
            create_form(fields), create_row(self.show_button, self.reset_button)
        )
        controller.state_changed.connect(self.refresh_view)

    def set_band_choices(self, source: ImageLayerSource, image: Image) -> None:
        self._source_and_image = source, image
        band_names = get_band_names(image)
        choices = [(f"b{band + 1}: {name}", band) for band, name in enumerate(band_names)]
        bands_by_name = {name.lower(): band for band, name in enumerate(band_names)}
        for color, combo_box in self.band_combo_boxes.items():
            set_combo_choices(combo_box, choices, bands_by_name.get(color, _DEFAULT_BANDS[color]))

    def refresh_view(self) -> None:
        self.show_button.enabled = not self._controller.is_busy

    def _create_composite(self) -> None:
        if self._source_and_image is None:
            return
        source, image = self._source_and_image
        bands = {color: combo_box.value for color, combo_box in self.band_combo_boxes.items()}
        placement = LayerPlacement.from_viewer(image, self._controller.viewer)
        self._controller.run_job(
            "Drawing",
            partial(create_composite_layer_data, image, bands, placement),
            partial(self._show_composite, source),
        )

    def _show_composite(self, source: ImageLayerSource, layer_data: list[LayerData]) -> str:
        """Hide the layers of ``source``, add the composite, and return a status message."""
        self._remove_composite()
        self._hidden_layers = [layer for layer in source.layers if layer.visible]
        for layer in self._hidden_layers:
            layer.visible = False
        self._composite_layers.replace_layers(layer_data, above=source.layers)
        return f"Showing {', '.join(attributes['name'] for _, attributes, _ in layer_data)}."

    def _remove_composite(self) -> None:
        self._composite_layers.remove_layers()
        while self._hidden_layers:
            self._hidden_layers.pop().visible = True
