"""Convert a region of interest drawn in a Shapes layer to GeoJSON, which a script can embed."""

import json
import math
from typing import Any

import numpy as np
import shapely
from napari.layers import Shapes

from napari_pixelpeaks.annotations.vector.sources import read_shapes
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.raster.image import Image

_CLOSED_SHAPE_TYPES = frozenset({"rectangle", "ellipse", "polygon"})
_TOLERANCE_PIXELS = 0.02
"""The error allowed in simplifying the outline, and again in rounding its coordinates."""


def shapes_layer_to_geojson(layer: Shapes, image: Image) -> dict[str, Any]:
    """Return the union of the closed shapes in ``layer`` as a GeoJSON geometry.

    Coordinates are in the CRS of ``image`` if it is georeferenced, and otherwise in pixels. Unlike
    the layer, the geometry applies to every slice and time point, and later edits do not change it.
    """
    is_closed = [shape_type in _CLOSED_SHAPE_TYPES for shape_type in layer.shape_type]
    if not any(is_closed):
        raise InputError(
            f"The layer {layer.name!r} has no closed shape. Draw a rectangle, an ellipse or a "
            "polygon, or choose the whole image as the region."
        )
    union = shapely.union_all(read_shapes(layer, image).geometries[is_closed])
    pixel_region = union.simplify(_TOLERANCE_PIXELS)

    map_matrix = image.geometry.map_matrix
    if map_matrix is None:
        map_region, map_tolerance = pixel_region, _TOLERANCE_PIXELS
    else:
        map_region = shapely.transform(pixel_region, image.geometry.to_map_coordinates)
        map_tolerance = np.abs(map_matrix[:2, :2]).max() * _TOLERANCE_PIXELS
    grid_size = 10.0 ** math.floor(math.log10(map_tolerance))
    return json.loads(shapely.to_geojson(shapely.set_precision(map_region, grid_size)))
