"""A NumPy reference for labeling pixels from a model file, written from docs/model-format.md.

It imports nothing from the package. Its arguments are the parsed JSON objects of that page, and
arrays with the channels last.
"""

import numpy as np
from scipy import ndimage

TRANSFORMS = {"sqrt": lambda value: np.sqrt(1 + value) - 1, "log": np.log1p, "arcsinh": np.arcsinh}
DENOISING_STEPS = (1, 1, 2, 2)


def predict_phases(model, image):
    """Return the (Y, X) labels of each phase, by name.

    The YXC `image` must have square pixels, no missing values, and sides divisible by ``block``.
    """
    channels, stages = model["channels"], model["early"]
    values = image[..., [channels["bands"][index] for index in channels["used"]]].astype(float)
    points = embed_features(model["space"], compute_features(model["features"], values))
    if stages["cores"]:
        primary, bimodulated = (predict_with_mixture(core, points) for core in stages["cores"])
    else:
        primary, secondary = (predict_with_frame(frame, points) for frame in stages["frames"])
        bimodulated = np.where(primary, primary, secondary)
    if model["boxes"]:
        expanded = predict_with_boxes(model["boxes"], points, bimodulated)
    else:
        expanded = predict_with_mixture(model["mixture"], points)
    codes = sum(
        record["code"] * np.isin(expanded, record["clusters"]) for record in model["classes"]
    )
    return {"primary": primary, "bimodulated": bimodulated, "expanded": expanded, "classes": codes}


def cut_hierarchy(tree, group_count):
    """Return the group of each cluster id. Id 0, for no cluster, is a group of its own."""
    cluster_count = len(tree["shares"])
    groups = np.arange(cluster_count + 1)
    for target, source in tree["merges"][: cluster_count - group_count]:
        groups[groups == source] = target
    return groups


def apply_blur(values, sigma):
    """Blur along Y and X, with the weights renormalized at the border."""

    def apply_gaussian(array):
        return ndimage.gaussian_filter(array, sigma, mode="constant", truncate=3, axes=(0, 1))

    return apply_gaussian(values) / apply_gaussian(np.ones_like(values))


def compute_features(features, values):
    """Return the (Y, X, features) array of the (Y, X, channels) `values`."""
    height, width, _ = values.shape
    extra_features = []
    if texture_sigma := features["texture"]:
        brightness = values.mean(axis=2)
        local_mean = apply_blur(brightness, texture_sigma)
        extra_features.append(np.sqrt(apply_blur(brightness**2, texture_sigma) - local_mean**2))
    if features["sigma"]:
        values = apply_blur(values, features["sigma"])
    if features["normalize_brightness"]:
        values = values / np.abs(values).mean(axis=2, keepdims=True)
    if weight := features["position_weight"]:
        y, x = np.indices((height, width))
        _, fitted_height, fitted_width = features["extent"]
        extra_features += [weight * y * fitted_height / height, weight * x * fitted_width / width]
    values, block_size = np.dstack([values, *extra_features]), features["block"]
    blocks = values.reshape(height // block_size, block_size, width // block_size, block_size, -1)
    block_features = blocks.transpose(0, 2, 4, 1, 3).reshape(len(blocks), width // block_size, -1)
    return block_features.repeat(block_size, 0).repeat(block_size, 1)


def embed_features(space, features):
    """Return the (Y, X, components) points of `features`, denoised if `space` says so."""
    scaled = (features - space["center"]) * space["scale"]
    for index, knee in enumerate(space["knees"]):
        magnitudes = TRANSFORMS[space["transform"]](np.abs(scaled[..., index]) / knee)
        scaled[..., index] = np.sign(scaled[..., index]) * magnitudes
    basis = np.array(space["basis"])
    points = scaled @ basis.T if len(basis) else scaled
    if space["residual"]:
        points[..., -1] = compute_residual(space["residual"], basis[:-1], scaled)
    return denoise_points(points, space["noise"]) if space["noise"] else points


def compute_residual(residual, basis, scaled_features):
    """Return how far the distance from the span of `basis` exceeds the threshold."""
    offsets = (scaled_features - residual["mean"]) * residual["gains"]
    directions = basis / residual["gains"]
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    explained = ((offsets @ directions.T) ** 2).sum(axis=2)
    squared_distances = 0.99999 * (offsets**2).sum(axis=2) - explained
    return np.maximum(0, np.sqrt(np.maximum(0, squared_distances)) - residual["fence"])


def denoise_points(points, thresholds):
    """Run the four diffusion passes in place, alternately along X and Y."""
    for step in DENOISING_STEPS:
        differences = points[:, step:] - points[:, :-step]
        squared_distances = ((differences / thresholds) ** 2).sum(axis=2, keepdims=True)
        weights = np.maximum(0, 1 - step * squared_distances) / 3
        points[:, :-step] += weights * differences
        points[:, step:] -= weights * differences
        points = points.swapaxes(0, 1)
    return points


def predict_with_mixture(mixture, points):
    """Return the cluster id of each point's most likely component, or 0 for an outlier."""
    costs = []
    for center, covariance, weight in zip(
        mixture["centers"], mixture["covariances"], mixture["weights"], strict=True
    ):
        offsets = points - center
        squared_distances = (offsets @ np.linalg.inv(covariance) * offsets).sum(axis=2)
        cost = squared_distances + np.linalg.slogdet(covariance)[1] - 2 * np.log(weight)
        costs.append(np.where(squared_distances < (mixture["reach"] or np.inf), cost, np.inf))
    cluster_ids = np.take(mixture["clusters"], np.argmin(costs, axis=0))
    is_inlier = np.isfinite(costs).any(axis=0)
    return apply_splits(mixture["splits"], points, np.where(is_inlier, cluster_ids, 0))


def apply_splits(splits, points, ids):
    """Return the cluster ids or keys `ids` after each hyperplane split."""
    for direction, threshold, (old_id, new_id) in zip(
        splits["directions"], splits["thresholds"], splits["numbers"], strict=True
    ):
        ids = np.where((ids == old_id) & (points @ direction >= threshold), new_id, ids)
    return ids


def predict_with_frame(frame, points):
    """Return the cluster id of each point's key in one projection basis, or 0."""
    projections = points @ np.transpose(frame["directions"]) - frame["starts"]
    bins = np.floor(projections * frame["bins_per_unit"]).clip(0, frame["n_bins"] + 1)
    key_terms = np.full(bins.shape, np.nan)
    for projection, first_bin, last_bin, key_term in frame["intervals"]:
        is_in_interval = (first_bin <= bins[..., projection]) & (bins[..., projection] <= last_bin)
        key_terms[is_in_interval, projection] = key_term
    keys = apply_splits(frame["splits"], points, np.nan_to_num(1 + key_terms.sum(axis=2)))
    key_map = zip(frame["keys"], frame["clusters"], strict=True)
    return sum(np.where(keys == key, cluster_id, 0) for key, cluster_id in key_map)


def predict_with_boxes(boxes, points, cluster_ids):
    """Give each point whose id in `cluster_ids` is 0 that of the first box that contains it."""
    for box_id, lower, upper in zip(boxes["clusters"], boxes["lows"], boxes["highs"], strict=True):
        is_in_box = ((np.float32(lower) <= points) & (points <= np.float32(upper))).all(axis=2)
        cluster_ids = np.where((cluster_ids == 0) & is_in_box, box_id, cluster_ids)
    return cluster_ids
