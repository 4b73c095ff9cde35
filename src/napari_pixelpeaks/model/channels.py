"""The channels that a model was fitted to, and how those of another image are matched to them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.features.pixel.embedding import PixelEmbedding
from napari_pixelpeaks.features.pixel.filters import PixelFeatures
from napari_pixelpeaks.features.window_sampling import draw_sample
from napari_pixelpeaks.parameters import Parameters
from napari_pixelpeaks.raster.band_math import count_source_bands, get_channel_expressions
from napari_pixelpeaks.raster.calibration import remove_reflectance_scaling
from napari_pixelpeaks.raster.expressions import BandExpression, quote_band_name
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.patches import compute_core_mask, select_channels_and_resolve_nodata
from napari_pixelpeaks.raster.quality_flags import is_safe_subdirectory
from napari_pixelpeaks.validation import require_consistent

_PROBE_PIXEL_COUNT = 4096
"""The size of the sample from which `check_units` judges an image."""
_GRAY_PROBE_PIXEL_COUNT = 1 << 16
"""The size of the sample in which the channels of a gray RGB image must be equal."""
_UNIT_MISMATCH_RATIO = 8
"""Values this many fitted ranges from the fitted center are in other units. So are those of an
image whose full scale is this many times smaller than the fitted range."""
_MAX_DISTANT_PIXEL_FRACTION = 0.99
_MAX_LISTED_NAME_COUNT = 12


@dataclass(frozen=True)
class ModelChannels:
    """The names, source bands and dtype of the channels that were passed to a fit."""

    names: tuple[str, ...]
    has_names: bool
    """Whether the image had band names. If not, `names` are generated from the band indices."""
    used_indices: tuple[int, ...]
    """The indices in `names` of the channels that varied in the fit. Only these are read."""
    bands: tuple[int, ...]
    """The band index of each name in the fitted image."""
    band_count: int
    """The number of bands of the fitted image."""
    dtype: str | None = None
    """The name of the fitted image's dtype, if it is known."""
    is_reflectance: bool | None = None
    """Whether the values were scaled to reflectance. None in a model from a release that read
    satellite products unscaled."""
    expressions: tuple[str, ...] = ()
    """The band-math expression of each name, or empty if no channel is computed."""
    reads_product_directories: bool = True
    """False in a model from a release that read an HLS granule, or a subdirectory of a SAFE
    product, as a stack of band files."""

    def __post_init__(self) -> None:
        channel_count = len(self.names)
        require_consistent(
            self.used_indices and all(0 <= index < channel_count for index in self.used_indices),
            "the channels",
        )
        are_bands_valid = all(0 <= band < self.band_count for band in self.bands)
        require_consistent(are_bands_valid and len(self.bands) == channel_count, "the bands")
        require_consistent(len(self.expressions) in (0, channel_count), "the expressions")

    @classmethod
    def from_image(cls, image: Image, used_bands: Iterable[int] | None = None) -> Self:
        """Describe the channels of `image`, of which the fit uses `used_bands` (default: all)."""
        if used_bands is None:
            used_bands = image.channels
        expressions = get_channel_expressions(image)
        return cls(
            names=image.channel_names,
            has_names=image.band_names is not None,
            used_indices=tuple(map(image.channels.index, used_bands)),
            bands=image.channels,
            band_count=image.band_count if expressions else count_source_bands(image),
            dtype=image.dtype.name,
            is_reflectance=image.is_reflectance,
            expressions=expressions,
        )

    @property
    def expects_band_files(self) -> bool:
        """Whether an HLS granule or a SAFE subdirectory must be read as a stack of band files."""
        return not (self.reads_product_directories or self.is_reflectance)

    def get_required_expressions(self, image: Image) -> list[str] | None:
        """Return the ``channels`` option that computes the model's channels from `image`.

        Returns None if no channel is computed, or if `image` has the required ones already.
        """
        definitions = list(zip(self.names, self.expressions, strict=False))
        available = set(zip(image.channel_names, get_channel_expressions(image), strict=False))
        if not definitions or all(definitions[index] in available for index in self.used_indices):
            return None
        return [f"{quote_band_name(name)} = {expression}" for name, expression in definitions]

    def select_channels(self, image: Image, *, is_user_selection: bool = False) -> Image:
        """Return `image` with the channels that the model reads, in the model's order.

        `is_user_selection` means that the user listed the image's channels, which may then have
        other names than the fitted ones. Gray that is stored as RGB counts as one channel.
        """
        if self.is_reflectance is None or (self.expects_band_files and is_safe_subdirectory(image)):
            unscaled_image = remove_reflectance_scaling(image)
            if unscaled_image.dtype == self.dtype:
                image = unscaled_image
        if self._is_grayscale and not self._has_named_bands(image) and _is_gray_rgb(image):
            return image.replace_fields(bands=image.channels[:1])
        bands = self._match_bands(image, self.used_indices, is_user_selection)
        if len(bands) < len(self.used_indices):
            available_names = image.band_names or ()
            required_names = (self.names[index] for index in self.used_indices)
            missing_names = [name for name in required_names if name not in available_names]
            raise InputError(
                f"{image.name} lacks the channels {_format_names(missing_names)}, which the model "
                f"needs. It has {_format_names(available_names)}. If only the names differ, list "
                f"its `channels` in the order of {_format_names(self.names)}."
            )
        alpha = None if image.alpha in bands else image.alpha
        return image.replace_fields(bands=bands, alpha=alpha)

    def get_unused_bands(self, image: Image, *, is_user_selection: bool = False) -> tuple[int, ...]:
        """Return the bands of `image`, if any, that correspond to channels the fit excluded."""
        unused_indices = sorted(set(range(len(self.names))) - set(self.used_indices))
        if not unused_indices:
            return ()
        return self._match_bands(image, unused_indices, is_user_selection)

    def check_units(self, image: Image, embedding: PixelEmbedding) -> None:
        """Raise `InputError` if `image` has another dtype, and values far from the fitted ones.

        This needs no reference quantiles, so it also works for a model of format version 1.
        """
        features = embedding.features
        if self.dtype in (None, image.dtype.name) or features.normalize_brightness:
            return
        patches, _ = draw_sample([image], _PROBE_PIXEL_COUNT, features, seed=0)
        patch = select_channels_and_resolve_nodata(patches[0], range(len(image.channels)))
        values = patch.values[:, compute_core_mask(patch)].astype(float)
        # Take the first feature of each channel, whose scale maps the fitted range to about 1.
        features_per_channel = features.block**2
        channel_features = slice(0, len(values) * features_per_channel, features_per_channel)
        scale = embedding.scale[channel_features, None]
        center = embedding.center[channel_features, None]
        relative_full_scale = _estimate_full_scale(image.dtype, values) * scale.max()
        is_distant = np.abs((values - center) * scale).max(axis=0) > _UNIT_MISMATCH_RATIO
        is_constant = (values == values[:, :1]).all()
        if not is_constant and (
            relative_full_scale < 1 / _UNIT_MISMATCH_RATIO
            or is_distant.mean() > _MAX_DISTANT_PIXEL_FRACTION
        ):
            raise InputError(
                f"{image.name} holds {image.dtype.name} values from {values.min():.3g} to "
                f"{values.max():.3g}, and the model was fitted to {self.dtype} values in other "
                f"units, about {np.median(center):.3g}. Rescale the image, or fit a model to it."
            )

    def get_dtype_warnings(self, image: Image) -> tuple[str, ...]:
        """Return a message if `image` has another dtype, which may imply another scale."""
        if self.dtype in (None, image.dtype.name):
            return ()
        return (
            f"The model was fitted to {self.dtype} values, and {image.name} holds "
            f"{image.dtype.name}. They are not rescaled, so they must be in the same units.",
        )

    @property
    def _is_grayscale(self) -> bool:
        """Whether the fit had one channel, which was stored and not computed."""
        return len(self.names) == 1 and not self.expressions

    def _match_bands(
        self, image: Image, indices: Sequence[int], is_user_selection: bool
    ) -> tuple[int, ...]:
        """Return the bands of `image` that correspond to the fitted channels at `indices`.

        Channels are matched by name, omitting those that are absent; otherwise by band index, if
        the image has as many bands as the fitted one; otherwise by their order.
        """
        is_renamed = is_user_selection and self._get_source_names().isdisjoint(image.channel_names)
        if self.has_names and image.band_names is not None and not is_renamed:
            names = (self.names[index] for index in indices)
            return tuple(image.band_names.index(name) for name in names if name in image.band_names)
        if (
            image.bands is None
            and count_source_bands(image) == self.band_count
            and not self.expressions
        ):
            return tuple(self.bands[index] for index in indices)
        if len(image.channels) == len(self.names):
            return tuple(image.channels[index] for index in indices)
        raise InputError(
            f"{image.name} has {len(image.channels)} channels, and the model was fitted to "
            f"{len(self.names)}: {_format_names(self.names)}. Choose the same with `channels`."
        )

    def _has_named_bands(self, image: Image) -> bool:
        """Return whether `image` has a band with the name of each fitted channel."""
        return self.has_names and set(self.names) <= set(image.band_names or ())

    def _get_source_names(self) -> set[str]:
        """Return the names of the channels that are plain bands, or all if each is computed."""
        source_names = {
            name
            for name, expression in zip(self.names, self.expressions, strict=False)
            if len(BandExpression.parse(expression).steps) == 1
        }
        return source_names or set(self.names)


def _is_gray_rgb(image: Image) -> bool:
    """Return whether `image` has three channels, which are equal in a sample of its pixels."""
    if len(image.channels) != 3:
        return False
    _, depth, height, width = image.grid_shape
    features = PixelFeatures.from_parameters(Parameters(), (depth, height, width))
    patches, _ = draw_sample([image], _GRAY_PROBE_PIXEL_COUNT, features, seed=0)
    samples = (patch.values[:, compute_core_mask(patch)] for patch in patches)
    return all(
        np.array_equal(values[0], channel_values, equal_nan=True)
        for values in samples
        for channel_values in values[1:]
    )


def _estimate_full_scale(dtype: np.dtype, values: np.ndarray) -> float:
    """Return the largest value that the image can hold, as low values may just be a dark scene."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).max
    return 1 if np.abs(values).max(initial=0) <= 1 else np.inf


def _format_names(names: Sequence[str]) -> str:
    text = ", ".join(map(repr, names[:_MAX_LISTED_NAME_COUNT]))
    return f"{text}, ..." if len(names) > _MAX_LISTED_NAME_COUNT else text
