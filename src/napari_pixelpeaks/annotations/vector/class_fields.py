"""Find the field that holds the classes of shapes, and unify the spellings of its values."""

import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pandas as pd

from napari_pixelpeaks.annotations.vector.feature_table import (
    VectorFeatureTable,
    normalize_field_name,
)
from napari_pixelpeaks.errors import InputError, format_quoted_list

type FieldValue = int | float | str

_NUMBER_PATTERN = re.compile(r"[-+]?\d+([.,]\d*)?")
_ZERO_PADDED_PATTERN = re.compile(r"0\d+")
"""A value such as "007", which equals 7 but keeps its spelling as the class name."""
_CLASS_FIELD_NAMES = {
    "class",
    "classname",
    "classification",
    "label",
    "cover",
    "landcover",
    "category",
}
_IGNORED_FIELD_NAMES = {
    "id",
    "fid",
    "objectid",
    "index",
    "objecttype",
    "islocked",
    "unnamed0",
    "systemindex",
    "",
}


class FactorizedColumn(NamedTuple):
    """A column encoded as its distinct values and an index for each row."""

    values: list[FieldValue]
    """In order of first occurrence, each in its first spelling."""
    value_indices: np.ndarray
    """(n,) indices into ``values``, or −1 for a blank or missing value."""


def factorize_column(column: np.ndarray) -> FactorizedColumn:
    """Factorize ``column``, where " Water" equals "water", and "1", "1.0" and "1,0" equal 1."""
    spelling_indices, spellings = pd.factorize(column)
    values: list[FieldValue] = []
    index_by_key: dict[FieldValue, int] = {}
    # The extra last entry stays −1, for the missing values to which pandas gives the index −1.
    index_by_spelling = np.full(len(spellings) + 1, -1)
    for spelling_index, spelling in enumerate(spellings):
        value = parse_field_value(spelling)
        if value == "":
            continue
        key = normalize_class_value(value)
        if key not in index_by_key:
            index_by_key[key] = len(values)
            values.append(value)
        index_by_spelling[spelling_index] = index_by_key[key]
    return FactorizedColumn(values, index_by_spelling[spelling_indices])


def parse_field_value(value: object) -> FieldValue:
    """Return ``value`` as a number if it parses as one, or else as text with single spaces."""
    text = " ".join(unicodedata.normalize("NFC", str(value)).split())
    number_text = text.replace("−", "-").replace(",", ".")
    if not _NUMBER_PATTERN.fullmatch(number_text) or _ZERO_PADDED_PATTERN.fullmatch(text):
        return text
    integer_digits, _, fraction_digits = number_text.partition(".")
    if not fraction_digits.strip("0"):
        return int(integer_digits)
    # In a hierarchical legend, "1.10" is the tenth subclass of 1, and differs from "1.1".
    return text if fraction_digits.endswith("0") else float(number_text)


def normalize_class_value(value: object) -> FieldValue:
    """Return a comparison key that is equal for all spellings of one class."""
    parsed_value = parse_field_value(value)
    if not isinstance(parsed_value, str):
        return parsed_value
    if _ZERO_PADDED_PATTERN.fullmatch(parsed_value):
        return int(parsed_value)
    return unicodedata.normalize("NFKC", parsed_value).casefold()


def select_class_column(features: VectorFeatureTable, field: str | None) -> np.ndarray | None:
    """Return the column ``field``, or else the only plausible class column.

    A column of text or integers is a candidate. Candidates with a conventional name take
    precedence, then those whose values repeat. Returns None if no column could hold classes, and
    raises `InputError` if the choice is ambiguous.
    """
    if field is not None:
        return features.get_column(field)
    if features.classes is not None:
        return features.classes
    distinct_values = {
        name: factorize_column(column).values
        for name, column in features.columns.items()
        if normalize_field_name(name) not in _IGNORED_FIELD_NAMES
    }
    categorical_fields = [
        name
        for name, values in distinct_values.items()
        if values and not any(isinstance(value, float) for value in values)
    ]
    conventional_fields = [
        name for name in categorical_fields if normalize_field_name(name) in _CLASS_FIELD_NAMES
    ]
    repeating_fields = [
        name
        for name in categorical_fields
        if 1 < len(distinct_values[name]) <= len(features.geometries) / 2
    ]
    candidates = conventional_fields or repeating_fields or categorical_fields
    if len(candidates) == 1:
        return features.columns[candidates[0]]
    if candidates or (features.colors is None and any(map(_has_values, features.columns.values()))):
        raise InputError(
            f"{features.name} does not say which field holds the classes. "
            f"Give `class_field`: one of {format_quoted_list(features.columns)}."
        )
    return None


def _has_values(column: np.ndarray) -> bool:
    return bool(factorize_column(column).values)
