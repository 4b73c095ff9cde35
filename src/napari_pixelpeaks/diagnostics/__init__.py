"""Diagnostics of a segmentation: agreement with a reference, and separability of its classes."""

from napari_pixelpeaks.diagnostics.metrics import Comparison, compare
from napari_pixelpeaks.diagnostics.separability import (
    Concentration,
    class_profiles,
    confusable_classes,
    distance_concentration,
    occultation_probability,
)

__all__ = [
    "Comparison",
    "Concentration",
    "class_profiles",
    "compare",
    "confusable_classes",
    "distance_concentration",
    "occultation_probability",
]
