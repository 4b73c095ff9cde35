"""Migration of a model's JSON from format version 1 to version 2, preserving its labels."""

from typing import Any

import numpy as np

from napari_pixelpeaks.clustering.agglomeration import ClusterHierarchy
from napari_pixelpeaks.model.serialization import schema_v1
from napari_pixelpeaks.model.serialization.errors import track_field_path
from napari_pixelpeaks.raster.colors import get_palette_color
from napari_pixelpeaks.validation import require_consistent

type JsonObject = dict[str, Any]

_V1_SAMPLE_PIXEL_COUNT = 1 << 18
"""The default sample size of a version 1 fit. The file does not record the actual size."""
_TARGET_MICROCLUSTER_COUNT = 1024
_MIN_MICROCLUSTERS_PER_CLUSTER = 4
_WITHIN_MICROCLUSTER_VARIANCE_FRACTION = 0.1
"""The fraction of a cluster's variance given to each microcluster, so that they overlap."""
_MAX_COVARIANCE_ELEMENT_COUNT = 1 << 22
"""Far above any real version 1 model. It stops a small file from expanding to a huge array."""


def migrate_v1_to_v2(body: object) -> JsonObject:
    """Validate the "model" object of a version 1 file, and return its version 2 equivalent."""
    model = schema_v1.ModelV1.model_validate(body)
    classifier, has_boxes = model.classifier, model.classifier.boxes is not None
    with track_field_path("legend", "hierarchy"):
        hierarchy = ClusterHierarchy(model.legend.hierarchy.merges, model.legend.hierarchy.shares)
    with track_field_path("legend"):
        classes = _migrate_classes(model.legend, hierarchy)
    with track_field_path("classifier", "ellipsoids"):
        mixture = _migrate_mixture(classifier.ellipsoids, hierarchy, is_diagonal=has_boxes)
        extent = classifier.space.features.extent
        summary = None if has_boxes else _synthesize_summary(mixture, extent)
    embedding = classifier.space.model_dump()
    features = embedding.pop("features")
    embedding["transform"] = embedding.pop("curve")
    return {
        "parameters": _migrate_parameters(model.parameters),
        "channels": {"dtype": None} | model.channels | {"reflectance": None},
        "classes": classes,
        "tree": {
            "merges": (hierarchy.merges + 1).tolist(),
            "shares": hierarchy.fractions.tolist(),
            "ties": [],
        },
        "features": features | {"pixel_meters": None},
        "space": embedding | {"residual": None},
        "mixture": mixture,
        "boxes": classifier.boxes.model_dump() if classifier.boxes else None,
        "early": _migrate_stages(classifier),
        "summary": summary,
        "conditions": None,
    }


def _migrate_parameters(parameters: JsonObject) -> JsonObject:
    """Disable `levelling`, which version 1 lacked, and map its default `n_projections` to None."""
    migrated = parameters | {"levelling": False}
    if parameters.get("preset") == "default" and parameters.get("n_projections") == 1:
        migrated["n_projections"] = None
    return migrated


def _migrate_classes(legend: schema_v1.LegendV1, hierarchy: ClusterHierarchy) -> list[JsonObject]:
    """Make explicit each class's code (its position) and color (by its best-ranked cluster)."""
    are_codes_consecutive = np.array_equal(
        np.unique(legend.classes), np.arange(len(legend.names)) + 1
    )
    require_consistent(
        are_codes_consecutive and len(legend.classes) == len(hierarchy), "the classes"
    )
    return [
        {
            "code": code,
            "name": name,
            "color": get_palette_color(hierarchy.ranks[legend.classes == code].min()),
            "pinned": bool(name),
            "clusters": (np.flatnonzero(legend.classes == code) + 1).tolist(),
        }
        for code, name in enumerate(legend.names, 1)
    ]


def _migrate_mixture(
    ellipsoids: schema_v1.EllipsoidsV1, hierarchy: ClusterHierarchy, is_diagonal: bool
) -> JsonObject:
    """Expand the shared whitening matrix to one covariance, or its diagonal, per cluster."""
    cluster_count, dimension_count = ellipsoids.centers.shape
    require_consistent(
        cluster_count == len(ellipsoids.sizes) == len(ellipsoids.shares) == len(hierarchy),
        "the clusters",
    )
    require_consistent(
        dimension_count > 0
        and ellipsoids.whitening.shape == (dimension_count, dimension_count)
        and (is_diagonal or cluster_count * dimension_count**2 <= _MAX_COVARIANCE_ELEMENT_COUNT),
        "the ellipsoids",
    )
    cholesky = np.linalg.inv(np.tril(ellipsoids.whitening))
    shared_covariance = (cholesky**2).sum(axis=1) if is_diagonal else cholesky @ cholesky.T
    require_consistent(np.isfinite(shared_covariance).all(), "the ellipsoids")
    # Version 1 evaluated clusters in the order of the hierarchy's leaves, which decides ties.
    order = np.lexsort(hierarchy.compute_cuts()[::-1])
    return {
        "centers": ellipsoids.centers[order].tolist(),
        "covariances": np.multiply.outer(ellipsoids.sizes[order], shared_covariance).tolist(),
        "weights": ellipsoids.shares[order].tolist(),
        "clusters": (order + 1).tolist(),
        "reach": ellipsoids.reach,
        "splits": {"directions": [], "thresholds": [], "numbers": []},
    }


def _migrate_stages(classifier: schema_v1.ClassifierV1) -> JsonObject:
    """Flatten each projection basis and its key-to-cluster map into one `schema.Frame`."""
    bimodulation, frames = classifier.bimodulation, []
    key_maps = bimodulation.primary, bimodulation.rescued
    for record, key_map in zip(classifier.frames, key_maps, strict=True):
        frame = record.model_dump()
        frame["splits"]["numbers"] = frame["splits"].pop("keys")
        projections = frame.pop("projections")
        frames.append(projections | frame | key_map.model_dump())
    return {"cores": None, "frames": frames, "distances": bimodulation.distances}


def _synthesize_summary(mixture: JsonObject, extent: np.ndarray) -> JsonObject:
    """Sample microclusters from the mixture, because version 1 stored no summary of the pixels."""
    means, covariances = np.array(mixture["centers"]), np.array(mixture["covariances"])
    cluster_count, dimension_count = means.shape
    fractions = np.divide(mixture["weights"], sum(mixture["weights"]))
    microcluster_counts = np.maximum(
        _TARGET_MICROCLUSTER_COUNT * fractions**0.5 / (fractions**0.5).sum(),
        _MIN_MICROCLUSTERS_PER_CLUSTER,
    ).astype(int)
    cluster_indices = np.repeat(np.arange(cluster_count), microcluster_counts)
    variates = np.random.default_rng(0).standard_normal((len(cluster_indices), dimension_count, 1))
    cholesky = np.linalg.cholesky((1 - _WITHIN_MICROCLUSTER_VARIANCE_FRACTION) * covariances)
    centers = means[cluster_indices] + (cholesky[cluster_indices] @ variates)[..., 0]
    variances = covariances.diagonal(axis1=1, axis2=2)[cluster_indices]
    pixel_count = min(extent.prod(dtype=float), _V1_SAMPLE_PIXEL_COUNT)
    is_image = np.count_nonzero(extent > 1) > 1  # A table has only one axis.
    return {
        "centers": centers.tolist(),
        "variances": (_WITHIN_MICROCLUSTER_VARIANCE_FRACTION * variances).tolist(),
        "counts": np.ceil(pixel_count * fractions / microcluster_counts)[cluster_indices].tolist(),
        "structure": "pattern" if is_image else "none",
        "quantisation": [0.0] * dimension_count,
    }
