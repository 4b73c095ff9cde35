"""Supervised segmentation of real images from a few mouse strokes."""

import numpy as np
import pyogrio
import rasterio
import shapely
from rasterio.features import rasterize
from support.widget_driver import PLUGIN_NAME

# Selected visually, and disjoint from the strokes.
TISSUE_REFERENCE_WINDOWS = {
    "tumor": [np.s_[760:900, 640:880], np.s_[520:600, 560:780]],
    "lymphocytes": [np.s_[1300:1450, 550:850], np.s_[380:620, 20:170]],
    "stroma": [np.s_[480:800, 1280:1480], np.s_[1300:1480, 1250:1480]],
}
TISSUE_STROKES = {
    "tumor": [[(650, 450), (640, 650), (680, 850)], [(930, 760), (1080, 980), (1220, 1060)]],
    "lymphocytes": [[(1050, 200), (1200, 330), (1260, 480)], [(100, 800), (160, 880), (230, 920)]],
    "stroma": [[(250, 1100), (330, 1250), (400, 1400)], [(1000, 1400), (1120, 1300), (1240, 1400)]],
}
LAND_COVER_STROKES = {
    "forest": [(180, 199), (188, 204)],
    "water": [(80, 166)],
    "herbaceous": [(82, 130), (85, 134)],
    "barren": [(34, 82), (40, 86)],
    "urban": [(34, 236), (40, 236)],
}


def compute_majority_classes(labels):
    """Return the majority code in each tissue's reference windows, and the fraction it covers."""
    codes, fractions = [], []
    for windows in TISSUE_REFERENCE_WINDOWS.values():
        counts = np.bincount(np.concatenate([labels[window].ravel() for window in windows]))
        codes.append(counts.argmax())
        fractions.append(counts.max() / counts.sum())
    return codes, fractions


def test_tissues_are_separated_by_context_and_by_six_strokes(driver, painter, data):
    driver.viewer.open(data / "images/he_ovarian_hgsc_nest.jpg", plugin=PLUGIN_NAME)
    painter.open_tab()
    painter.enter_text(painter.training_view.context_edit, "64")
    codes, fractions = compute_majority_classes(driver.read_labels())
    assert len(set(codes)) == 3
    assert min(fractions) > 0.5

    painter.add_classes(", ".join(TISSUE_STROKES))
    for first_stroke, _ in TISSUE_STROKES.values():
        painter.drag_mouse(first_stroke)
    for name, (_, second_stroke) in TISSUE_STROKES.items():
        painter.select_class(name)
        painter.drag_mouse(second_stroke)
    codes, fractions = compute_majority_classes(driver.read_labels())
    names = [driver.result.classes[code - 1].name for code in codes]
    assert names == list(TISSUE_REFERENCE_WINDOWS)
    assert min(fractions) > 0.9


def test_five_land_covers_are_mapped_in_under_ten_actions(viewer, driver, painter, data):
    scene_path = data / "studies/chiapas/LE70220491999322EDC01_stack.gtif"
    class_names = list(LAND_COVER_STROKES)
    viewer.open(scene_path, plugin=PLUGIN_NAME)
    painter.open_tab()
    painter.brush_panel.width_slider.value = 4
    painter.action_count += 1
    painter.add_classes(", ".join(class_names))
    for stroke in LAND_COVER_STROKES.values():
        painter.drag_mouse(stroke)
    assert painter.action_count < 10
    assert [style.name for style in driver.result.classes] == class_names

    _, _, wkb_plots, (_, plot_classes) = pyogrio.raw.read(scene_path.with_name("training_data.shp"))
    plots = [(plot, plot_id) for plot_id, plot in enumerate(shapely.from_wkb(wkb_plots), start=1)]
    with rasterio.open(scene_path) as dataset:
        plot_ids = rasterize(plots, dataset.shape, transform=dataset.transform)
    truth = np.array([0, *(class_names.index(name) + 1 for name in plot_classes)])[plot_ids]
    annotated_plot_ids = plot_ids[np.asarray(viewer.layers[-1].data) > 0]
    is_test_pixel = (plot_ids > 0) & ~np.isin(plot_ids, annotated_plot_ids)
    assert (driver.read_labels() == truth)[is_test_pixel].mean() > 0.7
