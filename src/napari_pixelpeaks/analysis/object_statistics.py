"""Sums over the pixels of each object, computed per tile and merged by object id."""

from typing import NamedTuple, Self

import numpy as np

from napari_pixelpeaks.analysis.class_statistics import compute_window_statistics, read_tile_values
from napari_pixelpeaks.execution.deferred import defer_constant
from napari_pixelpeaks.execution.map_reduce import map_tiles
from napari_pixelpeaks.execution.temporary_store import TemporaryStore
from napari_pixelpeaks.kernels.jit import compile_kernel
from napari_pixelpeaks.morphology.components import ConnectedComponents
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.windows import GRID_AXES, Window, get_window_origin

_X_AXIS = GRID_AXES.index("X")


class ObjectStatistics(NamedTuple):
    """Arrays with one row for each object. Coordinates are int64 pixel indices along TZYX."""

    statistics: np.ndarray
    """With the columns of `class_statistics`."""
    coordinate_sums: np.ndarray
    """Divided by the pixel count, they give the centroid."""
    bbox_starts: np.ndarray
    bbox_stops: np.ndarray
    """Exclusive, as in a slice."""

    @classmethod
    def from_statistics(cls, statistics: np.ndarray) -> Self:
        """Wrap ``statistics`` with zero coordinate sums and empty bounding boxes."""
        shape = len(statistics), len(GRID_AXES)
        return cls(
            statistics,
            coordinate_sums=np.zeros(shape, np.int64),
            bbox_starts=np.full(shape, np.iinfo(np.int64).max, np.int64),
            bbox_stops=np.zeros(shape, np.int64),
        )

    def add_components(self, object_ids: np.ndarray, components: Self) -> None:
        """Merge each row of ``components`` into the row that ``object_ids`` gives it, in place."""
        np.add.at(self.statistics, object_ids, components.statistics)
        np.add.at(self.coordinate_sums, object_ids, components.coordinate_sums)
        np.minimum.at(self.bbox_starts, object_ids, components.bbox_starts)
        np.maximum.at(self.bbox_stops, object_ids, components.bbox_stops)


def compute_object_statistics(components: ConnectedComponents, image: Image) -> ObjectStatistics:
    """Measure every object on the channels of ``image``, in one pass. Row 0 is object 1."""
    store = components.store
    tile_results = map_tiles(
        [defer_constant(store), image],
        _measure_tile,
        tiles=store.tile_windows,
        stage="Measuring objects",
    )
    column_count = tile_results[0].statistics.shape[1]
    totals = ObjectStatistics.from_statistics(np.zeros((len(components.classes) + 1, column_count)))
    for tile, tile_result in zip(store.tile_windows, tile_results, strict=True):
        totals.add_components(store.read_table(tile), tile_result)
    return ObjectStatistics(*(array[1:] for array in totals))


def _measure_tile(tile: Window, store: TemporaryStore, image: Image) -> ObjectStatistics:
    """Return a row for each component id of ``tile``, from 0."""
    component_ids = store.read_window(tile)
    component_count = len(store.read_table(tile)) - 1
    values = read_tile_values(image, tile)
    statistics = compute_window_statistics(component_ids, component_count, image, values, tile)
    result = ObjectStatistics.from_statistics(statistics)
    origin = np.array(get_window_origin(tile))
    _accumulate_coordinates(
        component_ids, origin, result.coordinate_sums, result.bbox_starts, result.bbox_stops
    )
    return result


@compile_kernel
def _accumulate_coordinates(
    component_ids: np.ndarray,
    origin: np.ndarray,
    coordinate_sums: np.ndarray,
    bbox_starts: np.ndarray,
    bbox_stops: np.ndarray,
) -> None:
    """Update the sums and bounding boxes in place, once for each run of equal ids along X."""
    frame_count, depth, height, width = component_ids.shape
    for t, z, y in np.ndindex(frame_count, depth, height):
        row = component_ids[t, z, y]
        x = 0
        while x < width:
            component_id, run_length = row[x], 1
            while x + run_length < width and row[x + run_length] == component_id:
                run_length += 1
            # The sum of the offsets of the run's pixels from its first one.
            coordinate_sums[component_id, _X_AXIS] += run_length * (run_length - 1) // 2
            for axis, offset in enumerate((t, z, y, x)):
                start = origin[axis] + offset
                stop = start + (run_length if axis == _X_AXIS else 1)
                coordinate_sums[component_id, axis] += run_length * start
                bbox_starts[component_id, axis] = min(bbox_starts[component_id, axis], start)
                bbox_stops[component_id, axis] = max(bbox_stops[component_id, axis], stop)
            x += run_length
