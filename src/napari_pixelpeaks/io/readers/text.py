"""Read a delimited text matrix, as saved by electron microprobes, ImageJ and spreadsheets.

Each line is an image row. The delimiter and column count are inferred from the middle line, which
is unlikely to be a title or a footer.
"""

import csv
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.source_selection import SceneSelector, validate_single_scene
from napari_pixelpeaks.io.text_encoding import decode_text
from napari_pixelpeaks.raster.image import Image

_MIN_COLUMN_COUNT = 4  # three columns are a list of XYZ points
_DELIMITERS = "\t;|,"  # by priority; the fallback is a space
_ASCII_GRID_PREFIXES = ("ncols", "north:")  # Esri and GRASS
_MISSING_VALUE_TOKENS = {"", "na", "n/a", "#n/a", "null"}
_NUMBER_PATTERN = re.compile(r"[-+]?([.,]?\d[\d.,]*(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
_AMBIGUOUS_COMMA_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")  # such as 1,234
_THOUSANDS_SPACE_PATTERN = re.compile(r"(?<=\d)[\xa0\u2009\u202f](?=\d{3}(?!\d))")


class _Line(NamedTuple):
    """A line of the file, with its 1-based number for error messages."""

    line_number: int
    text: str


def is_matrix(path: Path) -> bool:
    """Return whether a text file is an image, as opposed to prose or a narrow table.

    An empty file counts as an image, so that it raises an error instead of being skipped.
    """
    lines, _ = _read_lines(path)
    return not lines or _has_matrix_rows(lines)


def read_text(path: str, scene: SceneSelector) -> Image:
    """Load a text matrix into memory as float64. GDAL reads ASCII grids and XYZ point lists."""
    lines, notes = _read_lines(Path(path))
    is_ascii_grid = lines and lines[0].text.lower().startswith(_ASCII_GRID_PREFIXES)
    if not lines or not _has_matrix_rows(lines) or is_ascii_grid:
        from napari_pixelpeaks.io.readers.gdal import read_gdal  # rasterio is slow to import

        return read_gdal(path, scene)
    validate_single_scene(path, scene)
    return Image(_strip_indices(_parse_matrix(path, lines)), "YX", notes=notes)


def _read_lines(path: Path) -> tuple[list[_Line], tuple[str, ...]]:
    """Decode a file of any encoding. Return its lines, and a note if the encoding is a guess.

    Blank lines, comments and trailing rows that have only delimiters are omitted.
    """
    text, notes = decode_text(path.read_bytes(), path.name)
    lines = [
        _Line(line_number, line)
        for line_number, line in enumerate(text.splitlines(), start=1)
        if line.strip(" \x1a") and not line.startswith("# ")  # \x1a is DOS's end-of-file mark
    ]
    while lines and not lines[-1].text.strip(f'{_DELIMITERS} "\x1a'):
        lines.pop()
    return lines, notes


def _has_matrix_rows(lines: list[_Line]) -> bool:
    _, fields = _split_middle_line(lines)
    return len(fields) >= _MIN_COLUMN_COUNT and not _is_mostly_text(fields)


def _split_middle_line(lines: list[_Line]) -> tuple[str, list[str]]:
    """Return the delimiter and the fields of the middle line."""
    text = lines[len(lines) // 2].text
    delimiter = next((candidate for candidate in _DELIMITERS if candidate in text), " ")
    return delimiter, _split_fields(text, delimiter)


def _split_fields(text: str, delimiter: str) -> list[str]:
    text = _THOUSANDS_SPACE_PATTERN.sub("", text)
    if delimiter == " ":
        text = text.strip()
    fields = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    return [field.strip().replace("−", "-") for field in fields]


def _is_mostly_text(fields: list[str]) -> bool:
    """Return whether at least half of the non-missing fields are not numbers."""
    values = [field for field in fields if field.lower() not in _MISSING_VALUE_TOKENS]
    text_count = sum(not _NUMBER_PATTERN.fullmatch(value) for value in values)
    return 2 * text_count >= max(len(values), 1)


def _parse_matrix(path: str, lines: list[_Line]) -> np.ndarray:
    """Return the values below any title or column names, with NaN for missing values.

    The empty columns that trailing delimiters produce are omitted, but not columns of "nan".
    """
    delimiter, middle_fields = _split_middle_line(lines)
    column_count = len(middle_fields)
    rows: list[np.ndarray] = []
    used_column_count = 1
    has_title = False
    has_decimal_comma = False
    first_ambiguous_field: tuple[int, str] | None = None
    for line in lines:
        fields = _split_fields(line.text, delimiter)
        # A complete row of empty fields is missing data, unless it follows the title.
        if not any(fields) and (len(fields) != column_count or (has_title and not rows)):
            continue
        if not rows and (_is_mostly_text(fields) or 2 * len(fields) <= column_count):
            has_title = True
            continue
        if len(fields) != column_count:
            raise InputError(
                f"Line {line.line_number} of {path} has {len(fields)} values, and others have "
                f"{column_count}. Every row of a matrix needs the same number."
            )
        for field in fields:
            if "," not in field:
                continue
            if not _AMBIGUOUS_COMMA_PATTERN.fullmatch(field):
                has_decimal_comma = True
            elif first_ambiguous_field is None:
                first_ambiguous_field = (line.line_number, field)
        if any(fields[used_column_count:]):
            used_column_count = max(index for index, field in enumerate(fields, start=1) if field)
        rows.append(np.array([_parse_value(path, line, field) for field in fields]))
    if first_ambiguous_field and not has_decimal_comma:
        line_number, field = first_ambiguous_field
        raise InputError(
            f"In line {line_number} of {path}, the comma in {field} could be a decimal or a "
            "thousands separator. Save the file with decimal points and no thousands separators."
        )
    return np.array(rows)[:, :used_column_count]


def _parse_value(path: str, line: _Line, field: str) -> float:
    if field.lower() in _MISSING_VALUE_TOKENS:
        return np.nan
    try:
        return float(field.replace(",", "."))
    except ValueError:
        raise InputError(
            f"Line {line.line_number} of {path} contains {field!r}, which is not a number. "
            "Correct it, or leave it empty for no data."
        ) from None


def _strip_indices(matrix: np.ndarray) -> np.ndarray:
    """Remove row and column indices."""
    first_row = 1 if _starts_with_index_row(matrix[:, 1:]) else 0
    first_column = 1 if _starts_with_index_row(matrix.T[:, 1:]) else 0
    return np.ascontiguousarray(matrix[first_row:, first_column:])


def _starts_with_index_row(matrix: np.ndarray) -> bool:
    """Return whether row 0 counts up from 0, 1 or 2. If row 1 also counts up, it is a gradient."""
    is_counting = (np.diff(matrix[:2]) == 1).all(axis=1).tolist()
    return matrix.shape[1] > 2 and is_counting == [True, False] and matrix[0, 0] in (0, 1, 2)
