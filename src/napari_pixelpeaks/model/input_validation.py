"""The conditions of a fit, against which a new image is normalized, limited or rejected."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from napari_pixelpeaks.clustering.classifier import ClusterClassifier
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.features.pixel.embedding import PixelEmbedding
from napari_pixelpeaks.features.window_sampling import draw_sample, sample_fit_patches
from napari_pixelpeaks.io.sources import with_nodata
from napari_pixelpeaks.model.drift import (
    FittedRange,
    count_out_of_range_pixels,
    estimate_background_offsets,
    is_mostly_out_of_range,
)
from napari_pixelpeaks.parameters import Parameters
from napari_pixelpeaks.preprocessing.local_means import LocalMeans
from napari_pixelpeaks.preprocessing.missing_values import ImputationPlan
from napari_pixelpeaks.preprocessing.normalization_fit import NormalizationFit, fit_normalization
from napari_pixelpeaks.preprocessing.quantile_matching import IntensityQuantiles
from napari_pixelpeaks.raster.axes import is_override_applicable
from napari_pixelpeaks.raster.image import AxesOverride, Image, Preprocessing
from napari_pixelpeaks.raster.imputer import Imputer
from napari_pixelpeaks.raster.masks import Mask
from napari_pixelpeaks.raster.patches import Patch, resolve_nodata

_PROBE_PIXEL_COUNT = 256 * 12**2
"""A sample of this size suffices to accept a single plane as it is. Preprocessing or rejecting an
image requires a sample as large as that of a fit."""
_UNIT_MISMATCH_RATIO = 8
"""An out-of-range image that is this many times brighter or darker than every fitted image is in
other units, given further evidence: another dtype, a gain that explains it, or no common values."""
_CERTAIN_UNIT_MISMATCH_RATIO = 50
"""From this ratio, no further evidence is needed."""
_DARK_UNIT_MISMATCH_RATIO = 1000
"""So is a spatially structured image that is this many times darker, even if it is in range because
a black class would absorb it."""


class InputAssessment(NamedTuple):
    """The result of comparing a sample of an image with the conditions of a fit."""

    preprocessing: Preprocessing
    """The imputer, the normalization and the outlier detector with which to read the image."""
    messages: tuple[str, ...]
    """Notes for the user."""
    reference_quantiles: tuple[IntensityQuantiles, ...]
    """Those of the fit, plus the image's distribution if it matches none of them."""
    is_matched: bool
    """Whether the image is normalized to one of the fitted images."""
    is_out_of_range: bool
    """Whether most of its pixels lie outside the fitted clusters."""
    rejection_reason: str | None
    """Why the model cannot label the image, as a sentence without its subject, or None."""


@dataclass(frozen=True, eq=False)
class FitConditions:
    """How the images that a model was fitted to were read, and their intensity statistics."""

    nodata: float | None
    """The finite no-data value of the fit, if it had one."""
    is_user_nodata: bool
    """Whether the user passed `nodata`. Only then does it override a later file's own value."""
    reference_quantiles: tuple[IntensityQuantiles, ...]
    """The distribution of each fitted image, except those that match an earlier one."""
    imputer: Imputer | None = None
    """The imputer that the fit used, or a fallback for later images with missing channels."""
    axes_override: AxesOverride | None = None
    """How the user changed the axes of the first image, if at all."""
    band_masks: tuple[Mask, ...] = ()
    """The masks of the first image that name a band. Their ``values`` and ``bits`` are tuples."""

    @classmethod
    def from_image(
        cls,
        image: Image,
        reference_quantiles: tuple[IntensityQuantiles, ...],
        imputer: Imputer | None,
    ) -> Self:
        """Combine the reading options of the fitted `image` with the statistics of the fit."""
        is_user_nodata = image.user_nodata is not None
        nodata = image.user_nodata if is_user_nodata else image.nodata
        if nodata is None or not math.isfinite(nodata):
            nodata, is_user_nodata = None, False
        override = image.axes_override
        return cls(
            nodata=None if nodata is None else float(nodata or 0),
            is_user_nodata=is_user_nodata,
            reference_quantiles=reference_quantiles,
            imputer=imputer,
            # A stack of channels inherits the override of an element, which has other axes.
            axes_override=override if override and override.axes == image.axes else None,
            band_masks=tuple(map(_to_plain_mask, image.band_masks)),
        )

    @property
    def default_preprocessing(self) -> Preprocessing:
        """The preprocessing of an image that is not assessed: imputation, if the fit imputed."""
        if self.imputer is None or self.imputer.is_fallback:
            return Preprocessing()
        return Preprocessing(imputer=self.imputer)

    @property
    def is_gray_rgb(self) -> bool:
        """Whether every fitted image had three channels with one distribution, as gray RGB has."""
        return bool(self.reference_quantiles) and all(
            len(reference.quantiles) == 3 and (reference.quantiles == reference.quantiles[0]).all()
            for reference in self.reference_quantiles
        )

    def get_default_axes(self, image: Image, band_count: int) -> str | None:
        """Return the axes that the user gave to the fit, if they apply to the unresolved `image`.

        `band_count` is the number of bands of the fitted image.
        """
        override = self.axes_override
        is_applicable = override and is_override_applicable(override, image, band_count)
        return override.axes if override and is_applicable else None

    def with_nodata(self, image: Image, fitted_dtype: str | None) -> Image:
        """Return `image` with the no-data value of the fit, if that value applies to it."""
        if self.nodata is None or image.user_nodata is not None:
            return image
        # A value that the fitted file only declared may be a measurement in another dtype.
        can_inherit = image.nodata is None and image.dtype.name == fitted_dtype
        return with_nodata(image, self.nodata) if self.is_user_nodata or can_inherit else image

    def validate_image(
        self,
        image: Image,
        classifier: ClusterClassifier[PixelEmbedding],
        parameters: Parameters,
        fitted_dtype: str | None,
        allow_out_of_range: bool,
    ) -> InputAssessment:
        """Sample `image`, and estimate the preprocessing that maps it onto the fitted images.

        If most of it lies outside the fitted clusters, the preprocessing leaves those pixels
        unclassified, unless `allow_out_of_range` or the model's ``reject_outliers`` is set.

        Raises
        ------
        InputError
            If the image is in other units.
        """
        assessor = _ImageAssessor(self, image, classifier, parameters, fitted_dtype)
        features = classifier.embedding.features
        is_single_plane = image.grid_shape[:2] == (1, 1)
        is_large = math.prod(image.grid_shape) > _PROBE_PIXEL_COUNT
        if is_single_plane and is_large and not allow_out_of_range:
            patches, fraction = draw_sample([image], _PROBE_PIXEL_COUNT, features, parameters.seed)
            assessment = assessor.assess_sample(patches, is_window_sample=fraction < 1)
            is_accepted = not (assessment.rejection_reason or assessment.is_out_of_range)
            if assessment.preprocessing.is_identity and is_accepted:
                return assessment
        patches, fractions = sample_fit_patches([image], features, parameters)
        assessment = assessor.assess_sample(patches, is_window_sample=fractions.sampled < 1)
        if assessment.rejection_reason:
            raise InputError(
                f"{image.name} {assessment.rejection_reason} "
                "To use its values anyway, pass `as_is`."
            )
        if assessment.is_out_of_range and not (allow_out_of_range or parameters.reject_outliers):
            return assessor.exclude_outliers(assessment, patches, is_exact=fractions.sampled == 1)
        return assessment


@dataclass(frozen=True, eq=False)
class _ImageAssessor:
    """Assesses samples of one image, with the arguments of `FitConditions.validate_image`."""

    conditions: FitConditions
    image: Image
    classifier: ClusterClassifier[PixelEmbedding]
    parameters: Parameters
    fitted_dtype: str | None

    def assess_sample(self, patches: Sequence[Patch], is_window_sample: bool) -> InputAssessment:
        """Assess unresolved `patches` with the model's imputer, or with a new one if that helps."""
        conditions, seed = self.conditions, self.parameters.seed
        plan = ImputationPlan.from_sample([self.image], patches, seed, conditions.imputer)
        assessment = self._assess_with_plan(patches, is_window_sample, plan)
        differs_from_fit = (
            assessment.rejection_reason
            or assessment.is_out_of_range
            or assessment.is_matched
            or len(assessment.reference_quantiles) > len(conditions.reference_quantiles)
        )
        if differs_from_fit and conditions.default_preprocessing.imputer:
            # Under other illumination, the model's imputer gives values in the wrong range.
            new_plan = ImputationPlan.from_sample([self.image], patches, seed)
            if new_plan.imputer:
                new_assessment = self._assess_with_plan(patches, is_window_sample, new_plan)
                if new_assessment.is_matched:
                    return new_assessment
        return assessment

    def exclude_outliers(
        self, assessment: InputAssessment, patches: Sequence[Patch], is_exact: bool
    ) -> InputAssessment:
        """Add an outlier detector to `assessment`, and a note with its count in `patches`.

        `is_exact` means that the unresolved `patches` cover the entire image.
        """
        preprocessing = assessment.preprocessing
        image = self.image.replace_fields(preprocessing=preprocessing)
        outlier_count, pixel_count = count_out_of_range_pixels(
            self.classifier,
            [
                resolve_nodata(patch, preprocessing.imputer)._replace(image=image)
                for patch in patches
            ],
        )
        percentage = f"{outlier_count / pixel_count:.0%}"
        amount = f"{outlier_count:,} pixels ({percentage})"
        message = (
            f"{amount if is_exact else f'About {percentage} of the pixels'} of {image.name} lie "
            "outside the fitted clusters, and are unclassified. Its content, lighting or season "
            "may differ, or its no-data value may be undeclared. Fit one model to all the images, "
            "extend this one with `updated`, or pass `as_is` to give each pixel the nearest class."
        )
        detector = FittedRange.from_classifier(self.classifier).detect_outliers
        return assessment._replace(
            preprocessing=replace(preprocessing, outlier_detector=detector),
            messages=(*assessment.messages, message),
        )

    def _assess_with_plan(
        self, patches: Sequence[Patch], is_window_sample: bool, plan: ImputationPlan
    ) -> InputAssessment:
        """Impute ``patches`` by ``plan``, fit their normalization, and check their range."""
        patches = [resolve_nodata(patch, plan.imputer) for patch in patches]
        fit = fit_normalization(
            patches,
            is_window_sample,
            self.conditions.reference_quantiles,
            is_enabled=self.parameters.levelling,
        )
        preprocessing = Preprocessing(plan.imputer, fit.normalization)
        image = self.image.replace_fields(preprocessing=preprocessing)
        means = LocalMeans.from_patches(patches, is_window_sample).values
        quantiles = IntensityQuantiles.from_local_means(means, 1) if means.size else None
        offsets = None
        if quantiles and not fit.is_matched:
            offsets = estimate_background_offsets(quantiles, self.conditions.reference_quantiles)
        is_out_of_range = is_mostly_out_of_range(
            self.classifier, [patch._replace(image=image) for patch in patches], offsets
        )
        return InputAssessment(
            preprocessing=preprocessing,
            messages=plan.messages + fit.messages,
            reference_quantiles=fit.reference_quantiles,
            is_matched=fit.is_matched,
            is_out_of_range=is_out_of_range,
            rejection_reason=self._find_rejection_reason(fit, quantiles, is_out_of_range),
        )

    def _find_rejection_reason(
        self, fit: NormalizationFit, quantiles: IntensityQuantiles | None, is_out_of_range: bool
    ) -> str | None:
        """Return `InputAssessment.rejection_reason`: None if the image is in the fitted units."""
        magnitude, references = fit.robust_max_intensity, self.conditions.reference_quantiles
        # A constant image has no scale to compare.
        if magnitude is None or quantiles is None or not references or fit.is_matched:
            return None
        fitted_magnitudes = [reference.robust_max_magnitude for reference in references]
        minimum, maximum = min(fitted_magnitudes), max(fitted_magnitudes)
        dtype = self.image.dtype
        if dtype.name == self.fitted_dtype and dtype.kind in "iu":
            # 8 bits have one full scale, and a dark frame of noise shows none.
            is_dark_frame = magnitude < minimum and not fit.has_spatial_correlation
            if dtype.itemsize == 1 or is_dark_frame:
                return None
        has_further_evidence = (
            self.fitted_dtype not in (None, dtype.name)
            or fit.reference_gain is not None
            or not any(_have_common_values(quantiles, reference) for reference in references)
        )
        ratio = _UNIT_MISMATCH_RATIO if has_further_evidence else _CERTAIN_UNIT_MISMATCH_RATIO
        has_similar_scale = minimum / ratio < magnitude < maximum * ratio
        is_too_dark = (
            fit.has_spatial_correlation and magnitude < minimum / _DARK_UNIT_MISMATCH_RATIO
        )
        if not (is_too_dark or (is_out_of_range and not has_similar_scale)):
            return None
        advice = "fit with `levelling=True`" if fit.reference_gain else "fit a model to it"
        return (
            f"holds {dtype.name} values up to about {magnitude:.3g}, and the model was "
            f"fitted to values in other units, up to about {maximum:.3g}. Rescale it, or {advice}."
        )


def _to_plain_mask(mask: Mask) -> Mask:
    """Return the band mask `mask` with only the built-in types that a model file can store."""

    def to_tuple(entries: Any) -> tuple[Any, ...] | None:
        if entries is None:
            return None
        entries = [entries] if np.isscalar(entries) else entries
        return tuple(entry if isinstance(entry, str) else _to_number(entry) for entry in entries)

    source = mask.source if isinstance(mask.source, str) else int(mask.source)
    return Mask(source, to_tuple(mask.values), to_tuple(mask.bits), bool(mask.invert))


def _to_number(value: float) -> float:
    return int(value) if float(value).is_integer() else float(value)


def _have_common_values(first: IntensityQuantiles, second: IntensityQuantiles) -> bool:
    """Return whether the ranges of two distributions overlap, with their channels pooled."""
    first_values, second_values = first.interior_quantiles, second.interior_quantiles
    return first_values.min() <= second_values.max() and second_values.min() <= first_values.max()
