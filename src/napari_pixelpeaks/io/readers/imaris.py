"""Read Imaris 5 files, which are HDF5 with one padded dataset per level, time point and channel."""

from dataclasses import replace
from typing import override

import h5py
import numpy as np

from napari_pixelpeaks.io.source_selection import SceneSelector, validate_single_scene
from napari_pixelpeaks.raster.axes import build_image
from napari_pixelpeaks.raster.geometry import Geometry
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.lazy_arrays import PlaneArray
from napari_pixelpeaks.raster.metadata import build_geometry, make_unique_band_names
from napari_pixelpeaks.raster.windows import Window


def read_imaris(path: str, scene: SceneSelector) -> Image:
    """Read the volume with its pyramid, channel names, voxel size and origin."""
    validate_single_scene(path, scene)
    with h5py.File(path, "r") as file:
        arrays = [
            _ImarisArray(path, file[f"DataSet/ResolutionLevel {level}"])
            for level in range(_count_members(file["DataSet"], "ResolutionLevel"))
        ]
        channel_count = arrays[0].shape[1]
        channel_names = [
            _read_attributes(file, f"DataSetInfo/Channel {channel}").get("Name")
            for channel in range(channel_count)
        ]
        geometry = _compute_geometry(_read_attributes(file, "DataSetInfo/Image"), arrays[0].shape)
    image, *coarser_levels = (build_image(array, "TCZYX") for array in arrays)
    band_names = make_unique_band_names(channel_names, channel_count)
    image = replace(image, band_names=band_names, geometry=geometry)
    return image.with_pyramid(level for level in coarser_levels if level.axes == image.axes)


class _ImarisArray(PlaneArray):
    """One pyramid level as TCZYX, without its padding. Each read reopens the file."""

    leading_axis_count = 2

    def __init__(self, path: str, level: h5py.Group):
        dataset = level["TimePoint 0/Channel 0/Data"]
        attributes = _read_attributes(level, "TimePoint 0/Channel 0")
        shape = (
            _count_members(level, "TimePoint"),
            _count_members(level["TimePoint 0"], "Channel"),
            *(int(attributes[f"ImageSize{axis}"]) for axis in "ZYX"),
        )
        chunks = dataset.chunks and (1, 1, *dataset.chunks)
        is_compressed = dataset.compression is not None
        super().__init__(shape, dataset.dtype, chunks, path, cache_chunks=is_compressed)
        self._level_name = level.name

    @override
    def read_plane(self, index: tuple[int, ...], window: Window) -> np.ndarray:
        time_index, channel = index
        with h5py.File(self.path, "r") as file:
            return file[f"{self._level_name}/TimePoint {time_index}/Channel {channel}/Data"][window]


def _count_members(group: h5py.Group, prefix: str) -> int:
    return sum(name.startswith(prefix) for name in group)


def _read_attributes(parent: h5py.Group, name: str) -> dict[str, str]:
    """Return the attributes of a member, if it exists. Each is stored as an array of characters."""
    attributes = parent[name].attrs if name in parent else {}
    return {
        key: np.asarray(value, "S").tobytes().decode(errors="replace").rstrip("\0")
        for key, value in attributes.items()
    }


def _compute_geometry(attributes: dict[str, str], shape: tuple[int, ...]) -> Geometry:
    """Return the voxel size and origin from the extents, which are the volume's outer edges."""
    spacing, origin = {}, {}
    for index, axis in enumerate("XYZ"):
        if f"ExtMax{index}" in attributes:
            start, stop = float(attributes[f"ExtMin{index}"]), float(attributes[f"ExtMax{index}"])
            spacing[axis] = (stop - start) / shape[-1 - index]
            origin[axis] = start + spacing[axis] / 2
    return build_geometry(spacing, attributes.get("Unit", "micrometer"), origin=origin)
