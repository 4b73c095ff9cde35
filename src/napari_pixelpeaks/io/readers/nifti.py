"""Read single-file NIfTI-1 and NIfTI-2 volumes through nibabel."""

import gzip
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, override

import nibabel
import numpy as np

from napari_pixelpeaks.io.readers.raw import RawArray
from napari_pixelpeaks.io.source_selection import SceneSelector, validate_single_scene
from napari_pixelpeaks.raster.array_views import CalibratedArray
from napari_pixelpeaks.raster.axes import build_image
from napari_pixelpeaks.raster.geometry import Geometry
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.lazy_arrays import FileHandlePool, PlaneArray
from napari_pixelpeaks.raster.metadata import build_geometry
from napari_pixelpeaks.raster.windows import Window

_STORED_AXES = "XYZTC??"  # the first varies fastest


def read_nifti(path: str, scene: SceneSelector) -> Image:
    """Read the voxels in their stored orientation, with the declared slope and intercept."""
    validate_single_scene(path, scene)
    volume: Any = nibabel.load(path)
    proxy = volume.dataobj
    shape, dtype, axes = proxy.shape[::-1], proxy.dtype, _STORED_AXES[: proxy.ndim][::-1]
    if dtype.names:  # RGB or RGBA
        shape, dtype, axes = (*shape, len(dtype.names)), dtype[0], axes + "S"
    if path.lower().endswith(".gz"):
        image = build_image(_GzipArray(path, proxy.offset, shape, dtype, axes.index("Y")), axes)
    else:
        image = build_image(RawArray(path, proxy.offset, shape, dtype), axes)
    if (proxy.slope, proxy.inter) != (1, 0):
        image = replace(image, data=CalibratedArray(image.data, proxy.slope, proxy.inter, None))
    return replace(image, geometry=_read_geometry(volume.header))


def _read_geometry(header: nibabel.Nifti1Header) -> Geometry:
    # Converting through text gives the decimal that each float32 stands for.
    spacing = dict(zip("XYZT", map(str, header.get_zooms()), strict=False))
    unit, time_unit = (None if name == "unknown" else name for name in header.get_xyzt_units())
    return build_geometry(spacing, unit, time_unit)


class _GzipArray(PlaneArray):
    """A C-ordered array at byte `offset` of a gzip stream, which is decoded one plane at a time."""

    def __init__(
        self, path: str, offset: int, shape: Sequence[int], dtype: np.dtype, leading_axis_count: int
    ):
        chunks = (1,) * leading_axis_count + tuple(shape[leading_axis_count:])
        super().__init__(shape, dtype, chunks, path, cache_chunks=True)
        self.leading_axis_count = leading_axis_count
        self._offset = offset
        # An open handle seeks forward without decoding the stream from its start.
        self._handles = FileHandlePool(partial(gzip.GzipFile, path))

    @override
    def read_plane(self, index: tuple[int, ...], window: Window) -> np.ndarray:
        plane_shape = self.shape[len(index) :]
        plane_bytes = math.prod(plane_shape) * self.dtype.itemsize
        plane_index = int(np.ravel_multi_index(index, self.shape[: len(index)])) if index else 0
        with self._handles.acquire_handle() as file:
            file.seek(self._offset + plane_index * plane_bytes)
            return np.frombuffer(file.read(plane_bytes), self.dtype).reshape(plane_shape)[window]
