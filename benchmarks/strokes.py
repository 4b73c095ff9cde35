"""Compare the mean IoU from a few strokes per class with that of two random forests.

python benchmarks/strokes.py [--no-peers] [--seeds 3] [--speed]

Each ``make_*_predictor`` returns ``predict(strokes, scored_mask)``, which trains on the nonzero
pixels of `strokes` and returns the labels of the pixels in `scored_mask`.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import psutil
from harness import print_header, print_row
from metrics import compute_mean_iou
from mirrored_image import MirroredImage, load_source_image
from scenes import get_data_directory, get_middle_slice, load_real_scenes
from skimage.feature import multiscale_basic_features
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier

import napari_pixelpeaks as pp

STROKE_COUNTS = (1, 3, 10)
SCORED_PIXEL_COUNT = 20_000
_MAX_FILTERED_CHANNEL_COUNT = 8
_POLL_INTERVAL_SECONDS = 0.01


def draw_strokes(truth, strokes_per_class, rng):
    """Return a uint8 image of random straight strokes, each clipped to its class in `truth`.

    A stroke is 2 pixels wide, and its length is a 25th of the shorter side of the image.
    """
    strokes = np.zeros(truth.shape, np.uint8)
    length = max(4, min(truth.shape) / 25)
    radius = int(length)
    offsets = np.argwhere(np.ones((2 * radius + 1, 2 * radius + 1))) - radius
    for code in np.unique(truth[truth > 0]):
        for center in rng.choice(np.argwhere(truth == code), strokes_per_class):
            angle = rng.uniform(0, np.pi)
            axial_distances = np.abs(offsets @ [np.sin(angle), np.cos(angle)])
            normal_distances = np.abs(offsets @ [np.cos(angle), -np.sin(angle)])
            coordinates = (
                center + offsets[(axial_distances <= length / 2) & (normal_distances <= 1)]
            )
            is_in_bounds = ((coordinates >= 0) & (coordinates < truth.shape)).all(axis=1)
            y, x = coordinates[is_in_bounds].T
            strokes[y, x] = np.where(truth[y, x] == code, code, strokes[y, x])
    return strokes


def make_pixelpeaks_predictor(image):
    """Refit the previous result for each set of strokes, as the widget does."""
    result = pp.segment(image, channel_axis=-1)

    def predict_labels(strokes, scored_mask):
        nonlocal result
        result = result.refit(examples=strokes)
        return result.labels.compute()[scored_mask]

    return predict_labels


def make_forest_predictor(features):
    """Train a random forest on the (Y, X, F) `features`."""

    def predict_labels(strokes, scored_mask):
        forest = RandomForestClassifier(100, random_state=0, n_jobs=-1)
        is_annotated = strokes > 0
        forest.fit(features[is_annotated], strokes[is_annotated])
        return forest.predict(features[scored_mask])

    return predict_labels


def make_value_forest_predictor(image):
    """Train a forest on the pixel values, as GIS tools do."""
    return make_forest_predictor(np.nan_to_num(image))


def make_filter_forest_predictor(image):
    """Train a forest on a multiscale filter bank, as ilastik does. PCA limits the channel count."""
    image = np.nan_to_num(image.astype(np.float32))
    height, width, channel_count = image.shape
    if channel_count > _MAX_FILTERED_CHANNEL_COUNT:
        pca = PCA(_MAX_FILTERED_CHANNEL_COUNT, random_state=0)
        image = pca.fit_transform(image.reshape(-1, channel_count)).reshape(height, width, -1)
    return make_forest_predictor(multiscale_basic_features(image, channel_axis=-1))


BASELINES = {
    "Random forest on pixel values": make_value_forest_predictor,
    "Random forest on filters": make_filter_forest_predictor,
}


def score_scene(scene, make_predictor, seed_count):
    """Return the mean IoU for each of `STROKE_COUNTS`, on a sample of unannotated pixels."""
    truth = get_middle_slice(scene.truth[..., None])[..., 0]
    predict = make_predictor(get_middle_slice(scene.image))
    ious = np.empty((seed_count, len(STROKE_COUNTS)))
    for seed in range(seed_count):
        for column, stroke_count in enumerate(STROKE_COUNTS):
            rng = np.random.default_rng([seed, stroke_count])
            strokes = draw_strokes(truth, stroke_count, rng)
            scored_mask = (truth > 0) & (strokes == 0)
            scored_mask &= rng.random(truth.shape) < SCORED_PIXEL_COUNT / scored_mask.sum()
            ious[seed, column] = compute_mean_iou(predict(strokes, scored_mask), truth[scored_mask])
    return ious.mean(axis=0)


def benchmark_quality(methods, seed_count):
    scenes = list(load_real_scenes(get_data_directory() / "truth"))
    print_header("Mean IoU", ["Strokes per class", *STROKE_COUNTS])
    for name, make_predictor in methods.items():
        ious = [score_scene(scene, make_predictor, seed_count) for scene in scenes]
        print_row(name, *np.mean(ious, axis=0), float_format=".3f")


def benchmark_speed(side=12_250, crop_side=1024):
    """Time strokes to labels on a 150-megapixel slide. The forest is timed on a crop of it."""
    image = MirroredImage("skin", side).to_numpy()
    crop = image[:crop_side, :crop_side]
    truth = pp.segment(crop, context=24, n_classes=3).labels.compute()
    crop_strokes = draw_strokes(truth, 3, np.random.default_rng(0))
    # Real strokes lie all over a slide. The image is periodic, so copies of them stay correct.
    period = 2 * np.array(load_source_image("skin").shape[:2])
    strokes = np.zeros(image.shape[:2], np.uint8)
    for top, left in ((0, 0), period * 2, period * 4):
        strokes[top : top + crop_side, left : left + crop_side] = crop_strokes

    start_time = time.perf_counter()
    make_forest_predictor(multiscale_basic_features(crop, channel_axis=-1))(crop_strokes, truth > 0)
    forest_rate = crop_side**2 / 1e6 / (time.perf_counter() - start_time)

    process = psutil.Process()
    initial_bytes = peak_bytes = process.memory_info().rss
    start_time = time.perf_counter()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(lambda: pp.segment(image, examples=strokes).labels.compute())
        while wait([future], _POLL_INTERVAL_SECONDS).not_done:
            peak_bytes = max(peak_bytes, process.memory_info().rss)
    rate = future.result().size / 1e6 / (time.perf_counter() - start_time)
    print(f"{rate:.0f} against {forest_rate:.2f} Mpx/s: {rate / forest_rate:.0f} times as fast")
    print(f"{(peak_bytes - initial_bytes) / 1e9:.2f} GB beyond the image")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--no-peers", action="store_true", help="skip the baselines")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--speed", action="store_true", help="measure speed instead of quality")
    arguments = parser.parse_args()
    if arguments.speed:
        benchmark_speed()
    else:
        baselines = {} if arguments.no_peers else BASELINES
        benchmark_quality({"PixelPeaks": make_pixelpeaks_predictor} | baselines, arguments.seeds)


if __name__ == "__main__":
    main()
