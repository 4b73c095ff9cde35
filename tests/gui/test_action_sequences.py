"""A model-based test: class names and cleanup persist through a random sequence of actions."""

import random

import numpy as np
import pytest
from support.widget_driver import NAME_COLUMN, STRIPE_COLUMNS


class RandomSession:
    """Performs actions with random arguments, and tracks the state that the user expects."""

    def __init__(self, driver, stripes, seed):
        self.driver = driver
        self.widget = driver.widget
        self.rng = random.Random(seed)
        self.layer = driver.viewer.add_image(stripes, name="stripes")
        self.other_layer = driver.viewer.add_image(stripes[::-1, ::-1], name="other")
        self.expected_names = {}
        self.expects_cleanup = False
        self.rename_count = 0
        driver.select_image_layer(self.layer)
        driver.segment_image()

    def read_stripe_codes(self):
        """Read from the result, since an action may have removed its layers."""
        return np.asarray(self.driver.result.labels)[40, STRIPE_COLUMNS].tolist()

    def assert_expected_state(self):
        assert not self.driver.has_error, self.driver.status_message
        names_by_code = {style.code: style.name for style in self.driver.result.classes}
        codes = self.read_stripe_codes()
        actual_names = {stripe: names_by_code[codes[stripe]] for stripe in self.expected_names}
        assert actual_names == self.expected_names
        assert self.driver.result.is_cleaned == self.expects_cleanup

    def rename_stripe(self):
        stripe = self.rng.randrange(4)
        self.rename_count += 1
        self.expected_names[stripe] = f"name {self.rename_count}"
        row = self.driver.find_class_row(self.read_stripe_codes()[stripe])
        self.widget.classes_view.table.item(row, NAME_COLUMN).setText(self.expected_names[stripe])

    def rename_as_fit_starts(self):
        self.rename_stripe()
        self.widget.segment_button.native.click()

    def rename_as_cleanup_starts(self):
        self.rename_stripe()
        self.start_cleanup()

    def start_segmentation(self):
        self.driver.set_parameter("seed", self.rng.randrange(2))
        self.widget.segment_button.native.click()

    def start_refit(self):
        """Refit immediately, without waiting for the debounce timer."""
        self.driver.set_parameter("delta", self.rng.choice([0.004, 0.02]))
        self.widget.refit_with_parameters()

    def cancel_segmentation(self):
        self.start_segmentation()
        self.widget.status_view.cancel_button.native.click()

    def reduce_class_count_temporarily(self):
        self.driver.set_class_count(self.rng.choice([1, 2]))
        self.driver.wait_until_idle()
        self.rng.choice([self.start_segmentation, self.start_refit, self.find_objects])()
        self.driver.wait_until_idle()
        self.driver.set_class_count(4)

    def segment_other_image(self):
        self.driver.select_image_layer(self.other_layer)
        self.driver.segment_image()
        self.driver.select_image_layer(self.layer)
        self.start_segmentation()

    def merge_and_undo(self):
        self.driver.merge_classes(*self.rng.sample(self.read_stripe_codes(), 2))
        self.widget.classes_view.undo_button.native.click()

    def start_cleanup(self):
        """Apply a cleanup, or sometimes remove an existing one."""
        self.expects_cleanup = self.rng.random() < 0.6 or not self.expects_cleanup
        cleanup_view = self.widget.output_view.cleanup_view
        cleanup_view.majority_spin_box.value = int(self.expects_cleanup)
        cleanup_view.apply_button.native.click()

    def find_objects(self):
        self.widget.output_view.objects_view.find_button.native.click()

    def toggle_confidence(self):
        self.widget.method_view.confidence_checkbox.native.click()

    def remove_result_layer(self):
        if layers := list(self.widget.controller.result_layers.layers_by_name.values()):
            self.driver.viewer.layers.remove(self.rng.choice(layers))


ACTIONS = [
    RandomSession.rename_stripe,
    RandomSession.rename_as_fit_starts,
    RandomSession.rename_as_cleanup_starts,
    RandomSession.start_segmentation,
    RandomSession.start_refit,
    RandomSession.cancel_segmentation,
    RandomSession.segment_other_image,
    RandomSession.reduce_class_count_temporarily,
    RandomSession.merge_and_undo,
    RandomSession.start_cleanup,
    RandomSession.find_objects,
    RandomSession.toggle_confidence,
    RandomSession.remove_result_layer,
]


@pytest.mark.parametrize("seed", [0])
def test_edits_persist_through_random_action_sequence(driver, stripes, seed):
    session = RandomSession(driver, stripes, seed)
    session.rename_stripe()
    driver.wait_until_idle()
    for perform_action in session.rng.sample(ACTIONS, len(ACTIONS)):
        print(perform_action.__name__)  # pytest shows the sequence on failure.
        perform_action(session)
        driver.wait_until_idle()
        session.assert_expected_state()
    reproduced = driver.run_copied_script()["result"]
    assert reproduced.classes == driver.result.classes
    np.testing.assert_array_equal(reproduced.labels, driver.result.labels)
