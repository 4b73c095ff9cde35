"""Assembly of open scenes into one lazy, multiscale image."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_pixelpeaks.raster.array_views import transpose_axes
from napari_pixelpeaks.raster.image import Image, get_chunk_shape
from napari_pixelpeaks.raster.mosaic.array import (
    MOSAIC_AXES,
    AlignedScene,
    MosaicArray,
    MosaicFormat,
)
from napari_pixelpeaks.raster.mosaic.bands import match_scene_bands
from napari_pixelpeaks.raster.mosaic.gains import OverlapDifferences, compare_overlaps
from napari_pixelpeaks.raster.mosaic.grid import (
    MosaicGrid,
    are_stage_tiles,
    validate_georeferencing,
    with_stage_transform,
)
from napari_pixelpeaks.raster.normalization import (
    format_gain_note,
    format_gains,
    format_offset_note,
)

_TARGET_CHUNK_SIDE_PIXELS = 512
_MAX_SCENE_CHUNK_SIDE_PIXELS = 4096


def assemble_mosaic(scenes: Sequence[Image], *, compensate_gains: bool) -> Image:
    """Join `scenes` into one image, with pyramid levels down to the size of one chunk.

    The values are floats with NaN for no data, unless the scenes are integers with a common no-data
    value and get no gain. A sample of each overlap is read here. Without `compensate_gains`, the
    gains that it shows are only reported in the image's notes.
    """
    first_scene = scenes[0]
    uses_stage_positions = are_stage_tiles(scenes)
    if not uses_stage_positions:
        validate_georeferencing(scenes)
    scenes, band_names, channels = match_scene_bands(scenes)
    if uses_stage_positions:
        scenes = [with_stage_transform(scene) for scene in scenes]
    grids = [MosaicGrid.from_scenes(scenes)]
    while max(grids[-1].shape) > _TARGET_CHUNK_SIDE_PIXELS:
        grids.append(grids[-1].halve_resolution())

    dtype = np.result_type(*{scene.dtype for scene in scenes})
    mosaic_format = MosaicFormat(np.result_type(dtype, np.float32), math.nan, channels)
    scenes_by_level = _align_scenes(scenes, mosaic_format, grids)
    differences = compare_overlaps(grids[0], scenes_by_level, channels)
    gains = differences.gains if compensate_gains else None
    nodata = _find_common_integer_nodata(scenes, dtype) if gains is None else None
    if nodata is not None:
        mosaic_format = MosaicFormat(dtype, nodata, channels)
        scenes_by_level = _align_scenes(scenes, mosaic_format, grids)

    axes = "".join(axis for axis in MOSAIC_AXES if axis == "C" or axis in first_scene.axes)
    plane_chunks = _select_plane_chunks(first_scene)
    levels = []
    for aligned_scenes, grid in zip(scenes_by_level, grids, strict=True):
        array = MosaicArray(aligned_scenes, gains, mosaic_format, grid.shape, plane_chunks)
        levels.append(Image(transpose_axes(array, MOSAIC_AXES, axes), axes))

    name = first_scene.name
    if len(scenes) > 1:
        name += f" and {len(scenes) - 1} more"
    notes = [note for scene in scenes for note in scene.notes]
    notes += _describe_differences(differences, name, channels, is_compensated=gains is not None)
    if gains is not None:
        name += ", levelled"
    geometry = grids[0].geometry
    return replace(
        levels[0],
        name=name,
        band_names=band_names,
        ancillary=tuple(band for band in range(levels[0].band_count) if band not in channels),
        nodata=nodata,
        is_reflectance=all(scene.is_reflectance for scene in scenes),
        geometry=replace(geometry, transform=None) if uses_stage_positions else geometry,
        files=tuple(dict.fromkeys(file for scene in scenes for file in scene.files)),
        notes=tuple(dict.fromkeys(notes)),
        scene_gains=gains,
    ).with_pyramid(levels[1:])


def _describe_differences(
    differences: OverlapDifferences, name: str, channels: Sequence[int], *, is_compensated: bool
) -> list[str]:
    """Return a note on the gains or offsets between the scenes of the mosaic `name`, if any."""
    difference_text = f"the scenes of {name} differ where they overlap"
    notes = []
    if differences.offsets.size and not is_compensated:
        notes.append(format_offset_note(difference_text, differences.offsets))
    if differences.gains is not None:
        gains_text = format_gains(differences.gains[:, list(channels)])
        if is_compensated:
            return [
                f"Levelled the scenes of {name} by {gains_text}. Tables report levelled values."
            ]
        notes.append(format_gain_note(difference_text, gains_text, "make the mosaic"))
    return notes


def _align_scenes(
    scenes: Sequence[Image], mosaic_format: MosaicFormat, grids: Sequence[MosaicGrid]
) -> list[list[AlignedScene]]:
    """Align every scene to every pyramid level. The result is indexed by level, then by scene."""
    return [
        [
            AlignedScene.from_scene(
                scene,
                mosaic_format,
                grid.geometry,
                grid.get_scene_window(scene_index),
                use_pyramid=level_index > 0,
            )
            for scene_index, scene in enumerate(scenes)
        ]
        for level_index, grid in enumerate(grids)
    ]


def _find_common_integer_nodata(scenes: Sequence[Image], dtype: np.dtype) -> float | None:
    """Return the no-data value if all `scenes` have the same and the integer `dtype` holds it."""
    nodata, *other_values = {scene.nodata for scene in scenes}
    if other_values or nodata is None or dtype.kind not in "iu" or nodata % 1 != 0:
        return None
    return nodata if np.iinfo(dtype).min <= nodata <= np.iinfo(dtype).max else None


def _select_plane_chunks(scene: Image) -> tuple[int, int]:
    """Return a multiple of the YX chunk shape of `scene`, large enough to amortize a read."""
    chunk_sizes = dict(zip(scene.axes, get_chunk_shape(scene.data) or (), strict=False))
    height, width = (min(chunk_sizes.get(axis, 1), _MAX_SCENE_CHUNK_SIDE_PIXELS) for axis in "YX")
    width *= math.ceil(_TARGET_CHUNK_SIDE_PIXELS / width)
    height *= math.ceil(_TARGET_CHUNK_SIDE_PIXELS**2 / (height * width))
    return height, width
