"""Baselines for quality: scikit-learn clusterers.

Each function fits the shuffled (m, C) `sample`, and returns the labels of the (n, C) `points`.
"""

import warnings

import numpy as np
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KNeighborsClassifier

_MAX_DIMENSION_COUNT = 10


def predict_k_means(sample, points, seed, cluster_count):
    return KMeans(cluster_count, n_init=3, random_state=seed).fit(sample).predict(points)


def predict_gaussian_mixture(sample, points, seed, cluster_count):
    sample, points = _reduce_dimensions(sample[:10_000], points, seed)
    scale = np.float64(sample.std())
    with warnings.catch_warnings(action="ignore"):
        model = GaussianMixture(cluster_count, random_state=seed).fit(sample / scale)
        return model.predict(points / scale)


def predict_k_means_by_silhouette(sample, points, seed):
    """Run k-means with the cluster count from 2 to 10 that has the highest silhouette score."""
    models = [
        KMeans(cluster_count, n_init=1, random_state=seed).fit(sample[:3000])
        for cluster_count in range(2, 11)
    ]
    best_model = max(
        models, key=lambda model: silhouette_score(sample[:1000], model.labels_[:1000])
    )
    return predict_k_means(sample, points, seed, best_model.n_clusters)


def predict_hdbscan(sample, points, seed):
    """Run HDBSCAN, and give each point the label of the nearest sample point that is not noise."""
    sample, points = _reduce_dimensions(sample[:4000], points, seed)
    labels = HDBSCAN(min_cluster_size=80, min_samples=10, copy=True).fit_predict(sample)
    if labels.max() < 1:
        return np.zeros(len(points), int)
    is_clustered = labels >= 0
    return KNeighborsClassifier(1).fit(sample[is_clustered], labels[is_clustered]).predict(points)


def _reduce_dimensions(sample, points, seed):
    """Project both arrays by PCA, as full covariances and neighbor searches need few dimensions."""
    if sample.shape[1] <= _MAX_DIMENSION_COUNT:
        return sample, points
    pca = PCA(_MAX_DIMENSION_COUNT, random_state=seed).fit(sample)
    return pca.transform(sample), pca.transform(points)


KNOWN_COUNT_BASELINES = {"k-means": predict_k_means, "Gaussian mixture": predict_gaussian_mixture}
AUTOMATIC_BASELINES = {
    "k-means by silhouette": predict_k_means_by_silhouette,
    "HDBSCAN": predict_hdbscan,
}
