"""Read a delimited text file with a point, a vertex or a geometry in each row.

Such files are typed by hand or exported by spreadsheets, so the encoding, the delimiter and the
header line are all detected. `coordinate_columns` interprets the columns.
"""

import csv
import io
import re
from dataclasses import replace
from pathlib import Path

import pandas as pd

from napari_pixelpeaks.annotations.vector.coordinate_columns import (
    GEOMETRY_COLUMN_PATTERN,
    find_column,
    has_coordinate_columns,
    parse_coordinate_table,
)
from napari_pixelpeaks.annotations.vector.feature_table import VectorFeatureTable
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.text_encoding import decode_text
from napari_pixelpeaks.raster.image import Image

_PROBE_BYTES = 1 << 16
_MAX_PREAMBLE_LINES = 20
_DELIMITERS = "\t;|,"
_WORD_PATTERN = re.compile(r"\b(?!nan|inf|null)[^\W\d]{3}", re.IGNORECASE)
"""Three letters in a row that do not start a missing or infinite number."""


def is_coordinate_file(path: Path) -> bool:
    """Return whether a text file is a table, even one with no coordinates, and not a raster."""
    with path.open("rb") as file:
        rows = _parse_rows(decode_text(file.read(_PROBE_BYTES), path.name)[0])
    if not rows:
        return False
    has_text_values = _WORD_PATTERN.search(" ".join(rows[len(rows) // 2]))
    if len(rows) > 1 and len(rows[0]) > 1 and has_text_values:
        return True
    return has_coordinate_columns(rows[0])


def read_coordinate_file(path: Path, image: Image) -> VectorFeatureTable:
    """Read a delimited text file, and convert it with `parse_coordinate_table`."""
    text, notes = decode_text(path.read_bytes(), path.name)
    header, *rows = _parse_rows(text) or [[]]
    column_count = len(header)
    for row_number, row in enumerate(rows, start=1):
        if any(value.strip() for value in row[column_count:]):
            raise InputError(
                f"Row {row_number} of {path.name} has {len(row)} values, and its header "
                f"{column_count}. Put quotes around values with a comma, or separate the columns "
                "with semicolons."
            )
    padded_rows = [(row + [""] * column_count)[:column_count] for row in rows]
    table = pd.DataFrame(padded_rows, dtype=object).reindex(columns=range(column_count))
    table = table.set_axis([name.strip() for name in header], axis=1)
    return replace(parse_coordinate_table(table, path.name, image), files=(str(path),), notes=notes)


def _parse_rows(text: str) -> list[list[str]]:
    """Return the non-blank rows from the header on: the first line that names coordinates."""
    csv.field_size_limit(2**31 - 1)  # The WKT of one polygon can be megabytes long.
    lines = [line for line in io.StringIO(text, newline="") if line.strip(" \r\n\x1a")]
    if not lines:
        return []
    data_line = lines[len(lines) * 2 // 3]
    header_indices = (
        index
        for index, line in enumerate(lines[:_MAX_PREAMBLE_LINES])
        if _is_header_line(line, data_line)
    )
    rows = _split_lines(lines[next(header_indices, 0) :])
    return [row for row in rows if "".join(row).strip()]


def _is_header_line(line: str, data_line: str) -> bool:
    """Test for a header. A title may also mention x and y, but lacks the data's delimiter."""
    delimiters = set(_DELIMITERS).intersection(data_line)
    is_delimited = not delimiters or not delimiters.isdisjoint(line) or len(line.split()) == 1
    is_comment = line.startswith("# ")
    return is_delimited and not is_comment and has_coordinate_columns(_split_lines([line])[0])


def _split_lines(lines: list[str]) -> list[list[str]]:
    """Split ``lines`` at the most frequent delimiter of the first line, or else at spaces."""
    delimiter = max(_DELIMITERS, key=lines[0].count)
    # WKT contains spaces, so a file with only a WKT column is not split.
    if delimiter not in lines[0] and find_column(GEOMETRY_COLUMN_PATTERN, lines[:1]) is None:
        delimiter = " "
    return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
