"""Gaussian blur that ignores invalid pixels (normalized convolution)."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from napari_pixelpeaks.kernels.buffers import allocate_aligned_rows
from napari_pixelpeaks.kernels.convolution import correlate_separable, interpolate_rows

_RADIUS_IN_SIGMAS = 3.0
_SAMPLED_ROWS_PER_SIGMA = 2.5
"""Cubic interpolation at this density has an error of 1/4000 of the height of a step edge."""

type _Bounds = tuple[tuple[int, int], ...]
"""A ZYX window as (start, stop) pairs."""


class GaussianBlur(NamedTuple):
    """A Gaussian-weighted mean of the valid pixels around each pixel.

    It is evaluated on every ``row_step``-th row of the image and interpolated in between. Those
    rows are fixed in image coordinates, so the result does not depend on the tiling.
    """

    sigmas: tuple[float, ...]
    """The standard deviations along Z, Y and X, in pixels."""
    row_step: int = 1

    @classmethod
    def with_row_subsampling(cls, sigmas: tuple[float, ...]) -> Self:
        """Make ``row_step`` proportional to sigma, so that the cost does not grow with it."""
        return cls(sigmas, max(1, int(sigmas[1] / _SAMPLED_ROWS_PER_SIGMA)))

    @property
    def halo(self) -> tuple[int, int, int]:
        """The ZYX radius, in pixels, of the input that one output pixel depends on."""
        z, y, x = map(_compute_radius, self.sigmas)
        interpolation_radius = 2 * self.row_step - 1 if self.row_step > 1 else 0
        return z, y + interpolation_radius, x

    def blur_planes(
        self,
        planes: np.ndarray,
        valid_mask: np.ndarray | None,
        window: Sequence[slice],
        y_origins: np.ndarray,
        output: np.ndarray,
    ) -> None:
        """Write the blurred ``window`` of ``planes`` to ``output``, with 0 for invalid pixels.

        Parameters
        ----------
        planes
            (C, B, Z, Y, X) aligned rows, which are 0 at invalid pixels.
        valid_mask
            (B, Z, Y, X), or None if every pixel is valid.
        window
            ZYX slices of ``planes``.
        y_origins
            (B,): the image row at which each batch item starts.
        output
            Aligned rows with the shape of the window and the dtype of ``planes``.
        """
        bounds = tuple((span.start, span.stop) for span in window)
        phases = (y_origins + window[1].start) % self.row_step
        shape = planes.shape[1:]
        if valid_mask is None and shape[:2] == (1, 1):
            gains = _compute_unmasked_gains(self, shape, planes.dtype, bounds, phases.item())
        else:
            gains = self._compute_gains(valid_mask, shape, planes.dtype, bounds, phases)
        self._correlate_window(planes, bounds, phases, gains, output)

    def _compute_gains(
        self,
        valid_mask: np.ndarray | None,
        shape: tuple[int, ...],
        dtype: np.dtype,
        bounds: _Bounds,
        phases: np.ndarray,
    ) -> np.ndarray:
        """Return the reciprocal of the valid pixels' total weight, or 0 at an invalid pixel."""
        validity = allocate_aligned_rows((1, *shape), dtype)
        validity[0] = 1 if valid_mask is None else valid_mask
        window_validity = validity[:, :, *(slice(start, stop) for start, stop in bounds)]
        weights = allocate_aligned_rows(window_validity.shape, dtype)
        self._correlate_window(validity, bounds, phases, None, weights)
        return np.divide(window_validity, weights, out=weights, where=weights > 0)

    def _correlate_window(
        self,
        planes: np.ndarray,
        bounds: _Bounds,
        phases: np.ndarray,
        gains: np.ndarray | None,
        output: np.ndarray,
    ) -> None:
        """Write Gaussian-weighted sums, multiplied by ``gains``, to ``output``.

        The window of batch item ``b`` starts ``phases[b]`` rows after an evaluated row.
        """
        (z_start, z_stop), (y_start, y_stop), (x_start, _) = bounds
        z_weights, y_weights, x_weights = map(_compute_weights, self.sigmas)
        slab = planes[:, :, z_start:z_stop]
        if len(z_weights) > 1:
            # Filter along Z by swapping it with Y, with an identity filter along X.
            slab = allocate_aligned_rows(slab.shape, slab.dtype)
            correlate_separable(
                planes.swapaxes(2, 3),
                z_weights,
                _compute_weights(0),
                y_starts=np.full_like(phases, z_start),
                output=slab.swapaxes(2, 3),
            )

        correlate_slab = functools.partial(
            correlate_separable, slab, y_weights, x_weights, x_start=x_start, y_step=self.row_step
        )
        if self.row_step == 1:
            correlate_slab(y_starts=y_start - phases, output=output, gains=gains)
        else:
            # Enough rows for any phase, with the four nodes that each output row needs.
            coarse_height = (y_stop - y_start + self.row_step - 2) // self.row_step + 4
            coarse_shape = (*output.shape[:3], coarse_height, output.shape[4])
            coarse_planes = allocate_aligned_rows(coarse_shape, output.dtype)
            correlate_slab(y_starts=y_start - phases - self.row_step, output=coarse_planes)
            interpolate_rows(coarse_planes, self.row_step, phases, output, gains)


@functools.lru_cache(maxsize=16)
def _compute_unmasked_gains(
    blur: GaussianBlur, shape: tuple[int, ...], dtype: np.dtype, bounds: _Bounds, phase: int
) -> np.ndarray:
    """Cache the gains of one fully valid plane, which most strips of an image share."""
    return blur._compute_gains(None, shape, dtype, bounds, np.array([phase]))


def _compute_radius(sigma: float) -> int:
    return math.floor(_RADIUS_IN_SIGMAS * sigma + 0.5)


@functools.lru_cache(maxsize=16)
def _compute_weights(sigma: float) -> np.ndarray:
    """Return a truncated 1D Gaussian that sums to 1. It is the identity filter for ``sigma=0``."""
    radius = _compute_radius(sigma)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / (sigma or 1)) ** 2)
    return weights / weights.sum()
