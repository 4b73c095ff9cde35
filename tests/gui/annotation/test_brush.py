"""Painting, erasing and naming with the mouse."""

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QInputDialog
from scipy.ndimage import distance_transform_edt
from support.painter import BLUE_STROKE, GREEN_STROKE, RED_STROKE, YELLOW_STROKE
from support.widget_driver import PLUGIN_NAME

import napari_pixelpeaks as pp


def find_innermost_pixel(mask):
    """Return the (row, column) in ``mask`` that is farthest from its boundary."""
    distances = distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]
    return np.unravel_index(distances.argmax(), mask.shape)


def test_paint_erase_and_undo_update_result(viewer, driver, painter, annotated_stripes):
    panel = painter.brush_panel
    initial_layers, initial_center = list(viewer.layers), viewer.scene.camera.center
    initial_names = painter.read_stripe_names()
    assert initial_names[::2] == ["warm", "cold"]
    assert driver.result.n_classes == 2

    corrected_name = "cold" if initial_names[1] == "warm" else "warm"
    painter.select_class(corrected_name)
    painter.drag_mouse(GREEN_STROKE)
    assert painter.read_stripe_names()[:3] == ["warm", corrected_name, "cold"]
    corrected_class = painter.annotations.find_class_by_name(corrected_name)
    assert viewer.layers[-1].data[40, 55] == corrected_class.code
    assert list(viewer.layers) == initial_layers
    assert viewer.scene.camera.center == initial_center
    assert panel.brush.tool == "paint"
    driver.assert_script_reproduces_result()

    panel.width_slider.value = 40
    painter.click_control(panel.tool_buttons["erase"])
    painter.drag_mouse(GREEN_STROKE)
    assert painter.read_stripe_names() == initial_names
    assert viewer.layers[-1].data[40, 55] == 0
    painter.click_control(panel.undo_button)
    assert painter.read_stripe_names()[1] == corrected_name
    driver.undo_step()
    assert painter.read_stripe_names() == initial_names
    assert len(painter.annotations.strokes) == 2

    for _ in range(2):
        painter.click_control(panel.remove_button)
    assert not driver.result.model.is_taught
    assert driver.result.n_classes == 4
    assert list(viewer.layers) == initial_layers[:-1]


def test_named_result_initializes_correctable_annotations(
    driver, painter, paintable_stripes, monkeypatch
):
    driver.segment_image()
    painter.click_control(painter.brush_panel.tool_buttons["name"])
    names = ["warm", "grass", "sky", "warm"]
    strokes = [RED_STROKE, GREEN_STROKE, BLUE_STROKE, YELLOW_STROKE]
    for stroke, name in zip(strokes, names, strict=True):
        monkeypatch.setattr(QInputDialog, "getText", lambda *_, name=name, **__: (name, True))
        painter.drag_mouse(stroke[:1])
    assert painter.read_stripe_names() == names
    assert driver.result.n_classes == 3

    unsupervised_labels, classes = driver.read_labels(), driver.result.classes
    painter.click_control(painter.training_view.start_from_result_button)
    assert driver.result.model.is_taught
    assert driver.result.classes == classes
    assert (driver.read_labels() == unsupervised_labels).mean() > 0.99

    painter.select_class("grass")
    painter.brush_panel.width_slider.value = 30
    painter.drag_mouse([(2, 95), (77, 95)])
    assert painter.read_stripe_names() == ["warm", "grass", "sky", "grass"]
    driver.assert_script_reproduces_result()


def test_annotations_from_result_preserve_background(driver, painter, paintable_stripes):
    driver.segment_image()
    driver.rename_class(2, "glass")
    driver.select_classes(2)
    driver.click_button(driver.widget.classes_view.background_button)
    expected_labels, expected_classes = driver.read_labels(), driver.result.classes
    assert len(expected_classes) == 3

    painter.click_control(painter.training_view.start_from_result_button)
    assert driver.result.model.is_taught
    assert driver.result.classes == expected_classes
    assert (driver.read_labels() == expected_labels).mean() > 0.99
    assert "No class is now like" not in driver.status_message
    driver.assert_script_reproduces_result()


def test_drag_pans_with_space_pressed_or_on_other_tab(viewer, driver, painter, annotated_stripes):
    camera, path = viewer.scene.camera, [(40, 50), (42, 52), (45, 55)]
    window = painter.canvas.window().windowHandle()
    centers = {camera.center}
    painter.select_class("warm")
    QTest.keyPress(window, Qt.Key.Key_Space)
    painter.drag_mouse(path)
    QTest.keyRelease(window, Qt.Key.Key_Space)
    centers.add(camera.center)
    driver.widget.tabs.setCurrentIndex(0)
    painter.drag_mouse(path)
    centers.add(camera.center)
    assert len(centers) == 3
    assert len(painter.annotations.strokes) == 2


def test_stroke_is_added_to_displayed_slice(viewer, driver, painter):
    volume = np.random.default_rng(0).normal(50, 3, (6, 40, 50))
    volume[3:] += 100
    viewer.add_image(volume.astype(np.uint8), scale=(3, 1, 1), translate=(30, 5, -8))
    painter.open_tab()
    painter.add_classes("dim, bright")
    for z in (0, 5):
        viewer.dims.set_current_step(0, z)
        painter.drag_mouse([(10, 10), (30, 40)])
    assert viewer.layers[-1].data[:, 20, 25].tolist() == [1, 0, 0, 0, 0, 2]
    assert np.median(driver.read_labels(), axis=(1, 2)).tolist() == [1, 1, 1, 2, 2, 2]
    driver.assert_script_reproduces_result()


def test_painting_works_on_ten_gigapixel_image(viewer, driver, painter):
    (image_layer,) = viewer.open_sample(PLUGIN_NAME, "huge")
    window = np.s_[50_000:50_400, 60_000:60_400]
    _, truth = pp.samples.huge().data.draw(window)
    true_classes = np.unique(truth)
    painter.open_tab()
    camera = viewer.scene.camera
    camera.center, camera.zoom = (50_200, 60_200), 1
    painter.brush_panel.width_slider.value = 3
    painter.add_classes(", ".join(f"cover {label}" for label in true_classes))
    for label in true_classes:
        painter.drag_mouse([np.add(find_innermost_pixel(truth == label), (50_000, 60_000))])
    predicted_codes = driver.get_layer().data[0][window]
    assert (true_classes[predicted_codes - 1] == truth).mean() > 0.9
    stroke_levels = viewer.layers[-1].data
    assert stroke_levels.shape == image_layer.data.shape[:2]
    assert np.asarray(stroke_levels[-1]).any()
