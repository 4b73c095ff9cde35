"""Conversion of annotations to QuPath-style GeoJSON, for fits, exported scripts and files."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from rasterio.crs import CRS

from napari_pixelpeaks.annotations.vector.geojson import CODE_FIELD
from napari_pixelpeaks.gui.script_export import ScriptValue
from napari_pixelpeaks.gui.state.annotation_set import (
    VERTEX_PRECISION_PIXELS,
    AnnotationSet,
)
from napari_pixelpeaks.io.atomic import write_atomically
from napari_pixelpeaks.io.writers.wgs84 import build_crs_members, make_wgs84_transform
from napari_pixelpeaks.raster.class_info import ClassInfo
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.map_transform import MapTransform

type JsonObject = dict[str, Any]


def annotations_to_geojson(annotations: AnnotationSet, image: Image) -> JsonObject:
    """Return a FeatureCollection with one feature per stroke.

    Coordinates are in the CRS of a georeferenced image, so that they also apply to other scenes of
    the same area, and in pixels otherwise. This is for fits and scripts, where edges stay exact.
    """
    document: JsonObject = {"type": "FeatureCollection"}
    transform, crs = image.geometry.map_transform, image.geometry.crs
    if not image.geometry.is_georeferenced or crs is None:
        transform = MapTransform(np.eye(3))
    else:
        document["crs"] = {"type": "name", "properties": {"name": CRS.from_wkt(crs).to_string()}}
    pixel_size = np.linalg.norm(transform.matrix[:2, 0])
    decimal_count = -math.floor(math.log10(VERTEX_PRECISION_PIXELS * pixel_size))
    geometries = shapely.transform(
        [stroke.geometry for stroke in annotations.strokes],
        lambda points: transform.to_map(points).round(decimal_count),
    )
    return document | {"features": _build_features(annotations, image, geometries)}


def _build_features(
    annotations: AnnotationSet, image: Image, geometries: np.ndarray
) -> list[JsonObject]:
    """Return a feature for each stroke, with its geometry taken from ``geometries``."""
    classes_by_code = {info.code: info for info in annotations.classes}
    has_multiple_planes = math.prod(image.grid_shape[:2]) > 1
    features = []
    for stroke, text in zip(annotations.strokes, shapely.to_geojson(geometries), strict=True):
        geometry = json.loads(text)
        t, z = stroke.plane
        if has_multiple_planes and (t or z):
            geometry["plane"] = {"c": -1, "z": z, "t": t}
        properties = _build_feature_properties(classes_by_code[stroke.code])
        features.append({"type": "Feature", "properties": properties, "geometry": geometry})
    return features


def annotations_to_options(annotations: AnnotationSet, image: Image) -> dict[str, object]:
    """Return the `segment` keywords for the annotations: their source file, or inline GeoJSON."""
    if annotations.source_options:
        return dict(annotations.source_options)
    if not annotations.strokes:
        return {}
    return {"examples": ScriptValue(annotations_to_geojson(annotations, image), "strokes")}


def format_geojson_literal(document: JsonObject) -> str:
    """Format a FeatureCollection as Python source with one line per feature."""
    header = ", ".join(
        f"{key!r}: {value!r}" for key, value in document.items() if key != "features"
    )
    feature_lines = "".join(f"    {feature!r},\n" for feature in document["features"])
    return f"{{{header}, 'features': [\n{feature_lines}]}}"


def save_annotation_set(annotations: AnnotationSet, image: Image, path: Path) -> Path:
    """Write the annotations as GeoJSON, replacing any existing file, and return ``path``.

    The strokes of a map are in longitude and latitude, as RFC 7946 requires.
    """
    if crs_members := build_crs_members(image.geometry):
        geometries = np.array([stroke.geometry for stroke in annotations.strokes], object)
        geometries = shapely.orient_polygons(make_wgs84_transform(image.geometry)(geometries))
        features = _build_features(annotations, image, geometries)
        document = {"type": "FeatureCollection", **crs_members, "features": features}
    else:
        document = annotations_to_geojson(annotations, image)
    with write_atomically(path, overwrite=True, input_paths=image.files) as temporary_path:
        temporary_path.write_text(json.dumps(document), "utf-8")
    return path


def _build_feature_properties(info: ClassInfo) -> JsonObject:
    rgb = list(bytes.fromhex(info.color.removeprefix("#")))
    classification = {"name": info.annotation_label, "color": rgb}
    return {"objectType": "annotation", "classification": classification, CODE_FIELD: info.code}
