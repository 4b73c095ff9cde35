"""The units of length, area, volume and time, and the one parser of their spellings.

A unit is identified by its canonical name, such as "micrometer", which napari and OME-Zarr share.

The units are tables here, not a pint registry, for three reasons (measured with pint 0.26):

- Every run parses the unit of its file and formats class areas, so every run would wait 0.25 to
  0.4 s for pint to load.
- pint is case-sensitive and accepts any prefix. It reads "MM" as megamolar, "ac" as a speed and
  "px" as 0.26 mm, and it rejects "UM", "HA" and "m2".
- Its foot is 0.30479999999999996 m. The factors reach labels and files, so the last bit matters.

The tests check the tables against pint.
"""

import math
import re
import unicodedata
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

METERS_PER_UNIT = {
    "picometer": 1e-12,
    "angstrom": 1e-10,
    "nanometer": 1e-9,
    "micrometer": 1e-6,
    "millimeter": 1e-3,
    "centimeter": 1e-2,
    "meter": 1.0,
    "kilometer": 1e3,
    "inch": 0.0254,
    "foot": 0.3048,
    "survey_foot": 1200 / 3937,
}
"""The size of each unit of length, by canonical name."""

MICROMETERS_PER_METER = 1e6

LENGTH_SYMBOLS = {
    "picometer": "pm",
    "angstrom": "Å",
    "nanometer": "nm",
    "micrometer": "µm",
    "millimeter": "mm",
    "centimeter": "cm",
    "meter": "m",
    "kilometer": "km",
    "inch": "in",
    "foot": "ft",
}
"""The OME-TIFF symbol of each unit of length that OME-Zarr also supports."""


def _index_spellings(**aliases_by_name: str) -> dict[str, str]:
    """Map each canonical name, and each of its space-separated aliases, to that name."""
    return {
        spelling: name
        for name, aliases in aliases_by_name.items()
        for spelling in (name, *aliases.split())
    }


_LENGTH_SPELLINGS = _index_spellings(
    picometer="pm picometre",
    angstrom="å",
    nanometer="nm nanometre",
    micrometer="\N{MICRO SIGN}m \N{GREEK SMALL LETTER MU}m um micron micrometre",
    millimeter="mm millimetre",
    centimeter="cm centimetre",
    meter="m metre",
    kilometer="km kilometre",
    inch="in inches",
    foot="ft feet",
    survey_foot="",
)
_TIME_SPELLINGS = _index_spellings(
    nanosecond="ns nsec",
    microsecond="\N{MICRO SIGN}s \N{GREEK SMALL LETTER MU}s us usec",
    millisecond="ms msec",
    second="s sec",
    minute="min",
    hour="h hr",
    day="d",
)
# ImageJ's escape sequences, and the names in CRS definitions and the CF conventions.
_METADATA_SPELLINGS = _index_spellings(
    angstrom=r"\u00c5",
    micrometer=r"\u00b5m",
    survey_foot="us_survey_foot foot_us",
    degree="degrees_east degrees_north",
)
_AXIS_UNIT_SPELLINGS = _LENGTH_SPELLINGS | _TIME_SPELLINGS | _METADATA_SPELLINGS

# Tables print areas in survey feet with a symbol that OME lacks, and it must parse again.
_SIZE_BASE_SYMBOLS = LENGTH_SYMBOLS | {"survey_foot": "ftUS"}
_SIZE_BASE_SPELLINGS = _LENGTH_SPELLINGS | {"ftus": "survey_foot"}
_EXPONENTS = {"square": 2, "sq": 2, "2": 2, "cubic": 3, "3": 3}
_SUPERSCRIPTS = {2: "²", 3: "³"}

_NUMBER = r"(?P<magnitude>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"
_QUANTITY_PATTERN = re.compile(rf"[\s,]*{_NUMBER}\s*(?P<unit>[^\W\d]*)[\s,]*")
_SIZE_PATTERN = re.compile(rf"\s*{_NUMBER}(?P<unit>.*)")
_SIZE_UNIT_PATTERN = re.compile(
    r"(?:(?P<prefix>square|sq|cubic)\.? ?)?(?P<base>.+?) ?(?:(?:\^|\*\*)?(?P<suffix>[23]))?"
)


class Quantity(NamedTuple):
    """A length or a duration. `unit` is a canonical name, or None for a bare number."""

    magnitude: float
    unit: str | None

    @property
    def can_be_length(self) -> bool:
        """Whether the unit is a unit of length, or absent."""
        return self.unit is None or self.unit in METERS_PER_UNIT


class SizeUnit(NamedTuple):
    """A unit of area (`exponent` 2) or of volume (`exponent` 3)."""

    symbol: str
    exponent: int
    si_factor: float
    """The size of the unit in square or cubic meters."""


_HECTARE = SizeUnit("ha", 2, 1e4)
_ACRE = SizeUnit("acres", 2, 4046.8564224)
_LAND_AREA_SPELLINGS = {"ha": _HECTARE, "hectare": _HECTARE, "ac": _ACRE, "acre": _ACRE}


def normalize_unit_name(spelling: object) -> str | None:
    """Return the canonical name of a unit of length, time or angle, or None if it is unknown.

    Examples
    --------
    >>> normalize_unit_name("Microns"), normalize_unit_name("ms"), normalize_unit_name("px")
    ('micrometer', 'millisecond', None)
    """
    return _look_up_spelling(str(spelling).strip().lower().replace(" ", "_"), _AXIS_UNIT_SPELLINGS)


def parse_size_unit(spelling: object) -> SizeUnit | None:
    """Parse a unit of area or volume, such as "ha", "km2" or "cubic microns", or return None."""
    # NFKC normalization turns superscripts into digits.
    text = unicodedata.normalize("NFKC", str(spelling)).strip().lower()
    if land_area_unit := _look_up_spelling(text, _LAND_AREA_SPELLINGS):
        return land_area_unit
    match = _SIZE_UNIT_PATTERN.fullmatch(text)
    if match is None:
        return None
    base_unit = _look_up_spelling(match["base"], _SIZE_BASE_SPELLINGS)
    exponent = _EXPONENTS.get(match["prefix"] or match["suffix"])
    if base_unit is None or exponent is None:
        return None
    symbol = _SIZE_BASE_SYMBOLS[base_unit] + _SUPERSCRIPTS[exponent]
    return SizeUnit(symbol, exponent, METERS_PER_UNIT[base_unit] ** exponent)


def parse_size(text: str) -> tuple[float, SizeUnit] | None:
    """Parse an area or a volume, such as "0.5 ha", into its magnitude and unit, or return None."""
    match = _SIZE_PATTERN.fullmatch(text)
    if match is None:
        return None
    unit = parse_size_unit(match["unit"])
    return None if unit is None else (float(match["magnitude"]), unit)


def parse_quantities(value: object) -> list[Quantity]:
    """Parse a number, text such as "2, 0.5, 0.5 um", or an iterable of either.

    A unit also applies to the bare numbers before it. Return an empty list if `value` is malformed,
    has an unknown unit, or has a magnitude that is not positive and finite.
    """
    items = list(value) if np.iterable(value) and not isinstance(value, str) else [value]
    fragments = []
    for item in items:
        if not isinstance(item, Real | str):
            return []
        fragments.append(item if isinstance(item, str) else repr(float(item)))
    text = " ".join(fragments)
    if _QUANTITY_PATTERN.sub("", text):
        return []

    quantities = []
    unit = None
    for magnitude, spelling in reversed(_QUANTITY_PATTERN.findall(text)):
        if spelling:
            unit = normalize_unit_name(spelling)
            if unit is None:
                return []
        if not 0 < float(magnitude) < math.inf:
            return []
        quantities.append(Quantity(float(magnitude), unit))
    return quantities[::-1]


def get_meters_per_unit(spelling: object) -> float | None:
    """Return the size in meters of a unit in any spelling, or None if it is not a known length."""
    return METERS_PER_UNIT.get(normalize_unit_name(spelling) or "")


def convert_lengths(
    target_unit: object, lengths: Mapping[str, Any], source_units: Mapping[str, object]
) -> dict[str, Any]:
    """Convert the length of each axis from its unit in `source_units` to `target_unit`.

    The lengths are raw metadata: numbers, numeric text or None. One is returned unchanged if it is
    missing or if either unit is unknown. The others are rounded to 12 significant digits, so that
    250 nm is exactly 0.25 µm.
    """
    converted = dict(lengths)
    target_meters = get_meters_per_unit(target_unit)
    for axis, length in lengths.items():
        source_meters = get_meters_per_unit(source_units.get(axis))
        if length and source_meters and target_meters and source_meters != target_meters:
            converted[axis] = float(f"{float(length) * source_meters / target_meters:.12g}")
    return converted


def _look_up_spelling[Unit](text: str, spellings: Mapping[str, Unit]) -> Unit | None:
    """Look up lowercase `text` as it is, then as a plural."""
    return spellings.get(text) or spellings.get(text.removesuffix("s"))
