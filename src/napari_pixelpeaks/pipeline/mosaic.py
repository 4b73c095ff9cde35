"""The public `mosaic`, which opens and masks the scenes that `raster.mosaic` joins."""

import glob
import os
from collections.abc import Sequence
from typing import Any

from napari_pixelpeaks.annotations.masks import (
    apply_masks,
    broadcast_masks,
    is_band_mask,
    to_mask_list,
)
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.atomic import expand_user_path
from napari_pixelpeaks.io.open import PathOrUrl, to_source_sequence
from napari_pixelpeaks.io.source_selection import SceneSelector, has_url_scheme
from napari_pixelpeaks.io.sources import resolve_image, with_nodata
from napari_pixelpeaks.progress import report_progress
from napari_pixelpeaks.raster.axes import ChannelAxis
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.mosaic.assembly import assemble_mosaic


def mosaic(
    paths: Any,
    *,
    mask: Any = None,
    mask_each: Any = None,
    nodata: float | None = None,
    levelling: bool = False,
    scene: SceneSelector = None,
    channel_axis: ChannelAxis = "auto",
    axes: str | None = None,
) -> Image:
    """Join neighboring scenes into one lazy image, across UTM zones and overlaps.

    The mosaic has the most common CRS and the finest resolution of the scenes, which are resampled
    by nearest neighbor. Where scenes overlap, a pixel comes from the first that has data. Where
    none has, the pixel is no-data.

    Parameters
    ----------
    paths
        A glob pattern such as "scenes/*.tif", or any iterable of files, products and images. They
        all need a CRS, or all a stage position, and the same bands, which are matched by name.
    mask
        As in `segment`. Pixels that a mask in a scene's own band excludes, such as clouds, are
        filled from the overlapping scenes.
    mask_each
        A list with one mask, list of masks or None for each scene. The pixels that these exclude
        are filled from the overlapping scenes too.
    nodata
        The value of the pixels to exclude, such as a border that the files do not declare.
    levelling
        Whether to compensate for the gain by which scenes differ where they overlap, which also
        erases a real change. Otherwise the gain is only reported in the notes. Either way, this
        call reads a small sample of each overlap.
    scene, channel_axis, axes
        As in `open_image`, for every scene.

    Raises
    ------
    InputError
        If a scene has no CRS, has different bands, or is far from the others.

    Examples
    --------
    >>> from napari_pixelpeaks.raster.geometry import Geometry
    >>> stage = [Geometry(origin=(0, 0, 0, x), unit="micrometer") for x in (0, 40)]
    >>> tiles = [Image(np.ones((50, 50)), "YX", geometry=geometry) for geometry in stage]
    >>> mosaic(tiles).label_shape
    (50, 90)
    """
    sources = [source for entry in to_source_sequence(paths) for source in _expand_glob(entry)]
    if not sources:
        raise InputError('There is no scene to join. Pass a list, or a pattern such as "*.tif".')
    images = []
    for source_index, source in enumerate(sources):
        report_progress("Opening scenes", source_index, len(sources))
        image = resolve_image(source, channel_axis, axes, scene)
        images.append(image if nodata is None else with_nodata(image, nodata))

    common_mask = broadcast_masks(mask, None, len(images))[0]
    # A mask that names a band applies to each scene. Any other applies to the mosaic.
    masks = [] if common_mask is None else to_mask_list(common_mask)
    band_masks = [entry for entry in masks if is_band_mask(images[0], entry)]
    mosaic_masks = [entry for entry in masks if not is_band_mask(images[0], entry)]
    scene_masks = broadcast_masks([band_masks], mask_each, len(images))
    masked_images = list(map(apply_masks, images, scene_masks, strict=True))
    return apply_masks(assemble_mosaic(masked_images, compensate_gains=levelling), mosaic_masks)


def _expand_glob(source: object) -> Sequence[object]:
    """Return the sorted paths that match a glob pattern. Any other source matches only itself."""
    if not isinstance(source, PathOrUrl) or has_url_scheme(os.fspath(source)):
        return [source]
    path = expand_user_path(source)
    if path.exists() or not any(wildcard in str(path) for wildcard in "*?["):
        return [source]
    matches = glob.glob(str(path), recursive=True)  # noqa: PTH207 (Path.glob needs a root)
    if not matches:
        raise InputError(f"No file matches {source}. Check the pattern.")
    return sorted(matches)
