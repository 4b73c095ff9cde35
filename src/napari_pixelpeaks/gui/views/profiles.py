"""The plot below the class table: mean spectra, a marker heat map, or the merge tree."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from napari_pixelpeaks.clustering.classifier import ClusterClassifier
from napari_pixelpeaks.diagnostics.separability import class_profiles
from napari_pixelpeaks.gui.controller import SegmentationController
from napari_pixelpeaks.gui.jobs import JobRunner, create_debounce_timer
from napari_pixelpeaks.gui.state.step import HistoryStep
from napari_pixelpeaks.gui.views.layouts import create_column
from napari_pixelpeaks.gui.views.plots import (
    PlotCanvas,
    draw_dendrogram,
    draw_heat_map,
    draw_spectra,
)
from napari_pixelpeaks.gui.views.widgets import connect_show_event, create_combo_box
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.results.cluster_mapping import ClusterMapping
from napari_pixelpeaks.results.segmentation_result import Result

_MEAN_PLOT_FUNCTIONS = {"Spectra": draw_spectra, "Heat map": draw_heat_map}
_DENDROGRAM_TITLE = "Merge tree"
_REDRAW_DELAY_MILLISECONDS = 120
_MARKER_PANEL_CHANNEL_COUNTS = range(4, 81)


class ProfilesView:
    """Plots the classes of the current result while the view is visible.

    Class means come from the class table if it has been measured. Otherwise they are derived from
    cluster means that are sampled once per fit, so that changing the class count reads no pixels.
    """

    def __init__(self, controller: SegmentationController) -> None:
        self._controller = controller
        self.channel_names: tuple[str, ...] = ()
        """The channels of the plotted image."""
        self._plot_key: tuple[HistoryStep | None, str] | None = None
        """The step and the plot type that are drawn."""
        self._cluster_means: np.ndarray | None = None
        self._cluster_means_key: tuple[ClusterClassifier, Image] | None = None
        """The classifier and the image whose cluster means are cached or being sampled."""
        self.plot_type_combo_box = create_combo_box(
            "Each class's mean in each channel, or the order in which clusters join.",
            [*_MEAN_PLOT_FUNCTIONS, _DENDROGRAM_TITLE],
        )
        self.plot_type_combo_box.changed.connect(lambda _: self._redraw_plot())
        self.plot = PlotCanvas(150)
        self.native = create_column(self.plot_type_combo_box, self.plot)
        self._job_runner = JobRunner(
            self.native, lambda message: controller.message_emitted.emit(message, True)
        )
        self._redraw_timer = create_debounce_timer(
            self._redraw_plot, _REDRAW_DELAY_MILLISECONDS, self.native
        )
        connect_show_event(self.native, self._redraw_plot)

    def refresh_view(self) -> None:
        """Schedule a debounced redraw, so that the plot does not slow the class count slider."""
        self._redraw_timer.start()

    def _redraw_plot(self) -> None:
        step = self._controller.current_step
        if step and step.result.image.channel_names != self.channel_names:
            self._reset_plot_type(step.result.image)
        plot_type = self.plot_type_combo_box.value
        if not self.native.isVisible() or self._plot_key == (step, plot_type):
            return
        self._plot_key = step, plot_type
        if step is None:
            self.plot.reset_plot()
        elif plot_type == _DENDROGRAM_TITLE:
            draw_dendrogram(self.plot, step.result.model.legend)
        elif step.table is not None:
            mean_columns = [f"mean_{name}" for name in self.channel_names]
            self._draw_means(step.result, step.table[mean_columns])
        else:
            self._draw_sampled_means(step.result)

    def _reset_plot_type(self, image: Image) -> None:
        self.channel_names = image.channel_names
        with self.plot_type_combo_box.changed.blocked():
            self.plot_type_combo_box.value = "Heat map" if _is_marker_panel(image) else "Spectra"

    def _draw_sampled_means(self, result: Result) -> None:
        """Draw from the cached cluster means, or start the job that samples them."""
        key = result.model.classifier, result.image
        if key != self._cluster_means_key:
            self._cluster_means_key, self._cluster_means = key, None
            self.plot.reset_plot()
            self._job_runner.start_job(
                "", lambda: _sample_cluster_means(result), self._on_cluster_means_sampled
            )
        elif self._cluster_means is not None:
            class_means = _compute_class_means(self._cluster_means, result)
            self._draw_means(result, class_means)

    def _on_cluster_means_sampled(self, cluster_means: np.ndarray) -> None:
        self._cluster_means = cluster_means
        self._plot_key = None
        self._redraw_plot()

    def _draw_means(self, result: Result, class_means: ArrayLike) -> None:
        draw_plot = _MEAN_PLOT_FUNCTIONS[self.plot_type_combo_box.value]
        draw_plot(self.plot, np.asarray(class_means, float), self.channel_names, result.classes)


def _sample_cluster_means(result: Result) -> np.ndarray:
    """Return (clusters, channels) means of sampled pixels, with NaN for unsampled clusters."""
    unmerged = replace(result, background=frozenset()).with_classes(result.model.max_classes)
    return class_profiles(unmerged).to_numpy()[unmerged.model.legend.cluster_classes - 1]


def _compute_class_means(cluster_means: np.ndarray, result: Result) -> np.ndarray:
    """Return (classes, channels) averages of ``cluster_means``, weighted by cluster size."""
    mapping = ClusterMapping(result.legend, result.background)
    is_sampled = np.isfinite(cluster_means[:, 0])
    cluster_weights = np.where(is_sampled, result.legend.cluster_fractions, 0)
    weights = mapping.build_membership_matrix(mapping.codes) * cluster_weights
    weight_sums = weights.sum(axis=1, keepdims=True)
    return weights @ np.nan_to_num(cluster_means) / np.where(weight_sums, weight_sums, np.nan)


def _is_marker_panel(image: Image) -> bool:
    """Guess whether the channels are unordered markers, which a heat map suits.

    Spectral bands are usually numbered, numerous or georeferenced.
    """
    has_names = image.band_names is not None and not image.channel_names[0][0].isdigit()
    is_georeferenced = image.geometry.is_georeferenced
    is_panel_size = len(image.channels) in _MARKER_PANEL_CHANNEL_COUNTS
    return has_names and is_panel_size and not is_georeferenced
