"""The first stage of a fit: sample, choose channels, impute, normalize and fit the embedding."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.features.pixel.filters import PixelFeatures
from napari_pixelpeaks.features.pixel.fit import EmbeddingFit, fit_embedding
from napari_pixelpeaks.features.pixel.point_sample import PointSample
from napari_pixelpeaks.features.window_sampling import sample_fit_patches
from napari_pixelpeaks.kernels.blas import limit_blas_threads
from napari_pixelpeaks.parameters import OPTIONS, Parameters
from napari_pixelpeaks.pipeline.accumulation import CountedPixels
from napari_pixelpeaks.preprocessing.missing_values import ImputationPlan, fit_fallback_imputer
from napari_pixelpeaks.preprocessing.normalization_fit import fit_normalization
from napari_pixelpeaks.preprocessing.quantile_matching import IntensityQuantiles
from napari_pixelpeaks.progress import report_progress
from napari_pixelpeaks.raster.image import Image, Preprocessing
from napari_pixelpeaks.raster.imputer import Imputer
from napari_pixelpeaks.raster.patches import (
    Patch,
    compute_channel_ranges,
    compute_core_mask,
    resolve_nodata,
    select_patch_channels,
)

_MAX_FILTER_RADIUS_PIXELS = 4 * OPTIONS["sigma"].maximum
"""The halo of a wider filter would take more memory than the tile that it surrounds."""


class PreprocessingFit(NamedTuple):
    """All that is fitted before clustering."""

    messages: tuple[str, ...]
    """For the user: the channels that were left out, the gains that were applied, and so on."""
    embedding_fit: EmbeddingFit
    counted_pixels: CountedPixels
    reference_quantiles: tuple[IntensityQuantiles, ...] | None
    """The intensity distributions of the images, or None for a table."""
    imputer: Imputer | None
    """The imputer that the model stores for later images, or None for a table."""


def fit_preprocessing(
    images: Sequence[Image], parameters: Parameters, *, spatial: bool, is_incremental: bool = False
) -> PreprocessingFit:
    """Read a sample of ``images``, and fit the map from their pixels to points.

    ``spatial`` is False for a table, which is neither imputed nor normalized. ``is_incremental``
    says that more rows will follow.
    """
    first_image = images[0]
    _, depth, height, width = first_image.grid_shape
    features = PixelFeatures.from_parameters(
        parameters, (depth, height, width), first_image.geometry.pixel_size_meters
    )
    size_messages = [message for image in images for message in check_pixel_size(image, features)]
    patches, fractions = sample_fit_patches(images, features, parameters)
    is_subsampled = fractions.sampled < 1

    channel_indices, messages = _select_channels(
        first_image,
        compute_channel_ranges(patches),
        # A channel that is constant in the sample may vary in the pixels that are counted later.
        keep_constant=is_incremental or fractions.needs_extra_pass,
        is_subsampled=is_subsampled,
    )
    messages += dict.fromkeys(note for image in images for note in image.notes)
    messages += _describe_ancillary_bands(first_image) + size_messages
    patches = [select_patch_channels(patch, channel_indices) for patch in patches]

    imputer = None
    if spatial:
        imputer, imputation_messages = ImputationPlan.from_sample(images, patches, parameters.seed)
        messages += imputation_messages
    patches = [resolve_nodata(patch, imputer) for patch in patches]
    if not any(compute_core_mask(patch).any() for patch in patches):
        raise InputError(format_no_valid_pixel_message(first_image))
    report_progress("Surveying", 0, 1)

    fitted_images: list[Image] = []
    fitted_patches: list[Patch] = []
    reference_quantiles = None
    for image in images:
        image_patches = [patch for patch in patches if patch.image is image]
        preprocessing = Preprocessing()
        if spatial and image_patches:
            normalization_fit = fit_normalization(
                image_patches, is_subsampled, reference_quantiles or (), parameters.levelling
            )
            preprocessing = Preprocessing(imputer, normalization_fit.normalization)
            reference_quantiles = normalization_fit.reference_quantiles
            messages += normalization_fit.messages
        bands = tuple(image.channels[index] for index in channel_indices)
        fitted_image = image.replace_fields(bands=bands, preprocessing=preprocessing)
        fitted_images.append(fitted_image)
        fitted_patches += [patch._replace(image=fitted_image) for patch in image_patches]

    with limit_blas_threads():
        embedding_fit = fit_embedding(fitted_patches, features, parameters, spatial)
    embedding = embedding_fit.embedding
    sample = PointSample.from_patches(embedding, fitted_patches, spatial)
    if not sample.point_count:
        raise InputError(
            f"{first_image.name} has no valid block of block={parameters.block} pixels."
        )
    if spatial and not imputer:
        imputer = fit_fallback_imputer(patches)
    counted_pixels = CountedPixels(fitted_images, embedding, sample, fractions, parameters.seed)
    return PreprocessingFit(
        tuple(messages), embedding_fit, counted_pixels, reference_quantiles, imputer
    )


def check_pixel_size(image: Image, features: PixelFeatures) -> list[str]:
    """Return messages if the pixel size of ``image`` differs from the fitted one.

    Raises `InputError` if its pixels are so small that the filters would be too wide.
    """
    zoom = features.compute_zoom(image)
    if zoom == 1:
        return []
    difference = f"The fitted pixels were {zoom:.3g} times as wide as those of {image.name}"
    radius = zoom * max(features.sigma, features.texture)
    if radius > _MAX_FILTER_RADIUS_PIXELS:
        raise InputError(
            f"{difference}, so the model's filters would span {radius:.0f} pixels, and the limit "
            f"is {_MAX_FILTER_RADIUS_PIXELS:g}. "
            "Check `spacing`, or use a coarser copy of the image."
        )
    messages = []
    if radius:
        messages.append(f"{difference}. Radii keep their physical size.")
    if features.block > 1:
        messages.append(f"{difference}. A block keeps its count of pixels.")
    return messages


def format_no_valid_pixel_message(image: Image) -> str:
    """Return the error message for an image that has no pixel to fit."""
    return (
        f"{image.name} has no valid pixel: every one is no data or masked. "
        "Check `nodata`, `mask`, `fit_mask` and `channels`."
    )


def _select_channels(
    image: Image, ranges: np.ndarray, *, keep_constant: bool, is_subsampled: bool
) -> tuple[list[int], list[str]]:
    """Return the indices of the informative channels, and messages that name the others.

    ``ranges`` is (channels, 2): the minimum and maximum, in reverse order for a channel of no data.
    """
    minima, maxima = ranges.T
    is_empty, is_constant = minima > maxima, minima == maxima
    if is_empty.all():
        raise InputError(format_no_valid_pixel_message(image))
    if (is_empty | is_constant).all():
        message = "Every channel is constant in the fitted pixels."
        return np.flatnonzero(is_constant).tolist(), [message]
    if keep_constant:
        is_constant[:] = False
    scope = " in the sampled pixels" if is_subsampled else ""
    names = np.array(image.channel_names)
    messages = [
        f"Left out, as {reason}{scope}: {', '.join(names[is_excluded])}."
        for reason, is_excluded in (("constant", is_constant), ("wholly no data", is_empty))
        if is_excluded.any()
    ]
    return np.flatnonzero(~is_constant & ~is_empty).tolist(), messages


def _describe_ancillary_bands(image: Image) -> list[str]:
    """Return a message that names the ancillary bands which are not channels, if there are any."""
    unused_bands = tuple(band for band in image.ancillary if band not in image.channels)
    if not unused_bands:
        return []
    names = ", ".join(image.replace_fields(bands=unused_bands).channel_names)
    return [f"Set aside, as bad or auxiliary bands: {names}. To use one, name it in `channels`."]
