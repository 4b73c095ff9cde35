"""Label maps with known pixels, and helpers that export them and read the files back."""

import dask.array as da
import numpy as np
import PIL.Image
import pytest
import tifffile
import zarr
from rasterio.crs import CRS

from napari_pixelpeaks.io.export import save_labels
from napari_pixelpeaks.raster.class_info import ClassInfo
from napari_pixelpeaks.raster.geometry import Geometry
from napari_pixelpeaks.raster.image import Image, to_grid_axes
from napari_pixelpeaks.raster.labels import LabelRaster

PROVENANCE = {"version": "1.2.3", "parameters": {"seed": 7, "channels": ['<&amp; "é">']}}
CLASSES = (
    ClassInfo("water", "#0000ff", 1),
    ClassInfo("forêt", "#00a010", 2),
    ClassInfo("town", "#c81e28", 3),
)
UTM = CRS.from_epsg(32633).to_wkt()
MAP_GEOMETRY = Geometry(
    spacing=(1, 1, 10, 10), unit="meter", crs=UTM, transform=(10, 0, 5e5, 0, -10, 5.3e6)
)
MICROSCOPE_GEOMETRY = Geometry(
    spacing=(30, 2, 0.5, 0.25), origin=(0, 4, 100, 200), unit="micrometer", time_unit="second"
)

WRITERS = {
    "cog": ("out.tif", MAP_GEOMETRY),
    "imagej": ("out.tif", MICROSCOPE_GEOMETRY),
    "ome-tiff": ("out.ome.tif", MICROSCOPE_GEOMETRY),
    "ome-zarr": ("out.ome.zarr", MICROSCOPE_GEOMETRY),
    "png": ("out.png", MICROSCOPE_GEOMETRY),
}
"""The file name and geometry that select each raster writer. The shared tests run on all."""


def make_random_labels(shape, dtype=np.uint8, max_label=3):
    return np.random.default_rng(0).integers(0, max_label, shape, dtype, endpoint=True)


def make_label_raster(
    labels, geometry=MICROSCOPE_GEOMETRY, *, axes="YX", chunks=300, classes=CLASSES, **image_fields
):
    """Wrap ``labels``, a NumPy or dask array with the given ``axes``."""
    lazy_labels = labels if isinstance(labels, da.Array) else da.from_array(labels, chunks)
    image = Image(labels, axes, geometry=geometry, **image_fields)
    return LabelRaster(to_grid_axes(lazy_labels, axes), image, classes, PROVENANCE)


def export_labels(writer, output_directory, labels, **options):
    """Save ``labels`` with an entry of `WRITERS`. ``options`` go to `make_label_raster`."""
    file_name, geometry = WRITERS[writer]
    return save_labels(make_label_raster(labels, geometry, **options), output_directory / file_name)


def read_pyramid_levels(writer, path):
    """Read every level of an exported file, using only third-party libraries."""
    if writer == "png":
        return [np.asarray(PIL.Image.open(path))]
    if writer == "ome-zarr":
        root = zarr.open_group(path, mode="r")
        datasets = root.attrs["ome"]["multiscales"][0]["datasets"]
        return [root[dataset["path"]][:] for dataset in datasets]
    with tifffile.TiffFile(path) as tiff:
        return [level.asarray() for level in tiff.series[0].levels]


def read_ome_metadata(path):
    """Parse the OME-XML of a TIFF, and validate it against the schema."""
    ome_types = pytest.importorskip("ome_types")
    return ome_types.from_xml(tifffile.tiffcomment(path), validate=True)


def snapshot_directory(directory):
    """Return the bytes of each file, and False for each directory, by relative path."""
    return {
        path.relative_to(directory): path.is_file() and path.read_bytes()
        for path in directory.rglob("*")
    }
