"""Writers of a (Y, X, C) array in the compressed formats that the benchmarks read."""

import numpy as np
import rasterio
import tifffile
import zarr


def write_geotiff(path, image):
    """Write a tiled GeoTIFF with Deflate compression."""
    height, width, band_count = image.shape
    with rasterio.open(
        path,
        "w",
        driver="GTiff",
        width=width,
        height=height,
        count=band_count,
        dtype=image.dtype,
        crs="EPSG:32633",
        transform=rasterio.Affine(10, 0, 5e5, 0, -10, 5e6),
        tiled=True,
        blockxsize=512,
        blockysize=512,
        compress="deflate",
        zlevel=1,
        predictor=2,
    ) as dataset:
        dataset.write(np.moveaxis(image, -1, 0))


def write_ome_zarr(path, image):
    """Write an OME-Zarr 0.5 store with one level, and one channel in each chunk."""
    axes = [
        {"name": "c", "type": "channel"},
        {"name": "y", "type": "space"},
        {"name": "x", "type": "space"},
    ]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 1]}]}
    metadata = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": [level]}]}
    group = zarr.create_group(path, attributes={"ome": metadata})
    group.create_array("0", data=np.moveaxis(image, -1, 0), chunks=(1, 1024, 1024))


def write_slide(path, image):
    """Write an RGB TIFF with JPEG tiles, as a slide scanner does."""
    tifffile.imwrite(path, image, tile=(256, 256), compression="jpeg", photometric="rgb")
