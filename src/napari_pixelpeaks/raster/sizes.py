"""Conversion and formatting of the areas and volumes in tables.

A table names its unit as "meter^2" or "micrometer^3". An image whose pixel size has no known unit
gives "pixel^2" or "unit^2", which cannot be converted.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.units import SizeUnit, parse_size_unit

if TYPE_CHECKING:
    import pandas as pd

# By exponent: the smallest size, in square or cubic meters, that each unit is used to display.
_DISPLAY_THRESHOLDS = {
    2: {"nm²": 0, "µm²": 1e-14, "mm²": 1e-7, "cm²": 1e-3, "m²": 1, "ha": 1e4, "km²": 1e9},
    3: {"nm³": 0, "µm³": 1e-20, "mm³": 1e-11, "cm³": 1e-5, "m³": 0.1, "km³": 1e8},
}
_PIXEL_UNIT_LABELS = {"pixel^2": "pixels", "pixel^3": "voxels"}


def format_size(size: float, unit: str) -> str:
    """Format an area or a volume, measured in `unit`, in the unit that suits its magnitude.

    Examples
    --------
    >>> format_size(4.29642e7, "meter^2"), format_size(1.2e6, "micrometer^2")
    ('4,296 ha', '1.2 mm²')
    >>> format_size(12500, "pixel^2")
    '12,500 pixels'
    """
    if parse_size_unit(unit) is None:
        label = _PIXEL_UNIT_LABELS.get(unit) or unit.replace("^2", "²").replace("^3", "³")
        return f"{format_number(size)} {label}"
    display_unit = select_display_unit(size, unit)
    return f"{format_number(size * compute_conversion_factor(unit, display_unit))} {display_unit}"


def format_number(value: float) -> str:
    """Format `value` with three significant digits, or as an integer from 100 up."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def select_display_unit(size: float, unit: str) -> str:
    """Return the symbol of the unit that suits `size`, or `unit` if it cannot be converted."""
    source_unit = parse_size_unit(unit)
    if source_unit is None:
        return unit
    if size:
        for symbol, threshold in reversed(_DISPLAY_THRESHOLDS[source_unit.exponent].items()):
            if size * source_unit.si_factor >= threshold:
                return symbol
    return source_unit.symbol


def compute_conversion_factor(source_unit: str, target_unit: str | SizeUnit) -> float:
    """Return the factor from a table's `source_unit` to `target_unit`, to 15 significant digits.

    Raises
    ------
    InputError
        If either unit is unknown, or if one is an area and the other a volume.
    """
    if target_unit == source_unit:
        return 1.0
    source = parse_size_unit(source_unit)
    target = target_unit if isinstance(target_unit, SizeUnit) else parse_size_unit(target_unit)
    if target is None:
        raise InputError(
            f"unit={target_unit!r} is not a unit of area or volume. "
            "Give one such as 'ha', 'km2', 'mm2', 'um2' or 'um3', or 'auto'."
        )
    if source is None:
        raise InputError(
            f"Cannot give sizes in {target.symbol}, as the size of a pixel has no known unit. "
            "Give it with `spacing`, as in '0.25 um', or with the Z step first: '2, 0.25, 0.25 um'."
        )
    if source.exponent != target.exponent:
        dimension, example = ("areas", "mm2") if source.exponent == 2 else ("volumes", "mm3")
        raise InputError(
            f"These sizes are {dimension}, which {target.symbol} does not measure. "
            f"Give a unit such as {example!r}."
        )
    return float(f"{source.si_factor / target.si_factor:.15g}")


def validate_size_unit(image: Image, unit: str | None) -> None:
    """Raise InputError, without reading pixels, unless the sizes of `image` convert to `unit`."""
    if unit not in (None, "auto"):
        compute_conversion_factor(image.compute_size_columns(np.empty(0))["unit"], unit)


def convert_size_columns(
    table: "pd.DataFrame", unit: str | None, columns: Sequence[str] = ("area", "volume")
) -> "pd.DataFrame":
    """Return a copy of `table` with its sizes in `unit`.

    Parameters
    ----------
    table
        ``table.attrs["unit"]`` names the current unit. That attribute and the "unit" column of the
        copy name the new one.
    unit
        Such as "ha", "km2", "mm²" or "cubic microns". "auto" selects the unit that suits the
        largest size. None returns `table` itself.
    columns
        The columns to convert. Those that `table` lacks are ignored.
    """
    if unit is None:
        return table
    sizes, source_unit = table.filter(columns), table.attrs["unit"]
    target_unit = select_display_unit(sizes.max().max(), source_unit) if unit == "auto" else unit
    parsed_unit = parse_size_unit(target_unit)
    symbol = parsed_unit.symbol if parsed_unit else target_unit
    converted_sizes = sizes * compute_conversion_factor(source_unit, target_unit)
    converted_table = table.assign(**converted_sizes, unit=symbol)
    converted_table.attrs["unit"] = symbol
    return converted_table
