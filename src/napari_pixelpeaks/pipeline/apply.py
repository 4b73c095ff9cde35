"""Prepare an image for a fitted model: match its channels, normalize it, and validate its range."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from napari_pixelpeaks.annotations.masks import (
    MaskArgument,
    find_mask_band,
    is_band_mask,
    is_mask_list,
    to_mask_list,
)
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.directories import expand_hls_names
from napari_pixelpeaks.io.open import open_product_band_files
from napari_pixelpeaks.model.fitted_model import FittedModel
from napari_pixelpeaks.model.input_validation import FitConditions
from napari_pixelpeaks.pipeline.fit_preprocessing import check_pixel_size
from napari_pixelpeaks.pipeline.loading import (
    READING_OPTIONS,
    SELECTION_OPTIONS,
    apply_selection,
    crop_for_sampling,
    open_source,
)
from napari_pixelpeaks.raster.band_math import count_source_bands
from napari_pixelpeaks.raster.image import Image, Preprocessing
from napari_pixelpeaks.raster.masks import Mask
from napari_pixelpeaks.raster.stack import stack_channels

type ReadingOptions = Mapping[str, Any]
"""Keyword arguments of `load_image`, as the user passed them."""


class ModelInput(NamedTuple):
    """An image that is ready for a model's predictors."""

    image: Image
    """With the model's channels, in its order, and any preprocessing."""
    unused_bands: tuple[int, ...]
    """The stored bands that correspond to channels which the fit left out."""
    messages: tuple[str, ...]
    """For the user, on how the image was read and normalized."""
    conditions: FitConditions | None
    """Those of the model, extended by the intensity distribution of this image."""


def load_model_input(
    model: FittedModel,
    source: object,
    options: ReadingOptions,
    *,
    as_is: bool,
    allow_out_of_range: bool = False,
) -> ModelInput:
    """Open ``source`` as the images of the fit were opened, and compare a sample of it to them.

    With ``as_is``, the image is neither normalized nor validated. With ``allow_out_of_range``, no
    pixel is left unclassified, but the image must still be in the same units.
    """
    for name in options:
        if name not in READING_OPTIONS:
            raise InputError(
                f"apply has no option {name!r}: a fitted model is fixed, but for with_classes. "
                f"It takes {', '.join(READING_OPTIONS)}."
            )
    channels, conditions = model.channels, model.conditions
    embedding = model.classifier.embedding
    is_user_selection = options.get("channels") is not None
    opened_image, messages = _open_image(model, source, options)
    image = channels.select_channels(opened_image, is_user_selection=is_user_selection)
    image = image.replace_fields(preprocessing=Preprocessing())
    messages += check_pixel_size(image, embedding.features)

    is_matched = False
    if conditions and as_is:
        image = image.replace_fields(preprocessing=conditions.default_preprocessing)
    elif conditions:
        sampled_image = crop_for_sampling(image, model.parameters)
        assessment = conditions.validate_image(
            sampled_image, model.classifier, model.parameters, channels.dtype, allow_out_of_range
        )
        image = image.replace_fields(preprocessing=assessment.preprocessing)
        conditions = replace(conditions, reference_quantiles=assessment.reference_quantiles)
        is_matched = assessment.is_matched
        messages += assessment.messages
    if not (is_matched or as_is):
        channels.check_units(crop_for_sampling(image, model.parameters), embedding)
        messages += channels.get_dtype_warnings(image)
    unused_bands = channels.get_unused_bands(opened_image, is_user_selection=is_user_selection)
    return ModelInput(image, unused_bands, tuple(messages), conditions)


def _open_image(
    model: FittedModel, source: object, options: ReadingOptions
) -> tuple[Image, list[str]]:
    """Run the steps of `load_image`, with the reading options of the fit as defaults.

    Returns the image, and a message for each mask of the fit whose band it lacks.
    """
    selection = {name: value for name, value in options.items() if name in SELECTION_OPTIONS}
    source_options = {name: value for name, value in options.items() if name not in selection}
    conditions, channels = model.conditions, model.channels
    if conditions:
        source_options["get_default_axes"] = functools.partial(
            conditions.get_default_axes, band_count=channels.band_count
        )
    if channels.expects_band_files and options.get("scene") is None:
        source = open_product_band_files(source) or source
    image = open_source(source, **source_options)
    if channels.expects_band_files and image.band_names:
        image = image.replace_fields(band_names=expand_hls_names(image.band_names, image.files))
    messages = []
    if conditions:
        if conditions.is_gray_rgb and (image.band_count, len(channels.names)) == (1, 3):
            image = stack_channels([image] * 3, channels.names, image.name)
        image = conditions.with_nodata(image, channels.dtype)
        if _should_inherit_masks(conditions, image, selection.get("mask")):
            masks = [mask for mask in conditions.band_masks if _has_mask_band(model, image, mask)]
            messages = [
                f"The fit was masked by the band {mask.source!r}, which {image.name} lacks, so it "
                "is not masked by it. Pass `mask` if it needs one."
                for mask in conditions.band_masks
                if mask not in masks
            ]
            if masks:
                user_mask, user_values = selection.get("mask"), selection.get("mask_values")
                if user_mask is not None:
                    masks += to_mask_list(user_mask, user_values)
                    selection["mask_values"] = None
                selection["mask"] = masks
    if selection.get("channels") is None:
        selection["channels"] = channels.get_required_expressions(image)
    return apply_selection(image, **selection), messages


def _should_inherit_masks(conditions: FitConditions, image: Image, mask: MaskArgument) -> bool:
    """Return whether to add the fit's band masks, which an empty list or another one replaces."""
    if not conditions.band_masks or image.band_masks or (is_mask_list(mask) and not mask):
        return False
    return mask is None or not any(is_band_mask(image, entry) for entry in to_mask_list(mask))


def _has_mask_band(model: FittedModel, image: Image, mask: Mask) -> bool:
    """Return whether ``image`` has the band that ``mask`` named in the fit of ``model``."""
    try:
        band_index = find_mask_band(image, mask)
    except InputError:
        return False
    if band_index is None:
        return is_band_mask(image, mask)
    band_name = image.band_names[band_index] if image.band_names else ""
    # A position identifies the same band only in an image that has as many.
    return (
        str(mask.source).casefold() == band_name.casefold()
        or count_source_bands(image) == model.channels.band_count
        or bool(model.channels.expressions)
    )
