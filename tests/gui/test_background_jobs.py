"""Long-running fits: the draft result, progress, and each way of canceling."""

import threading

import numpy as np
import pytest
from napari.utils import progress as napari_progress
from support.event_loop import wait_until
from support.widget_driver import NAME_COLUMN, SHARE_COLUMN, SIZE_COLUMN

from napari_pixelpeaks.gui.state.request import SegmentationRequest
from napari_pixelpeaks.progress import Progress, report_progress


class FitLatch:
    """Blocks fits, which keep reporting progress, until it is released or they are canceled."""

    def __init__(self):
        self.released = threading.Event()
        self.blocked_threads = []

    def block_thread(self):
        self.blocked_threads.append(threading.current_thread())
        try:
            while not self.released.wait(0.01):
                report_progress("Reading", 1, 2)
        finally:
            self.blocked_threads.remove(threading.current_thread())


@pytest.fixture
def latch(driver, stripes, monkeypatch, set_limits):
    """Start a segmentation that shows its draft and then blocks on the returned `FitLatch`."""
    latch = FitLatch()
    run_segmentation = SegmentationRequest.run_segmentation

    def run_after_release(request, parameters):
        if parameters.fit_pixels == "auto":  # A draft has a fixed sample size.
            latch.block_thread()
        return run_segmentation(request, parameters)

    set_limits(max_small_image_values=0)
    monkeypatch.setattr(SegmentationRequest, "run_segmentation", run_after_release)
    try:
        driver.viewer.add_image(stripes)
        driver.widget.segment_button.native.click()
        wait_until(lambda: "Reading" in driver.status_message)
        yield latch
    finally:
        latch.released.set()


def find_activity_bars():
    return [bar for bar in napari_progress._all_instances if "PixelPeaks" in bar.desc]


def test_draft_is_refined_and_cancel_restores_last_result(driver, latch):
    widget = driver.widget
    assert "draft" in driver.status_message
    assert driver.get_layer().visible
    assert not widget.classes_view.class_count_slider.enabled
    wait_until(find_activity_bars, 5)
    latch.released.set()
    driver.wait_until_idle()
    finished_result, finished_labels = driver.result, driver.read_labels()
    assert finished_result.model.parameters.fit_pixels == "auto"

    assert driver.read_class_column(SHARE_COLUMN)[0] == "≈ 40.0%"
    spectra_plot = widget.classes_view.profiles_view.plot.getPlotItem()
    wait_until(lambda: len(spectra_plot.items) == 4, 60)
    _, first_spectrum = spectra_plot.items[0].getData()
    np.testing.assert_allclose(first_spectrum, (200, 30, 30), atol=1)
    driver.click_button(widget.classes_view.measure_button)
    assert driver.read_class_column(SIZE_COLUMN)[0] == "3,200"

    latch.released.clear()
    widget.source_view.channel_checklist.set_checked_rows([2])
    widget.segment_button.native.click()
    wait_until(lambda: latch.blocked_threads)
    assert driver.read_labels().max() == 2
    driver.click_button(widget.status_view.cancel_button)
    wait_until(lambda: not latch.blocked_threads and not find_activity_bars(), 5)
    assert driver.result is finished_result
    np.testing.assert_array_equal(driver.read_labels(), finished_labels)


def test_second_segmentation_supersedes_running_one(driver, latch):
    (first_thread,) = latch.blocked_threads
    driver.set_parameter("n_classes", "3")
    driver.widget.segment_button.native.click()
    wait_until(lambda: not first_thread.is_alive(), 5)
    latch.released.set()
    driver.wait_until_idle()
    assert len(driver.viewer.layers) == 1 + 4
    assert driver.read_labels().max() == 3
    assert not driver.widget.classes_view.undo_button.enabled


def test_removing_source_layer_cancels_fit(driver, latch):
    del driver.viewer.layers[0]
    driver.wait_until_idle()
    wait_until(lambda: not latch.blocked_threads, 5)
    assert "removed" in driver.status_message
    assert not driver.viewer.layers


def test_closing_dock_cancels_fit(driver, latch, stripes):
    driver.viewer.window.remove_dock_widget(driver.widget)
    wait_until(lambda: not latch.blocked_threads and not find_activity_bars(), 5)
    driver.viewer.add_image(stripes)
    assert len(driver.viewer.layers) == 2


def test_clearing_viewer_discards_result(driver, segmented_stripes):
    del driver.viewer.layers[0]
    driver.set_class_count(2)
    assert driver.read_labels().max() == 2
    driver.viewer.layers.clear()
    driver.wait_until_idle()
    assert driver.read_class_column(NAME_COLUMN) == []
    assert driver.status_message.startswith("Open an image")
    assert not driver.viewer.layers


def test_histogram_height_increases_with_progress(driver, latch):
    method_view, histograms = driver.widget.method_view, driver.result.histograms
    heights = []
    for completed_count in (1, 4):
        # The view redraws only for a new object, hence the copy.
        method_view.show_progress(Progress("Histograms", completed_count, 4, histograms._replace()))
        _, curve_heights = method_view.histogram_plot.getPlotItem().items[0].getData()
        heights.append(curve_heights.max())
    assert 0 < heights[0] < heights[1]
