"""The common pixel grid of a mosaic, and the window of each scene on it."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from affine import Affine

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.raster.footprint import compute_pixel_footprint
from napari_pixelpeaks.raster.geometry import Geometry
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.windows import Window

# The scenes must cover a fraction of their mosaic, which is larger if it spans a continent.
_MIN_COVERAGE_FRACTION = 0.001
_MIN_CONTINENTAL_COVERAGE_FRACTION = 0.1
_CONTINENTAL_EXTENT_METERS = 2e6


class MosaicGrid(NamedTuple):
    """One pyramid level of a mosaic's grid."""

    geometry: Geometry
    shape: tuple[int, ...]
    """The height and the width."""
    scene_bounds: np.ndarray
    """Integers of shape (scenes, 2, 2): the (row, column) start and stop of each scene."""

    @classmethod
    def from_scenes(cls, scenes: Sequence[Image]) -> Self:
        """Extend the grid of the finest scene in the most common CRS to cover all `scenes`.

        Its pixels are subdivided by an integer factor if a scene in another CRS is finer.
        """
        reference = min(_select_scenes_in_most_common_crs(scenes), key=_get_resolution_meters)
        if reference.geometry.transform is None and (affine := reference.geometry.affine):
            # Control points do not extrapolate beyond their scene, so the grid is their affine fit.
            reference = reference.with_geometry(
                replace(reference.geometry, transform=affine[:6], control_points=())
            )
        reference_resolution = _get_resolution_meters(reference)
        subdivision = round(reference_resolution / min(map(_get_resolution_meters, scenes)))
        geometry = reference.geometry.scale_spacing((1, 1, 1 / subdivision, 1 / subdivision))

        footprints = np.array([compute_pixel_footprint(scene, reference) for scene in scenes])
        for scene, footprint in zip(scenes, footprints, strict=True):
            if not np.isfinite(footprint).all():
                raise _make_distance_error(scene, reference)
        footprints *= subdivision
        _validate_coverage(scenes, footprints, reference_resolution / subdivision)

        # A scene covers the pixels whose centers are inside its footprint.
        bounds = np.ceil(footprints.round(4) - 0.5).astype(int)
        start, stop = bounds[:, 0].min(axis=0), bounds[:, 1].max(axis=0)
        shape = tuple((stop - start).tolist())
        return cls(geometry.shift_origin(*start.tolist()), shape, bounds - start)

    def halve_resolution(self) -> MosaicGrid:
        """Return the grid of the same extent with half the height and width, rounded up."""
        shape = tuple((size + 1) // 2 for size in self.shape)
        factors = np.divide(self.shape, shape)
        starts = np.floor(self.scene_bounds[:, 0] / factors)
        stops = np.minimum(np.ceil(self.scene_bounds[:, 1] / factors), shape)
        geometry = self.geometry.scale_spacing((1, 1, *factors.tolist()))
        return MosaicGrid(geometry, shape, np.stack([starts, stops], axis=1).astype(int))

    def get_scene_window(self, scene_index: int) -> Window:
        starts, stops = self.scene_bounds[scene_index].tolist()
        return tuple(map(slice, starts, stops, strict=True))


def are_stage_tiles(scenes: Sequence[Image]) -> bool:
    """Return whether `scenes` are microscope tiles, with distinct stage positions in one unit."""
    geometries = [scene.geometry for scene in scenes]
    unit = geometries[0].unit
    if not unit or any(
        geometry.is_georeferenced or geometry.unit != unit for geometry in geometries
    ):
        return False
    return len({geometry.origin[2:] for geometry in geometries}) > 1


def with_stage_transform(tile: Image) -> Image:
    """Return `tile` with the affine transform that its spacing and stage position imply."""
    y_step, x_step = tile.geometry.spacing[2:]
    y_center, x_center = tile.geometry.origin[2:]
    to_corner = Affine.translation(x_center - x_step / 2, y_center - y_step / 2)
    affine = to_corner @ Affine.scale(x_step, y_step)
    return tile.with_geometry(replace(tile.geometry, transform=affine[:6]))


def validate_georeferencing(scenes: Sequence[Image]) -> None:
    """Raise InputError unless every scene has a transform and a CRS."""
    for scene in scenes:
        if not (scene.geometry.is_georeferenced and scene.geometry.crs):
            missing_metadata = "CRS" if scene.geometry.is_georeferenced else "georeferencing"
            raise InputError(
                f"{scene.name} has no {missing_metadata}, so it cannot be positioned in a mosaic. "
                "Each scene needs a CRS and a transform, or each a stage position in the same "
                "unit. To give images the same classes without joining them, use `fit`."
            )


def _get_resolution_meters(scene: Image) -> float:
    return scene.geometry.nominal_resolution_meters


def _select_scenes_in_most_common_crs(scenes: Sequence[Image]) -> list[Image]:
    from rasterio.crs import CRS  # Slow to import.

    # One CRS has many WKT representations. Identify it by the first that occurs.
    scene_wkts = [scene.geometry.crs for scene in scenes]
    crs_by_wkt = {wkt: wkt and CRS.from_wkt(wkt) for wkt in scene_wkts}
    canonical_wkts = {
        wkt: next(other_wkt for other_wkt, other_crs in crs_by_wkt.items() if other_crs == crs)
        for wkt, crs in crs_by_wkt.items()
    }
    most_common_wkt, _ = Counter(canonical_wkts[wkt] for wkt in scene_wkts).most_common(1)[0]
    return [scene for scene in scenes if canonical_wkts[scene.geometry.crs] == most_common_wkt]


def _validate_coverage(
    scenes: Sequence[Image], footprints: np.ndarray, pixel_size_meters: float
) -> None:
    """Reject a nearly empty mosaic, and name the scene that is farthest from the median."""
    extent_pixels = np.ptp(footprints, axis=(0, 1))
    coverage = np.diff(footprints, axis=1).prod(axis=2).sum() / math.prod(extent_pixels)
    is_continental = extent_pixels.max() * pixel_size_meters > _CONTINENTAL_EXTENT_METERS
    min_coverage = _MIN_CONTINENTAL_COVERAGE_FRACTION if is_continental else _MIN_COVERAGE_FRACTION
    if coverage < min_coverage:
        centers = footprints.mean(axis=1)
        order = np.argsort(np.linalg.norm(centers - np.median(centers, axis=0), axis=1))
        raise _make_distance_error(scenes[order[-1]], scenes[order[0]])


def _make_distance_error(outlier: Image, reference: Image) -> InputError:
    return InputError(
        f"{outlier.name} lies far from {reference.name}, so their mosaic would be nearly empty. "
        "Check the CRS of each. To give distant scenes the same classes, use `fit`."
    )
