"""Read Nikon ND2 files through the nd2 library, which the ``vendor`` extra installs."""

from dataclasses import replace
from functools import partial
from typing import override

import numpy as np
from nd2 import ND2File
from nd2.structures import NETimeLoop, TimeLoop

from napari_pixelpeaks.io.source_selection import SceneSelector, select_scene
from napari_pixelpeaks.raster.axes import build_image
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.lazy_arrays import FileHandlePool, PlaneArray
from napari_pixelpeaks.raster.metadata import build_geometry, make_unique_band_names
from napari_pixelpeaks.raster.windows import Window

_FRAME_AXES = "CYXS"
_POSITION_AXIS = "P"


def read_nd2(path: str, scene: SceneSelector) -> Image:
    """Read one stage position. The positions of a file are its scenes."""
    handles = FileHandlePool(partial(ND2File, path))
    with handles.acquire_handle() as file:
        axes = "".join(file.sizes)
        position_count = file.sizes.get(_POSITION_AXIS, 1)
        data = _Nd2Array(path, handles, file)
        channel_names = [channel.channel.name for channel in file.metadata.channels or []]
        spacing = _read_spacing(file)
    position = select_scene(path, [f"position {index}" for index in range(position_count)], scene)
    fixed_indices = {axes.index(_POSITION_AXIS): position} if _POSITION_AXIS in axes else {}
    image = build_image(data, axes, fixed_indices)
    return replace(
        image,
        band_names=make_unique_band_names(channel_names, image.band_count),
        geometry=build_geometry(spacing, "micrometer", "second"),
    )


class _Nd2Array(PlaneArray):
    """All frames of a file. A frame contains every channel, and is decoded as a unit."""

    def __init__(self, path: str, handles: FileHandlePool, file: ND2File):
        self._handles = handles
        self.leading_axis_count = sum(axis not in _FRAME_AXES for axis in file.sizes)
        chunks = (1,) * self.leading_axis_count + file.shape[self.leading_axis_count :]
        super().__init__(file.shape, file.dtype, chunks, path)

    @override
    def read_plane(self, index: tuple[int, ...], window: Window) -> np.ndarray:
        frame_index = np.ravel_multi_index(index, self.shape[: len(index)]) if index else 0
        with self._handles.acquire_handle() as file:
            frame = file.read_frame(frame_index).reshape(self.shape[len(index) :])
            return frame[window].copy()  # the frame is a view of the open file


def _read_spacing(file: ND2File) -> dict[str, float]:
    """Return the step of each calibrated axis, in micrometers or seconds."""
    spacing = {}
    if channels := file.metadata.channels:
        volume = channels[0].volume
        calibrations = zip("XYZ", volume.axesCalibration, volume.axesCalibrated, strict=True)
        spacing = {axis: step for axis, step, is_calibrated in calibrations if is_calibrated}
    for loop in file.experiment:
        if isinstance(loop, TimeLoop | NETimeLoop):
            timing = loop.parameters.periods[0] if isinstance(loop, NETimeLoop) else loop.parameters
            spacing["T"] = (timing.periodMs or timing.periodDiff.avg) / 1000
    return spacing
