"""The entry points for vector annotations: detect, read and rasterize them.

The function-level imports keep shapely, pandas, pyogrio and rasterio out of start-up.
"""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy.typing as npt

from napari_pixelpeaks.annotations.vector.shapes import (
    COORDINATE_TABLE_SUFFIXES,
    GDAL_SUFFIXES,
    GEOJSON_SUFFIXES,
    PARQUET_SUFFIXES,
    PixelShapes,
    VectorSource,
    is_imagej_roi_file,
    is_imagescope_file,
    list_zipped_vector_files,
    split_path_and_layer,
)
from napari_pixelpeaks.io.napari_layers import is_layer
from napari_pixelpeaks.raster.image import Image


def is_vector_source(source: object) -> bool:
    """Return whether ``source`` holds shapes or coordinates, as opposed to pixels."""
    if isinstance(source, str | os.PathLike):
        path, _ = split_path_and_layer(source)
        return _is_vector_file(path)
    if is_layer(source):
        return hasattr(source, "face_color")
    if isinstance(source, list | tuple):
        return bool(source) and all(map(_is_geojson_like, source))
    if _is_geojson_like(source):
        return True
    if hasattr(type(source), "iloc") and hasattr(source, "columns"):  # A DataFrame.
        from napari_pixelpeaks.annotations.vector.coordinate_columns import has_coordinate_columns

        return has_coordinate_columns(source.columns)
    return False


def read_shapes(source: VectorSource, image: Image, field: str | None = None) -> PixelShapes:
    """Read the shapes of ``source`` in the pixel coordinates of ``image``, with their ``field``.

    Raises
    ------
    InputError
        If a polygon is beyond repair, only one of ``source`` and ``image`` has a CRS, no shape
        intersects the image, or ``field`` does not exist.
    """
    from napari_pixelpeaks.annotations.vector.reading import read_vector_features
    from napari_pixelpeaks.annotations.vector.transform import transform_to_pixels

    features = read_vector_features(source, image, field)
    values = None if field is None else features.get_column(field)
    return transform_to_pixels(features, image, values)


def rasterize_shapes(shapes: PixelShapes, image: Image, values: npt.ArrayLike = True) -> Image:
    """Rasterize ``values`` (a scalar, or one per shape) lazily on every level of ``image``.

    The result has the dtype of ``values``, the axes of ``image`` without C, and 0 outside the
    shapes. Shapes with the value 0 are skipped. Points are drawn over lines, lines over polygons,
    and later shapes over earlier ones.
    """
    from napari_pixelpeaks.annotations.vector.rasterize import ShapeRasterizer, rasterize_pyramid

    rasterized = rasterize_pyramid(ShapeRasterizer.from_shapes(shapes, values), image)
    return rasterized.replace_fields(name=shapes.name, files=shapes.files, notes=shapes.notes)


def _is_geojson_like(source: object) -> bool:
    """Return whether ``source`` is a GeoJSON mapping or implements ``__geo_interface__``."""
    # The type is tested first, as a GeoDataFrame builds the entire mapping on attribute access.
    if hasattr(type(source), "__geo_interface__") or hasattr(source, "__geo_interface__"):
        return True
    return isinstance(source, Mapping) and "type" in source


def _is_vector_file(path: Path) -> bool:
    name = path.name.lower()
    if name.endswith(COORDINATE_TABLE_SUFFIXES) and path.is_file():
        from napari_pixelpeaks.annotations.vector.coordinate_table import is_coordinate_file

        return is_coordinate_file(path)
    if is_imagej_roi_file(path) or is_imagescope_file(path):
        return True
    if name.endswith(".zip"):
        return zipfile.is_zipfile(path) and bool(list_zipped_vector_files(path))
    return (
        name.endswith(GDAL_SUFFIXES + GEOJSON_SUFFIXES + PARQUET_SUFFIXES) and name != "zarr.json"
    )
