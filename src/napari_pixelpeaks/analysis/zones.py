"""Load zones, such as a cell mask or parcel polygons, as rasters of ids on an image's grid."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from napari_pixelpeaks.annotations.raster import RasterSource, align_annotation, read_annotation
from napari_pixelpeaks.annotations.vector.shapes import PixelShapes, VectorSource
from napari_pixelpeaks.annotations.vector.sources import (
    is_vector_source,
    rasterize_shapes,
    read_shapes,
)
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.raster.image import Image

_INTERIORS_INTERSECT = "T********"
"""The DE-9IM pattern of two geometries that overlap, as opposed to only touching."""


class Zones(NamedTuple):
    """Regions of an image to measure separately. They may overlap."""

    layers: list[Image]
    """Lazy rasters of zone ids, with 0 for none. Zones that overlap are in different layers."""
    names: np.ndarray | None = None
    """The field value of each zone, where element 0 belongs to id 1. If None, ids are the names."""

    @property
    def files(self) -> tuple[str, ...]:
        """The paths that the zones are read from."""
        return self.layers[0].files

    @property
    def notes(self) -> tuple[str, ...]:
        """What was assumed, skipped or repaired in reading the zones."""
        return self.layers[0].notes

    def get_zone_names(self, zone_ids: np.ndarray) -> np.ndarray:
        """Return the values of the "zone" column for the int64 ids of a `ContingencyTable`."""
        if self.names is not None:
            return self.names[zone_ids - 1]
        return zone_ids.view(np.uint64) if self.layers[0].dtype == np.uint64 else zone_ids


def load_zones(
    image: Image, source: Zones | RasterSource | VectorSource, field: str | None
) -> Zones:
    """Align a label raster or polygons to the finest level of ``image``.

    Polygons with the same value of ``field`` form one zone. With no ``field``, each is a zone,
    numbered from 1 in source order.
    """
    if isinstance(source, Zones):
        return source
    finest_level = replace(image, pyramid=())
    if not is_vector_source(source):
        if field is not None:
            raise InputError(
                f"zone_field={field!r} names a field of polygons, and these zones are labels. "
                "Omit `zone_field`."
            )
        return Zones([align_annotation(read_annotation(source, "the zones", image), finest_level)])
    shapes = read_shapes(source, image, field)
    if field is None:
        zone_ids, names = np.arange(1, len(shapes) + 1), None
    else:
        zone_ids, names = _factorize_field(shapes, field)
    shape_layers = _assign_layers(shapes, zone_ids)[zone_ids]
    layers = [
        rasterize_shapes(shapes, finest_level, np.where(shape_layers == layer_index, zone_ids, 0))
        for layer_index in np.unique(shape_layers)
    ]
    return Zones(layers, names)


def _factorize_field(shapes: PixelShapes, field: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the zone id of each shape, 0 if its value is blank, and the sorted distinct values."""
    import pandas as pd  # Slow to import, and not needed for raster zones.

    # An integer field with a blank is read as floats. This converts it back.
    values = pd.Series(shapes.values).convert_dtypes()
    is_blank = values.astype(str).str.strip() == ""
    name_indices, names = pd.factorize(values.mask(is_blank), sort=True)
    if not len(names):
        raise InputError(f"The field {field!r} of {shapes.name} is blank. Choose another.")
    return name_indices + 1, names.to_numpy()


def _assign_layers(shapes: PixelShapes, zone_ids: np.ndarray) -> np.ndarray:
    """Return a layer index for each zone id from 0, by greedy coloring of the overlap graph."""
    import shapely  # Slow to import, and not needed for raster zones.

    geometries = shapes.geometries
    shape_pairs = shapely.STRtree(geometries).query(geometries)
    first_ids, second_ids = zone_ids[shape_pairs]
    shape_pairs = shape_pairs[:, (first_ids > second_ids) & (second_ids > 0)]
    is_overlapping = shapely.relate_pattern(*geometries[shape_pairs], _INTERIORS_INTERSECT)
    lower_neighbors = defaultdict(list)
    for zone_id, lower_id in zone_ids[shape_pairs[:, is_overlapping]].T.tolist():
        lower_neighbors[zone_id].append(lower_id)
    layer_indices = np.zeros(zone_ids.max() + 1, int)
    for zone_id in sorted(lower_neighbors):
        occupied_layers = layer_indices[lower_neighbors[zone_id]]
        free_layers = np.setdiff1d(np.arange(len(occupied_layers) + 1), occupied_layers)
        layer_indices[zone_id] = free_layers[0]
    return layer_indices
