"""The user-defined classes of one image and the vector strokes that annotate them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypedDict, Unpack

import numpy as np
import shapely

from napari_pixelpeaks.annotations.vector.class_fields import normalize_class_value
from napari_pixelpeaks.annotations.vector.shapes import ALL_PLANES
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.raster.class_info import ClassInfo, find_unused_code
from napari_pixelpeaks.raster.colors import find_unused_color

VERTEX_PRECISION_PIXELS = 0.01
"""The size of the grid to which stroke vertices are snapped."""
ERASER_CODE = 0
"""The class code of a stroke that removes annotations."""

_MIN_BRUSH_RADIUS_PIXELS = 0.75
"""A disk of this radius contains a pixel center at any position."""
_MIN_POLYGON_AREA_PIXELS = 0.5

type PixelPosition = tuple[float, float]
"""(x, y) in columns and rows, measured from the outer corner of the first pixel."""
type PlaneIndex = tuple[int, int]
"""(T, Z) indices, either of which may be `ALL_PLANES`."""


class Stroke(NamedTuple):
    """A geometry in one plane that is annotated with one class."""

    code: int
    geometry: shapely.Geometry
    """With vertices in `PixelPosition` coordinates."""
    plane: PlaneIndex


class ClassStyleChanges(TypedDict, total=False):
    """The fields of `ClassInfo` that the user can change."""

    name: str | None
    color: str


@dataclass(frozen=True, eq=False)
class AnnotationSet:
    """Classes and their strokes.

    Instances are immutable, so a background fit can read one while the user keeps painting.
    """

    classes: tuple[ClassInfo, ...] = ()
    strokes: tuple[Stroke, ...] = ()
    source_options: Mapping[str, str] | None = None
    """The `segment` keywords that name the source file, while the strokes match its contents."""

    @property
    def classes_without_strokes(self) -> list[ClassInfo]:
        annotated_codes = {stroke.code for stroke in self.strokes}
        return [info for info in self.classes if info.code not in annotated_codes]

    def has_same_training_data(self, other: AnnotationSet) -> bool:
        """Return whether the sets are equal, ignoring classes without strokes."""
        return self.strokes == other.strokes and self._annotated_classes == other._annotated_classes

    def find_class_by_name(self, name: str) -> ClassInfo | None:
        """Return the class with this name, ignoring case and whitespace as file readers do."""
        normalized_name = normalize_class_value(name)
        for info in self.classes:
            if normalize_class_value(info.annotation_label) == normalized_name:
                return info
        return None

    def find_class_by_code(self, code: int | None) -> ClassInfo | None:
        return next((info for info in self.classes if info.code == code), None)

    def with_classes(self, names: Iterable[str]) -> AnnotationSet:
        """Add a class with an unused code and color for each name that is not yet present."""
        annotations = self
        for name in names:
            if not annotations.find_class_by_name(name):
                code = find_unused_code({info.code for info in annotations.classes})
                color = find_unused_color({info.color for info in annotations.classes})
                new_class = ClassInfo(" ".join(name.split()), color, code, is_pinned=True)
                annotations = replace(annotations, classes=(*annotations.classes, new_class))
        return annotations

    def with_class_style(self, code: int, **changes: Unpack[ClassStyleChanges]) -> AnnotationSet:
        """Rename or recolor a class. Raise `InputError` if two classes would have one name."""
        classes = tuple(
            info.replace_fields(**changes) if info.code == code else info for info in self.classes
        )
        unique_names = {normalize_class_value(info.annotation_label) for info in classes}
        if len(unique_names) < len(classes):
            raise InputError("Another of your classes has that name. Choose a different one.")
        return AnnotationSet(classes, self.strokes)

    def without_class(self, code: int) -> AnnotationSet:
        """Remove a class and its strokes."""
        classes = tuple(info for info in self.classes if info.code != code)
        if self.find_class_by_code(code) in self.classes_without_strokes:
            return replace(self, classes=classes)
        strokes = tuple(stroke for stroke in self.strokes if stroke.code != code)
        return AnnotationSet(classes, strokes)

    def with_stroke(self, stroke: Stroke) -> AnnotationSet:
        """Add a stroke, which overwrites strokes of other classes where they overlap."""
        return AnnotationSet(self.classes, (*self._subtract_stroke(stroke), stroke))

    def without_region(self, geometry: shapely.Geometry, plane: PlaneIndex) -> AnnotationSet:
        """Erase a region from all strokes. Return ``self`` if no stroke changes."""
        strokes = self._subtract_stroke(Stroke(ERASER_CODE, geometry, plane))
        return self if strokes == self.strokes else AnnotationSet(self.classes, strokes)

    def merge_with(self, other: AnnotationSet) -> AnnotationSet:
        """Return the union of both sets, in which classes with equal names are unified.

        The remaining classes of ``other`` keep their code and color unless those are in use.
        """
        if not self.classes:
            return other
        classes = list(self.classes)
        merged_codes = {}
        for info in other.classes:
            merged_class = self.find_class_by_name(info.annotation_label)
            if merged_class is None:
                merged_class = _resolve_style_conflicts(info, classes)
                classes.append(merged_class)
            merged_codes[info.code] = merged_class.code
        new_strokes = [stroke._replace(code=merged_codes[stroke.code]) for stroke in other.strokes]
        source_options = None if new_strokes else self.source_options
        return AnnotationSet(tuple(classes), (*self.strokes, *new_strokes), source_options)

    @property
    def _annotated_classes(self) -> set[ClassInfo]:
        return set(self.classes).difference(self.classes_without_strokes)

    def _subtract_stroke(self, new_stroke: Stroke) -> tuple[Stroke, ...]:
        """Return the strokes with ``new_stroke`` subtracted from those of other classes."""
        strokes = list(self.strokes)
        geometries = [stroke.geometry for stroke in strokes]
        for index in np.flatnonzero(shapely.intersects(new_stroke.geometry, geometries)):
            stroke = strokes[index]
            if stroke.code != new_stroke.code and _is_in_plane(stroke, new_stroke.plane):
                difference = _remove_slivers(stroke.geometry - new_stroke.geometry)
                strokes[index] = stroke._replace(geometry=difference)
        return tuple(stroke for stroke in strokes if not stroke.geometry.is_empty)


def buffer_brush_path(
    path: Sequence[PixelPosition], radius: float, grid_shape: Sequence[int]
) -> shapely.Geometry:
    """Return the area swept by a round brush of ``radius`` pixels, clipped to a TZYX grid."""
    radius = max(radius, _MIN_BRUSH_RADIUS_PIXELS)
    # The first point is repeated because a click has one point, and a line needs two.
    line = shapely.LineString([path[0], *path]).simplify(radius / 4)
    image_box = shapely.box(0, 0, grid_shape[3], grid_shape[2])
    return _remove_slivers(line.buffer(radius, quad_segs=3) & image_box)


def _is_in_plane(stroke: Stroke, plane: PlaneIndex) -> bool:
    return all(
        stroke_index in (plane_index, ALL_PLANES)
        for stroke_index, plane_index in zip(stroke.plane, plane, strict=True)
    )


def _resolve_style_conflicts(info: ClassInfo, existing_classes: Sequence[ClassInfo]) -> ClassInfo:
    """Return ``info`` with a code and a color that none of ``existing_classes`` uses."""
    used_codes = {existing.code for existing in existing_classes}
    used_colors = {existing.color for existing in existing_classes}
    if info.code in used_codes:
        info = info.replace_fields(code=find_unused_code(used_codes), name=info.annotation_label)
    if info.color in used_colors:
        info = info.replace_fields(color=find_unused_color(used_colors))
    return info


def _remove_slivers(geometry: shapely.Geometry) -> shapely.Geometry:
    """Snap the vertices and drop tiny polygons, which would be rasterized as points."""
    components = shapely.get_parts(shapely.set_precision(geometry, VERTEX_PRECISION_PIXELS))
    if shapely.get_dimensions(geometry) == 2:
        components = components[shapely.area(components) >= _MIN_POLYGON_AREA_PIXELS]
    return shapely.union_all(components)
