"""The records of format version 1, as release 0.1.0 wrote them.

A file is validated against these before migration, so that an error names a path in that file.
"""

from typing import Any

from pydantic import NonNegativeInt, PositiveFloat

from napari_pixelpeaks.model.serialization.field_types import (
    Float32Matrix,
    Float32Vector,
    Float64Matrix,
    Float64Vector,
    FractionVector,
    IntMatrix,
    IntVector,
    NonEmptyList,
    Pair,
    PositiveVector,
    StrictRecord,
)

type UnchangedObject = dict[str, Any]
"""An object that has the same path in version 2, and is validated after migration."""


class Features(StrictRecord):
    """`schema.Features`, without the pixel size."""

    sigma: float
    normalize_brightness: bool
    texture: float
    position_weight: float
    block: int
    extent: IntVector


class Space(StrictRecord):
    """`schema.Space`, with the features nested and without the residual."""

    features: Features
    center: Float64Vector
    scale: Float64Vector
    curve: str
    """`transform` in version 2."""
    knees: Float32Vector
    basis: Float32Matrix
    noise: Float32Vector


class Projections(StrictRecord):
    """The projection directions and histogram bins of a `schema.Frame`."""

    directions: Float32Matrix
    starts: Float32Vector
    bins_per_unit: Float32Vector
    n_bins: int


class Splits(StrictRecord):
    """`schema.Splits`, with `numbers` named `keys`."""

    directions: Float32Matrix
    thresholds: Float32Vector
    keys: IntMatrix


class Frame(StrictRecord):
    """A projection basis: a `schema.Frame` without its key-to-cluster map."""

    projections: Projections
    intervals: IntMatrix
    splits: Splits


class KeyClusters(StrictRecord):
    """The key-to-cluster map of one projection basis."""

    keys: IntVector
    clusters: IntVector


class Bimodulation(StrictRecord):
    """The key-to-cluster maps of the first (`primary`) and second (`rescued`) basis."""

    primary: KeyClusters
    rescued: KeyClusters
    distances: Pair[NonNegativeInt]


class EllipsoidsV1(StrictRecord):
    """Gaussians with proportional covariances: ``sizes[k] * inv(whitening.T @ whitening)``."""

    centers: Float64Matrix
    whitening: Float64Matrix
    sizes: PositiveVector
    shares: PositiveVector
    """The mixture weights."""
    reach: PositiveFloat | None
    """The squared Mahalanobis distance beyond which a point is an outlier."""


class Boxes(StrictRecord):
    """The same as `schema.Boxes`."""

    clusters: IntVector
    lows: Float32Matrix
    highs: Float32Matrix


class ClassifierV1(StrictRecord):
    """The embedding and the classifier of every phase."""

    space: Space
    frames: Pair[Frame]
    bimodulation: Bimodulation
    ellipsoids: EllipsoidsV1
    boxes: Boxes | None


class Hierarchy(StrictRecord):
    """`schema.Tree`, with zero-based cluster indices and no must-link groups."""

    merges: IntMatrix
    shares: FractionVector


class LegendV1(StrictRecord):
    """The hierarchy, the one-based class of each cluster, and the name of each class."""

    hierarchy: Hierarchy
    classes: IntVector
    names: NonEmptyList[str | None]


class ModelV1(StrictRecord):
    """The root record."""

    parameters: UnchangedObject
    channels: UnchangedObject
    classifier: ClassifierV1
    legend: LegendV1
