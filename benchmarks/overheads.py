"""Measure speeds that have no target: slower baselines, small jobs and thread scaling.

    python benchmarks/overheads.py [peers small threads] [--scale 0.25]

The slower baselines label only part of the image, and their time is extrapolated.
"""

import os
import tempfile
from functools import partial
from pathlib import Path

import dask
import dask.array as da
from harness import (
    PIXELPEAKS_COMMAND,
    measure_subprocess,
    print_header,
    print_row,
    run_sections,
    time_call,
)
from scenes import get_data_directory
from sklearn.cluster import DBSCAN
from sklearn.datasets import make_blobs
from speed import (
    IMAGE_SIDES,
    SMALL_GEOTIFF,
    allocate_labels,
    describe_image,
    make_image,
    segment_into,
)
from speed_baselines import (
    fit_faiss_k_means,
    fit_gaussian_mixture,
    fit_k_means,
    predict_lazily,
    sample_pixels,
    time_baseline,
    use_dask_threads,
)

import napari_pixelpeaks as pp


def benchmark_slower_baselines(scale):
    print_header(
        "In memory: the seconds of PixelPeaks, and its speedup over each baseline",
        ["Image", "PixelPeaks, s", "k-means, blurred", "faiss", "Gaussian mixture"],
    )
    for name, side in IMAGE_SIDES.items():
        image = make_image(name, side * scale)
        output = allocate_labels(image)
        seconds = time_call(partial(segment_into, image, output), 3)
        print_row(
            describe_image(name, image),
            seconds,
            time_baseline(image, output, fit_k_means, blur=True, pixel_budget=2 * 10**7) / seconds,
            time_baseline(image, output, fit_faiss_k_means, pixel_budget=5 * 10**7) / seconds,
            time_baseline(image, output, fit_gaussian_mixture, pixel_budget=1) / seconds,
        )


def benchmark_small_jobs(scale):
    """Time the jobs in which fixed costs dominate. `scale` has no effect."""
    print_header("Small jobs", ["Job", "Seconds", "Comparison"])
    benchmark_estimator()
    benchmark_small_images()
    benchmark_graph_construction()
    benchmark_startup()


def benchmark_estimator():
    points, _ = make_blobs(11_000, 30, centers=4, random_state=0)
    seconds = time_call(lambda: pp.ProjectionClustering(preset="paper").fit(points), 3)
    dbscan_seconds = time_call(lambda: DBSCAN(eps=8).fit(points), 3)
    comparison = f"DBSCAN takes {dbscan_seconds / seconds:.3g} times as long"
    print_row("11,000 points in 30 dimensions, paper preset", seconds, comparison)


def benchmark_small_images():
    for name in ("skin", "sentinel"):
        image = make_image(name, 512)
        seconds = time_call(partial(segment_into, image, allocate_labels(image)), 5)
        print_row(f"512² × {image.shape[2]}, warm", seconds, "")


def benchmark_graph_construction():
    model = pp.fit(make_image("skin", 512))
    images = {
        "the sample": pp.samples.huge((10**6, 10**6)),
        "a dask array": da.zeros((10**6, 10**6, 3), dtype="uint8", chunks=(4096, 4096, 3)),
    }
    for name, image in images.items():
        result = model.apply(image, as_is=True)
        seconds = time_call(partial(getattr, result, "labels"))
        print_row(f"Graph for a terapixel of {name}", seconds, "")


def benchmark_startup():
    help_seconds = min(
        measure_subprocess([*PIXELPEAKS_COMMAND, "--help"]).seconds for _ in range(3)
    )
    print_row("pixelpeaks --help", help_seconds, "")
    input_path = get_data_directory() / SMALL_GEOTIFF
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory, "out.tif")
        command = [*PIXELPEAKS_COMMAND, "segment", input_path, output_path, "--overwrite"]
        usage = measure_subprocess(command, env=os.environ | {"NUMBA_CACHE_DIR": directory})
    print_row("A small GeoTIFF by command line, empty kernel cache", usage.seconds, "")


def benchmark_thread_scaling(scale):
    print_header("Speedup of two threads over one", ["Image", "PixelPeaks", "k-means"])
    for name in ("slide", "skin"):
        image = make_image(name, IMAGE_SIDES[name] * scale)
        output = allocate_labels(image)
        predict = fit_k_means(sample_pixels(image))
        seconds, k_means_seconds = {}, {}
        for worker_count in (1, 2):
            with dask.config.set(num_workers=worker_count):
                seconds[worker_count] = time_call(partial(segment_into, image, output), 2)
            with use_dask_threads(worker_count):
                labels = predict_lazily(image[:4096], predict, 512)
                k_means_seconds[worker_count] = time_call(labels.compute)
        print_row(name, seconds[1] / seconds[2], k_means_seconds[1] / k_means_seconds[2])


SECTIONS = {
    "peers": benchmark_slower_baselines,
    "small": benchmark_small_jobs,
    "threads": benchmark_thread_scaling,
}

if __name__ == "__main__":
    run_sections(__doc__, SECTIONS)
