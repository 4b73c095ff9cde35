"""A shape covers the same ground in any CRS, on any grid and with any crop."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
from pyproj import CRS, Transformer
from support.vector_files import make_blank_image

from napari_pixelpeaks.annotations.vector.feature_table import VectorFeatureTable, to_object_array
from napari_pixelpeaks.annotations.vector.sources import rasterize_shapes
from napari_pixelpeaks.annotations.vector.transform import transform_to_pixels
from napari_pixelpeaks.raster.crop import crop_image
from napari_pixelpeaks.raster.geometry import Geometry

HEIGHT, WIDTH = 60, 90
WGS84 = "EPSG:4326"
GRIDS = {
    "utm": ("EPSG:32633", (500, 0, 480e3, 0, -500, 5120e3)),
    "rotated": ("EPSG:32633", (400, 300, 480e3, 300, -400, 5120e3)),
    "utm_antimeridian": ("EPSG:32760", (2000, 0, 720e3, 0, -2000, 8200e3)),
    "albers_antimeridian": ("EPSG:3338", (9000, 0, -2100e3, 0, -9000, 1000e3)),
    "degrees": (WGS84, (0.25, 0, 70, 0, -0.25, 30)),
    "degrees_antimeridian": (WGS84, (0.1, 0, 175, 0, -0.1, -14)),
    "datum_shift": ("EPSG:27700", (1000, 0, 400e3, 0, -1000, 300e3)),
    "global_0_360": (WGS84, (4, 0, 0, 0, -3, 90)),
    "global_mercator": ("EPSG:3857", (445277.9, 0, -20037508, 0, -5e5, 15e6)),
    "global_pacific": ("EPSG:8859", (383e3, 0, -17235e3, 0, -279e3, 8370e3)),
    "full_disk": ("+proj=geos +h=35786023 +lon_0=-75", (121e3, 0, -5445e3, 0, -181e3, 5430e3)),
    "north_pole": ("EPSG:3413", (5e4, 0, -2.013e6, 0, -5e4, 1.207e6)),
    "south_pole": ("EPSG:3031", (5e4, 0, -2.213e6, 0, -5e4, 1.607e6)),
}


def make_map(grid_name):
    crs, transform = GRIDS[grid_name]
    unit = "degree" if CRS(crs).is_geographic else "meter"
    geometry = Geometry(unit=unit, crs=CRS(crs).to_wkt(), transform=transform)
    return replace(make_blank_image(HEIGHT, WIDTH), geometry=geometry.with_map_spacing())


def rasterize_geometries(geometries, crs, image):
    features = VectorFeatureTable("shapes", to_object_array(geometries), {}, crs)
    shapes = transform_to_pixels(features, image, None)
    return np.asarray(rasterize_shapes(shapes, image, np.arange(len(geometries)) + 1).data)


def compute_pixel_centers(grid_name, crs):
    grid_crs, (a, b, c, d, e, f) = GRIDS[grid_name]
    y, x = np.indices((HEIGHT, WIDTH)) + 0.5
    transformer = Transformer.from_crs(grid_crs, crs, always_xy=True)
    return transformer.transform(a * x + b * y + c, d * x + e * y + f)


def find_ground_pixels(grid_name):
    """Return False for the corners of a world map, which do not project back to themselves."""
    crs = GRIDS[grid_name][0]
    transformer = Transformer.from_crs(WGS84, crs, always_xy=True)
    x, _ = transformer.transform(*compute_pixel_centers(grid_name, WGS84))
    return np.abs(x - compute_pixel_centers(grid_name, crs)[0]) < 1000


def rasterize_by_pixel_centers(geometries, crs, grid_name):
    """Project the pixel centers to the shapes, which needs no clipping and no densification."""
    x, y = compute_pixel_centers(grid_name, crs)
    expected = np.zeros(x.shape, int)
    for shape_id, geometry in enumerate(geometries, start=1):
        for offset in (-360, 0, 360) if CRS(crs).is_geographic else (0,):
            expected[shapely.contains_xy(geometry, x + offset, y)] = shape_id
    return expected


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("crs_kind", ["degrees", "mercator", "local"])
@pytest.mark.parametrize("grid_name", GRIDS)
def test_shape_covers_same_ground_in_any_crs_with_any_crop(grid_name, crs_kind, seed):
    rng = np.random.default_rng([seed, list(GRIDS).index(grid_name)])
    row, column = rng.integers(20, 40), rng.integers(25, 65)
    longitude, latitude = (axis[row, column] for axis in compute_pixel_centers(grid_name, WGS84))
    crs = {
        "degrees": WGS84,
        "mercator": "EPSG:3395",
        "local": f"+proj=laea +lon_0={longitude + 7} +lat_0={latitude * 0.9} +datum=WGS84",
    }[crs_kind]
    centers = np.stack(compute_pixel_centers(grid_name, crs), axis=-1)
    offsets = rng.integers(-15, 16, (7, 2))
    vertices = centers[row + offsets[:, 0], column + offsets[:, 1]]
    if crs == WGS84:
        vertices[:, 0] = (vertices[:, 0] - longitude + 180) % 360 + longitude - 180
    polygon = shapely.multipoints(vertices + rng.normal(0, 1e-3, (7, 2)) * np.ptp(vertices, axis=0))
    polygon = polygon.convex_hull
    image = make_map(grid_name)
    expected = rasterize_by_pixel_centers([polygon], crs, grid_name)
    # Edges are densified to a finite error, so a center within 0.001 pixels may be on either side.
    pixel_size = np.sqrt(polygon.area / expected.sum())
    edge = polygon.boundary.buffer(1e-3 * pixel_size)
    is_decided = find_ground_pixels(grid_name) & ~shapely.contains_xy(
        edge, *np.moveaxis(centers, -1, 0)
    )
    actual = rasterize_geometries([polygon], crs, image)
    assert expected.sum() > 20
    assert np.count_nonzero((actual != expected) & is_decided) <= 1

    rows, columns = np.nonzero(expected)
    index = rng.integers(len(rows))
    before, after = rng.integers(1, 20, (2, 2))
    window = tuple(
        slice(max(center - start, 0), min(center + stop, size))
        for center, start, stop, size in zip(
            (int(rows[index]), int(columns[index])),
            before.tolist(),
            after.tolist(),
            (HEIGHT, WIDTH),
            strict=True,
        )
    )
    cropped = rasterize_geometries([polygon], crs, crop_image(image, window))
    assert np.count_nonzero((cropped != expected[window]) & is_decided[window]) <= 1


@pytest.mark.parametrize("west", [-180, -33.4, 0])
@pytest.mark.parametrize("grid_name", GRIDS)
def test_world_tiling_assigns_each_pixel_to_its_own_tile(grid_name, west):
    longitudes, latitudes = west + np.array([0, 14.7, 195.1, 255.3, 360]), [-90, -16.7, 46.1, 90]
    tiles = [
        shapely.box(longitudes[i], latitudes[j], longitudes[i + 1], latitudes[j + 1])
        for i, j in np.ndindex(4, 3)
    ]
    expected = rasterize_by_pixel_centers(tiles, WGS84, grid_name)
    actual = rasterize_geometries(tiles, WGS84, make_map(grid_name))
    assert np.count_nonzero((actual != expected) & find_ground_pixels(grid_name)) <= 1


@pytest.mark.parametrize("grid_name", ["global_0_360", "global_mercator", "south_pole"])
def test_ring_around_pole_keeps_its_interior(grid_name):
    annulus = shapely.Point(1e5, 2e5).buffer(3e6) - shapely.Point(0, 1e5).buffer(1.2e6)
    crs = "EPSG:3976"
    expected = rasterize_by_pixel_centers([annulus], crs, grid_name)
    actual = rasterize_geometries([annulus], crs, make_map(grid_name))
    assert np.count_nonzero(actual != expected) <= 1


def test_polygon_larger_than_its_projection_covers_image():
    polygon = shapely.box(-1e8, -1e8, 1e8, 1e8)
    assert rasterize_geometries([polygon], "EPSG:32643", make_map("degrees")).all()


def test_small_plot_crosses_antimeridian():
    plot = shapely.Polygon([(179.5, -17), (-179.5, -17), (-179.5, -16), (179.5, -16)])
    actual = rasterize_geometries([plot], WGS84, make_map("degrees_antimeridian"))
    assert actual[20:30, 45:55].all()
    assert actual.sum() == 100
