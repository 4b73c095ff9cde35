"""The object table: one row for each connected component or split instance."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from napari_pixelpeaks.analysis.class_statistics import AREA_COLUMN, PIXEL_COUNT_COLUMN
from napari_pixelpeaks.analysis.object_statistics import compute_object_statistics
from napari_pixelpeaks.analysis.table_columns import (
    Columns,
    build_frame_column,
    build_mean_columns,
    build_name_column,
    build_size_columns,
    create_table,
    format_share_headers,
)
from napari_pixelpeaks.morphology.components import ConnectedComponents
from napari_pixelpeaks.morphology.shape_metrics import compute_shape_metrics
from napari_pixelpeaks.raster.class_info import ClassInfo
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.labels import LabelRaster
from napari_pixelpeaks.raster.windows import GRID_AXES

if TYPE_CHECKING:
    import pandas as pd


def build_object_table(
    components: ConnectedComponents,
    class_raster: LabelRaster,
    *,
    include_shape: bool,
    unused_bands: Sequence[int],
) -> "pd.DataFrame":
    """Measure the ``components`` of ``class_raster``, and return the table of `Objects.table`.

    ``unused_bands`` are stored bands to measure after the image's channels. ``include_shape`` takes
    a second pass, over the object ids only.
    """
    image, codes = class_raster.image, components.classes
    measurement_image = image.replace_fields(bands=(*image.channels, *unused_bands))
    statistics, coordinate_sums, bbox_starts, bbox_stops = compute_object_statistics(
        components, measurement_image
    )
    pixel_centroids = coordinate_sums / statistics[:, [PIXEL_COUNT_COLUMN]]
    world_centroids = image.geometry.to_world_coordinates(pixel_centroids)
    shape_columns = (
        _build_shape_columns(components, image, statistics, pixel_centroids)
        if include_shape
        else {}
    )
    columns: Columns = {
        "label": np.arange(1, len(codes) + 1),
        "class": codes.astype(np.int64),
        **build_name_column(codes, class_raster.classes),
        **build_frame_column(bbox_starts[:, 0], image),
        **build_size_columns(statistics, image),
        **shape_columns,
        **_build_share_columns(components, class_raster.classes),
        **_build_axis_columns("centroid", world_centroids, "TZYX", image),
        **_build_axis_columns("bbox_start", bbox_starts, "ZYX", image),
        **_build_axis_columns("bbox_stop", bbox_stops, "ZYX", image),
        **build_mean_columns(statistics, measurement_image),
    }
    return create_table(columns, copy=False)  # There may be millions of rows.


def _build_shape_columns(
    components: ConnectedComponents, image: Image, statistics: np.ndarray, centroids: np.ndarray
) -> Columns:
    """Return the columns of `compute_shape_metrics`. ``centroids`` are in pixels along TZYX."""
    pixel_counts = statistics[:, PIXEL_COUNT_COLUMN]
    sizes, _ = image.compute_size_columns(statistics[:, AREA_COLUMN]).values()
    return {**compute_shape_metrics(components, image, pixel_counts, sizes, centroids[:, 1:])}


def _build_share_columns(components: ConnectedComponents, classes: Sequence[ClassInfo]) -> Columns:
    """Return "share_<name>" for each class, if several classes form the objects together."""
    class_pixel_counts = components.class_pixel_counts
    if len(class_pixel_counts) < 2:
        return {}
    headers = dict(zip((info.code for info in classes), format_share_headers(classes), strict=True))
    totals = sum(class_pixel_counts.values())
    return {headers[code]: counts / totals for code, counts in class_pixel_counts.items()}


def _build_axis_columns(prefix: str, coordinates: np.ndarray, axes: str, image: Image) -> Columns:
    """Return "<prefix>_<axis>" from TZYX ``coordinates``, for the ``axes`` that ``image`` has."""
    return {
        f"{prefix}_{axis.lower()}": coordinates[:, GRID_AXES.index(axis)]
        for axis in axes
        if axis in image.axes
    }
