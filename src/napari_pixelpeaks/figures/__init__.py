"""Publication figures of a result. Each function returns a new matplotlib `Figure`."""

from napari_pixelpeaks.figures.heat_map import profiles
from napari_pixelpeaks.figures.layout import FIGURE_SUFFIXES
from napari_pixelpeaks.figures.maps import class_map

__all__ = ["FIGURE_SUFFIXES", "class_map", "profiles"]
