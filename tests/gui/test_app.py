"""The viewer that `pixelpeaks view` opens."""

import numpy as np
import pytest
from qtpy.QtWidgets import QApplication
from support.event_loop import wait_until

import napari_pixelpeaks as pp
from napari_pixelpeaks.gui import app


@pytest.fixture(autouse=True)
def reuse_viewer(viewer, monkeypatch):
    monkeypatch.setattr(app.napari, "Viewer", lambda title: viewer)


def test_result_opens_in_the_dock_that_plugins_menu_reuses(viewer, stripes):
    result = pp.segment(stripes, n_classes=3)
    app.open_viewer(stripes, result)
    (widget,) = viewer.window.dock_widgets.values()
    wait_until(lambda: widget.controller.is_idle)
    menu_actions = viewer.window.plugins_menu.actions()
    (menu_action,) = (action for action in menu_actions if "PixelPeaks" in action.text())
    menu_action.trigger()
    assert list(viewer.window.dock_widgets.values()) == [widget]
    viewer.window.remove_dock_widget(widget)
    np.testing.assert_array_equal(viewer.layers[-1].data, result.labels)


def test_initial_zoom_fits_image_beside_dock(viewer, stripes):
    app.open_viewer(np.tile(stripes, (1, 4, 1)))
    QApplication.processEvents()
    initial_zoom = viewer.scene.camera.zoom
    viewer.reset_view()
    expected_zoom = viewer.scene.camera.zoom
    viewer.window.remove_dock_widget(*viewer.window.dock_widgets.values())
    assert initial_zoom == pytest.approx(expected_zoom)
