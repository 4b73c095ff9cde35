"""Read Leica LIF files through liffile, which the ``vendor`` extra installs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, override

import numpy as np
from liffile import LifFile, LifImageABC

from napari_pixelpeaks.io.source_selection import SceneSelector, select_scene
from napari_pixelpeaks.raster.axes import UNKNOWN_AXIS, build_image
from napari_pixelpeaks.raster.geometry import Geometry
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.lazy_arrays import FileHandlePool, PlaneArray
from napari_pixelpeaks.raster.metadata import (
    RGBA_BAND_NAMES,
    build_geometry,
    make_unique_band_names,
)
from napari_pixelpeaks.raster.units import MICROMETERS_PER_METER
from napari_pixelpeaks.raster.windows import Window

_MOSAIC_AXIS = "M"


def read_lif(path: str, scene: SceneSelector) -> Image:
    """Read one scene: an image of the file, or one tile of an image that is a mosaic."""
    handles = FileHandlePool(partial(LifFile, path))
    with handles.acquire_handle() as file:
        scenes = _list_scenes(file)
        selected = scenes[select_scene(path, [candidate.name for candidate in scenes], scene)]
        lif_image = file.images[selected.image_index]
        data = _LifArray(path, handles, lif_image, selected.image_index)
        axes = _parse_axes(lif_image.dims)
        coordinates = dict(zip(axes, map(lif_image.coords.get, lif_image.dims), strict=True))
    fixed_indices = {axes.index(_MOSAIC_AXIS): selected.tile_index} if _MOSAIC_AXIS in axes else {}
    image = build_image(data, axes, fixed_indices)
    band_names = RGBA_BAND_NAMES[:3] if "S" in axes else ()
    return replace(
        image,
        band_names=make_unique_band_names(band_names, image.band_count),
        geometry=_compute_geometry(coordinates),
    )


class _LifScene(NamedTuple):
    """The address of a scene in a file."""

    name: str
    image_index: int
    tile_index: int


class _LifArray(PlaneArray):
    """One image of a file. Each frame, YX or YXS, is decoded as a unit."""

    def __init__(
        self, path: str, handles: FileHandlePool, lif_image: LifImageABC, image_index: int
    ):
        self._handles, self._image_index = handles, image_index
        self.leading_axis_count = lif_image.ndim - (3 if "S" in lif_image.dims else 2)
        chunks = (1,) * self.leading_axis_count + lif_image.shape[self.leading_axis_count :]
        super().__init__(lif_image.shape, lif_image.dtype, chunks, path)

    @override
    def read_plane(self, index: tuple[int, ...], window: Window) -> np.ndarray:
        with self._handles.acquire_handle() as file:
            lif_image = file.images[self._image_index]
            return lif_image.frame(**dict(zip(lif_image.dims, index, strict=False)))[window]


def _list_scenes(file: LifFile) -> list[_LifScene]:
    scenes = []
    for image_index, lif_image in enumerate(file.images):
        is_mosaic = _MOSAIC_AXIS in lif_image.sizes
        for tile_index in range(lif_image.sizes.get(_MOSAIC_AXIS, 1)):
            name = f"{lif_image.path} tile {tile_index}" if is_mosaic else lif_image.path
            scenes.append(_LifScene(name, image_index, tile_index))
    return scenes


def _parse_axes(dimension_names: Sequence[str]) -> str:
    """Return one letter per dimension. A wavelength sweep is C, and an XZ section is YX."""
    axes = "".join(name if len(name) == 1 else UNKNOWN_AXIS for name in dimension_names)
    if "C" not in axes:
        axes = axes.replace("λ", "C").replace("Λ", "C")  # emission and excitation
    return axes if "Y" in axes else axes.replace("Z", "Y")


def _compute_geometry(coordinates: Mapping[str, np.ndarray | None]) -> Geometry:
    """Return the spacing of `coordinates`, which are in meters or seconds, by axis letter."""
    spacing = {
        axis: (values[1] - values[0]) * (1 if axis == "T" else MICROMETERS_PER_METER)
        for axis, values in coordinates.items()
        if axis in "TZYX" and values is not None and len(values) > 1
    }
    return build_geometry(spacing, "micrometer", "second")
