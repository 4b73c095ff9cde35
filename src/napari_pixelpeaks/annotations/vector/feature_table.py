"""The geometries and fields of a vector source, in the coordinates of that source."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from napari_pixelpeaks.errors import InputError, format_quoted_list

WGS84_CRS = "EPSG:4326"


class CoordinateSystem(Enum):
    """A possible interpretation of coordinates that have no declared CRS."""

    PIXELS = auto()
    """Columns and rows, from the outer corner of the first pixel."""
    DEGREES = auto()
    """WGS 84 longitude and latitude."""
    MAP = auto()
    """The CRS of the image."""
    WORLD = auto()
    """The physical units of an image that has no CRS."""


DEFAULT_COORDINATE_SYSTEMS = (CoordinateSystem.MAP, CoordinateSystem.DEGREES)
"""The candidates for unqualified x and y. On an image with no georeferencing they are pixels."""


@dataclass(frozen=True, eq=False)
class VectorFeatureTable:
    """The output of every vector reader. All arrays have one row per feature."""

    name: str
    """Identifies the source in error messages."""
    geometries: np.ndarray
    """Shapely geometries, or None where a feature has none."""
    columns: Mapping[str, np.ndarray]
    crs: str | None = None
    coordinate_systems: tuple[CoordinateSystem, ...] = ()
    """Candidates if ``crs`` is None. The first in which a shape intersects the image is used."""
    planes: np.ndarray | None = None
    """(n, 2) T and Z indices, or `ALL_PLANES`."""
    colors: np.ndarray | None = None
    classes: np.ndarray | None = None
    """Class names, in a format that has a dedicated field for them."""
    files: tuple[str, ...] = ()
    codes: np.ndarray | None = None
    """The class code for each entry of ``classes``, in files that this package wrote."""
    notes: tuple[str, ...] = ()
    """What the reader assumed about the source."""

    def get_column(self, field: str) -> np.ndarray:
        """Return the column that `find_matching_name` selects, or raise `InputError`."""
        name = find_matching_name(field, self.columns)
        if name is None:
            raise make_unknown_field_error(self.name, field, self.columns)
        return self.columns[name]


def normalize_field_name(name: object) -> str:
    """Return ``name`` case-folded and without whitespace or punctuation."""
    return re.sub(r"[\W_]+", "", str(name)).casefold()


def find_matching_name(requested_name: str, names: Iterable[str]) -> str | None:
    """Return the exact match in ``names``, or else the first match after normalization."""
    names = list(names)
    if requested_name in names:
        return requested_name
    normalized_name = normalize_field_name(requested_name)
    return next((name for name in names if normalize_field_name(name) == normalized_name), None)


def make_unknown_field_error(source_name: str, field: str, names: Iterable[str]) -> InputError:
    names = list(names)
    hint = f"Choose one of {format_quoted_list(names)}." if names else "It has no fields."
    return InputError(f"{source_name} has no field {field!r}. {hint}")


def to_object_array(values: Iterable[object]) -> np.ndarray:
    """Return a 1-D object array, even if the values are sequences."""
    return np.fromiter(values, object)
