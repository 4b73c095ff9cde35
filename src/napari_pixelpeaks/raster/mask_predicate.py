"""Evaluation of a `Mask`'s values and bits, including the named flags of known quality bands."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import PurePath
from typing import Any, Literal, Self, cast

import numpy as np

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.raster.class_info import ClassInfo
from napari_pixelpeaks.raster.image import Image, to_boolean_mask
from napari_pixelpeaks.raster.masks import Mask
from napari_pixelpeaks.raster.metadata import sample_band

type _CodeTable = Mapping[str, tuple[int, ...]]
"""The values, or the bit indices, that each name stands for."""


def _enumerate_names(names: str, start: int = 0) -> dict[str, tuple[int, ...]]:
    """Assign consecutive codes to space-separated `names`."""
    return {name: (code,) for code, name in enumerate(names.split(), start)}


_VALUE_TABLES: dict[str, _CodeTable] = {
    "SCL": {
        **_enumerate_names(
            "no_data saturated dark shadow vegetation bare water unclassified cloud_medium "
            "cloud_high cirrus snow"
        ),
        "cloud": (8, 9),
        "cloud_shadow": (3,),
        "not_vegetated": (5,),
    },
}
_BIT_TABLES: dict[str, _CodeTable] = {
    "QA_PIXEL": {
        **_enumerate_names("fill dilated_cloud cirrus cloud shadow snow clear water"),
        "cloud_shadow": (4,),
    },
    "QA60": _enumerate_names("cloud cirrus", start=10),
}

# Bands named Fmask have two encodings: class codes, or bit flags in HLS.
_FMASK_FILL_VALUE = 255
_MAX_FMASK_CLASS_CODE = 4
_FMASK_CLASSES: _CodeTable = {
    **_enumerate_names("land water shadow snow cloud"),
    "clear": (0, 1),
    "cloud_shadow": (2,),
}
_HLS_BITS: _CodeTable = {
    **_enumerate_names("cirrus cloud adjacent shadow snow water"),
    "cloud_shadow": (3,),
}
_HLS_VALUES: _CodeTable = {
    **{
        name: tuple(value for value in range(_FMASK_FILL_VALUE) if value >> bit & 1)
        for name, (bit,) in _HLS_BITS.items()
    },
    "clear": tuple(value for value in range(_FMASK_FILL_VALUE) if not value & 0b011111),
    "land": tuple(value for value in range(_FMASK_FILL_VALUE) if not value & 0b111111),
}


@dataclass(frozen=True, eq=False)
class MaskPredicate:
    """A picklable function from a block of a mask's source to the boolean mask of its pixels."""

    values: np.ndarray | None
    bitmask: int | None
    invert: bool
    nodata: float | None

    @classmethod
    def from_mask(
        cls,
        mask: Mask,
        source: Image,
        nodata: float | None,
        classes: Sequence[ClassInfo] = (),
    ) -> Self:
        """Resolve the names in `mask` for `source`, which has one channel of raw values.

        The names are those of `classes` if it has any, or else those of the quality band that
        the name of `source` mentions.
        """
        source_name = source.name
        value_table = _find_code_table(source_name, _VALUE_TABLES)
        bit_table = _find_code_table(source_name, _BIT_TABLES)
        if not classes and _mentions_band(source_name, "Fmask") and _has_names(mask):
            value_table, bit_table = _select_fmask_tables(source, mask)
            nodata = _FMASK_FILL_VALUE
        values = bitmask = None
        if mask.values is not None:
            class_codes = {info.name: (info.code,) for info in classes}
            code_table = class_codes or value_table
            values = np.array(_resolve_codes(mask.values, "values", code_table, source_name))
        if mask.bits is not None:
            bits = _resolve_codes(mask.bits, "bits", bit_table, source_name)
            bit_count = 8 * source.dtype.itemsize
            if not all(isinstance(bit, Integral) and 0 <= int(bit) < bit_count for bit in bits):
                raise InputError(
                    f"{source_name} has no bits {mask.bits!r}. "
                    f"Give bit indices from 0 to {bit_count - 1}."
                )
            bitmask = sum({1 << int(bit) for bit in bits})
        if bitmask and nodata == 0:
            nodata = None  # In a band of flags, 0 means that no flag is set.
        return cls(values, bitmask, mask.invert, nodata)

    @property
    def is_region(self) -> bool:
        """Whether the source is a binary region, as opposed to classes or flags."""
        return self.values is None and self.bitmask is None

    def __call__(self, block: np.ndarray) -> np.ndarray:
        if self.values is not None and not self.invert:
            return np.isin(block, self.values)
        is_valid = np.isfinite(block)
        if self.nodata is not None:
            is_valid &= block != self.nodata
        if self.values is not None:
            return is_valid & ~np.isin(block, self.values)
        if self.bitmask is None:
            return (to_boolean_mask(block) & is_valid) != self.invert
        flags = np.where(is_valid, block, 0).astype(np.int64).view(np.uint64)
        has_flag = (flags & np.uint64(self.bitmask)) > 0
        return is_valid & (has_flag != self.invert)


def _find_code_table(source_name: str, tables: Mapping[str, _CodeTable]) -> _CodeTable:
    """Return the table of the quality band that `source_name` mentions, or an empty one."""
    for band_name, code_table in tables.items():
        if _mentions_band(source_name, band_name):
            return code_table
    return {}


def _mentions_band(source_name: str, band_name: str) -> bool:
    # The optional "c" is for CFmask.
    return bool(re.search(rf"(?<![a-z])c?{band_name}(?![a-z])", source_name, re.IGNORECASE))


def _has_names(mask: Mask) -> bool:
    """Return whether the values or bits of `mask` include a name."""
    entries = _to_entry_list(mask.bits if mask.values is None else mask.values)
    return any(isinstance(entry, str) for entry in entries)


def _select_fmask_tables(source: Image, mask: Mask) -> tuple[_CodeTable, _CodeTable]:
    """Return the tables of values and of bits for the encoding that an Fmask band has.

    It holds bit flags if its file is named as an HLS layer, or if a sample exceeds the class codes.
    """
    file_names = [PurePath(file).name for file in source.files]
    if any(name.upper().startswith("HLS.") for name in file_names):
        return _HLS_VALUES, _HLS_BITS
    max_value = max(
        values.max(initial=0, where=values < _FMASK_FILL_VALUE)
        for values in sample_band(source, source.channels[0])
    )
    # python-fmask numbers its classes in another order, from 0 to 5.
    if max_value > _MAX_FMASK_CLASS_CODE + 1:
        return _HLS_VALUES, _HLS_BITS
    if max_value <= _MAX_FMASK_CLASS_CODE and mask.bits is None:
        return _FMASK_CLASSES, {}
    raise InputError(
        f"{source.name} has values up to {max_value:g}, so it holds class codes and not the bit "
        "flags of HLS. Give `values`: names if its codes are 0 (land) to 4 (cloud), and otherwise "
        "numbers."
    )


def _to_entry_list(selection: object) -> list[Any]:
    is_sequence = np.iterable(selection) and not isinstance(selection, str)
    return list(cast(Iterable[Any], selection)) if is_sequence else [selection]


def _resolve_codes(
    selection: object, field: Literal["values", "bits"], code_table: _CodeTable, source_name: str
) -> list[float]:
    """Flatten `selection`, one or several numbers and names, into a list of numbers."""
    entries = _to_entry_list(selection)
    if not entries or not all(isinstance(entry, Real | np.bool_ | str) for entry in entries):
        raise InputError(f"The mask's {field}, {selection!r}, must be numbers or names.")

    normalized_table = {_normalize_name(name): codes for name, codes in code_table.items()}
    resolved_codes: list[float] = []
    for entry in entries:
        if not isinstance(entry, str):
            resolved_codes.append(entry)
        elif codes := code_table.get(entry) or normalized_table.get(_normalize_name(entry)):
            resolved_codes += codes
        elif code_table:
            raise InputError(
                f"None of the {field} of {source_name} is called {entry!r}. "
                f"Give numbers, or any of {', '.join(map(repr, code_table))}."
            )
        else:
            raise InputError(
                f"The {field} of {source_name} must be numbers, not {entry!r}. Names are known for "
                "a result's classes, and in a band or file with one of these in its name: "
                f"{', '.join(_VALUE_TABLES)} (values), {', '.join(_BIT_TABLES)} (bits), and Fmask."
            )
    return resolved_codes


def _normalize_name(name: str) -> str:
    """Fold the case, and treat spaces, underscores and hyphens as the same separator."""
    return re.sub(r"[\s_-]+", " ", name.strip().casefold())
