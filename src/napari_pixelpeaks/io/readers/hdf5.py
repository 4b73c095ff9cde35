"""Read an HDF5 dataset, with the metadata of ilastik, Fiji, HyperSpy, BigDataViewer or HDF5."""

import json
import re
from dataclasses import replace
from typing import override

import h5py
import numpy as np

from napari_pixelpeaks.io.readers.hyperspy import build_hyperspy_image, is_hyperspy_signal
from napari_pixelpeaks.io.source_selection import SceneSelector, select_scene
from napari_pixelpeaks.raster.axes import parse_axis_names
from napari_pixelpeaks.raster.calibration import decode_cf_attributes
from napari_pixelpeaks.raster.geometry import Geometry
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.lazy_arrays import LazyArray
from napari_pixelpeaks.raster.metadata import build_geometry
from napari_pixelpeaks.raster.windows import Window

_BIGDATAVIEWER_PATTERN = re.compile(r"/t\d+/(?P<setup>s\d+)/\d+/cells")


def read_hdf5(path: str, scene: SceneSelector) -> Image:
    """Read the dataset that `scene` selects. GDAL reads HDF-EOS, for its georeferencing."""
    with h5py.File(path, "r") as file:
        if "HDFEOS" not in file:
            names = _list_image_datasets(file)
            return _read_dataset(path, file[names[select_scene(path, names, scene, "datasets")]])
    from napari_pixelpeaks.io.readers.gdal import read_gdal  # rasterio is slow to import

    return read_gdal(path, scene)


class _Hdf5Array(LazyArray):
    """One dataset. Each read reopens the file, because an open handle locks out other programs.

    The stored bytes are reinterpreted as `dtype`, if that is given.
    """

    def __init__(self, path: str, dataset: h5py.Dataset, dtype: np.dtype | None = None):
        is_compressed = dataset.compression is not None
        super().__init__(
            dataset.shape, dtype or dataset.dtype, dataset.chunks, path, cache_chunks=is_compressed
        )
        self._dataset_name = dataset.name

    @override
    def read_window(self, window: Window) -> np.ndarray:
        with h5py.File(self.path, "r") as file:
            return file[self._dataset_name][window].view(self.dtype)


def _list_image_datasets(file: h5py.File) -> list[str]:
    """Return the paths of the boolean, integer and float datasets with at least two dimensions.

    In a HyperSpy or BigDataViewer file, those that hold metadata are omitted.
    """
    names: list[str] = []
    file.visit(names.append)
    array_names = [
        name
        for name in names
        if getattr(file[name], "ndim", 0) > 1 and file[name].dtype.kind in "biuf"
    ]
    image_names = [
        name
        for name in array_names
        if is_hyperspy_signal(file[name]) or _find_bigdataviewer_setup(file[name]) is not None
    ]
    return image_names or array_names


def _read_dataset(path: str, dataset: h5py.Dataset) -> Image:
    if is_hyperspy_signal(dataset):
        return build_hyperspy_image(_Hdf5Array(path, dataset), dataset)
    if (setup := _find_bigdataviewer_setup(dataset)) is not None:
        return Image(_Hdf5Array(path, dataset, _get_bigdataviewer_dtype(dataset, setup)), "ZYX")
    axes = parse_axis_names(_read_axis_names(dataset))
    image = decode_cf_attributes(_Hdf5Array(path, dataset), axes, dataset.attrs)
    return replace(image, geometry=_read_geometry(dataset))


def _find_bigdataviewer_setup(dataset: h5py.Dataset) -> h5py.Group | None:
    """Return the group that describes a BigDataViewer volume, or None for any other dataset."""
    match = _BIGDATAVIEWER_PATTERN.fullmatch(dataset.name)
    return dataset.file.get(match["setup"]) if match else None


def _get_bigdataviewer_dtype(dataset: h5py.Dataset, setup: h5py.Group) -> np.dtype:
    """Return the true dtype: int16 stands for uint16, unless `setup` declares it as signed."""
    declared_type = np.asarray(setup.attrs.get("dataType", "uint16"), "S").item()
    is_unsigned = dataset.dtype.name == "int16" and declared_type == b"uint16"
    return np.dtype(dataset.dtype.str.replace("i", "u")) if is_unsigned else dataset.dtype


def _read_axis_names(dataset: h5py.Dataset) -> list[str]:
    """Return ilastik's axis tags, or else each dimension's label or the name of its scale."""
    axis_tags = json.loads(dataset.attrs.get("axistags", "{}")).get("axes", [])
    if len(axis_tags) == dataset.ndim:
        return [tag["key"] for tag in axis_tags]
    return [
        dimension.label or (dimension[0].name.rpartition("/")[2] if len(dimension) else "")
        for dimension in dataset.dims
    ]


def _read_geometry(dataset: h5py.Dataset) -> Geometry:
    """Return the voxel size in Fiji's `element_size_um` attribute, which is in ZYX order."""
    voxel_size = np.ravel(dataset.attrs.get("element_size_um", []))
    return build_geometry(dict(zip("XYZ", voxel_size[::-1], strict=False)), "micrometer")
