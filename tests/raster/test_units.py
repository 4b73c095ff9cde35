"""The unit tables and the parser of their spellings."""

import pint
import pytest

from napari_pixelpeaks.raster.units import (
    METERS_PER_UNIT,
    normalize_unit_name,
    parse_quantities,
    parse_size_unit,
)


def test_conversion_factors_match_pint():
    registry = pint.UnitRegistry()
    for name, meters in METERS_PER_UNIT.items():
        assert meters / registry.Quantity(1, name).m_as("m") == pytest.approx(1, rel=1e-15)
    for name in ("hectare", "acre"):
        expected = registry.Quantity(1, name).m_as("m**2")
        assert parse_size_unit(name).si_factor == pytest.approx(expected, rel=1e-15)


@pytest.mark.parametrize(
    ("spellings", "expected"),
    [
        (["um", "UM", "\N{MICRO SIGN}m", "\N{GREEK SMALL LETTER MU}m", r"\u00B5m"], "micrometer"),
        (["mm", "Mm", "MM", " millimetres "], "millimeter"),
        (["US survey foot", "Foot_US"], "survey_foot"),
        (["ms", "msec"], "millisecond"),
        (["px", "", None, "parsec"], None),
    ],
)
def test_unit_names_are_normalized_case_insensitively(spellings, expected):
    assert {normalize_unit_name(spelling) for spelling in spellings} == {expected}


def test_symbol_of_every_size_unit_parses_to_same_unit():
    for name in METERS_PER_UNIT:
        for exponent in (2, 3):
            unit = parse_size_unit(f"{name}^{exponent}")
            assert parse_size_unit(unit.symbol) == unit


def test_unit_applies_to_preceding_bare_numbers():
    expected = [(5, "second"), (2, "micrometer"), (0.5, "micrometer"), (3, None)]
    assert parse_quantities("5 s, 2, 0.5um 3") == expected
