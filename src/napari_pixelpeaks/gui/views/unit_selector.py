"""Selection of the area or volume unit of an exported table."""

import numpy as np

from napari_pixelpeaks.gui.views.widgets import create_combo_box, set_combo_choices
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.sizes import select_display_unit

# Keyed by the last character of the image's size unit: "2" for areas and "3" for volumes.
_GEOSPATIAL_UNITS = {"2": ("ha", "km²", "acres", "m²"), "3": ("m³", "km³")}
_MICROSCOPY_UNITS = {"2": ("mm²", "µm²", "nm²"), "3": ("mm³", "µm³", "nm³")}


class UnitSelector:
    """A combo box of size units, which is disabled if the pixel size is unknown."""

    def __init__(self) -> None:
        self.combo_box = create_combo_box("The unit of the areas or volumes in the saved table.")
        self.native = self.combo_box.native

    @property
    def options(self) -> dict[str, str]:
        """The ``unit`` keyword of a table export, or no keyword for the image's own unit."""
        return {"unit": self.combo_box.value} if self.combo_box.value else {}

    def set_unit_choices(self, image: Image) -> None:
        image_unit = image.compute_size_columns(np.empty(0))["unit"]
        is_physical_unit = select_display_unit(1, image_unit) != image_unit
        choices: list[tuple[str, str | None]] = [("In the image's unit", None)]
        if is_physical_unit:
            units = _GEOSPATIAL_UNITS if image.geometry.is_georeferenced else _MICROSCOPY_UNITS
            choices += [(f"In {unit}", unit) for unit in units[image_unit[-1]]]
        set_combo_choices(self.combo_box, choices, self.combo_box.value)
        self.combo_box.enabled = is_physical_unit
