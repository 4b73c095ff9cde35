"""Measure the speed targets, each as a ratio of two timings in the same run.

    python benchmarks/speed.py [files memory all context filters frames command] [--scale 0.25]

The baseline is k-means on a sample, with the chunk size and threading that are fastest on a crop.
Every section except `files` uses only the public API, so it can also time another release.
"""

import json
import tempfile
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
from harness import (
    PIXELPEAKS_COMMAND,
    measure_subprocess,
    print_header,
    print_row,
    run_sections,
    time_call,
)
from mirrored_image import MirroredImage
from scenes import get_data_directory
from speed_baselines import CHUNK_SIDES, fit_k_means, fit_mini_batch_k_means, time_baseline

import napari_pixelpeaks as pp

IMAGE_SIDES = {"slide": 16_000, "skin": 16_000, "sentinel": 5490, "aviris": 4000, "mibi": 4000}
FULL_FIT_IMAGE_SIDES = {"slide": 6000, "skin": 6000, "sentinel": 3000, "aviris": 2000}
CONTEXT_RADII = (4, 8, 24, 64, 256, 1024)
FILTER_OPTIONS = (("sigma", 2), ("sigma", 8), ("texture", 4))
SMALL_GEOTIFF = "images/landsat7_bahamas_RGB.byte.tif"


def make_image(name, side):
    return MirroredImage(name, round(side)).to_numpy()


def allocate_labels(image):
    """Return an output array whose pages are already mapped, so that no timing includes that."""
    return np.ones(image.shape[:2], np.uint8)


def describe_image(name, image):
    return f"{name}, {len(image):,}² × {image.shape[2]} {image.dtype}"


def segment_into(image, output, **options):
    """Fit `image`, and store every label in `output`."""
    da.store(pp.segment(image, channel_axis=-1, **options).labels, output, lock=False)


def segment_and_discard(image, **options):
    """Fit `image` and compute every label, without storing any."""
    pp.segment(image, **options).labels.max().compute()


def is_denoised(image):
    """Return whether the default fit denoises `image`, according to its model file."""
    with tempfile.TemporaryDirectory() as directory:
        path = pp.fit(image, channel_axis=-1).save(Path(directory, "model.json"))
        return bool(json.loads(path.read_text(encoding="utf-8"))["model"]["space"]["noise"])


def benchmark_files(scale):
    # Imported here because it depends on internal modules, which the other sections must not.
    from file_speed import benchmark_sources

    benchmark_sources(scale)


def benchmark_in_memory(scale):
    print_header(
        "In memory, a fit and every label",
        ["Image", "Denoised", "PixelPeaks, s", "Speedup over k-means", "Target"],
    )
    for name, side in IMAGE_SIDES.items():
        image = make_image(name, side * scale)
        output = allocate_labels(image)
        denoised_text = "yes" if is_denoised(image) else "no"
        seconds = time_call(partial(segment_into, image, output), 3)
        speedup = time_baseline(image, output, fit_k_means) / seconds
        target = 4 if image.shape[2] == 3 else 3
        print_row(describe_image(name, image), denoised_text, seconds, speedup, target)


def benchmark_full_fit(scale):
    print_header(
        'fit_pixels="all"', ["Image", "PixelPeaks, s", "Speedup over MiniBatchKMeans (at least 3)"]
    )
    for name, side in FULL_FIT_IMAGE_SIDES.items():
        image = make_image(name, side * scale)
        output = allocate_labels(image)
        baseline_seconds = time_mini_batch_k_means(image, output)
        segment_into(image[:1024, :1024], output[:1024, :1024], fit_pixels="all")  # JIT warm-up.
        seconds = time_call(partial(segment_into, image, output, fit_pixels="all"))
        print_row(describe_image(name, image), seconds, baseline_seconds / seconds)


def time_mini_batch_k_means(image, output):
    """Return the seconds to fit and label every pixel, at the fastest batch size on a crop."""
    fit_crop = partial(fit_mini_batch_k_means, image[:2048, :2048])
    batch_side = min(CHUNK_SIDES, key=lambda side: time_call(partial(fit_crop, side)))
    fit_seconds = time_call(partial(fit_mini_batch_k_means, image, batch_side))
    predict = fit_crop(batch_side)
    return fit_seconds + time_baseline(image, output, fit=lambda sample: predict)


def benchmark_filters(scale):
    image = make_image("skin", 8000 * scale)
    output = allocate_labels(image)
    print_header(
        describe_image("skin", image),
        ["Option", "Seconds", "Fraction of the default's speed (at least 1/2)"],
    )
    default_seconds = time_call(partial(segment_into, image, output), 3)
    for name, value in FILTER_OPTIONS:
        seconds = time_call(partial(segment_into, image, output, **{name: value}), 2)
        print_row(f"{name}={value}", seconds, default_seconds / seconds)


def benchmark_context(scale):
    """Time the two kinds of fit that use neighborhood features: `context` and `examples`."""
    benchmark_context_radii(scale)
    benchmark_examples(scale)


def benchmark_context_radii(scale):
    skin = make_image("skin", 8000 * scale)
    volume_side = min(256, int(len(skin) ** (2 / 3)))
    volume = skin[..., 0].ravel()[: volume_side**3].reshape((volume_side,) * 3)
    frames = skin[: len(skin) // 64 * 64, :64].reshape(-1, 64, 64, 3)
    cases = {
        "Skin": (skin, {"axes": "YXC"}),
        "Sentinel-2": (make_image("sentinel", 5490 * scale), {"axes": "YXC"}),
        "Volume": (volume, {"axes": "ZYX"}),
        "Volume, 4:1": (volume, {"axes": "ZYX", "spacing": (4, 1, 1)}),
        "Frames": (np.tile(frames, (16, 1, 1, 1)), {"axes": "TYXC"}),
    }
    print_header(
        "A fit and every label with a context, as a fraction of the default's speed (at least 1/3)",
        ["Image", "Default, s", *(f"context={radius}" for radius in CONTEXT_RADII)],
    )
    for name, (image, options) in cases.items():
        segment = partial(segment_and_discard, image, **options)
        default_seconds = time_call(partial(segment, context=0), 2)
        relative_speeds = [
            default_seconds / time_call(partial(segment, context=radius), 2)
            for radius in CONTEXT_RADII
        ]
        shape_text = " × ".join(f"{size:,}" for size in image.shape)
        print_row(f"{name}, {shape_text}", default_seconds, *relative_speeds)


def benchmark_examples(scale):
    image = make_image("skin", 12_250 * scale)
    strokes = allocate_labels(image)
    strokes.fill(0)
    spacing = len(image) // 7
    for stroke_index in range(1, 7):
        offset = stroke_index * spacing
        strokes[offset, offset : offset + spacing // 8] = 1 + stroke_index % 3
    print_header(
        "From six strokes to every label", ["Image", "Seconds", "Megapixels/s (at least 50)"]
    )
    seconds = time_call(partial(segment_and_discard, image, examples=strokes), 2)
    print_row(describe_image("skin", image), seconds, strokes.size / seconds / 1e6)


def benchmark_small_frames(scale):
    """Compare the cleanup of many small frames with that of a volume. `scale` has no effect."""
    print_header(
        "Cleanup of 1,000 planes of 16 × 16",
        ["As frames, s", "As a volume, s", "Ratio (at most 3)"],
    )
    planes = MirroredImage("skin", 16_000)[0:16_000, 0:16, :].reshape(1000, 16, 16, 3)
    results = [pp.segment(planes, axes=axes) for axes in ("TYXC", "ZYXC")]
    frames_seconds, volume_seconds = (
        time_call(partial(result.cleaned, majority=1, min_size=8), 3) for result in results
    )
    print_row(frames_seconds, volume_seconds, frames_seconds / volume_seconds)


def benchmark_command_line(scale):
    """Time `pixelpeaks segment`, including start-up. `scale` has no effect."""
    print_header("A small GeoTIFF by command line, kernels cached", ["Seconds (at most 1.5)"])
    input_path = get_data_directory() / SMALL_GEOTIFF
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory, "out.tif")
        command = [*PIXELPEAKS_COMMAND, "segment", input_path, output_path, "--overwrite"]
        print_row(min(measure_subprocess(command).seconds for _ in range(4)))


SECTIONS = {
    "files": benchmark_files,
    "memory": benchmark_in_memory,
    "all": benchmark_full_fit,
    "context": benchmark_context,
    "filters": benchmark_filters,
    "frames": benchmark_small_frames,
    "command": benchmark_command_line,
}

if __name__ == "__main__":
    run_sections(__doc__, SECTIONS)
