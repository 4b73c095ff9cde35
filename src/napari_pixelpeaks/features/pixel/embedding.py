"""The fitted map from pixels to points: filters, scaling, projection and denoising."""

import functools
import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from napari_pixelpeaks.features.pixel.denoising import DENOISE_RADIUS, denoise_points
from napari_pixelpeaks.features.pixel.filters import PixelFeatures
from napari_pixelpeaks.features.pixel.projection import (
    IntensityTransform,
    ProjectionFunction,
    ResidualComponent,
    make_projection_function,
)
from napari_pixelpeaks.kernels.buffers import INVALID_POINT, allocate_points
from napari_pixelpeaks.kernels.pixel_loads import to_loadable_layout
from napari_pixelpeaks.kernels.simd import LANE_COUNT
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.patches import Patch
from napari_pixelpeaks.raster.windows import get_window_shape
from napari_pixelpeaks.validation import require_consistent

_STRIP_VALUE_COUNT = 1 << 20
"""Pixels times values per pixel in a strip: 4 MiB of float32, to stay within the CPU cache."""
_MIN_STRIP_PIXEL_COUNT = 2048
_MAX_FLOAT32_SCALED_CENTER = 256
"""A feature whose center is this many times its spread is filtered in float64."""
_MAX_FLOAT32_SCALE_EXPONENT = 64
"""So is one whose scale has a base-2 logarithm of this magnitude, as float32 might overflow."""
_MAX_BATCHED_PLANE_PIXELS = 4096
"""Planes up to this size are projected in one kernel call, and larger ones in a call each."""


class EmbeddedPoints(NamedTuple):
    """The points of a patch, with the layout that maps them back to its pixels."""

    points: np.ndarray
    """Padded (components, n) float32 points."""
    padded_shape: tuple[int, ...]
    """The (B, Z, Y, X) shape in which the points are stored."""
    core_shape: tuple[int, ...]
    """The (B, Z, Y, X) shape of the patch's core, which starts at index 0 of ``padded_shape``."""

    def reshape_to_core(self, point_values: np.ndarray) -> np.ndarray:
        """View (..., n) values of the points as (..., B, Z, Y, X) values of the patch's core."""
        planes = point_values[..., : math.prod(self.padded_shape)]
        planes = planes.reshape(*point_values.shape[:-1], *self.padded_shape)
        return planes[..., : self.core_shape[2], : self.core_shape[3]]


@dataclass(frozen=True, eq=False)
class PixelEmbedding:
    """A point is ``basis @ transform((features - center) * scale)``, optionally denoised."""

    features: PixelFeatures
    center: np.ndarray
    """Per feature, a value that occurs in the image, so that subtracting it is exact."""
    scale: np.ndarray
    """Per feature, a power of two, so that every input dtype gives the same float32."""
    transform: IntensityTransform
    knees: np.ndarray
    """The knee of the transform, for each of the leading features that it applies to."""
    basis: np.ndarray = field(default_factory=lambda: np.empty((0, 0), np.float32))
    """(components, features), or empty for the identity."""
    noise_thresholds: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
    """Per component, the distance up to which neighbors are averaged; empty for no denoising."""
    residual: ResidualComponent | None = None
    """Replaces the last component, whose row in ``basis`` is 0."""

    def __post_init__(self) -> None:
        feature_count = len(self.center)
        require_consistent(
            len(self.scale) == feature_count >= max(1, len(self.knees)), "the channels' scales"
        )
        require_consistent(
            len(self.basis) == 0 or self.basis.shape[1] == feature_count, "the components"
        )
        require_consistent(
            len(self.noise_thresholds) in (0, self.dimension_count), "the noise levels"
        )
        require_consistent(
            (self.noise_thresholds > 0).all() and (self.knees > 0).all(), "the filters"
        )
        if self.residual:
            has_all_features = len(self.residual.gains) == len(self.residual.mean) == feature_count
            require_consistent(
                len(self.basis) > 1 and has_all_features, "the residual and channels"
            )

    @property
    def dimension_count(self) -> int:
        """The number of components of a point."""
        return len(self.basis) or len(self.center)

    @property
    def context_radius(self) -> float:
        """0, because a point describes one pixel."""
        return 0

    @property
    def has_denoising(self) -> bool:
        """Whether each point is averaged with its similar neighbors."""
        return len(self.noise_thresholds) > 0

    @property
    def strip_pixel_count(self) -> int:
        """The number of pixels to embed at once, so that their values fit in the CPU cache."""
        features = self.features
        filtered_count = 0 if features.is_identity else len(self.center) // features.block**2
        return compute_strip_pixel_count(max(self.dimension_count, filtered_count))

    def with_basis(self, basis: np.ndarray, residual: ResidualComponent | None = None) -> Self:
        """Return a copy that projects on ``basis``, with one more component for ``residual``."""
        extra_row_count = 0 if residual is None else 1
        basis = np.pad(basis, ((0, extra_row_count), (0, 0))).astype(np.float32, "C")
        return replace(self, basis=basis, residual=residual)

    def compute_halo(self, image: Image) -> tuple[int, ...]:
        """Return the TZYX distance in pixels up to which a point depends on other pixels."""
        halo = self.features.compute_halo(image)
        return add_denoising_halo(halo) if self.has_denoising else halo

    def embed_patch(self, patch: Patch) -> EmbeddedPoints:
        """Return the points of the core of ``patch``. Invalid pixels get `INVALID_POINT`."""
        margin = DENOISE_RADIUS if self.has_denoising else 0
        embedding = self._noise_equalized if self.has_denoising else self
        patch = self.features.extract_features(
            patch, margin, embedding.project_features, self._filter_dtype
        )
        core_shape = get_window_shape(patch.core_window)
        pitch = core_shape[3]
        if self.has_denoising:
            # Denoising loads from adjacent rows, which is fastest if they are aligned.
            alignment = 16 if core_shape[3] > LANE_COUNT else 2
            pitch = -(-(core_shape[3] + 2 * margin) // alignment) * alignment
        padded_shape = (*core_shape[:2], core_shape[2] + 2 * margin, pitch)
        point_count = math.prod(padded_shape)

        points = allocate_points(self.dimension_count, point_count + LANE_COUNT)
        points[:, point_count:] = INVALID_POINT
        planes = points[:, :point_count].reshape(-1, *padded_shape)
        y_start, x_start = (margin - span.start for span in patch.core_window[2:])
        embedding._project_patch(patch.values, points, planes, y_start, x_start)
        if patch.valid_mask is not None:
            height, width = patch.valid_mask.shape[2:]
            first_component = planes[0, ..., y_start : y_start + height, x_start : x_start + width]
            np.copyto(first_component, INVALID_POINT, where=~patch.valid_mask)

        if self.has_denoising:
            denoise_points(points, pitch, point_count, float(self.noise_thresholds[0]))
            planes[0, :, :, core_shape[2] :] = INVALID_POINT
            planes[0, :, :, :, core_shape[3] :] = INVALID_POINT
            points[0, point_count:] = INVALID_POINT
            if embedding is not self:
                points *= (self.noise_thresholds / self.noise_thresholds[0])[:, None]
        return EmbeddedPoints(points, padded_shape, core_shape)

    def project_features(self, features: np.ndarray) -> np.ndarray:
        """Return the (components, n) points of (features, n) values, unpadded and not denoised."""
        point_count = features.shape[1]
        if point_count < LANE_COUNT:
            features = np.pad(features, ((0, 0), (0, LANE_COUNT - point_count)))
        points = np.empty((self.dimension_count, features.shape[1]), np.float32)
        self._project_rows(features[:, None], points, 0, 0)
        return points[:, :point_count]

    @functools.cached_property
    def _noise_equalized(self) -> PixelEmbedding:
        """A rescaled copy in which every component has the noise threshold of the first."""
        if (self.noise_thresholds == self.noise_thresholds[0]).all():
            return self
        basis = self.basis if len(self.basis) else np.eye(self.dimension_count, dtype=np.float32)
        gains = self.noise_thresholds[0] / self.noise_thresholds
        return replace(self, basis=basis * gains[:, None])

    @functools.cached_property
    def _filter_dtype(self) -> type[np.floating]:
        """float32, unless the features vary too little relative to their magnitude."""
        has_small_center = (np.abs(self.center) * self.scale < _MAX_FLOAT32_SCALED_CENTER).all()
        is_in_range = (np.abs(np.log2(self.scale)) < _MAX_FLOAT32_SCALE_EXPONENT).all()
        # Brightness-normalized features do not reveal the magnitude of the channels.
        if has_small_center and is_in_range and not self.features.normalize_brightness:
            return np.float32
        return np.float64

    def _project_patch(
        self, values: np.ndarray, points: np.ndarray, planes: np.ndarray, y_start: int, x_start: int
    ) -> None:
        """Project ``values`` into ``planes``, a view of ``points``, and invalidate the rest."""
        batch_size, depth, height, width = values.shape[1:]
        y_stop, x_stop = y_start + height, x_start + width
        planes[..., :y_start, :] = planes[..., y_stop:, :] = INVALID_POINT
        planes[..., :x_start] = planes[..., x_stop:] = INVALID_POINT
        target = planes[..., y_start:y_stop, x_start:x_stop]
        has_large_planes = batch_size * depth == 1 or height * width > _MAX_BATCHED_PLANE_PIXELS
        if self.features.block > 1:
            # Each block was already projected, once for all its pixels.
            target[...] = values
        elif width >= LANE_COUNT and has_large_planes:
            row_count, pitch = planes.shape[3:]
            for plane_index, (batch_index, z) in enumerate(np.ndindex(batch_size, depth)):
                start = (plane_index * row_count + y_start) * pitch + x_start
                self._project_rows(values[:, batch_index, z], points, start, pitch)
        else:
            columns = values.reshape(len(values), -1)
            target[...] = self.project_features(columns).reshape(target.shape)

    def _project_rows(self, rows: np.ndarray, points: np.ndarray, start: int, pitch: int) -> None:
        rows = to_loadable_layout(rows)
        _get_projection_function(self, rows.dtype)(rows, points, start, pitch)


def compute_strip_pixel_count(values_per_pixel: int) -> int:
    """Return the number of pixels to process at once, so that their values fit the CPU cache."""
    return max(_MIN_STRIP_PIXEL_COUNT, _STRIP_VALUE_COUNT // max(3, values_per_pixel))


def add_denoising_halo(halo: tuple[int, ...]) -> tuple[int, ...]:
    """Return the TZYX ``halo``, widened along Y and X by the radius of denoising."""
    return (*halo[:2], halo[2] + DENOISE_RADIUS, halo[3] + DENOISE_RADIUS)


@functools.lru_cache(maxsize=16)
def _get_projection_function(embedding: PixelEmbedding, dtype: np.dtype) -> ProjectionFunction:
    return make_projection_function(
        dtype,
        embedding.center,
        embedding.scale,
        embedding.transform,
        embedding.knees,
        embedding.basis,
        embedding.residual,
    )
