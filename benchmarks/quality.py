"""Compare matched IoU and ARI with the baselines, measure stability, and draw a contact sheet.

python benchmarks/quality.py [DIRECTORY] [--sets images generated] [--seeds 3] [--no-peers]
"""

import argparse
import itertools
import math
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from metrics import compute_ari, compute_matched_iou
from predictions import predict_both_cuts, predict_labels
from quality_baselines import AUTOMATIC_BASELINES, KNOWN_COUNT_BASELINES
from robustness import measure_stability
from scenes import generate_scenes, get_data_directory, load_real_scenes
from scipy import ndimage

OUTPUT_DIRECTORY = Path(__file__).parent / "output"
PIXELPEAKS_METHODS = ["PixelPeaks", "PixelPeaks, known count"]
MAX_SCORED_PIXEL_COUNT = 100_000
BASELINE_SAMPLE_PIXEL_COUNT = 20_000


def select_scored_pixels(scene):
    """Return the flat indices of the labeled pixels on which every method is scored."""
    labeled_indices = np.flatnonzero(scene.truth)
    return np.random.default_rng(0).permutation(labeled_indices)[:MAX_SCORED_PIXEL_COUNT]


def run_pixelpeaks(scene, seed):
    """Return the (method name, labels) of both cuts."""
    return zip(PIXELPEAKS_METHODS, predict_both_cuts(scene, seed), strict=True)


def run_baselines(scene, seed):
    """Yield the (method name, flat labels) of each baseline, on the raw and the blurred image.

    A baseline is fitted to a sample of all the valid pixels, but labels only the scored ones.
    """
    is_valid = np.isfinite(scene.image).all(axis=-1)
    raw_image = np.where(is_valid[..., None], scene.image, 0).astype(np.float32)
    # Normalized convolution, so that no-data pixels do not darken their neighbors.
    weights = ndimage.gaussian_filter(is_valid.astype(np.float32), 1, axes=(-2, -1))[..., None]
    blurred_image = ndimage.gaussian_filter(raw_image, 1, axes=(-3, -2)) / weights.clip(min=1e-6)
    scored_indices = select_scored_pixels(scene)
    shuffled_indices = np.random.default_rng(seed).permutation(np.flatnonzero(is_valid))
    sample_indices = shuffled_indices[:BASELINE_SAMPLE_PIXEL_COUNT]

    def scatter_labels(scored_labels):
        labels = np.zeros(is_valid.size, int)
        labels[scored_indices] = scored_labels
        return labels

    for variant, image in (("raw", raw_image), ("blurred", blurred_image)):
        points = image.reshape(is_valid.size, -1)
        for name, predict in KNOWN_COUNT_BASELINES.items():
            labels = predict(
                points[sample_indices], points[scored_indices], seed, scene.class_count
            )
            yield f"{name}, {variant}, known count", scatter_labels(labels)
        for name, predict in AUTOMATIC_BASELINES.items():
            labels = predict(points[sample_indices], points[scored_indices], seed)
            yield f"{name}, {variant}", scatter_labels(labels)


def score_methods(scenes, seed_count, runners):
    """Return a table with the IoU and ARI of each scene, seed and method of `runners`."""
    rows = []
    for scene in scenes:
        scored_indices = select_scored_pixels(scene)
        truth = scene.truth.ravel()[scored_indices]
        for seed, run_methods in itertools.product(range(seed_count), runners):
            for name, labels in run_methods(scene, seed):
                scored_labels = labels.ravel()[scored_indices]
                iou = compute_matched_iou(scored_labels, truth)
                rows.append((name, scene.name, iou, compute_ari(scored_labels, truth)))
    return pd.DataFrame(rows, columns=["method", "scene", "IoU", "ARI"])


def print_scores(runs):
    """Print each scene's IoU for PixelPeaks and the best baseline, then every method's means."""
    means = runs.groupby("method", sort=False)[["IoU", "ARI"]].mean()
    best_baselines = means["IoU"].drop(PIXELPEAKS_METHODS).nlargest(1).index
    scene_ious = runs.pivot_table("IoU", "scene", "method")[[*PIXELPEAKS_METHODS, *best_baselines]]
    print(f"{scene_ious.round(2).to_string()}\n\n{means.round(3)}", flush=True)


def print_stability(scenes):
    aris = pd.DataFrame([measure_stability(scene.image, predict_labels) for scene in scenes])
    print(f"\nStability {aris.values.mean():.3f}, {(aris.values < 0.8).mean():.1%} under 0.8")
    print(aris.mean().round(3).to_string(), flush=True)


def draw_contact_sheet(scenes, path):
    """Save four panels for each scene: its first plane, the truth and both cuts."""
    row_count = math.ceil(len(scenes) / 2)
    figure = Figure(figsize=(20, 2.6 * row_count), layout="constrained")
    axes_by_scene = figure.subplots(row_count, 8, squeeze=False).reshape(-1, 4)
    for scene, (image_axes, *label_axes) in zip(scenes, axes_by_scene, strict=False):
        plane_index = (0,) * (scene.truth.ndim - 2)
        image_axes.imshow(make_false_color_image(scene.image[plane_index]))
        image_axes.set_title(scene.name)
        label_panels = [("truth", scene.truth), *run_pixelpeaks(scene, 0)]
        for axes, (title, labels) in zip(label_axes, label_panels, strict=True):
            # tab20 has pairs of similar colors, so consecutive labels skip one.
            color_indices = np.ma.masked_equal(labels[plane_index].astype(int), 0) * 2 % 19
            axes.imshow(color_indices, cmap="tab20", vmin=0, vmax=19, interpolation="nearest")
            axes.set_title(title)
    for axes in axes_by_scene.flat:
        axes.set_axis_off()
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=70)


def make_false_color_image(image):
    """Return the first, middle and last channels of a (Y, X, C) image as RGB from 0 to 1."""
    channel_indices = np.linspace(0, image.shape[-1] - 1, 3).round().astype(int)
    rgb = np.nan_to_num(image[..., channel_indices].astype(float))
    return (rgb / np.percentile(rgb, 99.5, axis=(0, 1)).clip(1e-9)).clip(0, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", nargs="?", type=Path, help="default: $PIXELPEAKS_DATA/truth")
    parser.add_argument("--sets", nargs="+", default=["images", "generated"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--no-peers", action="store_true", help="skip the baselines")
    arguments = parser.parse_args()
    scene_sets = {
        "images": load_real_scenes(arguments.directory or get_data_directory() / "truth"),
        "generated": generate_scenes(),
    }
    runners = [run_pixelpeaks] if arguments.no_peers else [run_pixelpeaks, run_baselines]
    for name in arguments.sets:
        scenes = list(scene_sets[name])
        print(f"\n{name}: {len(scenes)} scenes, with {arguments.seeds} seeds")
        print_scores(score_methods(scenes, arguments.seeds, runners))
        print_stability(scenes)
        draw_contact_sheet(scenes, OUTPUT_DIRECTORY / f"quality-{name}.png")


if __name__ == "__main__":
    main()
