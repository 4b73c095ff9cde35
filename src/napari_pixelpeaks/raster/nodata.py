"""Detection of missing values: the no-data value, NaN, infinity and the extreme floats."""

import math

import numpy as np

DEFAULT_NODATA = -9999
"""The conventional no-data value. It applies unless the source declares a finite one."""

# Files and users round the largest float in many ways (-3.4e38, -3.40282e38, -3.4028235e38), so
# any magnitude within 1% of it is a fill value.
_MIN_FLOAT32_FILL = 0.99 * float(np.finfo(np.float32).max)
_MAX_FLOAT32_FILL = 1.02 * _MIN_FLOAT32_FILL
_MIN_FLOAT64_FILL = 0.99 * float(np.finfo(np.float64).max)


def find_missing_values(values: np.ndarray, nodata: float | None) -> np.ndarray | None:
    """Return a boolean mask of the missing `values`, or None if there are none."""
    fill_value = nodata if nodata is not None and math.isfinite(nodata) else DEFAULT_NODATA
    if values.dtype.kind == "f":
        is_missing = _find_missing_floats(values, fill_value)
    elif fill_value != int(fill_value) or (fill_value < 0 and values.dtype.kind != "i"):
        return None  # The dtype cannot represent the fill value.
    else:
        is_missing = values == int(fill_value)
    return is_missing if is_missing is not None and is_missing.any() else None


def _find_missing_floats(values: np.ndarray, nodata: float) -> np.ndarray | None:
    with np.errstate(over="ignore"):
        fill_value = values.dtype.type(nodata)
        limit = values.dtype.type(_MIN_FLOAT32_FILL)
    # Fast path: the range shows that most windows are complete. A NaN fails every comparison.
    minimum, maximum = values.min(initial=np.inf), values.max(initial=-np.inf)
    if -limit < minimum and maximum < limit and not minimum <= fill_value <= maximum:
        return None
    magnitudes = np.abs(values)
    is_extreme = ~(magnitudes < limit)
    if values.dtype.itemsize > 4:
        # float64 may hold the fill value of either width, and valid data between the two.
        is_extreme &= ~((magnitudes > _MAX_FLOAT32_FILL) & (magnitudes < _MIN_FLOAT64_FILL))
    return is_extreme | (values == fill_value)
