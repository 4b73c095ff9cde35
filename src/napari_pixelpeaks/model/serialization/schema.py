"""The records of format version 2. docs/model-format.md specifies them, as a test verifies.

Class and field names are part of the file format, so they cannot follow renames in the code. Each
record names the in-memory class that it stores. Records validate individual values, and those
classes validate the consistency between values.
"""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat

from napari_pixelpeaks.model.serialization.field_types import (
    ArrayField,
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
from napari_pixelpeaks.parameters import OPTIONS
from napari_pixelpeaks.raster.class_info import MAX_CLASS_CODE

_MAX_COORDINATE = 1e15
"""Exceeds any real embedded coordinate. The square of a much larger one would overflow float32."""

type Size = Annotated[int, Field(ge=1, lt=2**62)]


def _make_option_field(name: str) -> Any:
    """Return a field with the bounds of the fit option `name`."""
    return Field(ge=OPTIONS[name].minimum, le=OPTIONS[name].maximum)


class Channels(StrictRecord):
    """`ModelChannels`: the channels that the model reads."""

    names: NonEmptyList[str]
    named: bool
    """Whether `names` came from the image."""
    used: NonEmptyList[NonNegativeInt]
    """The indices in `names` of the channels that are read."""
    bands: NonEmptyList[NonNegativeInt]
    n_bands: Size
    dtype: str | None
    reflectance: bool | None
    expressions: list[str] = Field(default_factory=list)
    product_directories: bool = False


class Features(StrictRecord):
    """`PixelFeatures`: the filters that compute features from channels."""

    sigma: float = _make_option_field("sigma")
    normalize_brightness: bool
    texture: float = _make_option_field("texture")
    position_weight: float = _make_option_field("position_weight")
    block: int = _make_option_field("block")
    extent: list[Size] = Field(min_length=3, max_length=3)
    pixel_meters: PositiveFloat | None


class Look(StrictRecord):
    """`IntensityQuantiles`: the intensity distribution of one fitted image."""

    quantiles: Float64Matrix
    spots: Size
    """The effective sample size."""


class Filling(StrictRecord):
    """`Imputer`: the factor model that imputes missing channels."""

    center: Float64Vector
    spread: PositiveVector
    """The standard deviation of each channel."""
    limits: Float64Matrix
    """The minimum and maximum to which imputed values are clipped."""
    is_whole: bool
    """Whether imputed values are rounded to integers."""
    loadings: Float64Matrix
    noise: PositiveVector
    """The noise variance of each standardized channel."""
    weights: PositiveVector
    means: Float64Matrix
    covariances: Annotated[np.ndarray, ArrayField(np.float64, 3)]
    was_needed: bool
    """Whether the fit imputed values. If not, this is a fallback imputer."""
    most_doubt: float = Field(ge=0, le=1)
    """The largest fraction of unexplained variance that a fitted pixel may have."""


class Axes(StrictRecord):
    """`AxesOverride`: the axes that the user gave to the fit."""

    declared: str
    given: Annotated[str, Field(pattern="^[TZYXC]{2,5}$")]


class BandMask(StrictRecord):
    """`Mask`: a condition on a band of the image."""

    band: str | int
    values: list[str | int | float] | None
    bits: list[str | int] | None
    invert: bool


class Conditions(StrictRecord):
    """`FitConditions`: the statistics against which a new image is validated."""

    nodata: float | None
    is_nodata_given: bool
    """Whether the user passed `nodata`."""
    looks: list[Look]
    """The reference distributions for intensity normalization."""
    filling: Filling | None = None
    """The imputer."""
    axes: Axes | None = None
    masks: list[BandMask] = Field(default_factory=list)


class Residual(StrictRecord):
    """`ResidualComponent`: the distance of a pixel from the principal subspace."""

    gains: Float64Vector
    mean: Float64Vector
    fence: float = Field(ge=0, lt=_MAX_COORDINATE)
    """The threshold that is subtracted from the distance."""


class Space(StrictRecord):
    """`PixelEmbedding`: the mapping from features to points."""

    center: Float64Vector
    scale: PositiveVector
    transform: Literal["none", "sqrt", "log", "arcsinh"]
    knees: Float32Vector
    """The value at which the nonlinear `transform` of each feature departs from linear."""
    basis: Float32Matrix
    residual: Residual | None
    noise: Float32Vector
    """The denoising threshold of each component, or empty for no denoising."""


class Splits(StrictRecord):
    """`HyperplaneSplits`: hyperplanes that each divide one cluster or key in two."""

    directions: Float32Matrix
    thresholds: Float32Vector
    numbers: IntMatrix
    """For each hyperplane, the id that it splits and the id of its positive side."""


class Mixture(StrictRecord):
    """`GaussianMixture`: the classifier from points to clusters."""

    centers: Float64Matrix
    covariances: Annotated[np.ndarray, ArrayField(np.float64, 3, 2)]
    weights: PositiveVector
    clusters: IntVector
    reach: PositiveFloat | None
    """The squared Mahalanobis distance beyond which a point is an outlier."""
    splits: Splits


class Frame(StrictRecord):
    """A `ProjectionBasis` of the paper preset, with its `KeyClusterMap`."""

    directions: Float32Matrix
    starts: Float32Vector
    bins_per_unit: Float32Vector
    n_bins: int = _make_option_field("bins")
    intervals: IntMatrix
    splits: Splits
    keys: IntVector
    clusters: IntVector


class Early(StrictRecord):
    """`IntermediateStages`: the classifiers of the phases "primary" and "bimodulated"."""

    cores: Pair[Mixture] | None
    """The mixture of each phase, with the default preset."""
    frames: Pair[Frame] | None
    """The two projection bases, with the paper preset."""
    distances: Pair[NonNegativeInt]
    """The partition distance before and after bimodulation."""


class Boxes(StrictRecord):
    """`ClusterBoxes`: the axis-aligned boxes of the paper preset."""

    clusters: IntVector
    lows: Float32Matrix
    highs: Float32Matrix


class Class(StrictRecord):
    """`ClassInfo`, with the one-based ids of the clusters in the class."""

    code: int = Field(ge=1, le=MAX_CLASS_CODE)
    name: str | None
    color: str
    pinned: bool
    """Whether the user named or styled the class."""
    clusters: NonEmptyList[Size]


class Tree(StrictRecord):
    """`ClusterHierarchy` and the legend's must-link groups, with one-based cluster ids."""

    merges: IntMatrix
    shares: FractionVector
    """The fraction of the fitted pixels in each cluster."""
    ties: list[NonEmptyList[Size]]
    """Must-link groups: clusters that the user merged."""


class Summary(StrictRecord):
    """`PixelSummary`: the microclusters from which a model is updated."""

    centers: Annotated[
        np.ndarray, ArrayField(np.float32, 2, gt=-_MAX_COORDINATE, lt=_MAX_COORDINATE)
    ]
    variances: Annotated[np.ndarray, ArrayField(np.float32, 2, ge=0)]
    counts: Annotated[np.ndarray, ArrayField(np.float64, 1, gt=0, lt=2**62)]
    structure: Literal["categories", "pattern", "none"]
    quantisation: Annotated[np.ndarray, ArrayField(np.float64, 1, ge=0, lt=_MAX_COORDINATE**2)]
    """The variance of the rounding error of pixel values, in each component."""


class Regions(StrictRecord):
    """The unsupervised neighborhood classifier: a `MafEmbedding` and its mixture."""

    basis: Float32Matrix
    offsets: Float32Vector
    spreads: Float32Vector
    """The median squared distance at each scale but the widest, for fusing scales."""
    mixture: Mixture
    early: Early


class Scores(StrictRecord):
    """`ClassScoreEmbedding`: the weights of the supervised linear classifier."""

    by_scale: list[Float32Matrix]
    by_component: Float32Matrix
    by_cluster: Float32Matrix


class Context(StrictRecord):
    """The neighborhood classifier. Exactly one of `regions` and `scores` is set."""

    radius: float = _make_option_field("context")
    groups: IntVector
    """The group of each pixel cluster, whose local fraction is a feature."""
    regions: Regions | None
    scores: Scores | None


class Model(StrictRecord):
    """`FittedModel`: the root record."""

    parameters: dict[str, Any]
    channels: Channels
    classes: NonEmptyList[Class]
    tree: Tree
    features: Features
    space: Space
    """The pixel embedding."""
    mixture: Mixture
    boxes: Boxes | None
    early: Early
    """The intermediate stages."""
    summary: Summary | None
    conditions: Conditions | None
    context: Context | None = None
