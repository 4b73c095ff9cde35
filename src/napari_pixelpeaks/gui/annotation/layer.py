"""The napari layer that displays annotations, rasterized on demand for the visible tiles."""

import math
from collections.abc import Sequence

import napari
import numpy as np
import shapely
from napari.layers import Layer
from napari.utils.colormaps import CyclicLabelColormap

from napari_pixelpeaks.gui.annotation.stroke_raster import StrokeRaster
from napari_pixelpeaks.gui.layers.label_layers import (
    create_class_colormap,
    disable_editing,
    mark_as_managed,
)
from napari_pixelpeaks.gui.layers.napari_workarounds import Labels
from napari_pixelpeaks.gui.layers.placement import LayerPlacement
from napari_pixelpeaks.gui.layers.progressive_loading import redraw_layer
from napari_pixelpeaks.gui.layers.pyramids import to_layer_array
from napari_pixelpeaks.gui.state.annotation_set import (
    AnnotationSet,
    PixelPosition,
    PlaneIndex,
    Stroke,
)
from napari_pixelpeaks.raster.array_views import transpose_axes
from napari_pixelpeaks.raster.class_info import ClassInfo, find_unused_code
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.windows import GRID_AXES

_MAX_COARSEST_LEVEL_SIDE_PIXELS = 512
_OUTLINE_COLOR = "#ffffff"


class AnnotationLayer:
    """Manages the Labels layer of one image's annotations, which exists while they have a class."""

    def __init__(self, viewer: napari.Viewer, image: Image) -> None:
        self._viewer = viewer
        self._image = image
        longest_side = max(image.grid_shape[2:])
        level_count = ((longest_side - 1) // _MAX_COARSEST_LEVEL_SIDE_PIXELS).bit_length() + 1
        self._levels = [StrokeRaster(image.grid_shape, 2**level) for level in range(level_count)]
        self._placement = LayerPlacement.from_viewer(image, viewer)
        self._annotations = AnnotationSet()
        self._created_layer: Labels | None = None

    @property
    def is_visible(self) -> bool:
        """False if there is no layer, or if the user has hidden or removed it."""
        return self._is_in_viewer and self._layer.visible

    @property
    def is_yx_plane_displayed(self) -> bool:
        dims, layer_axes = self._viewer.dims, self._placement.layer_axes
        axis_offset = dims.ndim - len(layer_axes)
        return set(dims.displayed) == {axis_offset + layer_axes.index(axis) for axis in "YX"}

    def show_annotations(self, annotations: AnnotationSet) -> None:
        """Display ``annotations`` with no pending stroke. Add or remove the layer as needed."""
        previous_classes = self._annotations.classes
        self._annotations = annotations
        outline_code = self._outline_class.code
        for level in self._levels:
            level.set_strokes(annotations.strokes)
            level.pending_stroke = None
            level.outline_code = outline_code
        if not annotations.classes:
            self.remove_from_viewer()
        elif not self._is_in_viewer:
            self._add_to_viewer()
        else:
            if annotations.classes != previous_classes:
                self._layer.colormap = self._create_colormap()
            redraw_layer(self._layer, is_coarsest=True)
            if not self._layer.visible:
                self._layer.visible = True

    def show_pending_stroke(self, stroke: Stroke) -> None:
        """Overlay ``stroke`` until the next `show_annotations`. An eraser stroke hides others."""
        for level in self._levels:
            level.pending_stroke = None if stroke.geometry.is_empty else stroke
        redraw_layer(self._layer, is_coarsest=self._layer.data_level == len(self._levels) - 1)

    def show_ring(self, world_position: Sequence[float], radius: float) -> None:
        """Overlay a ring of ``radius`` image pixels until the next `show_annotations`."""
        center, plane = self.world_to_pixel(world_position)
        ring = shapely.Point(center).buffer(radius).boundary.buffer(radius / 30)
        self.show_pending_stroke(Stroke(self._outline_class.code, ring, plane))

    def world_to_pixel(self, world_position: Sequence[float]) -> tuple[PixelPosition, PlaneIndex]:
        """Convert napari world coordinates to an (x, y) position and a (T, Z) plane."""
        # napari's data coordinates are measured from the center of the first pixel.
        coordinates = np.asarray(self._layer.world_to_data(world_position), float) + 0.5
        by_axis = dict(zip(self._placement.layer_axes, coordinates.tolist(), strict=True))
        t, z = (math.floor(by_axis.get(axis, 0)) for axis in "TZ")
        return (by_axis["X"], by_axis["Y"]), (t, z)

    def screen_to_image_distance(
        self, world_position: Sequence[float], screen_distance: float
    ) -> float:
        """Convert a horizontal distance at ``world_position`` from screen to image pixels."""
        shifted_position = list(world_position)
        horizontal_axis = self._viewer.dims.displayed[-1]
        shifted_position[horizontal_axis] += screen_distance / self._viewer.scene.camera.zoom
        start, _ = self.world_to_pixel(world_position)
        end, _ = self.world_to_pixel(shifted_position)
        return math.dist(start, end)

    def move_above_layers(self, other_layers: Sequence[Layer]) -> None:
        if not self._is_in_viewer:
            return
        layers = self._viewer.layers
        top_index = max(map(layers.index, other_layers), default=0)
        current_index = layers.index(self._layer)
        if current_index < top_index:
            layers.move(current_index, top_index + 1)

    def remove_from_viewer(self) -> None:
        if self._is_in_viewer:
            self._viewer.layers.remove(self._layer)
        self._created_layer = None

    @property
    def _layer(self) -> Labels:
        assert self._created_layer is not None, "the annotations have no class, and so no layer"
        return self._created_layer

    @property
    def _is_in_viewer(self) -> bool:
        return self._created_layer is not None and self._created_layer in self._viewer.layers

    @property
    def _outline_class(self) -> ClassInfo:
        used_codes = {info.code for info in self._annotations.classes}
        return ClassInfo(color=_OUTLINE_COLOR, code=find_unused_code(used_codes))

    def _create_colormap(self) -> CyclicLabelColormap:
        classes = [*self._annotations.classes, self._outline_class]
        return create_class_colormap(sorted(classes, key=lambda info: info.code))

    def _add_to_viewer(self) -> None:
        arrays = [
            self._placement.to_layer_axes(transpose_axes(level, GRID_AXES, self._image.label_axes))
            for level in self._levels
        ]
        layer = Labels(
            to_layer_array(arrays),
            name=f"strokes ({self._image.name})",
            multiscale=len(arrays) > 1,
            colormap=self._create_colormap(),
            opacity=1,
            cache=False,
            **self._placement.transform_kwargs,
        )
        self._created_layer = layer
        mark_as_managed(layer)
        disable_editing(layer)
        self._viewer.add_layer(layer)
