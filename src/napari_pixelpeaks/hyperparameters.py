"""Tuning constants of the default preset that benchmarks and ablation tests vary.

They are not public options, and a model file does not store them. A fit reads them with
`get_hyperparameters`, so `override_hyperparameters` reaches a fit that runs through the public API.
docs/method.md gives the formulas in which they appear, and benchmarks/constants.py measures them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple


class HalvingRound(NamedTuple):
    """One round of multi-start EM with successive halving."""

    start_count: int
    """Starts that take part: those with the highest likelihood after the previous round."""
    iteration_count: int
    """EM iterations for each start."""
    max_microcluster_count: int
    """The microclusters are coarsened to at most this many for the round."""


@dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    """The defaults are the shipped values. Variances are in units of the image's total variance."""

    # The pixel embedding.
    constant_region_threshold: float = 0.8
    """Fraction of identical neighbors above which a value is a constant region, such as a border.
    Noise and texture give far less."""
    knee_fraction: float = 0.3
    """The intensity transform is linear up to this fraction of the range from the darkest value to
    the median. A lower knee amplifies background noise."""
    noise_variance_weight: float = 0.1
    """Weight in the PCA of variance that neighbors do not share. It suffices to rank pure noise."""
    whitening_exponent: float = 0.5
    """From 0, where brightness dominates distances, to 1, where noise components count as much."""

    # The Gaussian mixture.
    is_valley_splitting_enabled: bool = True
    """Whether clusters that histogram valleys isolate are separated before EM."""
    initial_component_count: int = 14
    """Gaussians that EM starts with. The ridge leaves fewer if the image has less structure."""
    halving_rounds: tuple[HalvingRound, ...] = (
        HalvingRound(start_count=24, iteration_count=20, max_microcluster_count=384),
        HalvingRound(start_count=6, iteration_count=30, max_microcluster_count=1024),
        HalvingRound(start_count=2, iteration_count=40, max_microcluster_count=4096),
    )
    """The schedule of multi-start EM."""
    covariance_ridge: float = 0.02
    """Added to every variance in EM. Gaussians then coincide unless the data separates them, so
    texture and shading form no cluster."""
    min_class_split_variance: float = 0.2
    """A hyperplane split that explains more variance separates two classes, not two shades."""

    # The agglomeration of clusters into classes.
    max_merge_cost: float = 0.1
    """The automatic cut makes the merges that cost less. It errs toward too many classes, because
    a user can merge two with one click."""
    constant_affinity: float | None = None
    """If set, the affinity of every pair of clusters, so that co-occurrence has no effect."""


_active_hyperparameters = Hyperparameters()


def get_hyperparameters() -> Hyperparameters:
    """Return the hyperparameters that are in force in this process."""
    return _active_hyperparameters


@contextmanager
def override_hyperparameters(hyperparameters: Hyperparameters) -> Iterator[None]:
    """Use `hyperparameters` in every thread of this process, within the block."""
    global _active_hyperparameters
    previous_hyperparameters = _active_hyperparameters
    _active_hyperparameters = hyperparameters
    try:
        yield
    finally:
        _active_hyperparameters = previous_hyperparameters
