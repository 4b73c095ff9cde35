"""The inputs of a segmentation: the image, its reading options and its annotations."""

import math
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property

from napari.layers import Layer

from napari_pixelpeaks.api import segment
from napari_pixelpeaks.gui.script_export import ScriptValue, unwrap_values
from napari_pixelpeaks.gui.state.annotation_export import annotations_to_options
from napari_pixelpeaks.gui.state.annotation_set import AnnotationSet
from napari_pixelpeaks.limits import get_limits
from napari_pixelpeaks.parameters import Parameters
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.results.segmentation_result import Result


@dataclass(frozen=True, eq=False)
class SegmentationRequest:
    """An immutable snapshot of the widget's inputs, which a worker thread can read safely."""

    source: ScriptValue[Image]
    options: dict[str, object] = field(default_factory=dict)
    """The reading keywords of `segment`. Each is a literal or a `ScriptValue`."""
    layers: tuple[Layer, ...] = ()
    """The viewer layers that hold the image."""
    parent_selection: ParentSelection | None = None
    """The classes of another result, if only their pixels are segmented."""
    annotations: AnnotationSet = field(default_factory=AnnotationSet)

    @property
    def image(self) -> Image:
        return self.source.value

    @property
    def is_small_image(self) -> bool:
        """Whether a pass over every pixel is fast enough to run without being requested."""
        return math.prod(self.image.shape) <= get_limits().max_small_image_values

    @property
    def is_masked(self) -> bool:
        return "mask" in self.options or self.parent_selection is not None

    @cached_property
    def example_options(self) -> dict[str, object]:
        """The keywords of `segment` that pass the annotations."""
        return annotations_to_options(self.annotations, self.image)

    def has_same_image(self, other: SegmentationRequest) -> bool:
        """Return whether both requests refer to one image. Their channels and masks may differ."""
        return (
            any(layer in other.layers for layer in self.layers)
            and self.image.grid_shape == other.image.grid_shape
            and self.parent_selection is other.parent_selection
        )

    def has_same_options(self, other: SegmentationRequest) -> bool:
        """Compare the reading options by source text, since their values may be arrays."""
        return repr(self.options) == repr(other.options)

    def is_fit_compatible(self, other: SegmentationRequest) -> bool:
        """Return whether at most the annotations differ, so that cached fit stages are reusable."""
        return (
            self.has_same_image(other)
            and self.has_same_options(other)
            and self.image.geometry.spacing == other.image.geometry.spacing
        )

    def constrain_parameters(self, parameters: Parameters) -> Parameters:
        """Clear ``n_classes`` if strokes define the classes, and ``discover`` if there are none."""
        if self.annotations.strokes:
            return replace(parameters, n_classes=None)
        return replace(parameters, discover=False)

    def run_segmentation(self, parameters: Parameters) -> Result:
        """Fit a model to the image, and return its unedited result."""
        example_options = unwrap_values(self.example_options)
        if self.parent_selection is None:
            reading_options = unwrap_values(self.options)
            return segment(
                self.image, **reading_options, **example_options, **parameters.to_options()
            )
        result = self.parent_selection.segment_classes(parameters)
        if example_options:
            return result.refit(**example_options, discover=parameters.discover)
        return result


@dataclass(frozen=True, eq=False)
class ParentSelection:
    """Classes of an earlier result, whose pixels are segmented again with `Result.within`."""

    result: Result
    script_lines: tuple[str, ...]
    """The source that reproduces ``result``."""
    codes: tuple[int, ...]

    def segment_classes(self, parameters: Parameters) -> Result:
        return self.result.within(*self.codes, **self.get_changed_options(parameters))

    def get_changed_options(self, parameters: Parameters) -> dict[str, object]:
        """Return the options that differ from those that `Result.within` inherits.

        ``discover`` is never among them: it needs examples, which a subsequent refit passes.
        """
        inherited_options = self.result.model.parameters.to_options()
        inherited_options |= {"n_classes": None, "discover": False}
        parameters = replace(parameters, discover=False)
        values = asdict(parameters)
        return {
            name: values[name]
            for name in inherited_options | parameters.to_options()
            if name not in inherited_options or inherited_options[name] != values[name]
        }
