"""The heat map, the class map, and how both are saved."""

import copy
import doctest
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import PIL.Image
import pytest
from matplotlib.colors import to_hex
from support.label_maps import MAP_GEOMETRY, make_label_raster, make_random_labels

import napari_pixelpeaks as pp
from napari_pixelpeaks import figures
from napari_pixelpeaks.raster.class_info import ClassInfo
from napari_pixelpeaks.raster.geometry import Geometry

MARKUP_NAMES = ["$5 or $\\bad", "_x", "<b>"]
"""Names that matplotlib or SVG would interpret unless they are escaped."""

for_each_figure = pytest.mark.parametrize("draw_figure", [figures.profiles, figures.class_map])


def make_striped_image(channel_count):
    """Return (30, 20, channel_count) noisy values in three horizontal stripes."""
    rng = np.random.default_rng(0)
    class_means = rng.uniform(0, 900, (3, channel_count))
    class_indices = np.arange(3).repeat(10 * 20).reshape(30, 20)
    return class_means[class_indices] + rng.normal(size=(30, 20, channel_count))


def draw_class_map(*raster_arguments, frame=None, z=None, **raster_options):
    """Return the axes of the class map of a `make_label_raster`."""
    source = SimpleNamespace(label_raster=make_label_raster(*raster_arguments, **raster_options))
    return figures.class_map(source, frame=frame, z=z).axes[0]


def get_strings(text_artists):
    return [artist.get_text() for artist in text_artists]


@pytest.fixture(scope="module")
def result():
    """A result with three classes and three channels, both named `MARKUP_NAMES`."""
    segmentation = pp.segment(
        pp.Image(make_striped_image(3), "YXC", band_names=tuple(MARKUP_NAMES))
    )
    for style, name in zip(segmentation.classes, MARKUP_NAMES, strict=True):
        segmentation = segmentation.renamed(style.code, name)
    return segmentation


def test_heat_map_shows_table_means(result):
    means = result.table().filter(like="mean_").to_numpy()

    axes = figures.profiles(result).axes[0]

    assert get_strings(axes.get_xticklabels()) == MARKUP_NAMES
    assert get_strings(axes.get_yticklabels()) == MARKUP_NAMES
    scaled_means = (means - means.min(axis=0)) / np.ptp(means, axis=0)
    np.testing.assert_allclose(axes.images[0].get_array(), scaled_means)
    annotations = [float(text) for text in get_strings(axes.texts)]
    assert annotations == pytest.approx(means.ravel(), rel=0.005)
    assert "Mean" in axes.images[0].colorbar.ax.get_ylabel()
    unscaled_heat_map = figures.profiles(result, scaled=False).axes[0].images[0]
    np.testing.assert_allclose(unscaled_heat_map.get_array(), means)


def test_heat_map_labels_of_200_channels_do_not_overlap():
    figure = figures.profiles(pp.segment(make_striped_image(200), channel_axis=2))
    figure.draw_without_rendering()

    boxes = [label.get_window_extent() for label in figure.axes[0].get_xticklabels()]
    assert len(boxes) >= 40
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_class_map_subsamples_pixels_but_measures_all_of_them():
    labels = make_random_labels((30, 4500))

    axes = draw_class_map(labels, MAP_GEOMETRY, chunks=(16, 1000))

    colors = np.array([[0, 0, 0, 0], [0, 0, 255, 255], [0, 160, 16, 255], [200, 30, 40, 255]])
    np.testing.assert_array_equal(axes.images[0].get_array(), colors[labels[::3, ::3]])
    pixel_count = (labels == 2).sum()
    fraction, hectares = pixel_count / (labels > 0).sum(), pixel_count / 100
    legend = axes.get_legend()
    assert get_strings(legend.texts)[1] == f"forêt: {fraction:.1%}, {hectares:.0f} ha"
    assert to_hex(legend.legend_handles[1].get_facecolor()) == "#00a010"


@pytest.mark.parametrize(
    ("geometry", "expected_label", "bar_pixel_count", "pixel_aspect"),
    [
        (Geometry(), "100 pixels", 100, 1),
        (Geometry(spacing=(1, 1, 0.5, 0.25), unit="micrometer"), "20 µm", 80, 2),
        (MAP_GEOMETRY, "1 km", 100, 1),
        (
            Geometry(unit="degree", transform=(1e-4, 0, 9, 0, -1e-4, 60)).with_map_spacing(),
            "500 m",
            500 / 5.58,
            2,
        ),
    ],
)
def test_scale_bar_and_aspect_ratio_match_geometry(
    geometry, expected_label, bar_pixel_count, pixel_aspect
):
    axes = draw_class_map(make_random_labels((100, 400)), geometry)
    axes.figure.draw_without_rendering()

    map_box = axes.images[0].get_window_extent()
    [bar] = axes.lines
    bar_start, bar_end = bar.get_transform().transform(bar.get_xydata())[:, 0]
    assert get_strings(axes.texts) == [expected_label]
    assert (bar_end - bar_start) / map_box.width == pytest.approx(bar_pixel_count / 400, rel=0.01)
    assert map_box.height / map_box.width == pytest.approx(pixel_aspect / 4, rel=0.01)


def test_class_map_draws_selected_plane_and_defaults_to_middle():
    labels = np.zeros((3, 5, 4, 4), np.uint8)
    labels[1, 2], labels[2, 0] = 1, 3

    default_axes = draw_class_map(labels, axes="TZYX")
    selected_axes = draw_class_map(labels, axes="TZYX", frame=-1, z=0)

    assert default_axes.get_title("left") == "Frame 1, slice 2"
    assert get_strings(default_axes.get_legend().texts)[0] == "water: 100.0%, 2 µm²"
    assert get_strings(selected_axes.get_legend().texts)[2] == "town: 100.0%, 2 µm²"
    with pytest.raises(pp.InputError, match=r"z=5.*0 to 4"):
        draw_class_map(labels, axes="TZYX", z=5)


def test_class_map_has_north_up():
    labels = make_random_labels((4, 4))
    south_up_geometry = copy.replace(MAP_GEOMETRY, transform=(10, 0, 5e5, 0, 10, 5.3e6))

    assert draw_class_map(labels, MAP_GEOMETRY).images[0].origin == "upper"
    assert draw_class_map(labels, south_up_geometry).images[0].origin == "lower"


def test_long_legend_lists_only_largest_classes():
    classes = [ClassInfo(f"c{code}", "#123456", code) for code in range(1, 301)]
    labels = np.r_[1:301, [300] * 100].astype(np.uint16).reshape(20, 20)

    entries = get_strings(draw_class_map(labels, classes=classes).get_legend().texts)

    assert entries[-2].startswith("c300: 25.")
    assert entries[-1] == "and 240 smaller"


def test_objects_are_drawn_without_legend(result):
    axes = figures.class_map(result.objects()).axes[0]

    assert axes.get_legend() is None
    assert len(np.unique(axes.images[0].get_array().reshape(-1, 4), axis=0)) == 3


@for_each_figure
def test_figure_is_saved_in_every_format_with_literal_names(result, draw_figure, tmp_path):
    for suffix in figures.FIGURE_SUFFIXES:
        draw_figure(result, tmp_path / f"figure{suffix}")

    with PIL.Image.open(tmp_path / "figure.png") as png:
        assert min(png.size) > 500
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")
    svg = (tmp_path / "figure.svg").read_text(encoding="utf-8")
    assert all(f"<!-- {name}" in svg for name in ("$5 or $\\bad", "_x", "&lt;b&gt;"))


@for_each_figure
def test_saving_requires_known_suffix_and_permission_to_overwrite(result, draw_figure, tmp_path):
    path = tmp_path / "figure.SVG"
    path.write_text("existing content")

    with pytest.raises(pp.InputError, match="overwrite"):
        draw_figure(result, path)
    with pytest.raises(pp.InputError, match=r"figure\.doc.*\.pdf"):
        draw_figure(result, tmp_path / "figure.doc")
    assert path.read_text() == "existing content"

    draw_figure(result, path, overwrite=True)
    assert path.read_text(encoding="utf-8").startswith("<?xml")
    assert list(tmp_path.iterdir()) == [path]


@for_each_figure
def test_docstring_example_passes(draw_figure):
    assert doctest.testmod(sys.modules[draw_figure.__module__]) == (0, 3)


def test_importing_figures_does_not_import_matplotlib():
    script = "import sys, napari_pixelpeaks.figures; sys.exit('matplotlib' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
