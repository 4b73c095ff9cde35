"""Read GeoParquet with pyarrow, as the GDAL in pyogrio's wheels has no Parquet driver."""

import json
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import shapely
from pyproj import CRS

from napari_pixelpeaks.annotations.vector.coordinate_columns import parse_coordinate_table
from napari_pixelpeaks.annotations.vector.feature_table import WGS84_CRS, VectorFeatureTable
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.raster.image import Image


def read_parquet(path: Path, image: Image) -> VectorFeatureTable:
    """Read GeoParquet, or else a Parquet table with coordinate columns."""
    table = pq.read_table(path)
    columns = {
        field.name: table[field.name].to_numpy()
        for field in table.schema
        if not pa.types.is_nested(field.type) and not field.name.startswith("__index_level_")
    }
    files = (str(path),)
    if b"geo" not in (table.schema.metadata or {}):
        features = parse_coordinate_table(table.select(list(columns)).to_pandas(), path.name, image)
        return replace(features, files=files)

    metadata = json.loads(table.schema.metadata[b"geo"])
    geometry_field = metadata["primary_column"]
    geometry_metadata = metadata["columns"][geometry_field]
    if (encoding := geometry_metadata["encoding"]) != "WKB":
        raise InputError(
            f"{path.name} has the geometry encoding {encoding!r}. Save it with the encoding 'WKB'."
        )
    geometries = shapely.force_2d(shapely.from_wkb(columns[geometry_field], on_invalid="fix"))
    fields = {name: column for name, column in columns.items() if name not in metadata["columns"]}
    # An absent CRS is WGS 84 by the specification, and a null one is undefined.
    crs = geometry_metadata.get("crs", WGS84_CRS)
    return VectorFeatureTable(path.name, geometries, fields, crs and CRS(crs).to_wkt(), files=files)
