"""--mosaic levels its scenes only with --levelling, or for a model that was fitted with it."""

import json

import numpy as np
import pytest
import rasterio
from support.raster_files import make_north_up_transform, write_raster
from support.synthetic import make_region_image


def read_scene_gains(path):
    with rasterio.open(path) as dataset:
        return json.loads(dataset.tags()["PIXELPEAKS"]).get("scene_gains")


@pytest.mark.parametrize("flag", ["", "--levelling"])
def test_mosaic_follows_flag_and_model(check_command, flag):
    bands = np.moveaxis(make_region_image((96, 128))[0], 2, 0).astype("float32") + 50
    for name, left, gain in (("west.tif", 0, 1), ("east.tif", 48, 0.5)):
        transform = make_north_up_transform(10, 500_000 + 10 * left, 4_000_000)
        write_raster(name, gain * bands[..., left : left + 80], transform=transform)
    inputs = "west.tif east.tif --mosaic"
    outcome = check_command(
        f"segment west.tif east.tif labels.tif --mosaic {flag} --save-model model.json"
    )
    assert "gains of 1 to 2" in outcome.stdout + outcome.stderr
    check_command(f"apply model.json {inputs} --out-dir applied")
    check_command(f"apply model.json {inputs} --out-dir stored --as-is")

    assert read_scene_gains("stored/mosaic_classes.tif") is None
    for path in ("labels.tif", "applied/mosaic_classes.tif"):
        if flag:
            np.testing.assert_allclose(read_scene_gains(path), [[1] * 3, [2] * 3], rtol=1e-6)
        else:
            assert read_scene_gains(path) is None
