"""Lists of masks for several images, and the encodings of Fmask."""

import numpy as np
import pytest
from support.raster_files import read_valid_mask, read_values, write_raster

import napari_pixelpeaks as pp
from napari_pixelpeaks.pipeline.loading import load_image

ROWS, COLUMNS = np.indices((24, 32))
BAND = np.random.default_rng(0).integers(1, 999, ROWS.shape).astype("u2")
TOP, LEFT = ROWS < 12, COLUMNS < 8


@pytest.mark.parametrize("scene_count", [1, 2, 3])
def test_mask_list_is_intersection_for_any_scene_count(tmp_path, scene_count):
    scenes = [write_raster(tmp_path / "a.tif", BAND)] * scene_count
    image = pp.mosaic(scenes, mask=[[TOP, LEFT]])
    np.testing.assert_array_equal(read_valid_mask(image), TOP & LEFT)
    image = pp.mosaic(scenes, mask=TOP, mask_each=[LEFT] * scene_count)
    has_data = np.isfinite(read_values(image)[0, 0, 0]) & read_valid_mask(image)
    np.testing.assert_array_equal(has_data, TOP & LEFT)


def test_mask_list_with_one_entry_per_image_is_refused(tmp_path):
    scenes = [write_raster(tmp_path / "a.tif", BAND)] * 2
    for function, name in [(pp.mosaic, "mask"), (pp.fit, "mask"), (pp.fit, "fit_mask")]:
        with pytest.raises(pp.InputError, match=f"Pass {name}_each="):
            function(scenes, **{name: [TOP, LEFT]})
        with pytest.raises(pp.InputError, match="list of 2 entries"):
            function(scenes, **{f"{name}_each": [TOP]})


@pytest.mark.parametrize(
    ("clear_value", "cloud_value", "field"),
    [(1, 4, "values"), (96, 194, "values"), (96, 194, "bits")],
)
def test_fmask_names_follow_encoding(tmp_path, clear_value, cloud_value, field):
    fmask = np.where(TOP, cloud_value, clear_value).astype("u1")
    fmask[LEFT] = 255
    stack = pp.Image(np.stack([BAND, fmask]), "CYX", band_names=("red", "Fmask"))
    for source in ("Fmask", write_raster(tmp_path / "scene_fmask.tif", fmask)):
        for mask in (pp.Mask(source, invert=True, **{field: "cloud"}), pp.Mask(source, "clear")):
            image = load_image(stack, mask=mask)
            np.testing.assert_array_equal(read_valid_mask(image), ~TOP & ~LEFT)


@pytest.mark.parametrize(("max_code", "field"), [(4, "bits"), (5, "values")])
def test_fmask_names_of_other_encoding_are_refused(max_code, field):
    stack = pp.Image(np.stack([BAND, TOP * max_code]), "CYX", band_names=("red", "Fmask"))
    with pytest.raises(pp.InputError, match="class codes"):
        load_image(stack, mask=pp.Mask("Fmask", **{field: "cloud"}))
