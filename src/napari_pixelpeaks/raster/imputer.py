"""The parameters of the statistical model that imputes missing channel values.

They are apart from the kernels in `raster.imputation` so that `Image`, which holds an `Imputer`,
can be imported without numba.
"""

from dataclasses import dataclass

import numpy as np

from napari_pixelpeaks.validation import require_consistent


@dataclass(frozen=True, eq=False)
class Imputer:
    """A mixture of common factor analyzers over the channels of a pixel.

    A pixel is modeled as ``center + scale * (loadings @ factors + noise)``. The latent ``factors``
    follow a Gaussian mixture, and the ``noise`` is Gaussian and independent between channels.
    """

    center: np.ndarray
    """(channels,): the mean of each channel."""
    scale: np.ndarray
    """(channels,): the standard deviation of each channel."""
    value_range: np.ndarray
    """(2, channels): the minimum and maximum to which imputed values are clipped."""
    is_integer_valued: bool
    """Whether the fitted values were all integers, in which case imputed values are rounded."""
    loadings: np.ndarray
    """(channels, factors): the factor loadings, which all mixture components share."""
    noise_variances: np.ndarray
    """(channels,): the variance of each standardized channel that the factors do not explain."""
    weights: np.ndarray
    """(components,): the mixture weights."""
    means: np.ndarray
    """(components, factors): the mean of each mixture component."""
    covariances: np.ndarray
    """(components, factors, factors): the covariance of each mixture component."""
    is_fallback: bool = False
    """Whether the fit imputed nothing, and stored this only for later images with missing data."""
    max_unexplained_variance: float = 1.0
    """A fit excludes pixels for which `compute_unexplained_variance` exceeds this fraction."""

    def __post_init__(self) -> None:
        channel_count, factor_count = self.loadings.shape
        component_count = len(self.weights)
        require_consistent(
            self.center.shape == self.scale.shape == self.noise_variances.shape == (channel_count,)
            and self.value_range.shape == (2, channel_count)
            and self.means.shape == (component_count, factor_count)
            and self.covariances.shape == (component_count, factor_count, factor_count)
            and component_count > 0
            and (np.linalg.eigvalsh(self.covariances) > 0).all(),
            "the factors and channels",
        )
