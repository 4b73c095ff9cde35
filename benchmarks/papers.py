"""Repeat the experiments of two papers on generated data, and print their scores beside ours.

    python benchmarks/papers.py [--seeds 5]

"Clustering by Random Projections" (2007) has the four clusters and the Mondrian images, and
"Cluster analysis on high dimensional data" (2010) the 100 clusters and the rare one. Neither gives
the width or the separation of its clusters, so these are scikit-learn's default blobs: a standard
deviation of 1, and centers uniform between -10 and 10.

Labels start at 1, with 0 for unclassified, which is the convention of `compare`.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.spatial.distance import cdist
from skimage.util import view_as_blocks
from sklearn.cluster import DBSCAN, KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import precision_recall_fscore_support

import napari_pixelpeaks as pp
from napari_pixelpeaks.diagnostics import compare

OUTPUT_DIRECTORY = Path(__file__).parent / "output"

CLUSTER_SIZES = [1384, 4359, 1397, 2860]
"""The column totals of Table 3."""
NOISE_LABEL = len(CLUSTER_SIZES) + 1
RECTANGLE_COUNTS = (10, 20, 30, 40)
WHITE_LABEL = 1
BLOCK_SIDE = 4
BLOCK_OPTIONS = {"preset": "paper", "block": BLOCK_SIDE, "position_weight": 1}
EPSILONS = (0, 0.02, 0.04, 0.06, 0.08, 0.1)
PROJECTION_COUNTS = (2, 4, 6, 8)


class Score(NamedTuple):
    """One measurement of an experiment, with the published value and our target if they exist."""

    name: str
    value: float
    published: float | None = None
    target: float | None = None


class RetrievalScores(NamedTuple):
    """Scores of a binary classification."""

    precision: float
    recall: float
    f1: float


def cluster_with_pixelpeaks(points, seed, **options):
    return pp.ProjectionClustering(random_state=seed, **options).fit_predict(points) + 1


def cluster_with_k_means(points, cluster_count, seed):
    return KMeans(cluster_count, random_state=seed).fit_predict(points) + 1


def cluster_with_fuzzy_c_means(points, cluster_count, seed, iteration_count=50):
    """Run fuzzy c-means with a fuzzifier of 2, from centers drawn among the points."""
    centers = np.random.default_rng(seed).choice(points, cluster_count, replace=False)
    for _ in range(iteration_count):
        inverse_distances = 1 / (cdist(points, centers, "sqeuclidean") + 1e-12)
        weights = (inverse_distances / inverse_distances.sum(axis=1, keepdims=True)) ** 2
        centers = weights.T @ points / weights.sum(axis=0)[:, None]
    return weights.argmax(axis=1) + 1


def compute_noise_recall(labels, truth):
    """Return the fraction of noise points that are unclassified or in a cluster of mostly noise."""
    is_noise_cluster = compare(labels, truth).intersections.idxmax(axis=1) == NOISE_LABEL
    is_rejected = (labels == 0) | is_noise_cluster[labels].to_numpy()
    return np.mean(is_rejected, where=truth == NOISE_LABEL)


def score_color_retrieval(labels, truth):
    """Return the `RetrievalScores` of the colored pixels of a Mondrian image, against white.

    A cluster is colored if most of its pixels are. Unclassified pixels count as white.
    """
    labels, is_colored = np.ravel(labels), np.ravel(truth != WHITE_LABEL)
    is_colored_cluster = 2 * np.bincount(labels, is_colored) > np.bincount(labels)
    is_retrieved = is_colored_cluster[labels] & (labels > 0)
    precision, recall, f1, _ = precision_recall_fscore_support(
        is_colored, is_retrieved, average="binary", zero_division=0
    )
    return RetrievalScores(precision, recall, f1)


def generate_mondrians(seed):
    """Yield the (image, truth) of a Mondrian sample for each of `RECTANGLE_COUNTS`."""
    for rectangle_count in RECTANGLE_COUNTS:
        yield pp.samples.mondrian(rectangles=rectangle_count, seed=100 * seed + rectangle_count)


def run_four_clusters(seed):
    points, truth = make_blobs(CLUSTER_SIZES, 30, random_state=seed)
    purity = compare(cluster_with_pixelpeaks(points, seed, preset="paper"), truth + 1).purity
    yield Score("paper preset: purity", purity, published=0.98, target=0.97)


def run_four_clusters_with_noise(seed):
    points, truth = make_blobs(CLUSTER_SIZES, 30, random_state=seed)
    noise = np.random.default_rng(seed).uniform(points.min(0), points.max(0), (1000, 30))
    points = np.vstack([points, noise])
    truth = np.append(truth + 1, [NOISE_LABEL] * len(noise))

    labels = cluster_with_pixelpeaks(points, seed)
    yield Score("default: ARI, with noise as a class", compare(labels, truth).ari, target=0.99)
    yield Score("default: noise recall", compute_noise_recall(labels, truth), target=0.965)
    labels = cluster_with_pixelpeaks(points, seed, preset="paper")
    yield Score("paper preset: noise recall", compute_noise_recall(labels, truth), published=0.965)


def run_mondrians(seed):
    for image, truth in generate_mondrians(seed):
        yield from score_mondrian(image, truth, seed)


def score_mondrian(image, truth, seed):
    """Yield the scores of one image. The baselines cluster blocks of (y, x, r, g, b) pixels."""
    pixels = np.dstack([*np.indices(truth.shape), image.data]).astype(np.float32)
    blocks = view_as_blocks(pixels, (BLOCK_SIDE, BLOCK_SIDE, 5))
    points = blocks.reshape(-1, 5 * BLOCK_SIDE**2)

    def compute_preset_f1(**options):
        result = pp.segment(image, n_projections=5, seed=seed, **BLOCK_OPTIONS, **options)
        return score_color_retrieval(result.labels.compute(), truth).f1

    def compute_baseline_f1(block_labels):
        label_grid = block_labels.reshape(blocks.shape[:2])
        labels = label_grid.repeat(BLOCK_SIDE, axis=0).repeat(BLOCK_SIDE, axis=1)
        return score_color_retrieval(labels, truth).f1

    yield Score("paper preset on blocks: F1", compute_preset_f1(), published=0.94, target=0.94)
    yield Score("the same with beta=0: F1", compute_preset_f1(beta=0), published=0.94)
    k_means_labels = cluster_with_k_means(points, len(np.unique(truth)), seed)
    yield Score("k-means, known count: F1", compute_baseline_f1(k_means_labels), published=0.81)
    # Adjacent blocks of one color are at a distance of 16, or 23 diagonally.
    dbscan_labels = DBSCAN(eps=24).fit_predict(points) + 1
    yield Score("DBSCAN: F1", compute_baseline_f1(dbscan_labels), published=0.94)
    ari = compare(pp.segment(image, seed=seed), truth).ari
    yield Score("default on pixels: ARI", ari, target=0.99)


def run_hundred_clusters(seed):
    points, truth = make_blobs(10_000, 50, centers=100, random_state=seed)
    for name, labels, target in (
        ("default", cluster_with_pixelpeaks(points, seed), 0.99),
        ("k-means, known count", cluster_with_k_means(points, 100, seed), None),
        ("fuzzy c-means, known count", cluster_with_fuzzy_c_means(points, 100, seed), None),
    ):
        yield Score(f"{name}: ARI", compare(labels, truth + 1).ari, target=target)


def run_rare_cluster(seed):
    """Shift 120 unit Gaussian points by 10 standard deviations, and standardize the features."""
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(36_000, 33))
    is_rare = rng.permutation(36_000) < 120
    direction = rng.normal(size=33)
    points[is_rare] += 10 * direction / np.linalg.norm(direction)
    points = (points - points.mean(axis=0)) / points.std(axis=0)
    for name, labels, target in (
        ("default", cluster_with_pixelpeaks(points, seed), 0.95),
        ("k-means, known count", cluster_with_k_means(points, 2, seed), None),
    ):
        yield Score(f"{name}: ARI", compare(labels, is_rare + 1).ari, target=target)


def run_pure_noise(seed):
    rng = np.random.default_rng(seed)
    for name, draw_noise in (("Gaussian", rng.normal), ("uniform", rng.uniform)):
        for dimension_count in (2, 30):
            labels = cluster_with_pixelpeaks(draw_noise(size=(10_000, dimension_count)), seed)
            yield Score(f"default, {name}: runs with one class", float(labels.max() == 1), target=1)


EXPERIMENTS = {
    "4 clusters of 10,000 points in 30 dimensions (Table 2)": run_four_clusters,
    "The same with 10% noise (Table 3)": run_four_clusters_with_noise,
    "Mondrian images of 10 to 40 rectangles (Table 4)": run_mondrians,
    "100 clusters in 50 dimensions": run_hundred_clusters,
    "120 distinct points among 36,000 in 33 dimensions": run_rare_cluster,
    "Noise alone, in 2 and 30 dimensions": run_pure_noise,
}


def summarize_experiment(run_experiment, seed_count):
    """Return a table with the mean and the minimum of each `Score` over the seeds."""
    scores = [score for seed in range(seed_count) for score in run_experiment(seed)]
    runs = pd.DataFrame(scores).set_index("name").astype(float)
    table = runs.groupby("name", sort=False).agg(
        mean=("value", "mean"),
        worst=("value", "min"),
        published=("published", "first"),
        target=("target", "first"),
    )
    meets_target, has_target = table["mean"] >= table["target"], table["target"].notna()
    return table.assign(verdict=np.select([meets_target, has_target], ["met", "MISSED"], ""))


def draw_retrieval_curves(path):
    """Save Figures 5 to 7: each retrieval score against epsilon, for several projection counts."""
    score_sums = np.zeros((len(PROJECTION_COUNTS), len(EPSILONS), len(RetrievalScores._fields)))
    for image, truth in generate_mondrians(seed=0):
        result = pp.segment(image, **BLOCK_OPTIONS)
        for row, column in np.ndindex(score_sums.shape[:2]):
            result = result.refit(n_projections=PROJECTION_COUNTS[row], epsilon=EPSILONS[column])
            score_sums[row, column] += score_color_retrieval(result.labels.compute(), truth)
    mean_scores = score_sums / len(RECTANGLE_COUNTS)

    figure = Figure((11, 3.4), layout="constrained")
    panels = figure.subplots(1, 3, sharey=True)
    for axes, name, curves in zip(
        panels, ("precision", "recall", "F1"), mean_scores.T, strict=True
    ):
        axes.plot(EPSILONS, curves, "o-", label=list(map(str, PROJECTION_COUNTS)))
        axes.set(xlabel="epsilon", title=name)
    panels[0].legend(title="projections")
    figure.savefig(path, dpi=120)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=5)
    seed_count = parser.parse_args().seeds
    for title, run_experiment in EXPERIMENTS.items():
        table = summarize_experiment(run_experiment, seed_count)
        text = table.to_string(float_format="{:.3f}".format, na_rep="", index_names=False)
        print(f"{title}\n{text}\n", flush=True)
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    figure_path = OUTPUT_DIRECTORY / "mondrian-curves.png"
    draw_retrieval_curves(figure_path)
    print(f"Wrote {figure_path}")


if __name__ == "__main__":
    main()
