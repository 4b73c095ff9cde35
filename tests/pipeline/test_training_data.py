"""One table of examples can annotate all the images of a fit."""

import itertools

import numpy as np
import pandas as pd
import pytest

import napari_pixelpeaks as pp
from napari_pixelpeaks.io.readers.gdal import build_map_geometry
from napari_pixelpeaks.pipeline.training_data import read_training_pixels
from napari_pixelpeaks.raster.colors import get_palette_color
from napari_pixelpeaks.raster.image import Image


def make_scene(left, intensities):
    """Return a map with a 20 m stripe for each of `intensities`, from the easting `left`."""
    geometry = build_map_geometry("EPSG:32633", transform=(1, 0, left, 0, -1, 30))
    return pp.Image(np.tile(np.repeat(intensities, 20), (30, 1)), "YX", geometry=geometry)


@pytest.fixture
def scenes():
    return [make_scene(1000, [10.0, 50.0]), make_scene(1040, [50.0, 90.0])]


@pytest.fixture
def examples():
    """One point in each stripe of `scenes`."""
    covers = ["water", "crop", "crop", "town"]
    return pd.DataFrame({"easting": [1005, 1035, 1045, 1075], "northing": 9, "cover": covers})


def test_fit_accepts_a_class_that_is_in_only_one_scene(scenes, examples):
    model = pp.fit(scenes, examples=examples, levelling=False)
    table = model.apply(scenes[1], as_is=True).table()
    pixel_counts = dict(zip(table.name, table.pixels, strict=True))
    assert pixel_counts == {"water": 0, "crop": 600, "town": 600}


def test_fit_rejects_a_class_that_is_in_no_scene(scenes, examples):
    examples.loc[4] = 5000, 9, "snow"
    with pytest.raises(pp.InputError, match="No image has a pixel of the class 'snow'"):
        pp.fit(scenes, examples=examples)


def read_point_classes(names):
    points = pd.DataFrame({"row": 3, "col": range(len(names)), "class": names})
    return read_training_pixels([points], [Image(np.zeros((8, 8)), "YX")], "class").class_infos


def test_codes_and_colors_do_not_depend_on_row_order():
    for names in itertools.permutations(["water", "Crop", "forest", "1"]):
        classes = sorted(read_point_classes(names), key=lambda info: info.code)
        assert [info.name for info in classes] == ["Class 1", "Crop", "forest", "water"]
        assert [info.color for info in classes] == list(map(get_palette_color, range(4)))


def test_dotted_class_names_stay_distinct():
    classes = read_point_classes(["1.1", "1.10", "1,1", "2.0", "2"])
    assert {info.name for info in classes} == {"1.1", "1.10", "Class 2"}


def test_note_counts_masked_examples():
    rows, columns = np.indices((64, 64))
    image = (columns > 32) * 100 + np.random.default_rng(0).normal(size=(64, 64))
    points = pd.DataFrame(
        {"row": [5, 5, 20, 40, 60], "col": [5, 60, 5, 5, 5], "class": list("abaaa")}
    )
    (note,) = pp.segment(image, examples=points, mask=rows < 32).notes
    assert note.startswith("2 of 5 examples")
    assert note.endswith("2 of 'a'.")
