"""Images with derived bands: expressions and masks that are computed from the stored bands."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.raster.array_views import transpose_axes
from napari_pixelpeaks.raster.computed_array import BandFunction, build_computed_array
from napari_pixelpeaks.raster.expressions import BandExpression, quote_band_name
from napari_pixelpeaks.raster.image import ArrayLike, Image, PixelBlock, to_boolean_mask
from napari_pixelpeaks.raster.metadata import format_indexed_names
from napari_pixelpeaks.raster.nodata import find_missing_values
from napari_pixelpeaks.raster.patches import compute_valid_mask
from napari_pixelpeaks.raster.quality_flags import ImageWithQualityBand

type BandOrigin = int | str | None
"""A band's index in the source, the text of its expression, or None for a derived mask."""

type _BandDefinition = int | BandExpression
"""The index of a band to copy, or an expression to evaluate."""

_BAND_NUMBER_PATTERN = re.compile(r"b(\d{1,4})", re.IGNORECASE)


@dataclass(frozen=True, eq=False, repr=False)
class DerivedImage(ImageWithQualityBand):
    """An image that records the origin of each band."""

    origins: tuple[BandOrigin, ...] = ()


def get_band_origins(image: Image) -> tuple[BandOrigin, ...]:
    return image.origins if isinstance(image, DerivedImage) else tuple(range(image.band_count))


def count_source_bands(image: Image) -> int:
    """Return the number of bands that are stored in the source, as opposed to derived."""
    return sum(isinstance(origin, int) for origin in get_band_origins(image))


def get_band_names(image: Image) -> tuple[str, ...]:
    """Return the name of every band, whether or not it is a channel."""
    return replace(image, bands=tuple(range(image.band_count))).channel_names


def get_channel_expressions(image: Image) -> tuple[str, ...]:
    """Return each channel as an expression on the source's bands, or () if no band has one."""
    origins, names = get_band_origins(image), get_band_names(image)
    if not any(isinstance(origin, str) for origin in origins):
        return ()

    def format_expression(origin: BandOrigin, name: str) -> str:
        if isinstance(origin, str):
            return origin
        if origin is not None and name == f"channel {origin}":
            return f"b{origin + 1}"
        return quote_band_name(name)

    return tuple(format_expression(origins[band], names[band]) for band in image.channels)


def find_band_index(image: Image, name: str) -> int | None:
    """Return the index of the band `name`, or None.

    The lookup tries the exact name, then a unique case-insensitive match, then "b1", "b2" and so on
    as 1-based positions in the source.
    """
    names, origins = get_band_names(image), get_band_origins(image)
    if name in names:
        return names.index(name)
    matching_bands = [
        band for band, band_name in enumerate(names) if band_name.casefold() == name.casefold()
    ]
    if len(matching_bands) == 1:
        return matching_bands[0]
    match = _BAND_NUMBER_PATTERN.fullmatch(name)
    # Among bands with names such as B02 or B4, a position would be mistaken for a name.
    if match is None or any(map(_BAND_NUMBER_PATTERN.match, names)):
        return None
    source_index = int(match[1]) - 1
    return origins.index(source_index) if source_index in origins else None


def with_expressions(image: Image, channels: Sequence[int | BandExpression]) -> Image:
    """Return a float image whose channels are `channels`: band indices and expressions.

    They are its first bands, followed by any alpha band, so that one read returns them all and
    decodes no other band. The remaining bands follow.
    """
    if _is_nodata_per_pixel(image):
        has_data = partial(_find_pixels_with_data, image.nodata)
        image = _append_alpha_band(image, image.channels, has_data).replace_fields(nodata=None)
    channels = [_simplify_definition(image, channel) for channel in channels]
    leading_bands = list(channels)
    alpha = None
    if image.alpha is not None and image.alpha not in channels:
        alpha = len(leading_bands)
        leading_bands.append(image.alpha)
    remaining_bands = [band for band in range(image.band_count) if band not in leading_bands]
    definitions: list[_BandDefinition] = [*leading_bands, *remaining_bands]

    groups = [
        [_build_band_function(image, definition) for definition in group]
        for group in (leading_bands, remaining_bands)
        if group
    ]
    origins = get_band_origins(image)
    return _derive_image(
        image,
        partial(
            build_computed_array,
            groups=groups,
            dtype=_get_float_dtype(image),
            read_bands_together=True,
        ),
        origins=tuple(
            origins[definition] if isinstance(definition, int) else definition.text
            for definition in definitions
        ),
        band_names=_build_band_names(image, definitions),
        bands=tuple(range(len(channels))),
        ancillary=tuple(map(definitions.index, image.ancillary)),
        alpha=alpha,
        nodata=None,
    )


def with_mask_band(image: Image, band: int, predicate: Callable[[np.ndarray], np.ndarray]) -> Image:
    """Mask `image` by `predicate` of the raw values of `band`, which ceases to be a channel."""
    image = _append_alpha_band(image, (band,), predicate)
    return image.replace_fields(
        bands=image.bands and tuple(channel for channel in image.bands if channel != band),
        ancillary=tuple(dict.fromkeys([*image.ancillary, band])),
    )


def _append_alpha_band(
    image: Image, source_bands: tuple[int, ...], predicate: Callable[..., np.ndarray]
) -> Image:
    """Append `predicate` of `source_bands` as the alpha band, combined with any existing one."""
    ancillary = image.ancillary
    if image.alpha is not None:
        source_bands = (image.alpha, *source_bands)
        predicate = partial(_intersect_with_alpha, predicate)
        ancillary = (*ancillary, image.alpha)
    groups = [
        [BandFunction((band,)) for band in range(image.band_count)],
        [BandFunction(source_bands, predicate, reads_raw_values=True)],
    ]
    return _derive_image(
        image,
        partial(build_computed_array, groups=groups, dtype=image.dtype),
        origins=(*get_band_origins(image), None),
        band_names=image.band_names and (*image.band_names, f"mask {image.band_count}"),
        ancillary=ancillary,
        alpha=image.band_count,
    )


def _derive_image(
    image: Image, build_array: Callable[[ArrayLike, int], ArrayLike], **field_values: Any
) -> Image:
    """Replace each level's data with ``build_array(data, channel_axis)``, adding C if needed."""
    axes = image.axes if "C" in image.axes else "C" + image.axes

    def derive_level(level: Image) -> Image:
        data = build_array(transpose_axes(level.data, level.axes, axes), axes.index("C"))
        return DerivedImage.from_image(level, data=data, axes=axes, **field_values)

    return image.map_levels(derive_level)


def _simplify_definition(image: Image, definition: _BandDefinition) -> _BandDefinition:
    """Reduce an expression that only copies a band under the same name to that band's index."""
    if isinstance(definition, int) or len(definition.steps) > 1:
        return definition
    (band,) = _resolve_operands(image, definition)
    return band if get_band_names(image)[band] == definition.name else definition


def _resolve_operands(image: Image, expression: BandExpression) -> tuple[int, ...]:
    """Return the band index of each operand, or raise an InputError that lists the valid names."""
    bands = []
    for name in expression.operands:
        band = find_band_index(image, name)
        if band is None:
            names = get_band_names(image)[: count_source_bands(image)]
            choices = format_indexed_names(names) if image.band_names else f"b1 to b{len(names)}"
            raise InputError(
                f"{image.name} has no band {name!r}, which the channel {expression.name!r} needs. "
                f"Its bands are {choices}. Write `channels` with those."
            )
        bands.append(band)
    return tuple(bands)


def _build_band_names(image: Image, definitions: Sequence[_BandDefinition]) -> tuple[str, ...]:
    """Name the new bands. A stored band that an expression shadows gets the suffix "(stored)"."""
    expression_names = {
        definition.name for definition in definitions if isinstance(definition, BandExpression)
    }
    stored_names = [
        f"{name} (stored)" if name in expression_names else name for name in get_band_names(image)
    ]
    names = tuple(
        stored_names[definition] if isinstance(definition, int) else definition.name
        for definition in definitions
    )
    if len(set(names)) < len(names):
        duplicate = max(names, key=names.count)
        raise InputError(
            f"Two channels are called {duplicate!r}. Give each expression its own name."
        )
    return names


def _build_band_function(image: Image, definition: _BandDefinition) -> BandFunction:
    convert_band = partial(_convert_to_float, image.nodata, _get_float_dtype(image))
    if isinstance(definition, BandExpression):
        function = partial(_evaluate_expression, definition, convert_band)
        return BandFunction(_resolve_operands(image, definition), function)
    return BandFunction((definition,), None if definition == image.alpha else convert_band)


def _get_float_dtype(image: Image) -> np.dtype:
    return np.result_type(image.dtype, np.float32)


def _is_nodata_per_pixel(image: Image) -> bool:
    """Return whether a pixel is missing only if every channel is no-data, as in a photograph."""
    if image.dtype != np.uint8 or image.nodata not in (0, 255):
        return False
    partly_nodata_pixel = PixelBlock(np.array([[0], [255]], np.uint8), None)
    return bool(compute_valid_mask(partly_nodata_pixel, image))


# The band functions below are at module level, so that derived images can be pickled.


def _convert_to_float(nodata: float | None, dtype: np.dtype, band: np.ndarray) -> np.ndarray:
    """Convert `band` to `dtype` with NaN for no data, as an expression may yield any number."""
    values = band.astype(dtype)
    is_missing = find_missing_values(band, nodata)
    if is_missing is not None:
        values[is_missing] = np.nan
    return values


def _evaluate_expression(
    expression: BandExpression, convert_band: Callable[[np.ndarray], np.ndarray], *bands: np.ndarray
) -> np.ndarray:
    return expression.evaluate_bands([convert_band(band) for band in bands])


def _find_pixels_with_data(nodata: float | None, *bands: np.ndarray) -> np.ndarray:
    return np.any([band != nodata for band in bands], axis=0)


def _intersect_with_alpha(
    predicate: Callable[..., np.ndarray], alpha: np.ndarray, *bands: np.ndarray
) -> np.ndarray:
    return predicate(*bands) & to_boolean_mask(alpha)
