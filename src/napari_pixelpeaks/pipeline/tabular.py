"""Present a table of points as an image of one row, so that the image pipeline can cluster it."""

from typing import Any

import numpy as np

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.raster.image import (
    MAX_CHANNELS,
    ArrayLike,
    Image,
    fill_masked_values,
    is_dask_array,
)


def convert_table_to_image(table: object) -> Image:
    """Convert a (points, features) array or data frame. One from dask stays lazy."""
    try:
        values = _convert_to_numeric_array(table)
    except (TypeError, ValueError) as error:
        raise InputError(f"The table is not all numbers: {error}. Drop such columns.") from error
    if len(values.shape) != 2 or 0 in values.shape or values.shape[1] > MAX_CHANNELS:
        raise InputError(
            f"The table has shape {values.shape}. Pass a row for each point, and 1 to "
            f"{MAX_CHANNELS} columns of features."
        )
    return Image(values, "XC", "The table")


def _convert_to_numeric_array(table: Any) -> ArrayLike:
    """Return a NumPy or dask array. Data frames are duck-typed, to avoid importing any library."""
    if hasattr(table, "columns") and hasattr(table, "astype"):
        table = table.astype(float)  # Converts the NA of nullable columns to NaN.
    if is_dask_array(table):
        values = table.to_dask_array() if hasattr(table, "to_dask_array") else table
        if np.isnan(values.size):
            values = values.copy().compute_chunk_sizes()
    else:
        values = fill_masked_values(table)
    return values if values.dtype.kind in "buif" else values.astype(float)
