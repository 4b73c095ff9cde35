"""Read label rasters in which the value 0 may be a class, as in Dynamic World or Weka.

Inside the package 0 is always no data, so such a class is read as `ZERO_CLASS_VALUE`.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from napari_pixelpeaks.annotations.classes import read_label_classes, read_label_metadata
from napari_pixelpeaks.annotations.raster import RasterSource, read_annotation
from napari_pixelpeaks.io.open import PathOrUrl, open_raw_image
from napari_pixelpeaks.raster.array_views import MappedArray, PaletteArray
from napari_pixelpeaks.raster.class_info import MAX_CLASS_CODE, ZERO_CLASS_NAME, ClassInfo
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.nodata import DEFAULT_NODATA

ZERO_CLASS_VALUE = MAX_CLASS_CODE + 1
"""Replaces the value 0 where that is a class. It is not a valid class code."""


def read_class_raster(
    source: RasterSource,
    default_name: str,
    target: Image | None = None,
    *,
    is_class_map: bool = False,
) -> Image:
    """Open labels as `read_annotation` does, and apply `encode_zero_class`."""
    labels = read_annotation(source, default_name, target)
    return encode_zero_class(labels, source, is_class_map=is_class_map)


def encode_zero_class(labels: Image, source: RasterSource, *, is_class_map: bool = False) -> Image:
    """Return the ``labels`` of ``source`` with `ZERO_CLASS_VALUE` for 0, if 0 is a class.

    It is a class if ``source`` declares another no-data value. With ``is_class_map``, every pixel
    is expected to have a class, so it also is one in another program's file that declares none.
    """
    if labels.nodata is None and isinstance(source, PathOrUrl):
        # The reader of a palette image converts the declared no-data index to a mask.
        has_nodata_index = labels.masks and isinstance(open_raw_image(source).data, PaletteArray)
        if (is_class_map or has_nodata_index) and not read_label_metadata(source).provenance:
            labels = labels.replace_fields(nodata=DEFAULT_NODATA)
    return labels.map_levels(_encode_level) if has_zero_class(labels) else labels


def has_zero_class(labels: Image) -> bool:
    """Return whether ``labels`` declares a no-data value other than 0."""
    return labels.nodata not in (None, 0)


def read_raster_classes(source: RasterSource, values: Sequence[int]) -> tuple[ClassInfo, ...]:
    """Return a class for each of the ``values`` that `read_class_raster` gave for ``source``.

    That of `ZERO_CLASS_VALUE` has a name and no code, like the class 0 of a vector file.
    """
    classes = iter(read_label_classes(source, [v for v in values if v != ZERO_CLASS_VALUE]))
    return tuple(
        ClassInfo(ZERO_CLASS_NAME) if value == ZERO_CLASS_VALUE else next(classes)
        for value in values
    )


def decode_zero_class(values: np.ndarray) -> np.ndarray:
    """Return ``values`` as their source stores them."""
    return np.where(values == ZERO_CLASS_VALUE, 0, values)


def _encode_level(level: Image) -> Image:
    dtype = np.result_type(level.dtype, np.min_scalar_type(ZERO_CLASS_VALUE))
    return replace(level, data=MappedArray(level.data, partial(_encode_values, dtype), dtype))


def _encode_values(dtype: np.dtype, values: np.ndarray) -> np.ndarray:
    return np.where(values == 0, ZERO_CLASS_VALUE, values.astype(dtype))
