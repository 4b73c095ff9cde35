"""A static pyqtgraph canvas, and stateless functions that draw the widget's plots on it."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Literal, override

import numpy as np
import pyqtgraph as pg
from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QColor, QWheelEvent

from napari_pixelpeaks.clustering.histograms import Histograms
from napari_pixelpeaks.model.legend import Legend
from napari_pixelpeaks.raster.class_info import ClassInfo
from napari_pixelpeaks.raster.colors import get_palette_color

type AxisSide = Literal["left", "bottom"]

_AXIS_SIDES: tuple[AxisSide, ...] = ("left", "bottom")
_NEUTRAL_COLOR = "#909090"
_MAX_HISTOGRAM_COUNT = 4
_AXIS_WIDTH_PIXELS = 270
_CHARACTER_WIDTH_PIXELS = 7
_HEAT_MAP_ROW_HEIGHT_PIXELS = 18


class PlotCanvas(pg.PlotWidget):
    """A transparent plot with no pan, zoom or menu, at least ``min_height`` pixels tall."""

    def __init__(self, min_height: int) -> None:
        super().__init__(background=None, enableMenu=False)
        self._min_height = min_height
        self.setMouseEnabled(False, False)
        self.hideButtons()
        self.reset_plot()

    @override
    def sizeHint(self) -> QSize:
        return QSize(200, self._min_height)

    @override
    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()  # The enclosing page scrolls instead.

    def set_text_color(self, color: str) -> None:
        for side in _AXIS_SIDES:
            self.getAxis(side).setTextPen(color)
            self.getAxis(side).setStyle(maxTickLevel=0)

    def reset_plot(self, *visible_axes: AxisSide, invert_y: bool = False) -> None:
        """Remove all items and custom ticks, and show only ``visible_axes``."""
        self.clear()
        self.invertY(invert_y)
        self.setMinimumHeight(self._min_height)
        for side in _AXIS_SIDES:
            self.showAxis(side, side in visible_axes)
            self.getAxis(side).setTicks(None)
        self.getAxis("left").setWidth(None)
        self.enableAutoRange()

    def set_tick_labels(
        self, side: AxisSide, positions: Iterable[float], labels: Sequence[str]
    ) -> None:
        self.getAxis(side).setTicks([list(zip(positions, labels, strict=True)), []])


def draw_histograms(plot: PlotCanvas, histograms: Histograms, count_scale: float = 1) -> None:
    """Draw a ridgeline plot of projection histograms, the selected ones first and in color.

    Each histogram is normalized to its maximum and then multiplied by ``count_scale``, in [0, 1].
    """
    plot.reset_plot()
    counts, intervals, selected_rows = histograms
    other_rows = [row for row in range(len(counts)) if row not in selected_rows]
    rows = [*selected_rows, *other_rows][:_MAX_HISTOGRAM_COUNT]
    bins = np.arange(counts.shape[1])
    for ridge_index, row in enumerate(rows):
        baseline, is_selected = -ridge_index, row in selected_rows
        # The square root keeps small peaks visible.
        heights = baseline + 0.85 * np.sqrt(count_scale * counts[row] / max(1, counts[row].max()))
        for interval_index, (first_bin, _, last_bin) in enumerate(intervals[row]):
            color = QColor(get_palette_color(interval_index) if is_selected else _NEUTRAL_COLOR)
            color.setAlpha(220 if is_selected else 70)
            span = slice(first_bin, last_bin + 1)
            plot.addItem(
                pg.PlotCurveItem(
                    bins[span], heights[span], pen=None, fillLevel=baseline, brush=color
                )
            )
        plot.addItem(pg.PlotCurveItem(bins, heights, pen=_NEUTRAL_COLOR, antialias=True))
        peak_bins = [interval.peak_bin for interval in intervals[row]]
        marker_heights = heights[peak_bins] + 0.07
        plot.addItem(
            pg.ScatterPlotItem(
                peak_bins, marker_heights, symbol="t", size=7, brush=_NEUTRAL_COLOR, pen=None
            )
        )
    plot.setYRange(1 - len(rows), 1, padding=0.02)


def draw_distance_distribution(
    plot: PlotCanvas, distances: np.ndarray, fractions: np.ndarray
) -> None:
    """Draw the fraction of pixel pairs in each distance bin."""
    plot.reset_plot("bottom")
    fill_color = get_palette_color(0)
    plot.plot(
        distances, fractions, pen=_NEUTRAL_COLOR, fillLevel=0, brush=fill_color, antialias=True
    )


def draw_spectra(
    plot: PlotCanvas, means: np.ndarray, channel_names: Sequence[str], classes: Sequence[ClassInfo]
) -> None:
    """Draw one line per class through its ``means``, of shape (classes, channels)."""
    plot.reset_plot("left", "bottom")
    positions = np.arange(len(channel_names))
    for spectrum, info in zip(means, classes, strict=True):
        line_style = pg.mkPen(info.color, width=2)
        plot.addItem(
            pg.PlotCurveItem(positions, spectrum, pen=line_style, antialias=True, connect="finite")
        )
    if len(channel_names) == 1:  # A line of one point is invisible.
        colors = [info.color for info in classes]
        plot.addItem(pg.ScatterPlotItem([0] * len(means), means[:, 0], brush=colors, pen=None))
    labels = [re.sub(r"^(channel|band) | \(.*", "", name)[:9] for name in channel_names]
    label_width = _CHARACTER_WIDTH_PIXELS * (1 + max(map(len, labels)))
    max_tick_count = _AXIS_WIDTH_PIXELS // label_width
    tick_stride = math.ceil(len(labels) / max_tick_count)
    plot.set_tick_labels("bottom", positions[::tick_stride], labels[::tick_stride])
    plot.setXRange(-0.3, len(positions) - 0.7, padding=0.04)


def draw_heat_map(
    plot: PlotCanvas, means: np.ndarray, channel_names: Sequence[str], classes: Sequence[ClassInfo]
) -> None:
    """Draw ``means``, of shape (classes, channels), with one min-max scaled row per channel."""
    plot.reset_plot("left", invert_y=True)
    channel_count = len(channel_names)
    minima, maxima = np.fmin.reduce(means), np.fmax.reduce(means)
    scaled = np.nan_to_num((means - minima) / np.where(maxima > minima, maxima - minima, 1))
    plot.addItem(pg.ImageItem(scaled, levels=(0, 1), colorMap="viridis", axisOrder="col-major"))
    _draw_swatches(plot, [info.color for info in classes], y_start=-1.1, height=0.9)
    labels = [name[:12] for name in channel_names]
    plot.set_tick_labels("left", np.arange(channel_count) + 0.5, labels)
    plot.setRange(xRange=(0, len(classes)), yRange=(-1.1, channel_count), padding=0)
    required_height = (channel_count + 1) * _HEAT_MAP_ROW_HEIGHT_PIXELS
    plot.setMinimumHeight(max(plot.minimumHeight(), required_height))


def draw_dendrogram(plot: PlotCanvas, legend: Legend) -> None:
    """Draw the merge tree of the clusters, colored by class. Height is the order of merging."""
    plot.reset_plot()
    cluster_count, class_count = len(legend.hierarchy), len(legend)
    leaf_order = _compute_leaf_order(legend)
    colors = [_NEUTRAL_COLOR, *(info.color for info in legend.classes)]
    for class_label, vertices in _compute_link_paths(legend, leaf_order).items():
        line_style = pg.mkPen(colors[class_label], width=2)
        x, y = np.transpose(vertices)
        plot.addItem(pg.PlotCurveItem(x, y, pen=line_style, connect="finite"))
    leaf_colors = [colors[class_label] for class_label in legend.cluster_classes[leaf_order]]
    swatch_height = cluster_count / 12
    _draw_swatches(plot, leaf_colors, y_start=-swatch_height, height=swatch_height)
    # Mark the horizontal cut that gives these classes. After a merge or split there may be none.
    cut_labels = legend.hierarchy.compute_cuts()[class_count - 1]
    if len(set(zip(cut_labels, legend.cluster_classes, strict=True))) == class_count:
        line_style = pg.mkPen(_NEUTRAL_COLOR, style=Qt.PenStyle.DashLine)
        plot.addItem(pg.InfiniteLine(cluster_count - class_count + 0.5, 0, pen=line_style))


def _compute_leaf_order(legend: Legend) -> list[int]:
    """Return the cluster indices from left to right, such that no links cross."""
    subtree_leaves = {cluster: [cluster] for cluster in range(len(legend.hierarchy))}
    for target, source in legend.hierarchy.merges:
        subtree_leaves[target] += subtree_leaves.pop(source)
    (leaf_order,) = subtree_leaves.values()
    return leaf_order


def _compute_link_paths(
    legend: Legend, leaf_order: Sequence[int]
) -> dict[int, list[tuple[float, float]]]:
    """Return the NaN-separated (x, y) vertices of the links, keyed by 1-based class label.

    Links that join different classes have the label 0.
    """
    node_x = np.argsort(leaf_order) + 0.5
    node_y = np.zeros(len(leaf_order))
    node_labels = legend.cluster_classes.copy()
    paths: dict[int, list[tuple[float, float]]] = {}
    for height, (target, source) in enumerate(legend.hierarchy.merges, start=1):
        if node_labels[target] != node_labels[source]:
            node_labels[target] = 0
        left, right = node_x[target], node_x[source]
        link = [(left, node_y[target]), (left, height), (right, height), (right, node_y[source])]
        paths.setdefault(node_labels[target], []).extend([*link, (np.nan, np.nan)])
        node_x[target], node_y[target] = (left + right) / 2, height
    return paths


def _draw_swatches(plot: PlotCanvas, colors: Sequence[str], y_start: float, height: float) -> None:
    centers = np.arange(len(colors)) + 0.5
    transparent = (0, 0, 0, 0)
    plot.addItem(
        pg.BarGraphItem(
            x=centers, y0=y_start, height=height, width=0.9, brushes=colors, pen=transparent
        )
    )
