"""The paper's expansion step: unclassified points join a cluster whose bounding box holds them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_pixelpeaks.clustering.paper.key_table import KeyPairTable
from napari_pixelpeaks.kernels import simd
from napari_pixelpeaks.kernels.buffers import INVALID_POINT
from napari_pixelpeaks.kernels.jit import compile_kernel
from napari_pixelpeaks.kernels.simd import LANE_COUNT
from napari_pixelpeaks.validation import require_consistent


@dataclass(frozen=True, eq=False)
class ClusterBoxes:
    """The enlarged bounding box of each cluster, in order of decreasing point density."""

    cluster_ids: np.ndarray
    lower_bounds: np.ndarray
    """(boxes, dimensions) float32, inclusive, as is `upper_bounds`."""
    upper_bounds: np.ndarray

    def __post_init__(self) -> None:
        require_consistent(self.lower_bounds.shape == self.upper_bounds.shape, "the boxes' corners")
        require_consistent(
            len(self.lower_bounds) == len(self.cluster_ids) and (self.cluster_ids > 0).all(),
            "the boxes",
        )

    @classmethod
    def from_key_table(cls, table: KeyPairTable, table_ids: np.ndarray, epsilon: float) -> Self:
        """Bound each cluster, given the cluster id of each row of `table`.

        Each bound then moves outward by `epsilon` times its absolute value.
        """
        cluster_ids = np.unique(table_ids[table_ids > 0]).astype(np.int64)
        row_masks = [table_ids == cluster_id for cluster_id in cluster_ids]
        minima = np.array([table.lower_bounds[mask].min(axis=0) for mask in row_masks], np.float64)
        maxima = np.array([table.upper_bounds[mask].max(axis=0) for mask in row_masks], np.float64)
        sizes = [table.counts[mask].sum() for mask in row_masks]
        # A volume in many dimensions overflows, unlike its logarithm. A flat box is the densest.
        log_volumes = np.log(np.maximum(maxima - minima, 1e-300)).sum(axis=1)
        log_densities = np.log(sizes) - log_volumes
        order = np.argsort(-log_densities, kind="stable")
        lower_bounds = (minima - np.abs(minima) * epsilon).astype(np.float32)
        upper_bounds = (maxima + np.abs(maxima) * epsilon).astype(np.float32)
        return cls(cluster_ids[order], lower_bounds[order], upper_bounds[order])

    def expand_clusters(self, point_ids: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return `point_ids` with each 0 replaced by the id of the point's densest box, if any."""
        box_ids = np.empty_like(point_ids)
        _find_first_boxes(points, self.cluster_ids, self.lower_bounds, self.upper_bounds, box_ids)
        return np.where(point_ids, point_ids, box_ids)


@compile_kernel
def _find_first_boxes(
    points: np.ndarray,
    cluster_ids: np.ndarray,
    lower_bounds: np.ndarray,
    upper_bounds: np.ndarray,
    box_ids: np.ndarray,
) -> None:
    """Write to `box_ids` the cluster id of the first box that contains each point, or 0."""
    for offset in range(0, points.shape[1], LANE_COUNT):
        box_id = simd.broadcast(0)
        for box in range(len(cluster_ids)):
            is_match = (box_id == 0) & (simd.load(points, (0, offset)) < INVALID_POINT)
            for axis in range(len(points)):
                if not simd.any_lane(is_match):
                    break
                value = simd.load(points, (axis, offset))
                is_match = is_match & (value >= lower_bounds[box, axis])
                is_match = is_match & (upper_bounds[box, axis] >= value)
            box_id = simd.where(is_match, cluster_ids[box], box_id)
        simd.store(box_ids, (offset,), box_id)
