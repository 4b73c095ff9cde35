"""Detection of a map's quality bands, which hold flags or class codes instead of measurements."""

import re
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.metadata import DEFAULT_BAND_NAME_PATTERN, sample_band
from napari_pixelpeaks.raster.nodata import find_missing_values

_QUALITY_NAME_PATTERN = re.compile(
    r"(?<![a-z])(c?fmask|scl|b?qa|qc|quality|msk|(cloud|data)_?mask|radsat|[sv][az]a)(?![a-z])",
    re.IGNORECASE,
)
"""Matches quality bands, and the sun and view angles SZA, SAA, VZA and VAA."""
_MAX_CLASS_CODE = 11  # Fmask's codes end at 4, and SCL's at 11.
_FILL_CLASS_CODE = 255
_MAX_DISTINCT_CODE_COUNT = 24
_MIN_MEAN_FLAG_GAP = 16


@dataclass(frozen=True, eq=False, repr=False)
class ImageWithQualityBand(Image):
    """An image that may have a quality band in a separate file, as satellite products do."""

    quality_band: Image | None = None
    """It is not one of the image's bands, but a mask may refer to it by name."""
    is_subdirectory: bool = False
    """Whether the bands are those of a subdirectory of a SAFE product, such as R10m."""

    @classmethod
    def from_image(cls, image: Image, **changes: Any) -> Self:
        """Copy the fields of `image` into this class, and override those in `changes`."""
        field_values = {field.name: getattr(image, field.name) for field in fields(image)}
        return cls(**(field_values | changes))


def get_quality_band(image: Image) -> Image | None:
    return image.quality_band if isinstance(image, ImageWithQualityBand) else None


def is_safe_subdirectory(image: Image) -> bool:
    return isinstance(image, ImageWithQualityBand) and image.is_subdirectory


def exclude_quality_bands(image: Image) -> Image:
    """Mark the quality bands of a map as ancillary, so that they are channels only on request."""
    if not image.geometry.is_georeferenced or len(image.channels) < 2:
        return image
    names = dict(zip(image.channels, image.channel_names, strict=True))
    quality_bands = [band for band, name in names.items() if _QUALITY_NAME_PATTERN.search(name)]
    # Stacks often lose their band names, but still have the quality band after the spectral ones.
    first_band, last_band = image.channels[0], image.channels[-1]
    if (
        not quality_bands
        and len(names) > 3
        and DEFAULT_BAND_NAME_PATTERN.fullmatch(names[last_band])
        and _is_categorical_band(image, last_band)
        and _is_continuous_band(image, first_band)
    ):
        quality_bands = [last_band]
    if not 0 < len(quality_bands) < len(names):
        return image
    bands = image.bands and tuple(band for band in image.bands if band not in quality_bands)
    return image.replace_fields(bands=bands, ancillary=(*image.ancillary, *quality_bands))


def _is_categorical_band(image: Image, band: int) -> bool:
    """Return whether `band` has a few integers: small class codes, or widely spaced bit flags."""
    codes = _sample_distinct_values(image, band)
    if not 0 < len(codes) <= _MAX_DISTINCT_CODE_COUNT or (codes % 1).any() or codes[0] < 0:
        return False
    are_class_codes = ((codes <= _MAX_CLASS_CODE) | (codes == _FILL_CLASS_CODE)).all()
    return bool(are_class_codes or np.ptp(codes) > _MIN_MEAN_FLAG_GAP * len(codes))


def _is_continuous_band(image: Image, band: int) -> bool:
    return len(_sample_distinct_values(image, band)) > _MAX_DISTINCT_CODE_COUNT


def _sample_distinct_values(image: Image, band: int) -> np.ndarray:
    """Return the sorted valid values in a sample. Stop reading once they are too many for codes."""
    distinct_values = np.empty(0)
    for values in sample_band(image, band):
        is_missing = find_missing_values(values, image.nodata)
        valid_values = values if is_missing is None else values[~is_missing]
        distinct_values = np.union1d(distinct_values, valid_values)
        if len(distinct_values) > _MAX_DISTINCT_CODE_COUNT:
            break
    return distinct_values
