"""Measure how the CPU time and peak memory of end-to-end jobs grow from 4 to 40 megapixels.

    python benchmarks/jobs.py [--scale 0.25]

Each job reads files and runs in a separate process. Only the public API is used.
"""

import itertools
import math
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyogrio.raw
import rasterio
import shapely
from harness import measure_subprocess, print_header, print_row, run_sections
from mirrored_image import MirroredImage

import napari_pixelpeaks as pp

_PIXEL_COUNTS = (4e6, 40e6)
_CRS = "EPSG:32633"
"""Pixels are 1 m wide, so lengths in pixels and in map units are equal."""
_ZONE_SIDE_PIXELS = 50
_CLOUD_SIDE_PIXELS = 90
_WRITE_WINDOW_SIDE_PIXELS = 1024
_CPU_SECONDS_FILE_NAME = "cpu_seconds.txt"


def write_raster(path, side, read_window, left=0):
    """Write a square, compressed GeoTIFF whose western edge is at the easting `left`.

    ``read_window(rows, columns)`` takes two slices and returns their (Y, X, C) values.
    """
    first_pixel = read_window(slice(0, 1), slice(0, 1))
    spans = [
        slice(start, min(start + _WRITE_WINDOW_SIDE_PIXELS, side))
        for start in range(0, side, _WRITE_WINDOW_SIDE_PIXELS)
    ]
    with rasterio.open(
        path,
        "w",
        driver="GTiff",
        width=side,
        height=side,
        count=first_pixel.shape[-1],
        dtype=first_pixel.dtype,
        crs=_CRS,
        transform=rasterio.Affine(1, 0, left, 0, -1, side),
        tiled=True,
        compress="zstd",
        zstd_level=1,
    ) as dataset:
        for rows, columns in itertools.product(spans, spans):
            window = rasterio.windows.Window.from_slices(rows, columns)
            dataset.write(np.moveaxis(read_window(rows, columns), -1, 0), window=window)


def write_shapes(path, shapes):
    """Write a vector file whose "cover" field cycles through the classes 1 to 4."""
    cover_codes = np.arange(len(shapes)) % 4 + 1
    geometries = shapely.to_wkb(shapes)
    pyogrio.raw.write(
        path, geometries, [cover_codes], ["cover"], geometry_type=shapes[0].geom_type, crs=_CRS
    )


def compute_square_ids(rows, columns, square_side):
    """Return a (Y, X, 1) window of a grid of squares, each with a distinct positive id."""
    y, x = np.ogrid[rows, columns]
    return (1 + y // square_side * 1001 + x // square_side).astype(np.uint32)[..., None]


def write_inputs(directory, side):
    """Write the files that the jobs read. Clouds, zones and points have a constant density."""
    image = MirroredImage("sentinel", side)

    def read_scene(rows, columns, x_offset=0):
        """Return four spectral bands and a cloud flag."""
        bands = image[rows, columns.start + x_offset : columns.stop + x_offset, 1:5]
        is_cloud = compute_square_ids(rows, columns, _CLOUD_SIDE_PIXELS) % 10 == 0
        return np.dstack([bands, is_cloud])

    def read_scene_with_gaps(rows, columns):
        is_missing = compute_square_ids(rows, columns, _CLOUD_SIDE_PIXELS) % 5 == np.arange(4)
        return np.where(is_missing, np.float32("nan"), read_scene(rows, columns)[..., :4])

    east_offset = side * 3 // 4
    read_east_scene = partial(read_scene, x_offset=east_offset)
    read_zones = partial(compute_square_ids, square_side=_ZONE_SIDE_PIXELS)
    write_raster(directory / "scene.tif", side, read_scene)
    write_raster(directory / "east.tif", side, read_east_scene, left=east_offset)
    write_raster(directory / "cloudy.tif", side, read_scene_with_gaps)
    write_raster(directory / "zones.tif", side, read_zones)

    zone_corners = np.mgrid[:side:_ZONE_SIDE_PIXELS, :side:_ZONE_SIDE_PIXELS].reshape(2, -1).T
    zone_centers = shapely.points(zone_corners + _ZONE_SIDE_PIXELS / 2)
    parcels = shapely.buffer(zone_centers, _ZONE_SIDE_PIXELS * 0.45, quad_segs=2)
    write_shapes(directory / "points.gpkg", zone_centers)
    write_shapes(directory / "parcels.gpkg", parcels)
    write_shapes(directory / "area.gpkg", [shapely.Point(side / 2, side / 2).buffer(side * 0.45)])


def segment_scene(directory):
    return pp.segment(directory / "scene.tif", channels=[0, 1, 2, 3], n_classes=4)


def run_clip(directory):
    masks = [directory / "area.gpkg", pp.Mask("b5", values=[0])]
    channels = [0, 1, "index = (b4 - b3) / (b4 + b3)"]
    result = pp.segment(directory / "scene.tif", mask=masks, crop=True, channels=channels)
    result.save(directory / "clip.tif")


def run_accuracy(directory):
    segment_scene(directory).accuracy(directory / "points.gpkg", "cover")


def run_imputation(directory):
    pp.segment(directory / "cloudy.tif").save(directory / "gaps.tif")


def run_mosaic(directory):
    paths = [directory / "scene.tif", directory / "east.tif"]
    pp.segment(pp.mosaic(paths, mask=pp.Mask("b5", values=[0]))).save(directory / "mosaic.tif")


def run_change_detection(directory):
    before = segment_scene(directory)
    pp.change(before, before.model.apply(directory / "east.tif")).save(directory / "change.tif")


def run_zonal_statistics(directory, zones_file_name):
    segment_scene(directory).table(zones=directory / zones_file_name)


def run_nested_segmentation(directory):
    segment_scene(directory).within(1).save(directory / "within.tif")


def run_object_counting(directory):
    segment_scene(directory).objects(classes=[2], diameter=12, shape=True).table()


def run_polygon_export(directory):
    segment_scene(directory).save(directory / "outlines.gpkg")


def run_map_figure(directory):
    pp.figures.class_map(segment_scene(directory), directory / "map.png")


JOBS = {
    "clip, band mask and index": run_clip,
    "accuracy": run_accuracy,
    "gaps": run_imputation,
    "mosaic": run_mosaic,
    "change": run_change_detection,
    "zones from labels": partial(run_zonal_statistics, zones_file_name="zones.tif"),
    "zones from polygons": partial(run_zonal_statistics, zones_file_name="parcels.gpkg"),
    "within": run_nested_segmentation,
    "counting": run_object_counting,
    "class outlines": run_polygon_export,
    "map figure": run_map_figure,
}


def run_timed_job(name, directory):
    """Run a job in this process, and write its CPU seconds to a file in `directory`."""
    # The timing excludes the imports that every job needs.
    import pandas  # noqa: F401

    from napari_pixelpeaks import segment  # noqa: F401

    start_time = time.process_time()
    JOBS[name](Path(directory))
    Path(directory, _CPU_SECONDS_FILE_NAME).write_text(str(time.process_time() - start_time))


def measure_job(name, directory):
    """Run a job in a subprocess, and return its CPU seconds and its peak gigabytes."""
    script = f"import jobs; jobs.run_timed_job({name!r}, {str(directory)!r})"
    usage = measure_subprocess([sys.executable, "-c", script], cwd=Path(__file__).parent)
    return float((directory / _CPU_SECONDS_FILE_NAME).read_text()), usage.peak_gigabytes


def benchmark_growth(scale):
    small_side, large_side = (round(scale * math.sqrt(count)) for count in _PIXEL_COUNTS)
    with tempfile.TemporaryDirectory() as root:
        small_directory, large_directory = Path(root, "small"), Path(root, "large")
        for directory, side in ((small_directory, small_side), (large_directory, large_side)):
            directory.mkdir()
            write_inputs(directory, side)
        print_header(
            f"From {small_side}² to {large_side}² pixels. A first run may also compile.",
            ["job", "CPU s, small", "CPU s, large", "ratio", "GB, small", "GB, large"],
        )
        for name in JOBS:
            small_seconds, small_gigabytes = measure_job(name, small_directory)
            large_seconds, large_gigabytes = measure_job(name, large_directory)
            ratio = large_seconds / small_seconds
            print_row(name, small_seconds, large_seconds, ratio, small_gigabytes, large_gigabytes)


if __name__ == "__main__":
    run_sections(__doc__, {"growth": benchmark_growth})
