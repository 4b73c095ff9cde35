"""Alignment of a source image to the pixel grid of a target image.

The transform between the grids comes from their georeferencing or from their napari layers.
Resampling is lazy and by nearest neighbor, so it preserves labels and flags.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, override

import numpy as np

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.raster.array_views import AxisSampling, ResampledArray, transpose_axes
from napari_pixelpeaks.raster.footprint import compute_map_footprint, get_pixel_to_map_matrix
from napari_pixelpeaks.raster.geometry import Geometry
from napari_pixelpeaks.raster.grid_transform import (
    GridTransform,
    WarpedArray,
    get_axis_sizes,
    solve_grid_matrix,
)
from napari_pixelpeaks.raster.image import ArrayLike, Image
from napari_pixelpeaks.raster.lazy_arrays import LazyArray
from napari_pixelpeaks.raster.reprojection import Reprojection
from napari_pixelpeaks.raster.units import get_meters_per_unit
from napari_pixelpeaks.raster.windows import GRID_AXES, Window, get_window_shape


def compute_map_transform(source: Image, target: Image) -> GridTransform | None:
    """Return the YX transform between two maps, or None unless both are georeferenced.

    Raise InputError if they do not overlap.
    """
    if not (source.geometry.is_georeferenced and target.geometry.is_georeferenced):
        return None
    matrix = solve_grid_matrix(get_pixel_to_map_matrix(source), get_pixel_to_map_matrix(target))
    mapping: np.ndarray | Reprojection = matrix
    if _needs_reprojection(source, target) or not _preserves_control_points(matrix, source, target):
        is_geographic = source.geometry.unit == "degree"
        min_longitude = compute_map_footprint(source)[0, 0] if is_geographic else None
        mapping = Reprojection(target.geometry, source.geometry, min_longitude)
    transform = GridTransform("YX", source.grid_shape[2:], target.grid_shape[2:], mapping)
    return require_overlap(transform, source, target)


def compute_crop_transform(source: Image, target: Image) -> GridTransform | None:
    """Return the YX transform from `target` to a crop of an image of its uncropped shape.

    Return None if `source` is no such crop, or if the two cover the same window.
    """
    source_shape, target_shape = source.grid_shape[2:], target.grid_shape[2:]
    is_same_window = (source.crop_offset, source_shape) == (target.crop_offset, target_shape)
    if source.uncropped_shape != (target.uncropped_shape or target_shape) or is_same_window:
        return None
    matrix = np.eye(3)
    matrix[:2, 2] = np.subtract(target.crop_offset, source.crop_offset)
    return require_overlap(GridTransform("YX", source_shape, target_shape, matrix), source, target)


def compute_viewer_transform(source: Image, target: Image) -> GridTransform:
    """Return the transform between two images as napari displays them, on their common axes."""
    axes = "".join(axis for axis in GRID_AXES if axis in source.axes and axis in target.axes)
    source_to_world = compute_world_matrix(source, axes)
    target_to_world = compute_world_matrix(target, axes)
    for row, axis in enumerate(axes):
        source_meters = _get_meters_per_layer_unit(source, axis)
        target_meters = _get_meters_per_layer_unit(target, axis)
        if source_meters and target_meters:
            source_to_world[row] *= source_meters / target_meters
    matrix = solve_grid_matrix(source_to_world, target_to_world)
    return GridTransform(axes, get_axis_sizes(source, axes), get_axis_sizes(target, axes), matrix)


def compute_world_matrix(image: Image, axes: str) -> np.ndarray:
    """Return the homogeneous matrix from pixel positions along `axes` to napari's world."""
    keywords, ndim = _get_layer_transform(image), len(image.label_axes)
    rotation, shear = keywords.get("rotate", np.eye(ndim)), keywords.get("shear", np.eye(ndim))
    matrix = np.eye(ndim + 1)
    matrix[:-1, :-1] = (rotation @ shear) * keywords.get("scale", 1)
    # napari's `translate` locates the first pixel's center, and our positions start at its corner.
    matrix[:-1, -1] = keywords.get("translate", 0) - matrix[:-1, :-1].sum(axis=1) / 2
    matrix = keywords.get("affine", np.eye(ndim + 1)) @ matrix
    indices = [*map(image.label_axes.index, axes), ndim]
    return matrix[np.ix_(indices, indices)]


def require_overlap(transform: GridTransform, source: Image, target: Image) -> GridTransform:
    """Return `transform`, or raise an InputError that names both images if they are disjoint."""
    if not transform.has_overlap:
        raise InputError(
            f"{source.name} and {target.name} do not overlap. Check the coordinates of each."
        )
    return transform


def infer_layer_geometry(image: Image, reference_map: Image) -> Geometry | None:
    """Derive the georeferencing of a layer from where napari displays it over `reference_map`.

    Return None if `reference_map` is not georeferenced or the two do not overlap.
    """
    transform = compute_viewer_transform(image, reference_map)
    geometry = reference_map.geometry
    map_matrix = geometry.map_matrix
    if map_matrix is None or not transform.has_overlap:
        return None
    xy_indices = [-2, -3, -1]  # Column, row and the homogeneous coordinate.
    to_reference = np.linalg.inv(np.asarray(transform.mapping))[np.ix_(xy_indices, xy_indices)]
    if np.allclose(to_reference, np.eye(3), rtol=0, atol=1e-6):
        return geometry
    coefficients = tuple((map_matrix @ to_reference)[:2].ravel().round(12).tolist())
    return replace(geometry, transform=coefficients, control_points=()).with_map_spacing()


def resample_to_grid(
    array: ArrayLike, axes: str, target: Image, transform: GridTransform | None = None
) -> ArrayLike:
    """Resample `array`, which has `axes`, to the grid of `target`. Pixels outside `array` are 0.

    The result has the label axes of `target`, after C if `array` has it. An axis that `transform`
    does not map spans the same extent in both grids, so one that `array` lacks is broadcast.
    """
    channel_axis = "C" if "C" in axes else ""
    output_axes = channel_axis + target.label_axes
    source = transpose_axes(array, axes, output_axes)
    output_shape = source.shape[: len(channel_axis)] + target.label_shape

    mapped_samplings: dict[str, AxisSampling] = {}
    if transform is not None:
        separable_samplings = transform.axis_samplings
        if separable_samplings is None:
            source = _warp_array(source, output_axes, transform)
        else:
            mapped_samplings = separable_samplings
    samplings = [
        mapped_samplings.get(axis, AxisSampling(step=source_size / size))
        for axis, source_size, size in zip(output_axes, source.shape, output_shape, strict=True)
    ]
    if source.shape == output_shape and set(samplings) == {AxisSampling()}:
        return source
    return ResampledArray(source, output_shape, samplings)


def build_footprint_masks(target: Image, transform: GridTransform | None) -> tuple[ArrayLike, ...]:
    """Return a mask of the `target` pixels inside the source, or no mask if all of them are."""
    if transform is None or transform.covers_target:
        return ()
    source_mask = _OnesArray(transform.source_shape, bool)
    return (resample_to_grid(source_mask, transform.axes, target, transform),)


def select_pyramid_level(
    source: Image, target: Image, target_level: Image, transform: GridTransform | None = None
) -> Image:
    """Return the coarsest level of `source` that is no coarser than `target_level` of `target`.

    If `target_level` is `target` itself, the result is `source` at full resolution.
    """
    if target_level is target:
        return source
    source_width, target_width = source.grid_shape[-1], target.grid_shape[-1]
    transform = transform or compute_map_transform(source, target)
    downsampling = transform.scale_factor if transform else source_width / target_width
    downsampling *= target_width / target_level.grid_shape[-1]
    for level in reversed(source.pyramid):
        # A level's width may have been rounded down by up to one pixel.
        if level.grid_shape[-1] + 1 >= source_width / downsampling:
            return level
    return source


def _needs_reprojection(source: Image, target: Image) -> bool:
    """Return whether the two maps differ in CRS or in their range of longitudes."""
    source_crs, target_crs = source.geometry.crs, target.geometry.crs
    if source_crs is None or target_crs is None:
        return False
    if source_crs != target_crs:
        from rasterio.crs import CRS  # Slow to import.

        if CRS.from_wkt(source_crs) != CRS.from_wkt(target_crs):
            return True
    if source.geometry.unit != "degree":
        return False
    # One grid may run from 0° to 360°, and the other from −180° to 180°.
    longitudes = [compute_map_footprint(image)[:, 0] for image in (source, target)]
    return bool(np.ptp(longitudes) > 360 + target.geometry.spacing[-1] / 2)


def _preserves_control_points(matrix: np.ndarray, source: Image, target: Image) -> bool:
    """Return whether both maps are affine, or `matrix` maps one's control points to the other's."""
    source_points = np.array(source.geometry.map_transform.control_points).reshape(-1, 5)
    target_points = np.array(target.geometry.map_transform.control_points).reshape(-1, 5)
    if not np.array_equal(source_points[:, 2:4], target_points[:, 2:4]):
        return False
    positions = target_points[:, :2] @ matrix[:2, :2].T + matrix[:2, 2]
    return np.allclose(positions, source_points[:, :2], rtol=0, atol=1e-3)


def _get_layer_transform(image: Image) -> Mapping[str, Any]:
    """Return the transform of the image's layer, or the one that our napari reader would set."""
    return image.layer_transform or image.geometry.to_layer_transform(image.label_axes)


def _get_meters_per_layer_unit(image: Image, axis: str) -> float | None:
    return get_meters_per_unit(_get_layer_transform(image)["units"][image.label_axes.index(axis)])


def _warp_array(array: ArrayLike, axes: str, transform: GridTransform) -> ArrayLike:
    """Apply a non-separable `transform` to `array`, and preserve the order of `axes`."""
    warp_axes = "".join(axis for axis in axes if axis not in transform.axes) + transform.axes
    warped = WarpedArray(transpose_axes(array, axes, warp_axes), transform)
    return transpose_axes(warped, warp_axes, axes)


class _OnesArray(LazyArray):
    """A constant array that allocates only the window that is read."""

    @override
    def read_window(self, window: Window) -> np.ndarray:
        return np.ones(get_window_shape(window), self.dtype)
