"""The class table: one row for each class, or for each frame and class."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from napari_pixelpeaks.analysis.class_statistics import PIXEL_COUNT_COLUMN
from napari_pixelpeaks.analysis.table_columns import (
    build_frame_column,
    build_mean_columns,
    build_name_column,
    build_size_columns,
    compute_fractions,
    create_table,
)
from napari_pixelpeaks.raster.class_info import ClassInfo
from napari_pixelpeaks.raster.image import Image

if TYPE_CHECKING:
    import pandas as pd


def build_class_table(
    statistics: np.ndarray, classes: Sequence[ClassInfo], image: Image, by_frame: bool, means: bool
) -> "pd.DataFrame":
    """Return the table that `Result.table` describes.

    ``statistics`` is (frames, classes, columns), measured on the channels of ``image``. Without
    ``by_frame``, the rows describe the mean frame. Without ``means``, channel means are omitted.
    """
    if not by_frame:
        statistics = statistics.mean(axis=0, keepdims=True)
    frame_count, class_count, column_count = statistics.shape
    frames = np.arange(frame_count).repeat(class_count)
    codes = np.tile(np.array([info.code for info in classes], np.int64), frame_count)
    pixel_counts = statistics[..., PIXEL_COUNT_COLUMN]
    fractions = compute_fractions(pixel_counts, pixel_counts.sum(axis=1, keepdims=True))
    row_statistics = statistics.reshape(-1, column_count)
    return create_table(
        {
            **(build_frame_column(frames, image) if by_frame else {}),
            "label": codes,
            **build_name_column(codes, classes),
            **build_size_columns(row_statistics, image),
            "share": fractions.ravel(),
            **(build_mean_columns(row_statistics, image) if means else {}),
        }
    )
