"""A heat map of each class's mean in each channel."""

import math
from typing import TYPE_CHECKING

import numpy as np

from napari_pixelpeaks.figures.layout import (
    TEXT_STYLE,
    create_figure,
    estimate_text_width_inches,
    format_label_text,
)
from napari_pixelpeaks.io.atomic import PathLike
from napari_pixelpeaks.raster.sizes import format_number

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from napari_pixelpeaks.results.label_map import LabelMap

_MAX_CHANNEL_LABEL_COUNT = 64
_MAX_ANNOTATED_CHANNEL_COUNT = 14
"""With at most this many channels, each cell shows its value."""

_ROW_HEIGHT_INCHES = 0.3
_PLAIN_COLUMN_WIDTH_INCHES = 0.19
_ANNOTATED_COLUMN_WIDTH_INCHES = 0.65
_MIN_COLORBAR_HEIGHT_INCHES = 1.8
_COLORBAR_WIDTH_INCHES = 0.15


def profiles(
    result: "LabelMap",
    path: PathLike | None = None,
    *,
    scaled: bool = True,
    overwrite: bool = False,
) -> "Figure":
    """Draw the means of `Result.table`, with a row for each class and a column for each channel.

    Parameters
    ----------
    result
        The segmentation whose classes are drawn.
    path
        If given, the figure is also saved there, as ``.png``, ``.pdf`` or ``.svg``.
    scaled
        Whether each channel's colors span the range from its lowest class mean to its highest.
        Otherwise all channels share one color scale, in the image's units.
    overwrite
        Whether to replace an existing file at ``path``.

    Examples
    --------
    >>> import numpy as np, napari_pixelpeaks as pp
    >>> result = pp.segment(np.repeat([[10, 200]], 400).reshape(40, 20))
    >>> [label.get_text() for label in profiles(result).axes[0].get_yticklabels()]
    ['Class 1', 'Class 2']
    """
    with create_figure(result.image, path, overwrite) as figure:
        table = result.table(by_frame=False).query("label > 0")
        table = table.filter(regex="^(name$|mean_)").set_index("name")
        means = table.to_numpy(float)
        class_names = [format_label_text(name) for name in table.index]
        channel_names = [format_label_text(name.removeprefix("mean_")) for name in table.columns]

        is_annotated = len(channel_names) <= _MAX_ANNOTATED_CHANNEL_COUNT
        column_width = (
            _ANNOTATED_COLUMN_WIDTH_INCHES if is_annotated else _PLAIN_COLUMN_WIDTH_INCHES
        )
        width = column_width * min(len(channel_names), _MAX_CHANNEL_LABEL_COUNT)
        height = max(_ROW_HEIGHT_INCHES * len(class_names), _MIN_COLORBAR_HEIGHT_INCHES)
        figure.set_size_inches(
            width + estimate_text_width_inches(class_names) + 1.4,
            height + estimate_text_width_inches(channel_names) + 0.3,
        )

        axes = figure.subplots()
        axes.set_box_aspect(height / width)
        values = _normalize_columns(means) if scaled else means
        heat_map = axes.imshow(
            values, "viridis", clim=(0, 1) if scaled else None, aspect="auto", interpolation="none"
        )
        _label_axes(axes, class_names, channel_names, [info.color for info in result.classes])
        if is_annotated:
            _annotate_cells(axes, means, np.asarray(heat_map.norm(values)))

        relative_width = _COLORBAR_WIDTH_INCHES / width
        colorbar_axes = axes.inset_axes((1 + relative_width, 0, relative_width, 1))
        colorbar = figure.colorbar(heat_map, colorbar_axes)
        colorbar.set_label("Mean, scaled by channel" if scaled else "Mean", **TEXT_STYLE)
        colorbar.ax.tick_params(labelsize=TEXT_STYLE["fontsize"])
    return figure


def _normalize_columns(means: np.ndarray) -> np.ndarray:
    """Scale each column to [0, 1], ignoring NaN. A constant column becomes 0."""
    minimum, maximum = np.fmin.reduce(means), np.fmax.reduce(means)
    return (means - minimum) / np.where(maximum > minimum, maximum - minimum, 1)


def _label_axes(
    axes: "Axes", class_names: list[str], channel_names: list[str], class_colors: list[str]
) -> None:
    """Label every class, and as many evenly spaced channels as fit."""
    stride = math.ceil(len(channel_names) / _MAX_CHANNEL_LABEL_COUNT)
    channel_indices = range(0, len(channel_names), stride)
    axes.set_xticks(channel_indices, channel_names[::stride], rotation=90, **TEXT_STYLE)
    axes.set_yticks(range(len(class_names)), class_names, **TEXT_STYLE)
    # Draw each class's tick mark as a square swatch of its color.
    axes.tick_params(axis="y", length=11, width=11)
    for tick, color in zip(axes.yaxis.get_major_ticks(), class_colors, strict=True):
        tick.tick1line.set_markeredgecolor(color)


def _annotate_cells(axes: "Axes", means: np.ndarray, lightness: np.ndarray) -> None:
    """Write each finite mean on its cell, in a color that contrasts with its ``lightness``."""
    for row, column in np.argwhere(np.isfinite(means)):
        mean = means[row, column]
        sign = "−" if mean < 0 else ""
        magnitude = format_number(abs(mean)) if abs(mean) < 1e6 else f"{abs(mean):.2g}"
        color = "black" if lightness[row, column] > 0.55 else "white"
        axes.text(
            column, row, sign + magnitude, color=color, ha="center", va="center", **TEXT_STYLE
        )
