"""The embedded sample of bounded size on which the iterative clustering steps run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_pixelpeaks.features.pixel.embedding import EmbeddedPoints, PixelEmbedding
from napari_pixelpeaks.kernels.buffers import INVALID_POINT, to_padded_points
from napari_pixelpeaks.kernels.jit import compile_kernel
from napari_pixelpeaks.raster.imputation import compute_unexplained_variance
from napari_pixelpeaks.raster.patches import Patch, iter_patch_batches


@dataclass(frozen=True, eq=False)
class PointSample:
    """The valid points of a sample's patches, and the pixels that they came from."""

    points: np.ndarray
    """In the points layout of `kernels.buffers`. All valid points precede the padding."""
    point_count: int
    """The number of valid points."""
    pixel_masks: list[np.ndarray]
    """For each patch, the (B, Z, Y, X) mask of pixels that became points. Empty for a table."""
    block_size: int
    """The distance between adjacent points, in pixels: `PixelFeatures.block`."""

    @classmethod
    def from_patches(
        cls, embedding: PixelEmbedding, patches: Sequence[Patch], spatial: bool
    ) -> Self:
        """Embed ``patches`` with `embed_for_fit`. ``spatial`` is false for a table."""
        point_batches, pixel_masks = [], []
        for patch in patches:
            batch_masks = []
            for batch in iter_patch_batches(patch, embedding.strip_pixel_count):
                embedded = embed_for_fit(embedding, batch)
                is_valid = embedded.points[0] < INVALID_POINT
                point_batches.append(embedded.points.compress(is_valid, axis=1))
                batch_masks.append(embedded.reshape_to_core(is_valid))
            pixel_masks.append(np.concatenate(batch_masks))
        valid_points = np.hstack(point_batches)
        return cls(
            points=to_padded_points(valid_points),
            point_count=valid_points.shape[1],
            pixel_masks=pixel_masks if spatial else [],
            block_size=embedding.features.block,
        )

    @property
    def valid_points(self) -> np.ndarray:
        """A view of ``points`` without the padding."""
        return self.points[:, : self.point_count]

    def compute_cooccurrence(
        self, cluster_ids: np.ndarray, cluster_count: int, distance: int
    ) -> np.ndarray:
        """Return the symmetric (cluster_count, cluster_count) co-occurrence matrix of clusters.

        It counts the pairs of points that are ``distance`` pixels apart along Y or X, rounded up
        to whole blocks. ``cluster_ids`` has one ID per point, from 1; ID 0 is ignored.
        """
        offset = math.ceil(distance / self.block_size) * self.block_size
        counts = np.zeros((cluster_count + 1, cluster_count + 1), np.int64)
        start = 0
        for pixel_mask in self.pixel_masks:
            stop = start + int(np.count_nonzero(pixel_mask))
            labels = np.zeros(pixel_mask.shape, np.uint16)
            labels[pixel_mask] = cluster_ids[start:stop]
            _count_label_pairs(labels.reshape(-1, *pixel_mask.shape[2:]), offset, counts)
            start = stop
        return (counts + counts.T)[1:, 1:]


def embed_for_fit(embedding: PixelEmbedding, patch: Patch) -> EmbeddedPoints:
    """Embed ``patch``, and invalidate the points that should not influence a fit.

    Those are all but the top-left pixel of each block, whose points are identical, and the pixels
    whose imputed channels are too uncertain.
    """
    embedded = embedding.embed_patch(patch)
    first_component = embedded.reshape_to_core(embedded.points[0])

    block_size = embedding.features.block
    if block_size > 1:
        y_span, x_span = patch.core_window[2:]
        y = np.arange(y_span.start, y_span.stop) + patch.origins[:, 1, None]
        x = np.arange(x_span.start, x_span.stop) + patch.origins[:, 2, None]
        is_repeated_row = (y % block_size > 0)[:, None, :, None]
        is_repeated_column = (x % block_size > 0)[:, None, None, :]
        np.copyto(first_component, INVALID_POINT, where=is_repeated_row | is_repeated_column)

    if patch.imputed_mask is not None and (imputer := patch.image.preprocessing.imputer):
        is_imputed = patch.imputed_mask[:, *patch.core_window]
        variances = compute_unexplained_variance(imputer, is_imputed.reshape(len(is_imputed), -1).T)
        is_uncertain = variances > imputer.max_unexplained_variance
        np.copyto(first_component, INVALID_POINT, where=is_uncertain.reshape(first_component.shape))
    return embedded


@compile_kernel
def _count_label_pairs(labels: np.ndarray, offset: int, counts: np.ndarray) -> None:
    """Add the pairs that are ``offset`` apart along Y or X in (N, Y, X) labels to ``counts``."""
    for plane in labels:
        for y in range(plane.shape[0]):
            for x in range(plane.shape[1]):
                if y >= offset:
                    counts[plane[y, x], plane[y - offset, x]] += 1
                if x >= offset:
                    counts[plane[y, x], plane[y, x - offset]] += 1
