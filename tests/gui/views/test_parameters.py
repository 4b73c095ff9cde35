"""The parameter controls, and the refits that they trigger."""

import numpy as np

import napari_pixelpeaks as pp
from napari_pixelpeaks.features import window_sampling
from napari_pixelpeaks.parameters import OPTIONS, PRESETS, Parameters


def test_selecting_preset_resets_controls_to_its_defaults(driver):
    parameter_controls = driver.widget.parameter_controls
    for preset in PRESETS:
        driver.set_parameter("preset", preset)
        assert parameter_controls.value == Parameters.from_options(preset=preset)
    assert all(parameter_controls.controls[name].tooltip for name in OPTIONS)


def test_method_parameter_refits_without_resampling(driver, segmented_stripes, monkeypatch):
    previous_result, layer = driver.result, driver.get_layer("primary")
    with monkeypatch.context() as patch:
        patch.delattr(window_sampling, "draw_sample")
        driver.refit_with_parameter("beta", 0.5)
    assert driver.get_layer("primary") is layer
    labels = driver.read_labels("primary")
    assert (labels == 0).any()
    coverage_text = driver.widget.method_view.phase_table.item(0, 1).text()
    assert abs(float(coverage_text.rstrip("%")) - 100 * (labels > 0).mean()) < 1
    np.testing.assert_array_equal(driver.run_copied_script()["result"].phases["primary"], labels)
    driver.undo_step()
    assert driver.widget.parameter_controls.value == previous_result.model.parameters


def test_context_accepts_pixels_or_physical_length(driver, painter, stripes):
    context_edit = painter.training_view.context_edit
    driver.viewer.add_image(stripes, scale=(2, 2), units="um")
    painter.open_tab()
    painter.enter_text(context_edit, "12 um")
    assert driver.result.model.parameters.context == 6
    driver.assert_script_reproduces_result()
    painter.enter_text(context_edit, "12 cows")
    assert driver.has_error
    painter.enter_text(context_edit, "0")
    np.testing.assert_array_equal(driver.read_labels(), pp.segment(stripes).labels)
