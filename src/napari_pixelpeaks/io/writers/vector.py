"""Polygons with attribute tables, as GeoJSON or GeoPackage.

pyogrio and pyarrow are imported where they are used, as they are slow to import and
GeoJSON in pixel coordinates needs neither.
"""

import json
import math
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from napari_pixelpeaks.execution.temporary_store import (
    create_temporary_root,
    make_temporary_directory_error,
)
from napari_pixelpeaks.io.writers.metadata import build_palette, serialize_provenance
from napari_pixelpeaks.io.writers.wgs84 import build_crs_members, make_wgs84_transform
from napari_pixelpeaks.morphology.outlines import OutlineBatch
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.labels import LabelRaster


def write_object_geojson(
    outlines: Iterable[OutlineBatch], table: pd.DataFrame, label_raster: LabelRaster, path: Path
) -> None:
    """Write objects as QuPath detections: in pixel coordinates, or in WGS 84 if georeferenced.

    Row ``i - 1`` of ``table`` describes object ``i``. ``label_raster`` is the class map.
    """
    features = _serialize_object_features(outlines, table, label_raster)
    write_feature_collection(features, label_raster, path)


def write_geopackage(
    outlines: Iterable[OutlineBatch],
    table: pd.DataFrame,
    label_raster: LabelRaster,
    path: Path,
    layer: str = "objects",
) -> None:
    """Write one layer in world coordinates. The arguments are as for `write_object_geojson`."""
    from pyogrio.errors import DataLayerError, DataSourceError

    # pyogrio parses a path as a URL, so a "!" or ";" in ``path`` would redirect the output.
    with tempfile.TemporaryDirectory(dir=create_temporary_root()) as directory:
        staging_path = Path(directory, "objects.gpkg")
        try:
            _write_geopackage_layer(outlines, table, label_raster, staging_path, layer)
        except (DataLayerError, DataSourceError) as error:
            raise make_temporary_directory_error(directory, error) from error
        shutil.copyfile(staging_path, path)


def write_feature_collection(
    features: Iterable[str], label_raster: LabelRaster, path: Path
) -> None:
    """Stream serialized ``features``, one per line, into a FeatureCollection with provenance."""
    header = {
        "type": "FeatureCollection",
        **build_crs_members(label_raster.image.geometry),
        "pixelpeaks": dict(label_raster.provenance),
    }
    with path.open("w", encoding="utf-8") as file:
        file.write(_to_compact_json(header).removesuffix("}") + ',"features":[')
        separator = "\n"
        for feature in features:
            file.write(separator + feature)
            separator = ",\n"
        file.write("\n]}\n")


def serialize_feature(
    geometry_json: str, properties: Mapping[str, object], t: int | None, z: int | None
) -> str:
    """Return a GeoJSON Feature. ``t`` and ``z`` go into its geometry, where QuPath reads them."""
    if t is not None or z is not None:
        plane_json = _to_compact_json({"c": -1, "z": z or 0, "t": t or 0})
        geometry_json = geometry_json.removesuffix("}") + f',"plane":{plane_json}}}'
    properties_json = _to_compact_json(properties)
    return f'{{"type":"Feature","geometry":{geometry_json},"properties":{properties_json}}}'


def make_geojson_serializer(image: Image) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from an array of polygons in the pixels of ``image`` to GeoJSON strings.

    They are in WGS 84 for a map, and otherwise in the pixels of the uncropped image.
    """
    to_wgs84 = make_wgs84_transform(image.geometry) if image.geometry.is_georeferenced else None

    def serialize_polygons(polygons: np.ndarray) -> np.ndarray:
        if to_wgs84 is None:
            polygons = shapely.transform(polygons, lambda points: points + image.crop_offset[::-1])
        else:
            polygons = to_wgs84(polygons)
        return shapely.to_geojson(shapely.orient_polygons(polygons))

    return serialize_polygons


def _to_compact_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _serialize_object_features(
    outlines: Iterable[OutlineBatch], table: pd.DataFrame, label_raster: LabelRaster
) -> Iterator[str]:
    colors = build_palette(label_raster.classes)[:, :3].tolist()
    is_georeferenced = label_raster.image.geometry.is_georeferenced
    serialize_polygons = make_geojson_serializer(label_raster.image)
    for object_ids, polygons in outlines:
        rows = table.iloc[object_ids - 1].drop(columns="unit").to_dict("records")
        for row, geometry_json in zip(rows, serialize_polygons(polygons), strict=True):
            class_name = row.pop("name")
            # JSON cannot represent NaN, which is the mean of a channel with no valid pixel.
            measurements = {key: value for key, value in row.items() if math.isfinite(value)}
            properties = {
                "objectType": "detection",
                "classification": {"name": class_name, "color": colors[row["class"]]},
                "measurements": measurements,
            }
            if is_georeferenced:
                # A GIS shows top-level properties as columns.
                properties = {"name": class_name, **measurements, **properties}
            yield serialize_feature(geometry_json, properties, row.get("frame"), None)


def _write_geopackage_layer(
    outlines: Iterable[OutlineBatch],
    table: pd.DataFrame,
    label_raster: LabelRaster,
    path: Path,
    layer: str,
) -> None:
    import pyarrow as pa
    import pyogrio

    geometry = label_raster.image.geometry
    to_map = geometry.to_map_coordinates
    for batch_index, (feature_ids, polygons) in enumerate(outlines):
        wkb = shapely.to_wkb(_to_multipolygons(shapely.transform(polygons, to_map)))
        rows = pa.Table.from_pandas(table.iloc[feature_ids - 1], preserve_index=False)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")  # A micrograph has none.
            pyogrio.write_arrow(
                rows.append_column("geom", pa.array(wkb, pa.binary())),
                path,
                layer=layer,
                driver="GPKG",
                geometry_name="geom",
                geometry_type="MultiPolygon",
                crs=geometry.crs,
                append=batch_index > 0,
                layer_metadata={"pixelpeaks": serialize_provenance(label_raster)},
            )


def _to_multipolygons(geometries: np.ndarray) -> np.ndarray:
    """Promote each polygon to a multipolygon, as a GeoPackage layer has one geometry type."""
    polygons, geometry_indices = shapely.get_parts(geometries, return_index=True)
    if not len(polygons):
        return polygons
    return np.asarray(shapely.multipolygons(polygons, indices=geometry_indices))
