"""Result layers in napari's 3-D view."""

import numpy as np
from qtpy.QtGui import QOpenGLContext


def has_colored_pixels(viewer):
    return viewer.screenshot(flash=False)[..., :3].std(axis=-1).any()


def test_volume_layers_render_and_are_removed_in_canvas_context(driver, stripes):
    viewer, removal_contexts = driver.viewer, []
    canvas = viewer.window._qt_viewer.canvas.native
    viewer.add_image(np.stack([stripes[..., 0]] * 6))
    viewer.dims.ndisplay = 3
    # The pointer is over the canvas but has not moved, so it has no view direction.
    viewer.mouse_over_canvas, viewer.cursor.viewbox = True, (0, 0)
    try:
        driver.segment_image()
        assert len(viewer.layers) == 1 + len(driver.result.phases)
        viewer.update_status_from_cursor()
        assert has_colored_pixels(viewer)

        canvas.doneCurrent()  # The state after Qt has composited the window.
        callback = viewer.layers.events.removed.connect(
            lambda _: removal_contexts.append(QOpenGLContext.currentContext())
        )
        viewer.layers.clear()
        viewer.layers.events.removed.disconnect(callback)
    finally:
        viewer.dims.ndisplay, viewer.mouse_over_canvas = 2, False
    assert set(removal_contexts) == {canvas.context()}, "the next draw may crash the process"
    viewer.add_image(stripes)
    driver.segment_image()
    assert has_colored_pixels(viewer)
