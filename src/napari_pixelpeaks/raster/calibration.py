"""Application of the scale, offset and no-data values that a file declares."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import numpy.typing as npt

from napari_pixelpeaks.raster.array_views import CalibratedArray, MappedArray
from napari_pixelpeaks.raster.image import ArrayLike, Image, is_dask_array
from napari_pixelpeaks.raster.nodata import find_missing_values

if TYPE_CHECKING:
    import dask.array as da


def decode_cf_attributes(data: ArrayLike, axes: str, attributes: Mapping[str, Any]) -> Image:
    """Build an image with the scale, offset and fill values in its CF-convention `attributes`."""
    fill_values = [attributes.get("_FillValue"), attributes.get("missing_value")]
    data, nodata = unify_fill_values(data, fill_values)
    scale = np.ravel(attributes.get("scale_factor", 1))[0]
    offset = np.ravel(attributes.get("add_offset", 0))[0]
    if (scale, offset) == (1, 0):
        return Image(data, axes, nodata=nodata)
    return Image(CalibratedArray(data, scale, offset, nodata), axes)


def to_reflectance(image: Image, scale: npt.ArrayLike, offset: npt.ArrayLike) -> Image:
    """Convert raw values to reflectance, lazily.

    `scale` and `offset` are scalars or, if the channel axis is first, have one value for each band.
    """

    def calibrate_level(level: Image) -> Image:
        data = CalibratedArray(level.data, scale, offset, level.nodata)
        return replace(level, data=data, nodata=None, is_reflectance=True)

    return image.map_levels(calibrate_level)


def remove_reflectance_scaling(image: Image) -> Image:
    """Undo `to_reflectance`. Return any other image unchanged."""

    def restore_level(level: Image) -> Image:
        data = cast(CalibratedArray, level.data)
        nodata = cast(float | None, data.nodata)
        return replace(level, data=data.raw_array, nodata=nodata, is_reflectance=False)

    if image.is_reflectance and isinstance(image.data, CalibratedArray):
        return image.map_levels(restore_level)
    return image


def remove_calibration(level: Image) -> Image:
    """Return one pyramid level with its raw values. An uncalibrated level is returned unchanged."""
    if isinstance(level.data, CalibratedArray):
        return replace(level, data=level.data.raw_array)
    return level


def unify_fill_values(
    data: ArrayLike, declared_values: Iterable[npt.ArrayLike | None]
) -> tuple[ArrayLike, float | None]:
    """Replace every declared fill value with the first one, lazily. Return the array and that one.

    Each of `declared_values` is a scalar, an array or None.
    """
    fill_values = [
        float(value) for entry in declared_values if entry is not None for value in np.ravel(entry)
    ]
    if not fill_values:
        return data, None
    nodata = fill_values[0]
    other_values = [value for value in fill_values if value != nodata and not math.isnan(value)]
    if not other_values:
        return data, nodata
    unify_block = partial(_replace_fill_values, old_values=other_values, new_value=nodata)
    if is_dask_array(data):
        return cast("da.Array", data).map_blocks(unify_block), nodata
    return MappedArray(data, unify_block, data.dtype.type), nodata


def _replace_fill_values(
    block: np.ndarray, old_values: Sequence[float], new_value: float
) -> np.ndarray:
    block = block.copy()
    for old_value in old_values:
        is_missing = find_missing_values(block, old_value)
        if is_missing is not None:
            block[is_missing] = new_value
    return block
