"""The summary tables that commands print to standard output."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from napari_pixelpeaks.cli.runtime import ProgressReporter
from napari_pixelpeaks.cli.terminal import print_lines, sanitize_text
from napari_pixelpeaks.limits import get_limits
from napari_pixelpeaks.raster.class_info import ClassInfo
from napari_pixelpeaks.raster.sizes import format_size
from napari_pixelpeaks.results.label_map import LabelMap

if TYPE_CHECKING:
    import pandas as pd

    from napari_pixelpeaks.analysis.accuracy import Accuracy
    from napari_pixelpeaks.analysis.change import Change
    from napari_pixelpeaks.analysis.objects import Objects

_MAX_COLUMN_COUNT = 13
_MAX_CHANGE_ROW_COUNT = 20


def is_within_measurement_limit(result: LabelMap) -> bool:
    """Return whether the image is small enough to read again only for the class summary."""
    value_count = math.prod(result.image.grid_shape) * len(result.image.channels)
    return value_count <= get_limits().max_summary_values


def print_class_summary(result: LabelMap, reporter: ProgressReporter) -> None:
    """Print the class table, in as much detail as is possible without reading a large image.

    Channel means need a small image or cached statistics. Without those, cleaned or edited labels
    still give exact sizes, as they are stored. Otherwise the fit's estimates are printed.
    """
    include_means = result.is_counted or is_within_measurement_limit(result)
    if not (include_means or result.source.is_stored):
        fractions = result.estimated_fractions if result.has_estimated_fractions else None
        caveat = "" if fractions is None else "These shares are estimates from the fit. "
        reporter.print_messages(
            f"{caveat}--table measures every pixel, with areas and channel means."
        )
        print_class_fractions(result.classes, fractions)
        return

    table = result.table(by_frame=False, means=include_means)
    frame_count = result.image.grid_shape[0]
    if frame_count > 1:
        reporter.print_messages("These sizes are means over all frames. --table lists each frame.")
    reporter.close_progress_bar()
    _print_table(table.dropna(axis="columns", how="all"))


def print_class_fractions(
    classes: Sequence[ClassInfo], fractions: np.ndarray | None, **extra_columns: Sequence[str]
) -> None:
    """Print the code, name and any estimated pixel fraction of each class."""
    import pandas as pd  # Slow to import, and not needed with --quiet.

    columns = {
        "label": [info.code for info in classes],
        "name": [info.name for info in classes],
        **({} if fractions is None else {"estimated_share": fractions}),
    }
    _print_table(pd.DataFrame({**columns, **extra_columns}))


def print_object_summary(objects: "Objects", reporter: ProgressReporter) -> None:
    """Print the object count, in total and per class (an immunostain's positive fraction)."""
    class_counts = objects.table().groupby(["class", "name"]).size().reset_index(name="objects")
    object_count = len(objects)
    reporter.close_progress_bar()
    print_lines("", f"{object_count:,} {'object' if object_count == 1 else 'objects'}")
    if len(class_counts) > 1:
        _print_table(class_counts.assign(share=class_counts["objects"] / object_count))


def print_accuracy_summary(accuracy: "Accuracy", reporter: ProgressReporter) -> None:
    """Print the confusion matrix and the scores.

    Their notes also go to standard output, as the scores should not be quoted without them.
    """
    title, *detail_lines = repr(accuracy).splitlines()
    confusion_matrix = accuracy.confusion.rename(index=sanitize_text, columns=sanitize_text)
    reporter.close_progress_bar()
    print_lines(
        "", title.strip("<>"), *confusion_matrix.to_string().splitlines(), "", *detail_lines
    )


def print_change_summary(change: "Change", reporter: ProgressReporter) -> None:
    """Print the fraction of pixels that changed class, and the largest transitions."""
    table = change.table()
    transitions = table[table["changed"]].sort_values("pixels", ascending=False, kind="stable")
    for note in change.notes:
        reporter.print_messages(f"{note} Or pass --by-code, if equal codes are the same class.")
    reporter.close_progress_bar()

    pixel_count = table["pixels"].sum()
    changed_fraction = transitions["pixels"].sum() / pixel_count
    print_lines(
        f"{changed_fraction:.1%} of the {pixel_count:,} pixels with a class in both changed"
    )
    if len(transitions):
        largest_transitions = transitions.head(_MAX_CHANGE_ROW_COUNT)
        _print_table(largest_transitions.drop(columns=["from_label", "to_label", "changed"]))
    if len(transitions) > _MAX_CHANGE_ROW_COUNT:
        reporter.print_messages(
            f"These are the {_MAX_CHANGE_ROW_COUNT} largest changes. --table lists them all."
        )


def _print_table(table: "pd.DataFrame") -> None:
    """Print ``table`` with "share" as a percentage, and sizes with their units."""
    formatted_table = table.drop(columns="unit", errors="ignore")
    for column in table.filter(["share", "estimated_share"]):
        formatted_table[column] = table[column].map("{:.2%}".format)
    for column in table.filter(["name", "from", "to"]):
        formatted_table[column] = table[column].map(sanitize_text)
    for column in table.filter(["area", "volume"]):
        formatted_table[column] = list(map(format_size, table[column], table["unit"], strict=True))
    text = formatted_table.rename(columns=sanitize_text).to_string(
        index=False, float_format="{:.6g}".format, max_cols=_MAX_COLUMN_COUNT
    )
    print_lines(*text.splitlines())
