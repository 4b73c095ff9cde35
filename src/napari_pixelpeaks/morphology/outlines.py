"""Trace the outlines of 2-D objects tile by tile, holding each only until its last tile."""

import itertools
from array import array
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import shapely
from rasterio import Affine, features

from napari_pixelpeaks.execution.temporary_store import TemporaryStore
from napari_pixelpeaks.morphology.components import ConnectedComponents
from napari_pixelpeaks.progress import report_progress
from napari_pixelpeaks.raster.windows import Window

type OutlineBatch = tuple[np.ndarray, np.ndarray]
"""Object ids and their shapely geometries, as (column, row) from the image's top left corner."""

TRACING_STAGE = "Tracing outlines"


def trace_outlines(components: ConnectedComponents) -> Iterator[OutlineBatch]:
    """Yield, after each tile, the outlines of the objects that have no pixel in a later tile."""
    store = components.store
    tiles = store.tile_windows
    last_tile_indices = np.zeros(len(components.classes) + 1, np.int32)
    for tile_index, tile in enumerate(tiles):
        last_tile_indices[store.read_table(tile)] = tile_index

    pending_polygons: defaultdict[int, list[shapely.Polygon]] = defaultdict(list)
    for tile_index, tile in enumerate(tiles):
        report_progress(TRACING_STAGE, tile_index, len(tiles))
        object_ids, polygons = _trace_tile(store, tile)
        for object_id, polygon in zip(object_ids.tolist(), polygons, strict=True):
            pending_polygons[object_id].append(polygon)
        complete_ids = np.unique(object_ids[last_tile_indices[object_ids] == tile_index])
        outlines = [
            _dissolve_polygons(pending_polygons.pop(object_id))
            for object_id in complete_ids.tolist()
        ]
        yield complete_ids, shapely.normalize(np.array(outlines, object))
    report_progress(TRACING_STAGE, len(tiles), len(tiles))


def polygonize_planes(
    planes: np.ndarray, masks: np.ndarray, window: Window
) -> tuple[np.ndarray, np.ndarray]:
    """Return the value and the polygon of each 4-connected region where ``masks`` is true.

    ``planes`` is (n, Y, X) int32, and each plane fills the Y and X spans of the TZYX ``window``.
    """
    transform = Affine.translation(window[3].start, window[2].start)
    values, coordinates, ring_offsets, polygon_offsets = [], array("d"), [0], [0]
    for plane, mask in zip(planes, masks, strict=True):
        for geojson_polygon, value in features.shapes(plane, mask, transform=transform):
            for ring in geojson_polygon["coordinates"]:
                coordinates.extend(itertools.chain.from_iterable(ring))
                ring_offsets.append(len(coordinates) // 2)
            polygon_offsets.append(len(ring_offsets) - 1)
            values.append(value)
    polygons = shapely.from_ragged_array(
        shapely.GeometryType.POLYGON,
        np.array(coordinates).reshape(-1, 2),
        (np.array(ring_offsets), np.array(polygon_offsets)),
    )
    return np.array(values, np.intp), polygons


def _trace_tile(store: TemporaryStore, tile: Window) -> tuple[np.ndarray, np.ndarray]:
    """Return the object id and the polygon of each 4-connected region of ``tile``."""
    object_ids = store.read_table(tile)
    component_ids = store.read_window(tile)[:, 0].view(np.int32)
    traced_ids, polygons = polygonize_planes(component_ids, (object_ids > 0)[component_ids], tile)
    return object_ids[traced_ids], polygons


def _dissolve_polygons(polygons: list[shapely.Polygon]) -> shapely.Geometry:
    """Return the union of ``polygons``, without the collinear vertices that seams leave."""
    if len(polygons) == 1:
        return polygons[0]
    # Simplification keeps the first vertex of a ring, and normalization makes that a true corner.
    return shapely.union_all(polygons).normalize().simplify(0, preserve_topology=False)
