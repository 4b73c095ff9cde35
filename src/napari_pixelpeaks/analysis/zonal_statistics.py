"""The zone table: the classes within each zone, in long or wide form."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from napari_pixelpeaks.analysis.class_statistics import PIXEL_COUNT_COLUMN
from napari_pixelpeaks.analysis.contingency_table import (
    ContingencyTable,
    compute_contingency_table,
    find_group_starts,
)
from napari_pixelpeaks.analysis.table_columns import (
    Columns,
    build_frame_column,
    build_mean_columns,
    build_name_column,
    build_size_columns,
    compute_fractions,
    create_table,
    format_share_headers,
)
from napari_pixelpeaks.analysis.zones import Zones
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.raster.class_info import ClassInfo
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.labels import LabelRaster

if TYPE_CHECKING:
    import pandas as pd


def compute_zone_table(
    label_raster: LabelRaster,
    image: Image,
    zones: Zones,
    *,
    by_frame: bool,
    means: bool,
    wide: bool,
) -> "pd.DataFrame":
    """Measure the classes in each zone, in one pass. `Result.table` describes the options.

    ``image`` has every band to take the mean of. Without ``means``, it is not read.
    """
    counts = compute_contingency_table(
        label_raster.labels,
        *zones.layers,
        image=image,
        measure="channels" if means else "areas",
        stage="Measuring zones",
    )
    if not len(counts):
        raise InputError(
            f"No zone lies on {image.name}: every pixel of {zones.layers[0].name} is 0 there."
        )
    if not by_frame:
        counts = counts.average_over_frames(image.grid_shape[0])
    classes = label_raster.classes
    rows, share_columns = _build_wide_rows(counts, classes) if wide else _build_long_rows(counts)
    key_columns: Columns = {
        **(build_frame_column(rows.frames, image) if by_frame else {}),
        "zone": zones.get_zone_names(rows.references),
    }
    table = create_table(
        {
            **key_columns,
            "label": rows.labels,
            **build_name_column(rows.labels, classes),
            **build_size_columns(rows.statistics, image),
            **share_columns,
            **(build_mean_columns(rows.statistics, image) if means else {}),
        }
    )
    if zones.notes:
        table.attrs["notes"] = list(zones.notes)
    if table["zone"].dtype == np.uint64:  # Ids from 2**63 were sorted as negative int64.
        return table.sort_values(list(key_columns), kind="stable", ignore_index=True)
    return table


def _build_long_rows(counts: ContingencyTable) -> tuple[ContingencyTable, Columns]:
    """Return an entry for each frame, zone and class, and its "share" of the zone's classes."""
    rows = counts.select_entries(counts.labels > 0)
    zone_indices = _compute_zone_indices(rows)
    pixel_counts = rows.statistics[:, PIXEL_COUNT_COLUMN]
    zone_pixel_counts = np.bincount(zone_indices, pixel_counts)
    return rows, {"share": pixel_counts / zone_pixel_counts[zone_indices]}


def _build_wide_rows(
    counts: ContingencyTable, classes: Sequence[ClassInfo]
) -> tuple[ContingencyTable, Columns]:
    """Return an entry for each frame and zone, and a "share_<name>" column for each class.

    The label of an entry is the zone's most frequent class, with ties going to the lowest code. It
    is 0 if the zone has no classified pixel. Modifies ``counts``, which may be too large to copy.
    """
    counts.statistics[counts.labels == 0] = 0  # No data and background add nothing to their zone.
    rows = counts.sum_over_labels()
    codes = np.array([0, *(info.code for info in classes)])
    class_pixel_counts = np.zeros((len(rows), len(codes)))
    cell_indices = _compute_zone_indices(counts), codes.searchsorted(counts.labels)
    class_pixel_counts[cell_indices] = counts.statistics[:, PIXEL_COUNT_COLUMN]
    majority_codes = codes[class_pixel_counts.argmax(axis=1)]
    zone_pixel_counts = rows.statistics[:, [PIXEL_COUNT_COLUMN]]
    fractions = compute_fractions(class_pixel_counts[:, 1:], zone_pixel_counts)
    share_columns: Columns = dict(zip(format_share_headers(classes), fractions.T, strict=True))
    return replace(rows, labels=majority_codes), share_columns


def _compute_zone_indices(counts: ContingencyTable) -> np.ndarray:
    """Return for each entry of a sorted table the index of its (frame, zone) group, from 0."""
    return find_group_starts(counts.frames, counts.references).cumsum() - 1
