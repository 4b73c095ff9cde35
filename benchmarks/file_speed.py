"""The `files` section of speed.py: a fit, an export and a table from sources that are slow to read.

It uses internal modules to count decoded chunks, and to give the baseline our reader and writer.
"""

import contextlib
import dataclasses
import math
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import dask
import numpy as np
from harness import print_header, print_row, time_call
from input_files import write_geotiff, write_ome_zarr, write_slide
from mirrored_image import MirroredImage
from speed_baselines import (
    CLUSTER_COUNT,
    fit_k_means,
    predict_lazily,
    sample_pixels_by_chunk,
    use_dask_threads,
)

import napari_pixelpeaks as pp
from napari_pixelpeaks.execution.map_reduce import map_pixels_to_dask
from napari_pixelpeaks.io.export import save_labels
from napari_pixelpeaks.io.readers.tiff_arrays import TiffArray
from napari_pixelpeaks.io.readers.zarr import ZarrArray
from napari_pixelpeaks.pipeline.loading import load_image
from napari_pixelpeaks.raster.windows import get_window_shape

_BASELINE_CHUNK_SIDE = 1024


class SourceCase(NamedTuple):
    """A kind of source, and the format to which its labels are exported."""

    title: str
    image_name: str
    side: int
    write_input: Callable | None
    """None for a dask array, which has no file."""
    input_suffix: str
    output_suffix: str


SOURCE_CASES = (
    SourceCase("Compressed GeoTIFF", "sentinel", 5120, write_geotiff, ".tif", ".tif"),
    SourceCase("OME-Zarr", "mibi", 4096, write_ome_zarr, ".ome.zarr", ".ome.zarr"),
    SourceCase("JPEG slide", "slide", 16_384, write_slide, ".tif", ".ome.tif"),
    SourceCase("Lazy dask array", "skin", 10_000, None, "", ".ome.tif"),
)


class ChannelsLastReader:
    """A 2-D `pp.Image` as the lazy (Y, X, C) array that the baselines take."""

    def __init__(self, image):
        self._image = image
        self.shape = (*image.grid_shape[2:], len(image.channels))

    def __getitem__(self, window):
        block = self._image.read_window((slice(0, 1), slice(0, 1), *window[:2]))
        return np.moveaxis(block.values[:, 0, 0], 0, -1)


def benchmark_sources(scale):
    print_header(
        "A fit, an export and a table. The baseline has our reader and writer, and makes no table",
        [
            "Source",
            "PixelPeaks, s",
            "Reads per chunk (at most 1.25)",
            "Multiple of the decoding time (at most 1.5)",
            "Speedup over k-means (at least 2)",
            "Extra reads for another cut and its export (0)",
            "Extra reads for a table by zones (0, except for means)",
        ],
    )
    for case in SOURCE_CASES:
        with tempfile.TemporaryDirectory() as directory:
            print_row(*measure_case(case, scale, Path(directory)))


def measure_case(case, scale, directory):
    """Return the table row of `case`, whose files are written to `directory`."""
    pixels = MirroredImage(case.image_name, round(case.side * scale))
    if case.write_input:
        source = directory / f"in{case.input_suffix}"
        case.write_input(source, pixels.to_numpy())
    else:
        source = pixels.to_dask()
    output_path = directory / f"out{case.output_suffix}"

    job_reads, *extra_reads = count_reads_per_chunk(source, output_path)
    seconds = time_call(partial(run_job, source, output_path), 2)
    with dask.config.set({"pixelpeaks.cache-size": 0}):
        image = load_image(source)
        decoding_seconds = time_decoding(image)
    baseline_pixels = ChannelsLastReader(image) if case.write_input else pixels
    baseline_seconds = time_k_means_export(baseline_pixels, source, output_path)

    title = f"{case.title}, {pixels.shape[0]:,}² × {pixels.shape[2]}"
    ratios = seconds / decoding_seconds, baseline_seconds / seconds
    return title, seconds, job_reads, *ratios, *extra_reads


def run_job(source, output_path):
    """Fit `source`, export its labels and compute its class table. Return the result."""
    result = pp.segment(source)
    result.save(output_path, overwrite=True)
    result.table()
    return result


def time_decoding(image):
    """Return the seconds of a pass that only reads every value: a lower bound for any job."""

    def read_tile(pixels, padded_window, window):
        return np.full(get_window_shape(window), pixels.values.max() > 0, np.uint8)

    labels = map_pixels_to_dask(image, read_tile, dtype=np.uint8, name="decode")
    return time_call(labels.max().compute, 2)


def time_k_means_export(pixels, source, output_path):
    """Return the seconds to fit k-means to `pixels` and export with the metadata of `source`."""
    template = pp.segment(source).with_classes(CLUSTER_COUNT).label_raster

    def fit_and_export():
        predict = fit_k_means(sample_pixels_by_chunk(pixels, _BASELINE_CHUNK_SIDE))
        labels = predict_lazily(pixels, predict, _BASELINE_CHUNK_SIDE)[None, None]
        with use_dask_threads():
            save_labels(dataclasses.replace(template, labels=labels), output_path, overwrite=True)

    return time_call(fit_and_export)


def count_reads_per_chunk(source, output_path):
    """Return the mean reads per chunk of the job, of another cut's export, and of a zonal table."""
    with record_decoded_sizes() as decoded_sizes:
        result = run_job(source, output_path)
        cumulative_sizes = [0, sum(decoded_sizes)]

        result.with_classes(2).save(output_path, overwrite=True)
        cumulative_sizes.append(sum(decoded_sizes))

        shape = result.labels.shape
        rows = np.arange(shape[0], dtype=np.uint16)[:, None]
        result.table(zones=np.broadcast_to(1 + rows // 512, shape))
        cumulative_sizes.append(sum(decoded_sizes))
    return (np.diff(cumulative_sizes) / math.prod(result.image.shape)).tolist()


@contextlib.contextmanager
def record_decoded_sizes():
    """Yield a list that receives the value count of each read, rounded up to whole chunks."""
    decoded_sizes = []

    def patch_reader(array_class, method_name):
        read_window = getattr(array_class, method_name)

        def read_and_record(array, window):
            chunk_shape = getattr(array, "chunks", (1, 1, 1))
            lengths = map(
                _compute_chunk_aligned_length, window, chunk_shape, array.shape, strict=False
            )
            decoded_sizes.append(math.prod(lengths))
            return read_window(array, window)

        return mock.patch.object(array_class, method_name, read_and_record)

    with (
        patch_reader(TiffArray, "read_window"),
        patch_reader(ZarrArray, "read_window"),
        patch_reader(MirroredImage, "__getitem__"),
    ):
        yield decoded_sizes


def _compute_chunk_aligned_length(span, chunk_size, axis_size):
    start = span.start // chunk_size * chunk_size
    stop = min(axis_size, math.ceil(span.stop / chunk_size) * chunk_size)
    return stop - start
