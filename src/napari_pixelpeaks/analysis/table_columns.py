"""The columns that the class, zone and object tables have in common.

Each table lists its columns, in order, in one dictionary: see `build_class_table`,
`compute_zone_table` and `build_object_table`. To add a column:

1. If it needs a new sum over pixels, add that to the statistics in `class_statistics`. All three
   tables accumulate their sums there.
2. If several tables have it, compute it here from those statistics. Otherwise compute it in the
   table's own module.
3. Add it to the dictionary of each table, and describe it in docs/measuring.md.

``statistics`` has one row for each row of the table, and the columns of `class_statistics`. pandas
is imported on first use, because a command that writes only labels does not need it.
"""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from napari_pixelpeaks.analysis.class_statistics import (
    AREA_COLUMN,
    PIXEL_COUNT_COLUMN,
    compute_channel_means,
)
from napari_pixelpeaks.raster.class_info import ClassInfo
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.labels import build_lookup_table

if TYPE_CHECKING:
    import pandas as pd
    from pandas.api.extensions import ExtensionArray

type Columns = dict[str, np.ndarray | ExtensionArray | str]
"""Columns by name, in order. A string is repeated in every row."""


def create_table(columns: Columns, *, copy: bool = True) -> "pd.DataFrame":
    """Return a DataFrame of ``columns``, with their "unit" also in ``attrs["unit"]``."""
    import pandas as pd

    table = pd.DataFrame(columns, copy=copy)
    table.attrs["unit"] = columns["unit"]
    return table


def build_frame_column(frames: np.ndarray, image: Image) -> Columns:
    """Return "frame", or no column if ``image`` is not a time series."""
    return {"frame": frames} if "T" in image.axes else {}


def build_name_column(codes: np.ndarray, classes: Sequence[ClassInfo]) -> Columns:
    """Return "name": the name of the class with each of ``codes``, and "" for code 0."""
    import pandas as pd

    names = pd.array(["", *(info.name for info in classes)], "str")
    name_indices = build_lookup_table([info.code for info in classes], np.arange(1, len(names)))
    return {"name": names[name_indices[codes]]}


def build_size_columns(statistics: np.ndarray, image: Image) -> Columns:
    """Return "pixels", then "area" or "volume", then "unit"."""
    # A mean over frames has fractional pixel counts.
    pixel_counts = statistics[:, PIXEL_COUNT_COLUMN].round().astype(np.int64)
    return {"pixels": pixel_counts, **image.compute_size_columns(statistics[:, AREA_COLUMN])}


def build_mean_columns(statistics: np.ndarray, image: Image) -> Columns:
    """Return "mean_<channel name>" for each channel of ``image``."""
    channel_means = zip(image.channel_names, compute_channel_means(statistics).T, strict=True)
    return {f"mean_{name}": means for name, means in channel_means}


def compute_fractions(pixel_counts: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Return ``pixel_counts / totals`` for a "share" column, with 0 where the total is 0."""
    return pixel_counts / np.where(totals, totals, 1)


def format_share_headers(classes: Sequence[ClassInfo]) -> list[str]:
    """Return the "share" column name of each class, with its code if its name is not unique."""
    name_counts = Counter(info.name for info in classes)
    return [
        f"share_{info.name} ({info.code})" if name_counts[info.name] > 1 else f"share_{info.name}"
        for info in classes
    ]
