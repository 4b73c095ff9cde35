"""Read GeoJSON from a GIS or from QuPath, and in-memory objects with the same structure.

GDAL is not used, as it would interpret QuPath's pixel coordinates as degrees and drop the plane
index of each annotation.
"""

import gzip
import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely.geometry

from napari_pixelpeaks.annotations.vector.feature_table import (
    CoordinateSystem,
    VectorFeatureTable,
    to_object_array,
)
from napari_pixelpeaks.io.saved_geometry import GEOJSON_CRS_KEY

type GeoJsonLike = Any
"""A GeoJSON mapping, an object with ``__geo_interface__``, or a list of those."""
type GeoPandasTable = Any
"""A GeoDataFrame or GeoSeries. GeoPandas is not a dependency, so it is duck-typed."""
type _Feature = Mapping[str, Any]

CODE_FIELD = "pixelpeaks_code"
"""The property that holds the class code in strokes that the widget saved."""
GEOJSON_COORDINATE_SYSTEMS = (CoordinateSystem.DEGREES, CoordinateSystem.MAP)
"""The candidates for GeoJSON that declares no CRS, which RFC 7946 defines to be in degrees."""
_QUPATH_PROPERTIES = {"objectType", "object_type", "isLocked"}


def read_geojson(path: Path) -> VectorFeatureTable:
    """Read a GeoJSON file, which may be compressed with gzip."""
    content = path.read_bytes()
    if path.suffix.lower() == ".gz":
        content = gzip.decompress(content)
    return replace(parse_geojson(json.loads(content), path.name), files=(str(path),))


def parse_geodataframe(frame: GeoPandasTable, name: str) -> VectorFeatureTable:
    """Convert a GeoDataFrame, or a GeoSeries, which has no columns."""
    fields = [field for field in getattr(frame, "columns", ()) if field != frame.geometry.name]
    columns = {str(field): frame[field].to_numpy() for field in fields}
    crs = frame.crs.to_wkt() if frame.crs else None
    return VectorFeatureTable(name, to_object_array(frame.geometry), columns, crs)


def parse_geojson(document: GeoJsonLike, name: str) -> VectorFeatureTable:
    """Convert GeoJSON, including the classes, colors and planes of QuPath annotations."""
    document = getattr(document, "__geo_interface__", document)
    features = list(_iter_features(document))
    geometries = to_object_array(
        shapely.geometry.shape(feature["geometry"]) if feature["geometry"] else None
        for feature in features
    )
    rows = [feature.get("properties") or {} for feature in features]
    fields = dict.fromkeys(field for row in rows for field in row)
    columns = {
        field: to_object_array(_to_scalar(row.get(field)) for row in rows) for field in fields
    }
    members = document if isinstance(document, Mapping) else {}
    crs = (
        members["crs"]["properties"]["name"] if members.get("crs") else members.get(GEOJSON_CRS_KEY)
    )
    table = VectorFeatureTable(name, geometries, columns, crs, GEOJSON_COORDINATE_SYSTEMS)

    classifications = [row.get("classification") for row in rows]
    is_qupath = not _QUPATH_PROPERTIES.isdisjoint(fields) or any(
        isinstance(classification, Mapping) for classification in classifications
    )
    if not is_qupath:
        return table
    planes = [(feature["geometry"] or {}).get("plane", {}) for feature in features]
    is_classified = any(classifications)
    return replace(
        table,
        # This package exports the polygons of a georeferenced image in QuPath's schema, in degrees.
        coordinate_systems=(CoordinateSystem.DEGREES, CoordinateSystem.PIXELS),
        planes=np.array([(plane.get("t", 0), plane.get("z", 0)) for plane in planes]),
        colors=to_object_array(map(_parse_qupath_color, classifications)),
        classes=columns["classification"] if is_classified else None,
        codes=columns.get(CODE_FIELD) if is_classified else None,
    )


def _iter_features(node: GeoJsonLike) -> Iterator[_Feature]:
    """Yield the features of a collection, a feature, a bare geometry, or a list of those."""
    node = getattr(node, "__geo_interface__", node)
    if isinstance(node, list | tuple):
        for child in node:
            yield from _iter_features(child)
    elif node["type"] == "FeatureCollection":
        yield from _iter_features(node["features"])
    elif node["type"] == "Feature":
        yield node
    else:
        yield {"geometry": node}


def _to_scalar(value: object) -> object:
    """Reduce a QuPath classification to its name ("a: b" if derived), and a list to None."""
    if isinstance(value, Mapping):
        return value.get("name") or ": ".join(value.get("names", ()))
    return None if isinstance(value, list | tuple) else value


def _parse_qupath_color(classification: object) -> str | None:
    if not isinstance(classification, Mapping):
        return None
    if "colorRGB" in classification:  # Files from before QuPath 0.4 hold a packed integer.
        return f"#{classification['colorRGB'] & 0xFFFFFF:06x}"
    if "color" in classification:
        return f"#{bytes(classification['color'][:3]).hex()}"
    return None
