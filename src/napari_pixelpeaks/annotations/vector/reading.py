"""Select the reader for a vector source."""

import os

from napari_pixelpeaks.annotations.vector.coordinate_columns import parse_coordinate_table
from napari_pixelpeaks.annotations.vector.coordinate_table import read_coordinate_file
from napari_pixelpeaks.annotations.vector.feature_table import VectorFeatureTable
from napari_pixelpeaks.annotations.vector.geojson import (
    parse_geodataframe,
    parse_geojson,
    read_geojson,
)
from napari_pixelpeaks.annotations.vector.geoparquet import read_parquet
from napari_pixelpeaks.annotations.vector.gis_files import read_gis_file
from napari_pixelpeaks.annotations.vector.imagej_rois import read_imagej_rois
from napari_pixelpeaks.annotations.vector.imagescope import read_imagescope_xml
from napari_pixelpeaks.annotations.vector.napari_layers import read_vector_layer
from napari_pixelpeaks.annotations.vector.shapes import (
    COORDINATE_TABLE_SUFFIXES,
    GEOJSON_SUFFIXES,
    PARQUET_SUFFIXES,
    VectorSource,
    is_imagej_roi_file,
    is_imagescope_file,
    split_path_and_layer,
)
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.atomic import PathLike
from napari_pixelpeaks.io.napari_layers import is_layer
from napari_pixelpeaks.raster.image import Image


def read_vector_features(
    source: VectorSource, image: Image, field: str | None
) -> VectorFeatureTable:
    """Read the geometries and all fields of ``source``, which annotates ``image``.

    ``field`` is used only to select the layer that has it, in a file with several layers.
    """
    if is_layer(source):
        return read_vector_layer(source, image)
    if hasattr(source, "crs") and hasattr(source, "geometry"):
        return parse_geodataframe(source, "The table of shapes")
    if hasattr(source, "columns"):
        return parse_coordinate_table(source, "The table of coordinates", image)
    if isinstance(source, str | os.PathLike):
        return _read_vector_file(source, image, field)
    return parse_geojson(source, "The geometry")


def _read_vector_file(location: PathLike, image: Image, field: str | None) -> VectorFeatureTable:
    path, layer_name = split_path_and_layer(location)
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    try:
        if path.name.lower().endswith(COORDINATE_TABLE_SUFFIXES):
            return read_coordinate_file(path, image)
        if path.name.lower().endswith(GEOJSON_SUFFIXES):
            return read_geojson(path)
        if path.name.lower().endswith(PARQUET_SUFFIXES):
            return read_parquet(path, image)
        if is_imagej_roi_file(path):
            return read_imagej_rois(path, image)
        if is_imagescope_file(path):
            return read_imagescope_xml(path)
        return read_gis_file(path, layer_name, field)
    except InputError, MemoryError:
        raise
    except Exception as error:
        raise InputError(
            f"Cannot read {path}: {str(error).rstrip('.')}. Check that it is a complete file of "
            "valid shapes."
        ) from error
