"""Shapes in pixel coordinates, and the path conventions of vector files."""

import os
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from napari_pixelpeaks.io.atomic import PathLike, expand_user_path
from napari_pixelpeaks.raster.windows import Window

type VectorSource = Any
"""A path, a napari Shapes or Points layer, a DataFrame or GeoDataFrame, or GeoJSON in memory."""

GEOJSON_SUFFIXES = (".geojson", ".json", ".geojson.gz", ".json.gz")
COORDINATE_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
GDAL_SUFFIXES = (".gpkg", ".shp", ".fgb", ".kml", ".kmz", ".gml", ".gpx", ".gdb", ".geojsonl")
PARQUET_SUFFIXES = (".parquet", ".geoparquet")
IMAGEJ_SUFFIX = ".roi"
_ZIP_MEMBER_SUFFIXES = (".shp", ".gpkg", ".fgb", ".geojson")
LAYER_SEPARATOR = "|layername="
"""Separates a path from the name of one of its layers, as in QGIS."""
ALL_PLANES = -1
"""The T or Z index of a shape that applies to every plane along that axis."""


@dataclass(frozen=True, eq=False)
class PixelShapes:
    """All shapes of a source, in source order and in the pixel coordinates of an image."""

    name: str
    geometries: np.ndarray
    """(n,) shapely geometries, or None where a shape is null or far from the image.

    x counts columns and y counts rows, from the outer corner of the first pixel.
    """
    planes: np.ndarray
    """(n, 2) T and Z indices, or `ALL_PLANES`."""
    values: np.ndarray | None
    """(n,) raw values of the requested field."""
    colors: np.ndarray | None
    """(n,) "#rrggbb" or None, if the source has colors."""
    files: tuple[str, ...]
    bounds: Window
    """The TZYX bounding window of the shapes, clipped to the image."""
    codes: np.ndarray | None = None
    """(n,) class codes, if the source stores them beside the class names in ``values``."""
    notes: tuple[str, ...] = ()
    """What was assumed, skipped or repaired in reading the source."""

    def __len__(self) -> int:
        return len(self.geometries)


def split_path_and_layer(location: PathLike) -> tuple[Path, str | None]:
    """Return the absolute path, and the layer name that follows `LAYER_SEPARATOR`, if any."""
    path, _, layer_name = os.fspath(location).partition(LAYER_SEPARATOR)
    return expand_user_path(path).absolute(), layer_name or None


def list_zipped_vector_files(
    path: Path, suffixes: tuple[str, ...] = _ZIP_MEMBER_SUFFIXES
) -> list[str]:
    """Return the names of the vector files in a ZIP archive, without macOS resource forks."""
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
    return [name for name in names if name.lower().endswith(suffixes)]


def is_imagej_roi_file(path: Path) -> bool:
    """Return whether ``path`` is an ImageJ ROI, or a ZIP archive of them."""
    if path.suffix.lower() == ".zip" and zipfile.is_zipfile(path):
        return bool(list_zipped_vector_files(path, (IMAGEJ_SUFFIX,)))
    return path.suffix.lower() == IMAGEJ_SUFFIX


def is_imagescope_file(path: Path) -> bool:
    """Return whether ``path`` is XML with the root element of ImageScope's annotations."""
    if path.suffix.lower() != ".xml" or not path.is_file():
        return False
    with path.open("rb") as file, suppress(ElementTree.ParseError):
        _, root = next(ElementTree.iterparse(file, ["start"]))
        return bool(root.tag == "Annotations")
    return False
