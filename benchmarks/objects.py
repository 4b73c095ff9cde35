"""Measure the time and peak memory of cleanup and object labeling. Sizes are in megapixels.

    python benchmarks/objects.py --mask 400 --clean 100 1000 --speckle 25 --split 25

Each case runs in a separate process, after a small run that compiles the kernels.
"""

import argparse
import math
import multiprocessing
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import dask
import dask.array as da
import numpy as np
import psutil
from scipy import ndimage

from napari_pixelpeaks.morphology.cleanup import clean_labels
from napari_pixelpeaks.morphology.components import find_connected_components
from napari_pixelpeaks.morphology.instance_split import split_touching_objects
from napari_pixelpeaks.raster.geometry import Geometry

BLOCK_SIDE = 2048
BLOCK_SHAPE = (BLOCK_SIDE, BLOCK_SIDE)
CLASS_COUNT = 6
_POLL_INTERVAL_SECONDS = 0.01


class Measurement(NamedTuple):
    """The cost of one operation."""

    seconds: float
    cpu_seconds: float
    peak_bytes: int
    summary: str | None
    """The operation's return value, such as its object count."""


def generate_periodic_field(rng):
    """Return a smooth field of unit variance. It is periodic, so that its tiles have no seam."""
    field = ndimage.gaussian_filter(rng.standard_normal(BLOCK_SHAPE, np.float32), 8, mode="wrap")
    return field / field.std()


def generate_mask(rng):
    return generate_periodic_field(rng) > 0.5


def generate_class_map(rng):
    """Return classes of equal area with noisy boundaries: about one region per 30 pixels."""
    field = generate_periodic_field(rng) + 0.1 * rng.standard_normal(BLOCK_SHAPE, np.float32)
    return 1 + np.digitize(field, np.quantile(field, np.arange(1, CLASS_COUNT) / CLASS_COUNT))


def generate_speckle(rng):
    return rng.integers(1, CLASS_COUNT + 1, BLOCK_SHAPE)


def tile_block(block, side):
    """Return a (1, 1, side, side) dask array in which every chunk is a copy of `block`."""

    def copy_block(block_info):
        *_, height, width = block_info[None]["chunk-shape"]
        return block[None, None, :height, :width].copy()

    chunks = da.core.normalize_chunks(BLOCK_SIDE, (1, 1, side, side))
    return da.map_blocks(copy_block, chunks=chunks, meta=np.empty((0,) * 4, block.dtype))


def label_objects(labels):
    return f"{find_connected_components(labels, None, 1).labels.max().compute():,} objects"


def label_with_dask_image(labels):
    from dask_image.ndmeasure import label  # Kept out of the peak memory of the other cases.

    object_labels, _ = label(labels[0, 0])
    return f"{object_labels.max().compute():,} objects"


def split_objects(labels):
    return f"{len(split_touching_objects(labels, [1], (24, 24, 24)).classes):,} objects"


def smooth_and_sieve(labels):
    clean_labels(labels, Geometry(), majority=1, min_size=50)


def sieve_regions(labels):
    clean_labels(labels, Geometry(), min_size=50)


def measure_operation(operation, generate_block, megapixels, thread_count):
    """Return the `Measurement` of `operation` on tiles of a generated block, in this process."""
    dask.config.set(num_workers=thread_count)
    block = generate_block(np.random.default_rng(0)).astype(np.uint8)
    operation(tile_block(block, 256).rechunk(128))  # Compiles the kernels.
    labels = tile_block(block, round(math.sqrt(megapixels * 1e6)))
    resident_sizes = []
    finished = threading.Event()

    def poll_memory():
        while not finished.wait(_POLL_INTERVAL_SECONDS):
            resident_sizes.append(psutil.Process().memory_info().rss)

    threading.Thread(target=poll_memory, daemon=True).start()
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    summary = operation(labels)
    finished.set()
    seconds, cpu_seconds = time.perf_counter() - start_time, time.process_time() - start_cpu_time
    return Measurement(seconds, cpu_seconds, max(resident_sizes), summary)


def benchmark_operation(operation, generate_block, megapixels, thread_count):
    """Run `measure_operation` in a new process, print its row, and return its seconds."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        future = pool.submit(measure_operation, operation, generate_block, megapixels, thread_count)
        seconds, cpu_seconds, peak_bytes, summary = future.result()
    pattern_name = generate_block.__name__.removeprefix("generate_")
    print(
        f"{operation.__name__:<22}{pattern_name:<10}{megapixels:>6g} Mpx {seconds:>7.1f} s "
        f"{cpu_seconds:>7.1f} CPU s {peak_bytes / 1e9:>6.2f} GB  {summary or ''}",
        flush=True,
    )
    return seconds


def benchmark_small_frames():
    """Print the CPU time of 1,000 frames of 16 × 16, relative to the same pixels as a volume."""
    block = generate_class_map(np.random.default_rng(0)).astype(np.uint8)
    planes = block[:125].reshape(1000, 16, 16)
    frames, volume = da.from_array(planes[:, None]), da.from_array(planes[None])

    def measure_cpu_seconds(operation, labels):
        start_time = time.process_time()
        operation(labels)
        return time.process_time() - start_time

    for operation in (smooth_and_sieve, label_objects):
        operation(frames)  # Compiles the kernels.
        ratio = measure_cpu_seconds(operation, frames) / measure_cpu_seconds(operation, volume)
        print(f"{operation.__name__}: frames take {ratio:.1f} times as long")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mask", type=float, nargs="*", default=[400])
    parser.add_argument("--clean", type=float, nargs="*", default=[100, 1000])
    parser.add_argument("--speckle", type=float, nargs="*", default=[25])
    parser.add_argument("--split", type=float, nargs="*", default=[25])
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()

    def run_case(operation, generate_block, megapixels):
        return benchmark_operation(operation, generate_block, megapixels, arguments.threads)

    for megapixels in arguments.mask:
        seconds = run_case(label_objects, generate_mask, megapixels)
        baseline_seconds = run_case(label_with_dask_image, generate_mask, megapixels)
        print(f"label_objects: {baseline_seconds / seconds:.1f} times as fast as dask-image")
    for megapixels in arguments.clean:
        run_case(smooth_and_sieve, generate_class_map, megapixels)
    for megapixels in arguments.clean[:1]:
        run_case(sieve_regions, generate_class_map, megapixels)
    for megapixels in arguments.speckle:
        run_case(sieve_regions, generate_speckle, megapixels)
        run_case(label_objects, generate_speckle, megapixels)
    for megapixels in arguments.split:
        run_case(split_objects, generate_mask, megapixels)
    benchmark_small_frames()


if __name__ == "__main__":
    main()
