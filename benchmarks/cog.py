"""Compare our Cloud Optimized GeoTIFF writer with GDAL's COG driver, on 16,000 × 16,000 labels.

python benchmarks/cog.py
"""

import tempfile
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
from objects import benchmark_operation, generate_class_map

from napari_pixelpeaks.io.writers.cog import write_cog
from napari_pixelpeaks.raster.geometry import Geometry
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.labels import LabelRaster
from napari_pixelpeaks.raster.windows import iter_blocks

GEOMETRY = Geometry(crs="EPSG:32633", transform=(10, 0, 5e5, 0, -10, 5.3e6))


def write_with_pixelpeaks(labels):
    """Write TZYX `labels` in a single pass, and describe the file's size."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "labels.tif")
        write_cog(LabelRaster(labels, Image(labels, "TZYX", geometry=GEOMETRY), (), {}), path)
        return describe_file_size(path)


def write_with_gdal(labels):
    """Write TZYX `labels` as a tiled GeoTIFF, copy that to a COG, and describe the copy's size."""
    plane = labels[0, 0]
    with tempfile.TemporaryDirectory() as directory, rasterio.Env(GDAL_CACHEMAX=64 << 20):
        intermediate_path, path = Path(directory, "tiled.tif"), Path(directory, "labels.tif")
        with rasterio.open(
            intermediate_path,
            "w",
            driver="GTiff",
            height=plane.shape[0],
            width=plane.shape[1],
            count=1,
            dtype=np.uint8,
            crs=GEOMETRY.crs,
            transform=rasterio.Affine(*GEOMETRY.transform),
            nodata=0,
            tiled=True,
            blockxsize=512,
            blockysize=512,
        ) as dataset:
            for block_index, window in iter_blocks(plane.chunks):
                bounds = tuple((span.start, span.stop) for span in window)
                dataset.write(plane.blocks[block_index].compute(), 1, window=bounds)
        rasterio.shutil.copy(
            intermediate_path, path, "COG", compress="deflate", level=1, resampling="nearest"
        )
        return describe_file_size(path)


def describe_file_size(path):
    return f"{path.stat().st_size / 1e6:.0f} MB file"


if __name__ == "__main__":
    for writer in (write_with_pixelpeaks, write_with_gdal):
        benchmark_operation(writer, generate_class_map, megapixels=256, thread_count=2)
