"""The confusion matrix of a class map against reference points, polygons or a raster.

For points and polygons, only the tiles that they intersect are labeled.
"""

import functools
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import shapely

from napari_pixelpeaks.analysis.contingency_table import (
    ContingencyTable,
    TableValidator,
    count_label_pairs,
    count_tile_pairs,
    make_class_count_validator,
    merge_tables,
)
from napari_pixelpeaks.annotations.classes import read_labeled_shapes
from napari_pixelpeaks.annotations.raster import (
    RasterSource,
    align_reference_labels,
    read_label_window,
)
from napari_pixelpeaks.annotations.vector.shapes import ALL_PLANES, PixelShapes, VectorSource
from napari_pixelpeaks.annotations.vector.sources import is_vector_source, rasterize_shapes
from napari_pixelpeaks.annotations.zero_class import (
    read_class_raster,
    read_raster_classes,
)
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.execution.deferred import defer_constant
from napari_pixelpeaks.execution.map_reduce import map_reduce_tiles
from napari_pixelpeaks.raster.class_info import ClassInfo
from napari_pixelpeaks.raster.image import Image, from_grid_axes
from napari_pixelpeaks.raster.labels import LabelRaster
from napari_pixelpeaks.raster.windows import (
    Window,
    get_window_origin,
    get_window_shape,
    iter_blocks,
)


class ConfusionCounts(NamedTuple):
    """A confusion matrix whose classes are not matched yet, and what the notes on it need."""

    classes: tuple[ClassInfo, ...]
    """The classes of the reference."""
    matrix: np.ndarray
    """(1 + map classes, reference classes) pixel counts. Row 0 is label 0 of the map."""
    training_overlap_count: int
    """The number of reference pixels that are also training pixels."""
    excluded_shape_count: int
    """The number of shapes that have no class or are outside the image."""
    is_point_reference: bool
    frames: np.ndarray
    """The indices of the frames that have a reference pixel."""
    reference: Image
    """The reference on the grid of the map, without its points."""


class _Points(NamedTuple):
    """Points are not rasterized, so that each counts even where several are in one pixel."""

    coordinates: np.ndarray
    """(n, 4) pixel indices along TZYX. T and Z may be `ALL_PLANES`."""
    class_ids: np.ndarray

    def clip_to_tile(self, tile: Window) -> Self:
        """Return the points in ``tile``, relative to its origin, with `ALL_PLANES` expanded."""
        tile_shape = get_window_shape(tile)
        is_broadcast = self.coordinates == ALL_PLANES
        is_broadcast[:, 2:] = False
        offsets = self.coordinates - get_window_origin(tile)
        is_inside = (is_broadcast | ((offsets >= 0) & (offsets < tile_shape))).all(axis=1)
        coordinates = np.where(is_broadcast, ALL_PLANES, offsets)[is_inside]
        class_ids = self.class_ids[is_inside]
        for axis, plane_count in enumerate(tile_shape[:2]):
            repeats = np.where(coordinates[:, axis] == ALL_PLANES, plane_count, 1)
            coordinates, class_ids = coordinates.repeat(repeats, axis=0), class_ids.repeat(repeats)
            is_copy = coordinates[:, axis] == ALL_PLANES
            coordinates[is_copy, axis] = np.arange(is_copy.sum()) % plane_count
        return type(self)(coordinates, class_ids)


class _Reference(NamedTuple):
    """A reference on the grid of the map."""

    raster: Image
    points: _Points
    tiles: list[Window]
    """The tiles to count. There is at least one."""


class _PassResult(NamedTuple):
    table: ContingencyTable
    training_overlap_count: int


_NO_POINTS = _Points(np.empty((0, 4), np.int64), np.empty(0, np.int64))


def compute_confusion_counts(
    label_raster: LabelRaster,
    reference: RasterSource | VectorSource,
    class_field: str | None,
    training_coordinates: np.ndarray | None,
) -> ConfusionCounts:
    """Count the labels at the pixels of ``reference``, in one pass. See `compute_accuracy`."""
    if is_vector_source(reference):
        return _count_vector_reference(label_raster, reference, class_field, training_coordinates)
    if class_field is not None:
        raise InputError(
            f"class_field={class_field!r} is for shapes and points, and the reference is labels. "
            "Omit `class_field`."
        )
    return _count_raster_reference(label_raster, reference, training_coordinates)


def _count_raster_reference(
    label_raster: LabelRaster, source: RasterSource, training_coordinates: np.ndarray | None
) -> ConfusionCounts:
    image = replace(label_raster.image, pyramid=())
    raster = align_reference_labels(read_class_raster(source, "the reference", image), image)
    reference = _Reference(raster, _NO_POINTS, _list_tiles(label_raster))
    table, training_overlap_count = _count_reference(label_raster, reference, training_coordinates)
    reference_codes = np.unique(table.references).tolist()
    return ConfusionCounts(
        classes=read_raster_classes(source, reference_codes),
        matrix=table.to_dense(_list_row_codes(label_raster), reference_codes),
        training_overlap_count=training_overlap_count,
        excluded_shape_count=0,
        is_point_reference=False,
        frames=np.unique(table.frames),
        reference=raster,
    )


def _count_vector_reference(
    label_raster: LabelRaster,
    source: VectorSource,
    class_field: str | None,
    training_coordinates: np.ndarray | None,
) -> ConfusionCounts:
    image = replace(label_raster.image, pyramid=())
    shapes, classes, class_indices = read_labeled_shapes(source, image, class_field)
    height, width = image.grid_shape[2:]
    is_in_image = shapely.intersects(shapes.geometries, shapely.box(0, 0, width, height))
    is_included = is_in_image & (class_indices >= 0)
    is_point = is_included & (shapely.get_dimensions(shapes.geometries) == 0)
    _require_explicit_planes(shapes, is_included, is_point, image)
    class_ids = np.where(is_included, class_indices + 1, 0).astype(np.uint16)
    reference = _Reference(
        raster=rasterize_shapes(shapes, image, np.where(is_point, 0, class_ids)),
        points=_extract_points(shapes, is_point, class_ids),
        tiles=_select_intersecting_tiles(_list_tiles(label_raster), shapes.geometries[is_included]),
    )
    table, training_overlap_count = _count_reference(label_raster, reference, training_coordinates)
    return ConfusionCounts(
        classes=classes,
        matrix=table.to_dense(_list_row_codes(label_raster), range(1, len(classes) + 1)),
        training_overlap_count=training_overlap_count,
        excluded_shape_count=int((~is_included).sum()),
        is_point_reference=np.array_equal(is_point, is_included),
        frames=np.unique(table.frames),
        reference=reference.raster,
    )


def _require_explicit_planes(
    shapes: PixelShapes, is_included: np.ndarray, is_point: np.ndarray, image: Image
) -> None:
    """Raise `InputError` for a shape with no time in a series, or a point with no Z in a stack.

    Repeating such an observation in every plane would inflate the sample size.
    """
    frame_count, slice_count = image.grid_shape[:2]
    lacks_time, lacks_z = (shapes.planes == ALL_PLANES).T
    if frame_count > 1 and (lacks_time & is_included).any():
        raise InputError(
            f"{shapes.name} does not say which of the {frame_count:,} frames of {image.name} it "
            "describes. Give each point or shape a `frame`, or score the labels of one frame."
        )
    if slice_count > 1 and (lacks_z & is_point).any():
        raise InputError(
            f"{shapes.name} does not say which of the {slice_count:,} slices of {image.name} its "
            "points lie in. Give each point a `z`."
        )


def _list_tiles(label_raster: LabelRaster) -> list[Window]:
    return [tile for _, tile in iter_blocks(label_raster.labels.chunks)]


def _list_row_codes(label_raster: LabelRaster) -> list[int]:
    return [0, *(info.code for info in label_raster.classes)]


def _extract_points(shapes: PixelShapes, is_point: np.ndarray, class_ids: np.ndarray) -> _Points:
    """Return every vertex of the point and multipoint shapes that ``is_point`` selects."""
    xy, selection_indices = shapely.get_coordinates(shapes.geometries[is_point], return_index=True)
    shape_indices = np.flatnonzero(is_point)[selection_indices]
    yx_indices = np.floor(xy[:, ::-1]).astype(np.int64)
    coordinates = np.column_stack([shapes.planes[shape_indices], yx_indices])
    return _Points(coordinates, class_ids[shape_indices])


def _select_intersecting_tiles(tiles: list[Window], geometries: np.ndarray) -> list[Window]:
    """Return the tiles that intersect the bounding box of a geometry, or else the first tile."""
    bounds = np.array([(x.start, y.start, x.stop, y.stop) for *_, y, x in tiles])
    tile_indices, _ = shapely.STRtree(geometries).query(shapely.box(*bounds.T))
    return [tiles[index] for index in np.unique(tile_indices)] or tiles[:1]


def _count_reference(
    label_raster: LabelRaster, reference: _Reference, training_coordinates: np.ndarray | None
) -> _PassResult:
    """Run the pass of `compute_contingency_table`, extended by points and training pixels."""
    axes = label_raster.image.label_axes
    labels = Image(from_grid_axes(label_raster.labels, axes), axes, label_raster.image.name)
    training_points = _NO_POINTS
    if training_coordinates is not None:
        training_points = _Points(training_coordinates, np.ones(len(training_coordinates)))
    return map_reduce_tiles(
        [
            labels,
            reference.raster,
            defer_constant(reference.points),
            defer_constant(training_points),
        ],
        functools.partial(_count_tile, make_class_count_validator(labels, reference.raster)),
        _merge_results,
        tiles=reference.tiles,
        stage="Checking against the reference",
    )


def _count_tile(
    validate: TableValidator,
    tile: Window,
    labels: Image,
    reference_raster: Image,
    reference_points: _Points,
    training_points: _Points,
) -> _PassResult:
    table = count_tile_pairs(tile, labels, None, reference_raster, validate=validate)
    point_coordinates, point_class_ids = reference_points.clip_to_tile(tile)
    point_indices = tuple(point_coordinates.T)
    if len(point_class_ids):
        point_labels = read_label_window(labels, tile)[point_indices]
        frames = point_coordinates[:, 0] + tile[0].start
        frame_tables = (
            count_label_pairs(
                point_labels[frames == frame], point_class_ids[frames == frame], frame=frame
            )
            for frame in np.unique(frames).tolist()
        )
        table = merge_tables(table, *frame_tables)
    training_coordinates = training_points.clip_to_tile(tile).coordinates
    if not len(training_coordinates):
        return _PassResult(table, 0)
    is_reference = read_label_window(reference_raster, tile) != 0
    is_reference[point_indices] = True
    return _PassResult(table, int(is_reference[tuple(training_coordinates.T)].sum()))


def _merge_results(*results: _PassResult) -> _PassResult:
    tables, overlap_counts = zip(*results, strict=True)
    return _PassResult(merge_tables(*tables), sum(overlap_counts))
