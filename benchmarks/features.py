"""Time each option, output and file format on a small and a large image.

    python benchmarks/features.py

Each timing includes the fit. The last row is k-means on a sample of the unmodified image.
"""

import tempfile
from collections import defaultdict
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from harness import PIXELPEAKS_COMMAND, measure_subprocess, print_header, print_row, time_call
from input_files import write_geotiff, write_ome_zarr, write_slide
from speed import allocate_labels, make_image
from speed_baselines import fit_k_means, time_baseline

import napari_pixelpeaks as pp

REPEAT_COUNT_BY_SIDE = {512: 2, 4096: 1}
INPUT_FORMATS = (
    ("GeoTIFF", write_geotiff, "geotiff.tif"),
    ("OME-Zarr", write_ome_zarr, "image.zarr"),
    ("JPEG slide", write_slide, "slide.tif"),
)
OPTION_SETS = (
    {},
    {"denoise": "off"},
    {"nodata": 0},
    {"transform": "log"},
    {"sigma": 2},
    {"sigma": 8},
    {"texture": 4},
    {"normalize_brightness": True},
    {"position_weight": 1},
    {"block": 4},
    {"preset": "paper"},
)


def compute_labels(image, **options):
    pp.segment(image, **options).labels.compute()


def export_labels(input_path, output_path):
    pp.segment(input_path).save(output_path, overwrite=True)


def iter_array_jobs(image):
    """Yield the name and the function of each job on an RGB `image` in memory."""
    side = len(image)
    for options in OPTION_SETS:
        name = ", ".join(f"{option}={value!r}" for option, value in options.items())
        yield name or "Default", partial(compute_labels, image, **options)
    yield "A mask", partial(compute_labels, image, mask=image[..., 0] > 100)
    yield (
        "Channels first",
        partial(compute_labels, np.moveaxis(image, -1, 0).copy(), channel_axis=0),
    )
    yield "float32", partial(compute_labels, image.astype(np.float32), channel_axis=-1)
    yield "3-D", partial(compute_labels, image.reshape(16, -1, side // 4, 3), channel_axis=-1)
    yield (
        "200 bands, a sixteenth of the pixels",
        partial(compute_labels, make_image("aviris200", side // 4), channel_axis=-1),
    )
    yield (
        "The estimator, one row per pixel",
        partial(pp.ProjectionClustering().fit_predict, image.reshape(-1, 3)),
    )
    yield "Confidence", lambda: pp.segment(image).confidence.compute()
    yield "The class table", lambda: pp.segment(image).table()
    yield "Cleanup", lambda: pp.segment(image).cleaned(majority=1, min_size=50).labels.compute()
    yield "Objects and their table", lambda: pp.segment(image).objects().table()


def iter_file_jobs(image, directory):
    """Write `image` to `directory`, and yield the name and the function of each job on a file."""
    for name, write_input, file_name in INPUT_FORMATS:
        write_input(directory / file_name, image)
        yield f"Reading: {name}", partial(compute_labels, directory / file_name)
    geotiff_path = directory / "geotiff.tif"
    for suffix in (".tif", ".ome.tif", ".ome.zarr", ".png"):
        output_path = directory / f"out{suffix}"
        yield f"GeoTIFF to {suffix}", partial(export_labels, geotiff_path, output_path)
    command = [*PIXELPEAKS_COMMAND, "segment", geotiff_path, directory / "out.tif", "--overwrite"]
    yield "GeoTIFF to .tif by command line", partial(measure_subprocess, command)


def main():
    seconds_by_job = defaultdict(list)
    for side, repeat_count in REPEAT_COUNT_BY_SIDE.items():
        image = make_image("skin", side)
        with tempfile.TemporaryDirectory() as directory:
            jobs = chain(iter_array_jobs(image), iter_file_jobs(image, Path(directory)))
            for name, job in jobs:
                seconds_by_job[name].append(time_call(job, repeat_count))
        seconds_by_job["k-means"].append(time_baseline(image, allocate_labels(image), fit_k_means))
    print_header("Seconds", ["Job", *(f"{side:,}²" for side in REPEAT_COUNT_BY_SIDE)])
    for name, seconds in seconds_by_job.items():
        print_row(name, *seconds)


if __name__ == "__main__":
    main()
