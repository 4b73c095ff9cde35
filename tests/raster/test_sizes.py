"""Conversion and formatting of areas and volumes."""

import pandas as pd
import pytest

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.raster.sizes import (
    compute_conversion_factor,
    convert_size_columns,
    format_size,
)


@pytest.mark.parametrize(
    ("size", "unit", "expected"),
    [
        (4.29642e7, "meter^2", "4,296 ha"),
        (900, "meter^2", "900 m²"),
        (1.2e10, "meter^2", "12,000 km²"),
        (0, "meter^2", "0 m²"),
        (52.34, "micrometer^2", "52.3 µm²"),
        (2.5e9, "micrometer^3", "2.5 mm³"),
        (0.5, "ha", "5,000 m²"),
        (4000, "pixel^3", "4,000 voxels"),
        (7.5, "unit^2", "7.5 unit²"),
    ],
)
def test_format_size_selects_unit_by_magnitude(size, unit, expected):
    assert format_size(size, unit) == expected


@pytest.mark.parametrize(
    ("spellings", "units_per_square_meter"),
    [
        (["ha", "Hectares", " HA "], 1e-4),
        (["km2", "km²", "km^2", "km**2", "sq km", "sq. km", "square kilometres"], 1e-6),
        (["um2", "µm²", "μm^2", "square microns", "micrometer^2"], 1e12),
        (["acre", "acres"], 1 / 4046.8564224),
    ],
)
def test_conversion_accepts_common_spellings(spellings, units_per_square_meter):
    for spelling in spellings:
        assert compute_conversion_factor("meter^2", spelling) == pytest.approx(
            units_per_square_meter
        )


@pytest.mark.parametrize(
    ("unit", "target_unit", "message"),
    [
        ("meter^2", "km", "not a unit of area"),
        ("meter^2", "", "not a unit of area"),
        ("meter^3", "ha", "are volumes"),
        ("pixel^2", "mm2", "spacing"),
    ],
)
def test_conversion_rejects_unknown_or_incompatible_unit(unit, target_unit, message):
    with pytest.raises(InputError, match=message):
        compute_conversion_factor(unit, target_unit)


def test_convert_size_columns_returns_copy():
    table = pd.DataFrame({"area": [2e4, 500.0], "unit": "meter^2"})
    table.attrs["unit"] = "meter^2"
    for unit in ("hectares", "auto"):
        assert convert_size_columns(table, unit).to_dict("list") == {
            "area": [2, 0.05],
            "unit": ["ha", "ha"],
        }
    assert (table.area[0], table.attrs["unit"]) == (2e4, "meter^2")
