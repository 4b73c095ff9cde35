"""Measure the peak memory of a fit, an export and a table, each job in a separate process.

python benchmarks/memory.py [dask all array strips] [--scale 0.25]
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import tifffile
from harness import (
    PIXELPEAKS_COMMAND,
    measure_subprocess,
    print_header,
    print_row,
    run_sections,
    time_call,
)
from mirrored_image import MirroredImage

import napari_pixelpeaks as pp

IMAGE_SIDES = (20_000, 63_246)
"""0.4 and 4 gigapixels."""
WARM_UP_SIDE = 4200
STRIPED_TIFF_SIDE = 36_600


def run_job(side, use_dask, fit_pixels):
    """Fit a generated image, export its labels and compute its class table."""
    image = MirroredImage("skin", side)
    result = pp.segment(image.to_dask() if use_dask else image, fit_pixels=fit_pixels)
    with tempfile.TemporaryDirectory() as directory:
        result.save(Path(directory, "labels.ome.tif"))
    result.table()


def benchmark_growth(scale, *, title, use_dask, fit_pixels):
    """Print the time and peak memory of `run_job` at each of `IMAGE_SIDES`."""

    def build_command(side):
        script = f"import memory; memory.run_job({side}, {use_dask}, {fit_pixels!r})"
        return [sys.executable, "-c", script]

    directory = Path(__file__).parent
    subprocess.run(build_command(WARM_UP_SIDE), cwd=directory, check=True)  # Compiles the kernels.
    print_header(
        f"{title}. Target: growth within 25%, and under 1 GB",
        ["Gigapixels", "Seconds", "GB", "Growth"],
    )
    peaks = []
    for unscaled_side in IMAGE_SIDES:
        side = round(unscaled_side * scale)
        seconds, peak_gigabytes = measure_subprocess(build_command(side), cwd=directory)
        peaks.append(peak_gigabytes)
        print_row(side**2 / 1e9, seconds, peak_gigabytes, f"{peak_gigabytes / peaks[0] - 1:.0%}")


def write_striped_tiff(path, image):
    """Write a `MirroredImage` as an uncompressed BigTIFF with 8 rows in each strip."""
    memory_map = tifffile.memmap(
        path, shape=image.shape, dtype=image.dtype, bigtiff=True, photometric="rgb", rowsperstrip=8
    )
    image.copy_into(memory_map)
    memory_map.flush()


def benchmark_striped_tiff(scale):
    print_header("A TIFF in strips", ["Job", "Seconds", "GB"])
    with tempfile.TemporaryDirectory() as directory:
        input_path, output_path = Path(directory, "strips.tif"), Path(directory, "labels.ome.tif")
        write_striped_tiff(input_path, MirroredImage("skin", round(STRIPED_TIFF_SIDE * scale)))
        open_seconds = time_call(partial(pp.open_image, input_path))
        print_row(f"Opening {input_path.stat().st_size / 1e9:.1f} GB", open_seconds, "")
        usage = measure_subprocess([*PIXELPEAKS_COMMAND, "segment", input_path, output_path])
        print_row("pixelpeaks segment", usage.seconds, usage.peak_gigabytes)


SECTIONS = {
    "dask": partial(
        benchmark_growth, title="A dask array of 1000² chunks", use_dask=True, fit_pixels="auto"
    ),
    "all": partial(
        benchmark_growth, title="A dask array, fit on every pixel", use_dask=True, fit_pixels="all"
    ),
    "array": partial(
        benchmark_growth, title="A lazy array, fit on every pixel", use_dask=False, fit_pixels="all"
    ),
    "strips": benchmark_striped_tiff,
}

if __name__ == "__main__":
    run_sections(__doc__, SECTIONS)
