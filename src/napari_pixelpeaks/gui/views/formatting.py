"""Text for the fractions and sizes that the views display."""

from collections.abc import Callable

import pandas as pd

from napari_pixelpeaks.raster.sizes import format_size

type CellFormatter = Callable[[float], str]


def format_percent(fraction: float) -> str:
    """Format a fraction as a percentage with one decimal, or two if it is below 0.1%."""
    return f"{fraction:.2%}" if 0 < fraction < 0.001 else f"{fraction:.1%}"


def format_size_cell(size: float, unit: str) -> str:
    """Format an area or volume with a readable unit. Zero has no unit."""
    return format_size(size, unit) if size else "0"


def get_column_formatters(table: pd.DataFrame) -> dict[str, CellFormatter]:
    """Return formatters for the size, fraction and pixel count columns of a measurement table."""
    unit = table.attrs["unit"]
    formatters: dict[str, CellFormatter] = {"pixels": "{:,.0f}".format}
    for column in table.filter(regex="^(mapped_|adjusted_)?(area|volume)").columns:
        formatters[column] = lambda size: format_size_cell(size, unit)
    for column in table.filter(regex="^share|^(weighted_)?(users|producers)_").columns:
        formatters[column] = format_percent
    return formatters
