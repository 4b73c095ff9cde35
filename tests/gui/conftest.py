"""Fixtures for tests in a real napari window.

Qt and napari are imported inside the fixtures, so that the tests can be skipped without them.
"""

import os
import sys

import numpy as np
import pytest
import rasterio

import napari_pixelpeaks as pp


def pytest_pycollect_makemodule():
    has_display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if sys.platform == "linux" and not has_display:
        pytest.skip("there is no display; try xvfb-run")
    if os.environ.get("QT_QPA_PLATFORM") == "offscreen":
        pytest.skip("napari needs OpenGL, which Qt's offscreen platform lacks")
    pytest.importorskip("qtpy.QtWidgets", exc_type=ImportError)


@pytest.fixture(scope="session")
def session_viewer():
    """One window for all tests, since creating one takes seconds."""
    import napari
    from napari.settings import get_settings

    get_settings()._config_path = None  # Otherwise closing the window saves its size.
    viewer = napari.Viewer()
    viewer.window.resize(1100, 700)
    yield viewer
    viewer.close()


@pytest.fixture
def viewer(session_viewer):
    """An empty viewer. An exception in one of its callbacks fails the test."""
    from napari.utils.notifications import notification_manager
    from qtpy.QtCore import QCoreApplication, QEvent
    from qtpy.QtTest import QTest

    notification_manager.records.clear()
    yield session_viewer
    QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    session_viewer.layers.clear()
    # Mesa can crash in a draw if layers are added after a clear without running the event loop.
    QTest.qWait(200)
    records = notification_manager.records
    assert not [record.message for record in records if record.severity == "error"]


@pytest.fixture
def driver(viewer, monkeypatch):
    """A `WidgetDriver` for a widget that was opened from the Plugins menu."""
    from support.widget_driver import PLUGIN_NAME, WidgetDriver

    (menu_action,) = (
        action
        for action in viewer.window.plugins_menu.actions()
        if "PixelPeaks" in action.text() or PLUGIN_NAME in action.text()
    )
    menu_action.trigger()
    (widget,) = viewer.window.dock_widgets.values()
    yield WidgetDriver(viewer, widget, monkeypatch)
    if viewer.window.dock_widgets:
        viewer.window.remove_dock_widget(widget)


@pytest.fixture
def painter(driver):
    from support.painter import Painter

    return Painter(driver)


@pytest.fixture(scope="session")
def scene():
    """A small georeferenced image with six bands, and its true classes."""
    return pp.samples.landscape((160, 200))


@pytest.fixture
def scene_file(scene, tmp_path):
    """`scene` as a GeoTIFF, with a name that a script must quote."""
    image, path = scene.image, tmp_path / "it's a scene.tif"
    crs, transform = image.geometry.crs, rasterio.Affine(*image.geometry.transform)
    with rasterio.open(
        path, "w", "GTiff", 200, 160, 6, dtype="uint16", crs=crs, transform=transform
    ) as dataset:
        dataset.write(image.data)
        dataset.descriptions = image.band_names
    return path


@pytest.fixture
def stripes():
    """A noisy (80, 100, 3) image of red, green, blue and yellow stripes, 40 to 10 pixels wide."""
    colors = np.array([(200, 30, 30), (30, 200, 30), (30, 30, 200), (200, 200, 30)])
    row = np.repeat(colors, (40, 30, 20, 10), axis=0)
    return (row + np.random.default_rng(0).normal(0, 4, (80, 100, 3))).astype(np.uint8)


@pytest.fixture
def segmented_stripes(driver, stripes):
    """Add `stripes` to the viewer and segment it, which gives the classes 1 to 4 from the left."""
    driver.viewer.add_image(stripes)
    driver.segment_image()


@pytest.fixture
def write_geotiff(tmp_path):
    """Return a function that writes (bands, Y, X) values with 10 m pixels, and returns the path."""

    def write_bands(file_name, bands, band_names=(), x_offset_meters=0):
        path = tmp_path / file_name
        band_count, height, width = bands.shape
        transform = rasterio.Affine(10, 0, 5e5 + x_offset_meters, 0, -10, 5e6)
        profile = {"dtype": bands.dtype, "crs": "EPSG:32633", "transform": transform}
        with rasterio.open(path, "w", "GTiff", width, height, band_count, **profile) as dataset:
            dataset.write(bands)
            dataset.descriptions = band_names or [None] * band_count
        return path

    return write_bands


@pytest.fixture
def paintable_stripes(viewer, painter, stripes):
    """Add `stripes` to the viewer and open the Steer tab."""
    viewer.add_image(stripes, name="stripes")
    painter.open_tab()


@pytest.fixture
def annotated_stripes(painter, paintable_stripes):
    """Paint the red stripe as the class "warm" and the blue one as "cold", which stays selected."""
    from support.painter import BLUE_STROKE, RED_STROKE

    painter.add_classes("warm, cold")
    painter.drag_mouse(RED_STROKE)
    painter.drag_mouse(BLUE_STROKE)
