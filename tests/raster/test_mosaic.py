"""Mosaics, with rasterio's merge and warp as the reference."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import rasterio
from rasterio.merge import merge
from rasterio.vrt import WarpedVRT
from rasterio.warp import transform as transform_coordinates
from support.raster_files import (
    UTM,
    make_north_up_transform,
    read_valid_mask,
    read_values,
    write_raster,
)
from support.synthetic import compute_ari, make_region_image

import napari_pixelpeaks as pp
from napari_pixelpeaks.pipeline.mosaic import mosaic
from napari_pixelpeaks.raster.geometry import Geometry

PIXELS, TRUE_LABELS = make_region_image((96, 128))
FULL_BANDS = np.moveaxis(PIXELS, 2, 0).astype("u2") * 10 + 500
WINDOWS = [np.s_[:60, :70], np.s_[:60, 50:], np.s_[40:, :70], np.s_[40:, 50:]]


def make_map_geometry(crs, coefficients, unit):
    wkt = crs and rasterio.CRS.from_user_input(crs).to_wkt()
    return Geometry(unit=crs and unit, crs=wkt, transform=coefficients).with_map_spacing()


def make_scene(window, full_bands=FULL_BANDS, crs=UTM, **fields):
    """Return a YX window of `ground` as a scene with 10 m pixels, georeferenced at its offset."""
    row, column = (span.start or 0 for span in window)
    affine = make_north_up_transform(10, 500_000 + 10 * column, 4_000_000 - 10 * row)[:6]
    geometry = make_map_geometry(crs, affine, "meter")
    return pp.Image(full_bands[:, *window], "CYX", geometry=geometry, **fields)


def read_plane(image):
    """Return the CYX values of the first plane."""
    return read_values(image)[:, 0, 0]


@pytest.mark.parametrize("seed", range(3))
def test_overlaps_nodata_and_gaps_match_rasterio_merge(seed, tmp_path):
    rng = np.random.default_rng(seed)
    for index, pixel_size in enumerate([10, 20, 10, 10]):
        bands = rng.integers(1, 9000, (2, *rng.integers(30, 60, 2)), "u2")
        bands[:, rng.random(bands.shape[1:]) < 0.3] = 0
        left, top = 20 * rng.integers(0, 30, 2) + (500_000, 4_000_000)
        write_raster(
            tmp_path / f"{index}.tif",
            bands,
            transform=make_north_up_transform(pixel_size, left, top),
            nodata=0,
        )
    paths = sorted(tmp_path.glob("*.tif"))
    expected, affine = merge(paths, res=10)
    image = pickle.loads(pickle.dumps(mosaic(tmp_path / "*.tif")))
    assert (image.geometry.transform, image.dtype, image.nodata) == (affine[:6], "u2", 0)
    assert image.files == tuple(map(str, paths))
    np.testing.assert_array_equal(read_plane(image), expected)


def test_scene_is_warped_to_most_common_crs(tmp_path):
    rng = np.random.default_rng(0)
    next_zone = f"EPSG:{rasterio.CRS.from_user_input(UTM).to_epsg() + 1}"
    (x,), (y,) = transform_coordinates(UTM, next_zone, [774_000], [4_000_000])
    corners = [(next_zone, x, y), (UTM, 770_000, 4_000_000), (UTM, 770_000, 3_998_000)]
    paths = [
        write_raster(
            tmp_path / f"{index}.tif",
            rng.integers(1, 9000, (150, 450), "u2"),
            crs=crs,
            transform=make_north_up_transform(10, left, top),
            nodata=0,
        )
        for index, (crs, left, top) in enumerate(corners)
    ]
    image = mosaic(paths)
    affine, (height, width) = rasterio.Affine(*image.geometry.transform), image.label_shape
    assert rasterio.CRS.from_wkt(image.geometry.crs) == UTM
    assert (affine.a, affine.c, affine.f % 10) == (10, 770_000, 0)
    warp_options = {
        "crs": UTM,
        "transform": affine,
        "height": height,
        "width": width,
        "tolerance": 1e-6,
    }
    expected = np.zeros((1, height, width), "u2")
    for path in paths:
        with rasterio.open(path) as file, WarpedVRT(file, **warp_options) as warped:
            warped_values = warped.read()
        assert np.count_nonzero(warped_values) == pytest.approx(150 * 450, rel=0.003)
        expected = np.where(expected > 0, expected, warped_values)
    assert (read_plane(image) == expected).mean() > 0.999
    for level in image.levels:
        full_array = np.asarray(level.data)
        for top, left in rng.integers(0, level.label_shape, (5, 2)):
            window = np.s_[:, top : top + 41, left : left + 97]
            np.testing.assert_array_equal(level.data[window], full_array[window])
    assert (read_plane(image.pyramid[0]) > 0).mean() == pytest.approx(
        (expected > 0).mean(), abs=0.01
    )


def test_scenes_are_joined_across_antimeridian():
    geometries = [
        make_map_geometry("EPSG:4326", (0.5, 0, west, 0, -0.5, 9), "degree") for west in (178, -180)
    ]
    image = mosaic(
        pp.Image(np.full((2, 4), index), "YX", geometry=geometry)
        for index, geometry in enumerate(geometries)
    )
    np.testing.assert_array_equal(read_plane(image)[0], [[0] * 4 + [1] * 4] * 2)


def test_coarse_level_reads_scene_pyramid():
    fine, coarse = (np.full((1, side, side), side) for side in (1024, 512))
    scene = make_scene(np.s_[:, :], fine).with_pyramid([pp.Image(coarse, "CYX")])
    assert [read_plane(level).max() for level in mosaic([scene]).levels] == [1024, 512]


def test_bands_match_by_name_and_masked_pixels_are_filled_from_neighbor():
    cloud = np.zeros((1, 96, 128), "u2")
    cloud[:, 10:30, 40:60] = 4
    cloudy = np.concatenate([np.where(cloud, 9999, FULL_BANDS), cloud])
    clear = np.concatenate([0 * cloud, FULL_BANDS[::-1]])
    scenes = [
        make_scene(WINDOWS[0], cloudy, band_names=("r", "g", "b", "Fmask")),
        make_scene(WINDOWS[1], clear, band_names=("Fmask", "b", "g", "r")),
    ]
    expected = FULL_BANDS[:, :60].astype(float)
    expected[:, 10:30, 40:50] = np.nan
    image = mosaic(scenes, mask=pp.Mask("Fmask", "clear"))
    assert image.channel_names == ("r", "g", "b")
    np.testing.assert_array_equal(read_plane(image), expected)
    masked_per_scene = mosaic(scenes, mask_each=[cloud[0, :60, :70] == 0, None])
    np.testing.assert_array_equal(read_plane(masked_per_scene)[:3], expected)
    region_mask = np.indices((60, 128))[1] < 20
    np.testing.assert_array_equal(read_valid_mask(mosaic(scenes, mask=region_mask)), region_mask)


def test_complete_pixel_has_priority_over_partial_pixel():
    striped_bands = FULL_BANDS.copy()
    striped_bands[1, ::2] = 0
    image = mosaic([make_scene(WINDOWS[0], striped_bands), make_scene(WINDOWS[1])], nodata=0)
    np.testing.assert_array_equal(
        read_plane(image), np.dstack([striped_bands[..., :50], FULL_BANDS[..., 50:]])[:, :60]
    )


def test_gain_compensation_equalizes_scenes():
    rng = np.random.default_rng(0)
    gains = np.array([(1, 1, 1), (1.4, 1.3, 1.2), (0.7, 0.7, 0.8), (1.2, 0.9, 1)])[..., None, None]
    scaled_bands = FULL_BANDS * gains + rng.normal(0, 10, (4, *FULL_BANDS.shape))
    scaled_bands[3, :, 40:46] = 9000  # An unmasked cloud.
    scenes = list(map(make_scene, WINDOWS, scaled_bands, strict=True))
    image = mosaic(scenes, levelling=True)
    assert np.abs(read_plane(image) / FULL_BANDS - 1).mean() < 0.015
    assert compute_ari(pp.segment(image).labels, TRUE_LABELS) > 0.99
    assert compute_ari(pp.segment(mosaic(scenes)).labels, TRUE_LABELS) < 0.8


def test_tiles_are_joined_by_stage_position():
    volume = np.random.default_rng(0).random((3, 96, 128))

    def make_stage_tile(window):
        y, x = (0.5 * (span.start or 0) + 100 for span in window)
        return pp.Image(
            volume[:, *window],
            "ZYX",
            geometry=Geometry((1, 2, 0.5, 0.5), (0, 0, y, x), "micrometer"),
        )

    image = mosaic(map(make_stage_tile, WINDOWS[::-1]))
    assert image.geometry == make_stage_tile(WINDOWS[0]).geometry
    np.testing.assert_array_equal(read_values(image)[0, 0], volume)


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="counts file descriptors in /proc")
def test_open_file_count_is_bounded(tmp_path):
    for index in range(130):
        affine = make_north_up_transform(10, 500_000 + 40 * index)
        write_raster(
            tmp_path / f"{index}.tif",
            np.full((4, 4), index, "u1"),
            transform=affine,
            compress="lzw",
        )
    initial_descriptor_count = len(list(Path("/proc/self/fd").iterdir()))
    image = mosaic(tmp_path.glob("*.tif"))
    np.testing.assert_array_equal(read_plane(image)[0, 0], np.arange(130).repeat(4))
    assert len(list(Path("/proc/self/fd").iterdir())) - initial_descriptor_count < 100


@pytest.mark.parametrize(
    ("second_scene", "message"),
    [
        (make_scene(WINDOWS[1], crs=None, name="b"), "b has no CRS"),
        (pp.Image(FULL_BANDS, "CYX", name="b"), "b has no georeferencing"),
        (make_scene(WINDOWS[1], FULL_BANDS[:2], name="b"), "b has the channels.*same bands"),
        (make_scene(WINDOWS[1], band_names=("r", "g", "nir")), "'nir'.*'b'"),
        (make_scene(WINDOWS[1], crs="EPSG:32650", name="b"), "lies far from"),
        (make_scene(WINDOWS[1], crs="EPSG:32610", name="b"), "lies far from"),
        ("nowhere/*.tif", "No file matches"),
    ],
    ids=range(7),
)
def test_incompatible_scene_is_rejected_by_name(second_scene, message):
    with pytest.raises(pp.InputError, match=message):
        mosaic([make_scene(WINDOWS[0], band_names=("r", "g", "b")), second_scene])


def test_unnamed_band_is_matched_by_index():
    names = [("r", "g", "channel 2"), ("r", "g", "Band 3"), None]
    image = mosaic(
        make_scene(window, band_names=band_names)
        for window, band_names in zip(WINDOWS, names, strict=False)
    )
    np.testing.assert_array_equal(read_plane(image)[:, :60], FULL_BANDS[:, :60])


def test_undeclared_black_border_is_filled_from_neighbor():
    bordered_bands = FULL_BANDS.copy()
    bordered_bands[..., 55:] = 0
    image = mosaic([make_scene(WINDOWS[0], bordered_bands), make_scene(WINDOWS[1])])
    np.testing.assert_array_equal(read_plane(image), FULL_BANDS[:, :60])
