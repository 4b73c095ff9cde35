"""Interpret the columns of a table as geometries, with the axes and units that its header names."""

import json
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely

from napari_pixelpeaks.annotations.vector.feature_table import (
    DEFAULT_COORDINATE_SYSTEMS,
    WGS84_CRS,
    CoordinateSystem,
    VectorFeatureTable,
    normalize_field_name,
    to_object_array,
)
from napari_pixelpeaks.annotations.vector.geojson import parse_geojson
from napari_pixelpeaks.annotations.vector.napari_layers import build_geometry, infer_layer_axes
from napari_pixelpeaks.annotations.vector.shapes import ALL_PLANES
from napari_pixelpeaks.errors import InputError, format_quoted_list
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.units import METERS_PER_UNIT, normalize_unit_name

type _Columns = dict[str, np.ndarray]

_GEOJSON_COLUMN_PATTERN = "geo|geojson"
GEOMETRY_COLUMN_PATTERN = f"(wkt|geometry|geom|thegeom|wktgeom|{_GEOJSON_COLUMN_PATTERN})"
_BRACKETED_UNIT_PATTERN = re.compile(r"(.*?)[(\[](.*)[)\]]\s*")
_TRAILING_UNIT_PATTERN = re.compile(r"(.+)[ _](\S+)")
_PIXEL_UNIT = "pixel"
_PIXEL_UNIT_PATTERN = re.compile(r"px|pixels?|voxels?|index|slices?|frames?", re.IGNORECASE)
_MAX_DISAGREEMENT_PIXELS = 1.5
"""From a pixel's center. It allows for rounding, and for either convention of the pixel origin."""
_VERTEX_NUMBER_PATTERN = "vertex(index|ind|id|number|order)?"
_SHAPE_ID_PATTERN = "(polygon|poly|roi|shape|cell|object|region)(id|index)?|id"
_IMAGEJ_MEASUREMENTS = {"Area", "Mean", "StdDev", "XM", "Perim.", "Feret", "IntDen", "Slice", "Ch"}


class _ColumnConvention(NamedTuple):
    """One way to name coordinate columns, and what it implies about the coordinates."""

    patterns: tuple[str, ...]
    """Regular expressions for normalized names: one each for x and y, or one for a geometry."""
    coordinate_systems: tuple[CoordinateSystem, ...] = DEFAULT_COORDINATE_SYSTEMS
    crs: str | None = None
    offset: float = 0.0
    """Added to x and y. 0.5 converts a pixel index to the position of that pixel's center."""


_PIXELS = (CoordinateSystem.PIXELS,)
_XY_PATTERN = "(point|utm)?{}(coord|coordinate)?"
_XY = _ColumnConvention((_XY_PATTERN.format("x"), _XY_PATTERN.format("y")))
_ROW_COLUMN = _ColumnConvention(("(col|column)", "row"), _PIXELS, offset=0.5)
_NAPARI = _ColumnConvention(("axis1", "axis0"), _PIXELS, offset=0.5)
_MEASURED_PREFIX = "(centroid|position|vertex)"
_MEASURED = _ColumnConvention((f"{_MEASURED_PREFIX}x", f"{_MEASURED_PREFIX}y"))
"""Other programs write these columns in pixels or in calibrated units."""
_CONVENTIONS = (
    _ColumnConvention((GEOMETRY_COLUMN_PATTERN,)),
    _ColumnConvention(
        ("(decimal)?(lon|long|lng|longitude)(dd|deg)?", "(decimal)?(lat|latitude)(dd|deg)?"),
        crs=WGS84_CRS,
    ),
    _ColumnConvention(
        ("(utm)?(easting|east|e)m?", "(utm)?(northing|north|n)m?"), (CoordinateSystem.MAP,)
    ),
    _NAPARI,
    _ColumnConvention(("(xpx|xpixels?|pixelx)", "(ypx|ypixels?|pixely)"), _PIXELS),
    _XY,
    _ROW_COLUMN,
    _MEASURED,
    _ColumnConvention(("xm", "ym")),  # ImageJ's center of mass.
)
"""In order of precedence."""
_PLANE_COLUMN_PATTERNS = (("t|frame", "timepoint"), ("z", f"{_MEASURED_PREFIX}z"))
"""For T and for Z, each in order of precedence."""


def has_coordinate_columns(header: Iterable[object]) -> bool:
    return _match_convention(list(header)) is not None


def parse_coordinate_table(table: pd.DataFrame, name: str, image: Image) -> VectorFeatureTable:
    """Convert the coordinate columns of ``table`` to geometries, and keep the others as fields.

    A T or Z column is read only if ``image`` has several planes along that axis. Raises
    `InputError` if the header leaves the axes or the unit ambiguous.
    """
    columns = {str(field): column.to_numpy() for field, column in table.items()}
    # Earth Engine writes this column even for features that have no geometry.
    if ".geo" in columns and pd.Series(columns[".geo"]).str.contains(r":\s*\[\]").all():
        del columns[".geo"]
    match = _match_convention([f for f in columns if not _is_non_geojson_column(f, columns[f])])
    if match is None:
        raise InputError(
            f"{name} has the columns {format_quoted_list(columns)}, and no coordinates. "
            "Name two of them x and y, lon and lat, or row and col."
        )
    convention, fields = match
    is_imagej = _is_imagej_table(columns, fields)
    # ImageJ and QuPath measure from the corner of the image, whatever its stage position.
    is_from_corner = is_imagej or fields[0].startswith("Centroid X")
    crs, coordinate_systems = convention.crs, convention.coordinate_systems

    if convention is _NAPARI:
        values = _pop_napari_axes(columns, name, image)
        plane_indices = [values.get(axis) for axis in "TZ"]
        geometries = shapely.points(values["X"] + 0.5, values["Y"] + 0.5)
    else:
        plane_indices = _pop_plane_indices(columns, name, image, is_imagej, is_from_corner)
        if len(fields) == 1:
            geometries, crs = _parse_geometries(columns.pop(fields[0]), name, fields[0])
        else:
            points = np.column_stack([_parse_numbers(columns.pop(f), name, f) for f in fields])
            if converted := _convert_units(points, fields, name, image, is_from_corner):
                points, coordinate_systems = converted
            elif not image.geometry.is_georeferenced:
                is_calibrated = image.geometry.spacing[2:] != (1, 1)
                if is_calibrated and is_imagej:
                    points = _resolve_imagej_unit(points, fields, name, image)
                    coordinate_systems = _PIXELS
                elif is_calibrated and convention is _MEASURED:
                    raise _make_missing_unit_error(fields, name, image)
                elif convention is _XY:
                    points = _reconcile_row_and_column(points, fields, columns, name, image)
            geometries = shapely.points(points + convention.offset)

    planes = np.full((len(table), 2), ALL_PLANES)
    for axis, indices in enumerate(plane_indices):
        if indices is not None and image.grid_shape[axis] > 1:
            rounded = np.floor(indices + 0.5)
            # A negative index could be mistaken for ALL_PLANES, so it moves past the last plane.
            planes[:, axis] = np.where(rounded < 0, image.grid_shape[axis], rounded)
    if len(fields) == 2 and (first_rows := _find_first_vertices(geometries, columns)) is not None:
        geometries = _join_vertices(geometries, first_rows, columns.pop("shape-type", None))
        if (planes != planes[first_rows].repeat(np.diff([*first_rows, len(planes)]), 0)).any():
            raise InputError(f"{name} has a shape across several planes. Keep each in one plane.")
        columns = {field: column[first_rows] for field, column in columns.items()}
        planes = planes[first_rows]
    return VectorFeatureTable(name, geometries, columns, crs, coordinate_systems, planes)


def find_column(pattern: str, header: Iterable[object]) -> str | None:
    """Return the first column whose name, with or without its unit, matches ``pattern``."""
    for field in map(str, header):
        spellings = (field, _split_unit(field)[0])
        if any(re.fullmatch(pattern, normalize_field_name(spelling)) for spelling in spellings):
            return field
    return None


def _match_convention(header: list[object]) -> tuple[_ColumnConvention, list[str]] | None:
    """Return the first convention that ``header`` satisfies, with its matching column names."""
    for convention in _CONVENTIONS:
        matches = [find_column(pattern, header) for pattern in convention.patterns]
        fields = [field for field in matches if field]
        if len(fields) == len(convention.patterns):
            return convention, fields
    return None


def _is_non_geojson_column(field: str, values: np.ndarray) -> bool:
    """Return whether ``field`` is named like a GeoJSON column but holds, say, country codes."""
    is_candidate = find_column(_GEOJSON_COLUMN_PATTERN, [field]) is not None
    return is_candidate and not any(str(value).lstrip().startswith("{") for value in values)


def _split_unit(field: str) -> tuple[str, str | None]:
    """Return a column name without its unit, and `_PIXEL_UNIT`, a canonical unit name or None."""
    if match := _BRACKETED_UNIT_PATTERN.fullmatch(field):
        is_pixels = _PIXEL_UNIT_PATTERN.fullmatch(match[2].strip())
        return match[1], _PIXEL_UNIT if is_pixels else normalize_unit_name(match[2])
    if match := _TRAILING_UNIT_PATTERN.fullmatch(field):
        if match[2].lower() in ("px", "pixel", "pixels"):
            return match[1], _PIXEL_UNIT
        if (unit := normalize_unit_name(match[2])) and match[2] != "min":  # As in "t_min".
            return match[1], unit
    return field, None


def _pop_napari_axes(columns: _Columns, name: str, image: Image) -> _Columns:
    """Remove the columns "axis-0", "axis-1" and so on, and return their values by axis letter."""
    fields: list[str] = []
    while field := find_column(f"axis{len(fields)}", columns):
        fields.append(field)
    axes = infer_layer_axes(len(fields), image)
    if not {"X", "Y"} <= set(axes):
        raise InputError(
            f"The {len(fields)} axis columns of {name} do not match the axes {image.axes} of "
            f"{image.name}. Name them row, col, z and t."
        )
    return {
        axis: _parse_numbers(columns.pop(field), name, field)
        for axis, field in zip(axes, fields, strict=True)
    }


def _is_imagej_table(columns: _Columns, fields: list[str]) -> bool:
    """Return whether the header is that of ImageJ's Results window."""
    if [_split_unit(field)[0].strip() for field in fields] not in (["X", "Y"], ["XM", "YM"]):
        return False
    first_field, first_column = next(iter(columns.items()))
    has_row_numbers = not first_field.strip() and list(map(str, first_column[:1])) == ["1"]
    return has_row_numbers or not _IMAGEJ_MEASUREMENTS.isdisjoint(columns)


def _parse_geometries(values: np.ndarray, name: str, field: str) -> tuple[np.ndarray, str | None]:
    """Parse WKT or GeoJSON, with None for a blank. Also return the CRS that GeoJSON declares."""
    texts = pd.Series(values, dtype=object).fillna("").astype(str).str.strip()
    if texts.str.startswith("{").any():
        documents = [json.loads(text or "null") for text in texts]
        features = [{"type": "Feature", "geometry": document} for document in documents]
        crs = parse_geojson(next(filter(None, documents)), name).crs
        default_crs = WGS84_CRS if field == ".geo" else None
        return parse_geojson(features, name).geometries, crs or default_crs
    geometries = shapely.from_wkt(texts.to_numpy(object), on_invalid="ignore")
    is_blank = texts.str.upper().isin(["", "NULL", "NONE", "NA"]).to_numpy()
    if (invalid_rows := np.flatnonzero(shapely.is_missing(geometries) & ~is_blank)).size:
        raise InputError(
            f"Row {invalid_rows[0] + 1} of {name} has a value for {field!r} that is not valid WKT. "
            "Correct it, or remove the row."
        )
    return geometries, None


def _convert_units(
    points: np.ndarray, fields: list[str], name: str, image: Image, is_from_corner: bool
) -> tuple[np.ndarray, tuple[CoordinateSystem, ...]] | None:
    """Return (n, 2) ``points`` and their coordinate system, or None if ``fields`` have no unit."""
    units = [_split_unit(field)[1] for field in fields]
    if units == [_PIXEL_UNIT] * 2:
        return points, _PIXELS
    # A map with no CRS has coordinates but no unit to convert them to.
    is_unitless_map = image.geometry.is_georeferenced and image.geometry.unit is None
    if is_unitless_map or not any(unit in METERS_PER_UNIT for unit in units):
        return None
    points = points * [_compute_unit_factor(field, name, image) for field in fields]
    if is_from_corner:
        return points / image.geometry.spacing[:1:-1], _PIXELS
    return points, (CoordinateSystem.WORLD,)


def _compute_unit_factor(field: str, name: str, image: Image) -> float:
    """Return the size of the length unit of ``field``, in the unit of ``image``."""
    unit, image_unit = _split_unit(field)[1], image.geometry.unit
    if unit not in METERS_PER_UNIT:
        raise InputError(f"The column {field!r} of {name} has no unit of length. Add one.")
    if image_unit not in METERS_PER_UNIT:
        raise InputError(
            f"The column {field!r} of {name} is a length, and the pixel size of {image.name} has "
            'no unit of length. Pass one, as in spacing="0.5 um", or give pixel coordinates.'
        )
    # "ft" abbreviates both. Their 2 ppm difference shifts State Plane coordinates by several feet.
    if (unit, image_unit) == ("foot", "survey_foot"):
        return 1
    return METERS_PER_UNIT[unit] / METERS_PER_UNIT[image_unit]


def _resolve_imagej_unit(
    points: np.ndarray, fields: list[str], name: str, image: Image
) -> np.ndarray:
    """Return (n, 2) pixel positions for ImageJ's ``points``, which are pixels or lengths.

    ImageJ measures only inside the image, which rules out a unit that puts any point outside it.
    Raise `InputError` unless exactly one unit remains.
    """
    height, width = image.uncropped_shape or image.grid_shape[2:]
    candidates = [
        positions
        for positions in (points, points / image.geometry.spacing[:1:-1])
        if not (positions > (width + 1, height + 1)).any()
    ]
    if len(candidates) != 1:
        raise _make_missing_unit_error(fields, name, image)
    return candidates[0]


def _make_missing_unit_error(fields: list[str], name: str, image: Image) -> InputError:
    return InputError(
        f"The columns {format_quoted_list(fields)} of {name} may be in pixels or in calibrated "
        f"units, as {image.name} has a pixel size. Add the unit to each name, as in "
        f"'{fields[0]} (px)' or '{fields[0]} (µm)'."
    )


def _reconcile_row_and_column(
    points: np.ndarray, fields: list[str], columns: _Columns, name: str, image: Image
) -> np.ndarray:
    """Return (n, 2) pixel positions: those of numeric row and column fields, or else ``points``.

    Raises `InputError` unless ``points``, in pixels or calibrated units, agree with those fields.
    """
    index_fields = [find_column(pattern, columns) for pattern in _ROW_COLUMN.patterns]
    indices = [pd.to_numeric(columns[field], errors="coerce") for field in index_fields if field]
    if len(indices) < 2 or not np.isfinite(indices).all():
        return points
    centers = np.column_stack(indices) + 0.5
    world_positions = image.geometry.to_pixel_coordinates(points) + image.crop_offset[::-1]
    candidates = (points, points / image.geometry.spacing[:1:-1], world_positions)
    if any(
        (abs(candidate - centers) <= _MAX_DISAGREEMENT_PIXELS).all() for candidate in candidates
    ):
        return centers
    raise InputError(
        f"{name} has two pairs of coordinates that disagree: {format_quoted_list(fields)} and "
        f"{format_quoted_list(index_fields)}. Rename the pair that is not the pixel position."
    )


def _find_plane_column(patterns: tuple[str, ...], columns: _Columns) -> str | None:
    """Return the column for one axis, preferring indices to physical units and then by pattern."""
    fields = [field for pattern in patterns for field in columns if find_column(pattern, [field])]
    return min(fields, key=lambda f: _split_unit(f)[1] not in (None, _PIXEL_UNIT), default=None)


def _pop_plane_indices(
    columns: _Columns, name: str, image: Image, is_imagej: bool, is_from_corner: bool
) -> list[np.ndarray | None]:
    """Remove the T and Z columns, and return their (n,) fractional zero-based indices, or None."""
    fields = [_find_plane_column(patterns, columns) for patterns in _PLANE_COLUMN_PATTERNS]
    if time_field := find_column("time", columns):  # With no unit, it may be a time stamp.
        fields[0] = fields[0] or (time_field if _split_unit(time_field)[1] else None)
    # ImageJ calls the planes of a stack with one axis slices, even if they are time points.
    slice_axis = int(image.grid_shape[1] > 1)
    slice_field = find_column("slice", columns)
    if slice_field and not fields[slice_axis] and image.grid_shape[slice_axis] > 1:
        if not is_imagej:
            raise InputError(
                f"The column {slice_field!r} of {name} may count from 0 or from 1. Name it "
                f"{'tz'[slice_axis]!r}, and count from 0."
            )
        fields[slice_axis] = slice_field

    plane_indices: list[np.ndarray | None] = [None, None]
    for axis, field in enumerate(fields):
        if field is None or image.grid_shape[axis] == 1:
            continue
        values = _parse_numbers(columns.pop(field), name, field)
        unit = _split_unit(field)[1]
        is_measured = find_column(f"{_MEASURED_PREFIX}z", [field]) is not None
        if unit is None and is_measured and image.geometry.spacing[axis] != 1:
            raise _make_missing_unit_error([field], name, image)
        if unit in (None, _PIXEL_UNIT):
            plane_indices[axis] = values - (is_imagej and field in ("Slice", "Frame"))
            continue
        if axis and image.geometry.is_z_step_assumed:
            raise InputError(
                f"The column {field!r} of {name} is a length, and {image.name} has no Z step. "
                'Pass one, as in spacing="2, 0.5, 0.5 um", or give slice indices in a column "z".'
            )
        values = values * (_compute_unit_factor if axis else _compute_time_factor)(
            field, name, image
        )
        origin = 0 if is_from_corner else image.geometry.origin[axis]
        plane_indices[axis] = (values - origin) / image.geometry.spacing[axis]
    return plane_indices


def _compute_time_factor(field: str, name: str, image: Image) -> float:
    """Return the size of the time unit of ``field``, in the time unit of ``image``."""
    import pint  # Slow to import, and few tables have times.

    unit, image_unit = _split_unit(field)[1], image.geometry.time_unit
    if image_unit is None or unit in METERS_PER_UNIT:
        raise InputError(
            f"The column {field!r} of {name} cannot be converted to the frames of {image.name}. "
            "Pass a time step with a unit in `spacing`, or give frame indices in a column 't'."
        )
    return float(pint.get_application_registry().Quantity(1, unit).m_as(image_unit))


def _find_first_vertices(points: np.ndarray, columns: _Columns) -> np.ndarray | None:
    """Return the first row of each shape in a table of vertices, or None for a table of points.

    A table of vertices numbers them, or else lists a closed ring for each shape id.
    """
    if len(points) < 2:
        return None
    number_field = find_column(_VERTEX_NUMBER_PATTERN, columns)
    id_field = find_column(_SHAPE_ID_PATTERN, columns)
    is_first = np.arange(len(points)) == 0
    if number_field:
        numbers = pd.to_numeric(columns[number_field], errors="coerce").astype(float)
        if np.isnan(numbers).all():
            return None
        del columns[number_field]
        is_first[1:] = np.diff(numbers) <= 0
    if id_field and not is_first[1:].any():
        is_first[1:] = np.diff(pd.factorize(columns[id_field])[0]) != 0
    first_rows = np.flatnonzero(is_first)
    last_rows = np.append(first_rows[1:], len(points)) - 1
    is_ring = shapely.equals_exact(points[first_rows], points[last_rows])
    is_ring &= last_rows - first_rows >= 3
    return first_rows if number_field or (id_field and is_ring.all()) else None


def _join_vertices(
    points: np.ndarray, first_rows: np.ndarray, shape_types: np.ndarray | None
) -> np.ndarray:
    """Return a shape for each run of ``points``: a polygon, unless napari's type is another."""
    outlines = np.split(shapely.get_coordinates(points), first_rows[1:])
    types = ["polygon"] * len(outlines) if shape_types is None else shape_types[first_rows]
    return to_object_array(
        build_geometry(shape_type, outline, 0) if len(outline) > 1 else shapely.Point(outline[0])
        for shape_type, outline in zip(types, outlines, strict=True)
    )


def _parse_numbers(values: np.ndarray, table_name: str, field: str) -> np.ndarray:
    """Parse a column as finite floats, accepting decimal commas and thousands separators."""
    texts = pd.Series(values).astype(str).str.replace("−", "-")
    texts = texts.str.replace("[\\s\xa0\u202f°']", "", regex=True)
    # If a number has both a period and a comma, the first of them is the thousands separator.
    texts = texts.str.replace(r"\.(?=.*,)", "", regex=True)
    texts = texts.str.replace(r",(?=.*\.)", "", regex=True)
    numbers = pd.to_numeric(texts.str.replace(",", "."), errors="coerce").to_numpy(float)
    invalid_rows = np.flatnonzero(~np.isfinite(numbers))
    if invalid_rows.size:
        row_index = invalid_rows[0]
        raise InputError(
            f"Row {row_index + 1} of {table_name} has {values[row_index]!r} for {field!r}, which "
            "is not a number. Correct it, or remove the row."
        )
    return numbers
