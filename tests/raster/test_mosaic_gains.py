"""Mosaics keep stored values by default, and their gains do not compound with `levelling=True`."""

import numpy as np
import pytest
from scipy import ndimage
from support.raster_files import read_values

import napari_pixelpeaks as pp
from napari_pixelpeaks.raster.geometry import Geometry

TILE_SIDE = 64
TILE_STEP = 48


def make_specimen(grid_shape, seed=0):
    shape = [TILE_SIDE + TILE_STEP * (count - 1) for count in grid_shape]
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.5)
    return 500 * np.exp(0.4 * field / field.std())


def make_tiles(specimen, gains, vignette=1):
    """Cut `specimen` into stage tiles, and multiply them by the (rows, columns) `gains`."""
    tiles = []
    for index, gain in np.ndenumerate(gains):
        top, left = (TILE_STEP * position for position in index)
        values = specimen[top : top + TILE_SIDE, left : left + TILE_SIDE] * gain * vignette
        geometry = Geometry(origin=(0, 0, top, left), unit="micrometer")
        tiles.append(pp.Image(values, "YX", geometry=geometry))
    return tiles


def test_default_keeps_stored_values_and_reports_gain():
    specimen = make_specimen((1, 2))
    image = pp.mosaic(make_tiles(specimen, [[1, 0.5]]))
    np.testing.assert_allclose(read_values(image).squeeze()[:, 64:], specimen[:, 64:] / 2)
    result = pp.segment(image)
    (note,) = result.notes
    assert "gains of 1 to 2 " in note
    assert "`levelling=True`" in note
    assert note in result.model.apply(image).notes
    assert "scene_gains" not in result.label_raster.provenance


def test_offset_is_reported():
    first, second = make_tiles(make_specimen((1, 2)) - 2000, [[1, 1]])
    assert not pp.mosaic([first, second]).notes
    (note,) = pp.mosaic([first, second.replace_fields(data=second.data + 70)]).notes
    assert "an offset of 70." in note


def test_gains_are_in_provenance():
    result = pp.segment(pp.mosaic(make_tiles(make_specimen((1, 2)), [[1, 0.5]]), levelling=True))
    np.testing.assert_allclose(result.label_raster.provenance["scene_gains"], [[1], [2]])
    assert "Levelled" in result.notes[0]


@pytest.mark.parametrize("grid_shape", [(1, 8), (6, 6)])
@pytest.mark.parametrize("gain_deviation", [0, 0.05])
@pytest.mark.parametrize("seed", range(2))
def test_shared_vignette_does_not_compound(grid_shape, gain_deviation, seed):
    rows, columns = np.mgrid[:TILE_SIDE, :TILE_SIDE]
    vignette = 1 - 0.1 * ((rows - 20) ** 2 + (columns - 20) ** 2) / 32**2
    gains = np.random.default_rng(seed).lognormal(0, gain_deviation, grid_shape)
    image = pp.mosaic(make_tiles(make_specimen(grid_shape, seed), gains, vignette), levelling=True)
    residual_gains = gains.ravel() * (1 if image.scene_gains is None else image.scene_gains[:, 0])
    assert residual_gains.max() / residual_gains.min() < 1.2


def test_trend_that_the_scenes_show_is_compensated():
    gains = np.geomspace(1, 0.3, 8)[None]
    image = pp.mosaic(make_tiles(make_specimen(gains.shape), gains), levelling=True)
    np.testing.assert_allclose(image.scene_gains[:, 0] * gains[0], 1, rtol=0.15)
