"""Wrap an array object as an image: NumPy, dask, zarr, xarray, a pyramid or nested lists."""

from typing import Any

import numpy as np

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.readers.xarray import read_xarray
from napari_pixelpeaks.raster.axes import UNKNOWN_AXIS
from napari_pixelpeaks.raster.image import Image


def read_array(source: Any) -> Image:
    """Wrap the user's array without reading it. Axes are unknown unless its metadata names them."""
    if hasattr(source, "dims") and hasattr(source, "coords"):
        return read_xarray(source)
    if hasattr(source, "store_path") and hasattr(source, "shape"):
        from napari_pixelpeaks.io.readers.zarr import read_zarr_array  # zarr is slow to import

        return read_zarr_array(source)
    if hasattr(source, "shapes"):  # napari's MultiScaleData
        return read_array(source[0]).with_pyramid(map(read_array, list(source)[1:]))
    has_numpy_dtype = isinstance(getattr(source, "dtype", None), np.dtype)
    array = source if has_numpy_dtype else _convert_to_numpy(source)
    files = (str(array.filename),) if isinstance(array, np.memmap) and array.filename else ()
    return Image(array, UNKNOWN_AXIS * len(array.shape), files=files)


def _convert_to_numpy(source: object) -> np.ndarray:
    problem = f"Cannot read a {type(source).__name__} as an image"
    try:
        array = np.asarray(source)
    except ValueError as error:
        raise InputError(f"{problem}: its elements differ in shape. Make them equal.") from error
    if array.dtype == object:
        raise InputError(f"{problem}. Pass a path, an array of numbers or a napari layer.")
    return array
