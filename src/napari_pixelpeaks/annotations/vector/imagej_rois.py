"""Read ImageJ's regions of interest, from a .roi file or from the ROI Manager's RoiSet.zip."""

import re
from collections.abc import Iterator
from functools import reduce
from pathlib import Path

import numpy as np
import roifile
import shapely
from roifile import ROI_SUBTYPE, ROI_TYPE, ImagejRoi

from napari_pixelpeaks.annotations.vector.feature_table import (
    CoordinateSystem,
    VectorFeatureTable,
    to_object_array,
)
from napari_pixelpeaks.annotations.vector.napari_layers import build_geometry
from napari_pixelpeaks.annotations.vector.shapes import ALL_PLANES
from napari_pixelpeaks.raster.image import Image

_LINE_TYPES = (ROI_TYPE.LINE, ROI_TYPE.FREELINE, ROI_TYPE.POLYLINE, ROI_TYPE.ANGLE)
_GENERATED_NAME_PATTERN = re.compile(r"\d{4,}(-\d+)+|")
_COPY_SUFFIX_PATTERN = re.compile(r"(-\d+)+$")
"""The ROI Manager appends this to a name that is in use."""


def read_imagej_rois(path: Path, image: Image) -> VectorFeatureTable:
    """Read ROIs in pixel coordinates, with the fields "name", "group" and "counter"."""
    content = roifile.roiread(path)
    features = [
        (roi, *feature)
        for roi in (content if isinstance(content, list) else [content])
        if roi.subtype not in (ROI_SUBTYPE.TEXT, ROI_SUBTYPE.IMAGE)
        for feature in _iter_features(roi)
    ]
    rois, geometries, positions, counters = zip(*features, strict=True) if features else [()] * 4
    columns = {
        "name": to_object_array(roi.name for roi in rois),
        "group": np.array([roi.group for roi in rois]),
        "counter": np.array(counters),
    }
    colors = to_object_array(
        f"#{roi.stroke_color[1:].hex()}" if any(roi.stroke_color) else None for roi in rois
    )
    planes = [_get_plane(roi, index, image) for roi, index in zip(rois, positions, strict=True)]
    return VectorFeatureTable(
        path.name,
        to_object_array(geometries),
        columns,
        coordinate_systems=(CoordinateSystem.PIXELS,),
        planes=np.array(planes),
        colors=colors,
        classes=_select_classes(columns, colors),
        files=(str(path),),
    )


def _iter_features(roi: ImagejRoi) -> Iterator[tuple[shapely.Geometry, int, int]]:
    """Yield the geometry, 1-based stack position and counter of an ROI, or of each point in it."""
    if roi.roitype != ROI_TYPE.POINT:
        yield _build_roi_geometry(roi), roi.position, 0
        return
    points = shapely.points(np.asarray(roi.coordinates(), float) + 0.5)
    for index, point in enumerate(points):
        position = 0 if roi.counter_positions is None else int(roi.counter_positions[index])
        counter = 0 if roi.counters is None else int(roi.counters[index])
        yield point, position or roi.position, counter


def _build_roi_geometry(roi: ImagejRoi) -> shapely.Geometry:
    """Convert an area, whose vertices count from pixel corners, or a line, from pixel centers."""
    outlines = [np.asarray(outline, float) for outline in roi.coordinates(multi=True)]
    if roi.roitype in _LINE_TYPES:
        return build_geometry("path", outlines[0] + 0.5, roi.stroke_width)
    if roi.roitype == ROI_TYPE.OVAL:
        corners = shapely.get_coordinates(shapely.multipoints(outlines[0]).envelope)[:4]
        return build_geometry("ellipse", corners, 0)
    polygons = [build_geometry("polygon", outline, 0) for outline in outlines if len(outline) > 2]
    # A composite ROI follows the even-odd rule.
    area = reduce(shapely.symmetric_difference, polygons) if polygons else shapely.Polygon()
    if roi.rounded_rect_arc_size:
        shorter_side = min(roi.right - roi.left, roi.bottom - roi.top)
        radius = min(roi.rounded_rect_arc_size, shorter_side - 0.01) / 2
        return area.buffer(-radius).buffer(radius)
    return area


def _get_plane(roi: ImagejRoi, position: int, image: Image) -> tuple[int, int]:
    """Return the T and Z indices. ImageJ counts from 1, and 0 means every plane."""
    frame_count, slice_count = image.grid_shape[:2]
    if roi.t_position or roi.z_position:
        return roi.t_position - 1, roi.z_position - 1
    if not position:
        return ALL_PLANES, ALL_PLANES
    # A stack position counts channels, then slices, then frames. RGB samples share one position.
    has_planar_channels = "C" in image.axes[:-1]
    channel_count = image.shape[image.axes.index("C")] if has_planar_channels else 1
    plane_index = (position - 1) // channel_count
    return divmod(plane_index, slice_count) if frame_count > 1 else (0, plane_index)


def _select_classes(columns: dict[str, np.ndarray], colors: np.ndarray) -> np.ndarray:
    """Return the counters or groups if they differ, or else the user's names, or the colors."""
    for field in ("counter", "group"):
        if len(set(columns[field])) > 1:
            return columns[field]
    if all(map(_GENERATED_NAME_PATTERN.fullmatch, columns["name"])):
        return to_object_array(color or "ROI" for color in colors)
    names = to_object_array(_COPY_SUFFIX_PATTERN.sub("", name) for name in columns["name"])
    return names if len(set(names)) > 1 else columns["name"]
