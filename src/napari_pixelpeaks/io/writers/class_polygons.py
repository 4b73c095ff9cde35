"""One multipolygon per class and plane, as QuPath annotations or as a GIS layer."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from napari_pixelpeaks.io.writers.metadata import build_palette
from napari_pixelpeaks.io.writers.vector import (
    make_geojson_serializer,
    serialize_feature,
    write_feature_collection,
    write_geopackage,
)
from napari_pixelpeaks.morphology.polygonize import PolygonCoverage
from napari_pixelpeaks.raster.labels import LabelRaster


def write_class_geojson(label_raster: LabelRaster, path: Path) -> None:
    """Write the polygons in pixel coordinates, or for a georeferenced image in WGS 84."""
    coverage, label_raster = _polygonize_labels(label_raster)
    write_feature_collection(_serialize_class_features(coverage, label_raster), label_raster, path)


def write_class_geopackage(label_raster: LabelRaster, path: Path) -> None:
    """Write the polygons as the layer ``classes``, in world coordinates."""
    coverage, label_raster = _polygonize_labels(label_raster)
    features = list(_iter_class_features(coverage, label_raster))
    table = pd.DataFrame([row for row, _ in features], columns=_get_column_names(label_raster))
    table = table.astype(dict.fromkeys(table, "int64") | {"name": "str", "color": "str"})
    feature_ids = np.arange(1, len(features) + 1)
    polygons = np.array([polygon for _, polygon in features], object)
    write_geopackage([(feature_ids, polygons)], table, label_raster, path, layer="classes")


def _polygonize_labels(label_raster: LabelRaster) -> tuple[PolygonCoverage, LabelRaster]:
    """Return the polygons, and the raster with their simplification added to its provenance."""
    coverage = PolygonCoverage.from_labels(label_raster.labels)
    simplification = {
        "tolerance": coverage.tolerance,
        "min_size": coverage.min_size,
        "agreement": coverage.agreement,
    }
    provenance = {**label_raster.provenance, "outlines": simplification}
    return coverage, replace(label_raster, provenance=provenance)


def _serialize_class_features(
    coverage: PolygonCoverage, label_raster: LabelRaster
) -> Iterator[str]:
    colors = build_palette(label_raster.classes)[:, :3].tolist()
    serialize_polygons = make_geojson_serializer(label_raster.image)
    for row, polygon in _iter_class_features(coverage, label_raster):
        properties = {
            "objectType": "annotation",
            "classification": {"name": row["name"], "color": colors[row["class"]]},
        }
        if label_raster.image.geometry.is_georeferenced:
            properties = row | properties  # A GIS shows top-level properties as columns.
        (geometry_json,) = serialize_polygons(np.array([polygon], object))
        yield serialize_feature(geometry_json, properties, row.get("frame"), row.get("slice"))


def _get_column_names(label_raster: LabelRaster) -> list[str]:
    axes = label_raster.image.axes
    plane_columns = [name for axis, name in (("T", "frame"), ("Z", "slice")) if axis in axes]
    return ["class", "name", "color", *plane_columns]


def _iter_class_features(
    coverage: PolygonCoverage, label_raster: LabelRaster
) -> Iterator[tuple[dict[str, Any], shapely.MultiPolygon]]:
    """Yield the attribute row and the polygon, in pixel coordinates, of each class and plane."""
    classes_by_code = {info.code: info for info in label_raster.classes}
    column_names = _get_column_names(label_raster)
    for t, z, code, polygon in coverage.iter_outlines():
        info = classes_by_code[code]
        row = {"class": code, "name": info.name, "color": info.color, "frame": t, "slice": z}
        yield {name: row[name] for name in column_names}, polygon
