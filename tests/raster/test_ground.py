"""Sizes and positions on maps agree with pyproj and GDAL."""

import numpy as np
import pandas as pd
import pyproj
import pytest
import tifffile
import xarray as xr
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.transform import GCPTransformer
from support.raster_files import read_values, write_raster

import napari_pixelpeaks as pp
from napari_pixelpeaks.io.readers.gdal import build_map_geometry
from napari_pixelpeaks.pipeline.loading import load_image
from napari_pixelpeaks.raster.alignment import compute_map_transform
from napari_pixelpeaks.raster.crop import crop_image
from napari_pixelpeaks.raster.ground import compute_pixel_areas, compute_pixel_size
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.spacing import convert_length_to_pixels

GEOD = pyproj.Geod(ellps="WGS84")
LATITUDE_RANGES = {
    "EPSG:4326": (-80, 80),
    "EPSG:3857": (-80, 80),
    "EPSG:3395": (-80, 80),
    "EPSG:4087": (-80, 80),
    "EPSG:3413": (50, 90),
    "EPSG:3031": (-90, -50),
    "EPSG:3035": (35, 70),
    "EPSG:32633": (0, 80),
    "ESRI:54009": (-70, 70),
}
SWATH_TRANSFORM = Affine(5000, 0, 375_000, 0, -5000, 7_900_000)


def make_transformer(crs):
    return pyproj.Transformer.from_crs(crs, 4326, always_xy=True)


def compute_geodesic_area(crs, transform, left, top, right, bottom):
    corners = [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]
    ring = np.concatenate([np.linspace(*corners[side : side + 2], 50) for side in range(4)])
    degrees = make_transformer(crs).transform(*(transform @ ring.T))
    return abs(GEOD.polygon_area_perimeter(*degrees)[0])


@pytest.mark.parametrize("crs", LATITUDE_RANGES)
@pytest.mark.parametrize("seed", range(4))
def test_areas_and_lengths_are_geodesic(crs, seed):
    rng = np.random.default_rng(seed)
    transformer = make_transformer(crs)
    center = rng.uniform(5, 25), rng.uniform(*LATITUDE_RANGES[crs])
    step = 10 ** rng.uniform(-1, 4) / (1e5 if crs == "EPSG:4326" else 1)
    transform = (
        Affine.translation(*transformer.transform(*center, direction="INVERSE"))
        @ Affine.rotation(seed % 2 * rng.uniform(0, 360))
        @ Affine.scale(step, -1.5 * step)
    )
    geometry = build_map_geometry(crs, transform=transform[:6])
    areas = compute_pixel_areas(geometry, slice(0, 40), slice(0, 50))
    expected_area = compute_geodesic_area(crs, transform, 30, 10, 50, 40)
    assert areas[10:, 30:].sum() == pytest.approx(expected_area, rel=0.0026)
    window_areas = compute_pixel_areas(geometry, slice(10, 40), slice(30, 50))
    np.testing.assert_array_equal(window_areas, areas[10:, 30:])
    pixel_edges = [[(7, 2.5), (7, 3.5)], [(6.5, 3), (7.5, 3)]]
    expected_lengths = [
        GEOD.line_length(*transformer.transform(*(transform @ np.transpose(edge))))
        for edge in pixel_edges
    ]
    assert compute_pixel_size(geometry, 3, 7)[1:] == pytest.approx(expected_lengths, rel=0.0026)


def test_global_map_with_pixels_outside_the_projection_has_finite_areas():
    geometry = build_map_geometry("ESRI:54009", transform=(1e6, 0, -18e6, 0, -1e6, 9e6))
    areas = compute_pixel_areas(geometry, slice(0, 18), slice(0, 36))
    np.testing.assert_allclose(areas, 1e12, rtol=0.01)


def test_site_grid_is_measured_in_its_plane():
    geometry = build_map_geometry('LOCAL_CS["site",UNIT["metre",1]]', transform=(2, 0, 0, 0, -3, 0))
    assert compute_pixel_size(geometry, 0, 0) == (6, 3, 2)


def test_class_areas_and_length_options_are_on_the_ground(tmp_path):
    transform = Affine(10, 0, 0, 0, -10, 8_400_000)
    bands = np.ones((1, 40, 50), "uint8")
    path = write_raster(tmp_path / "a.tif", bands, crs="EPSG:3857", transform=transform)
    expected_area = compute_geodesic_area("EPSG:3857", transform, 0, 0, 50, 40)
    assert pp.segment(path).table()["area"].sum() == pytest.approx(expected_area, rel=1e-5)
    pixel_count = convert_length_to_pixels("context", "100 m", load_image(path))
    assert pixel_count == pytest.approx(100 / (expected_area / bands.size) ** 0.5, rel=1e-3)


def make_swath_image():
    """Return a 250 km swath at 70° N whose control points are in degrees."""
    to_degrees = make_transformer(32633).transform
    points = tuple(
        (row, column, *to_degrees(*SWATH_TRANSFORM @ (column, row)), 0)
        for row in range(0, 51, 10)
        for column in range(0, 51, 10)
    )
    return Image(
        np.ones((50, 50)), "YX", geometry=build_map_geometry("EPSG:4326", control_points=points)
    )


def test_control_points_follow_gdal_and_round_trip():
    geometry = make_swath_image().geometry
    positions = np.random.default_rng(0).uniform(0, 50, (100, 2))
    points = geometry.to_map_coordinates(positions)
    with GCPTransformer([GroundControlPoint(*p) for p in geometry.control_points]) as transformer:
        rows, columns = transformer.rowcol(*points.T, op=float)
    np.testing.assert_allclose(np.column_stack([columns, rows]), positions, atol=1e-6)
    np.testing.assert_allclose(geometry.to_pixel_coordinates(points), positions, atol=1e-6)


def test_control_points_align_with_a_projected_map_and_with_their_own_crop():
    swath = make_swath_image()
    geometry = build_map_geometry("EPSG:32633", transform=SWATH_TRANSFORM[:6])
    transform = compute_map_transform(Image(swath.data, "YX", geometry=geometry), swath)
    positions = transform.transform_window((slice(0, 50), slice(0, 50)))
    np.testing.assert_allclose(positions, np.indices((50, 50)) + 0.5, atol=0.1)
    cropped = crop_image(swath, (slice(5, 20), slice(7, 30)))
    assert compute_map_transform(swath, cropped).mapping[:2, 2].tolist() == [5, 7]


@pytest.mark.parametrize("label_offset", [0, 0.5], ids=["corners", "centers"])
@pytest.mark.parametrize("start", [0, 3])
def test_declared_xarray_transform_survives_slicing(label_offset, start):
    transform = Affine(30, 0, 500_000, 0, -30, 5_000_000)
    x, y = transform @ (np.arange(12) + label_offset, np.arange(12) + label_offset)
    attributes = {"crs": "epsg:32633", "transform": transform}
    array = xr.DataArray(np.ones((12, 12)), {"y": y, "x": x}, attrs=attributes)
    expected = transform @ Affine.translation(start, start)
    assert load_image(array[start:, start:]).geometry.transform == expected[:6]


@pytest.mark.parametrize("suffix", [".tif", ".ome.tif", ".ome.zarr"])
def test_stack_without_z_step_is_measured_in_voxels(tmp_path, suffix):
    metadata = {"axes": "ZYX", "PhysicalSizeX": 0.1, "PhysicalSizeY": 0.1}
    path = tmp_path / "a.ome.tif"
    tifffile.imwrite(path, np.ones((5, 8, 8), "uint8"), metadata=metadata)
    result = pp.segment(path)
    assert result.table()[["volume", "unit"]].values.tolist() == [[320, "pixel^3"]]
    assert load_image(result.save(tmp_path / f"labels{suffix}")).geometry.is_z_step_assumed
    with pytest.raises(pp.InputError, match="Z step"):
        result.table(unit="um3")
    table = pp.segment(path, spacing=(2, 0.1, 0.1)).table()
    assert (table["volume"].sum(), table.attrs["unit"]) == (pytest.approx(6.4), "micrometer^3")


@pytest.mark.parametrize("scale", [1, 2])
def test_layers_as_channels_are_aligned_as_displayed(scale):
    from napari.layers import Image as ImageLayer

    world = np.random.default_rng(0).random((8, 12)).repeat(2, 0).repeat(2, 1)
    center = (scale - 1) / 2
    moved_layer = ImageLayer(
        world[::scale, 4::scale], scale=(scale, scale), translate=(center, 4 + center)
    )
    image = load_image([ImageLayer(world[:, :20]), moved_layer])
    first, second = read_values(image)[:, 0, 0]
    np.testing.assert_array_equal(first[:, 4:], second[:, 4:])
    assert np.asarray(image.masks[0][:, :]).sum() == 16 * 16


def test_control_points_locate_a_table_of_degrees():
    longitude, latitude = make_transformer(32633).transform(*SWATH_TRANSFORM @ (2.5, 1.5))
    image = load_image(
        make_swath_image(), mask=pd.DataFrame({"lon": [longitude], "lat": [latitude]})
    )
    assert np.argwhere(image.masks[0][:, :]).tolist() == [[1, 2]]
