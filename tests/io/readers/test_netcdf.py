"""NetCDF variables, whose dimensions may be in any order."""

import numpy as np
import pytest
import scipy.io
import xarray as xr
from rasterio.crs import CRS
from support.raster_files import (
    UTM,
    assert_pixels,
    make_north_up_transform,
    make_random_array,
    read_valid_mask,
    write_raster,
)

from napari_pixelpeaks.io.open import open_image
from napari_pixelpeaks.pipeline.loading import load_image
from napari_pixelpeaks.raster.nodata import find_missing_values

parametrize_engine = pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])


def make_variable(array, steps, **units):
    coords = {
        dim: (dim, np.arange(size) * float(step), {"units": units[dim]} if dim in units else {})
        for (dim, step), size in zip(steps.items(), array.shape, strict=True)
    }
    return xr.DataArray(array.astype("i2"), coords, tuple(steps), "temperature")


def write_netcdf(array, directory, engine="scipy", **options):
    array.to_netcdf(directory / "a.nc", engine=engine, **options)
    return directory / "a.nc"


def test_time_and_depth_axes_need_no_coordinates(tmp_path):
    array = make_random_array(4, 2, 30, 40, dtype="int16")
    path = write_netcdf(xr.DataArray(array, dims=("time", "depth", "row", "col")), tmp_path)
    assert_pixels(open_image(path), array, "TZYX")


def test_geographic_grid_accepts_geotiff_mask(tmp_path):
    path = write_netcdf(make_variable(make_random_array(20, 30), {"lat": -1, "lon": 1}), tmp_path)
    georeferencing = {"crs": "EPSG:4326", "transform": make_north_up_transform(1, -0.5, 0.5)}
    mask = write_raster(tmp_path / "mask.tif", make_random_array(20, 30) % 2, **georeferencing)
    np.testing.assert_array_equal(
        read_valid_mask(load_image(path, mask=mask)), make_random_array(20, 30) % 2
    )


@parametrize_engine
@pytest.mark.parametrize(
    ("dims", "axes"),
    [
        (("y", "x", "wavelength"), "YXC"),
        (("downtrack", "crosstrack", "bands"), "YXC"),
        (("time", "lon", "lat"), "TXY"),
        (("a", "b", "c2"), None),
    ],
)
def test_dimensions_are_read_in_any_order(tmp_path, dims, axes, engine):
    array = make_random_array(20, 30, 6)
    path = write_netcdf(make_variable(array, dict.fromkeys(dims, 1)), tmp_path, engine)
    assert_pixels(open_image(path, channel_axis="auto" if axes else -1), array, axes or "YXC")


def test_bands_last_variable_in_group_keeps_georeferencing(tmp_path):
    cube = make_variable(make_random_array(20, 30, 6), {"y": -10, "x": 10, "band": 1})
    grid_mapping = {"grid_mapping_name": "transverse_mercator", "crs_wkt": CRS.from_string(UTM).wkt}
    cube = cube.assign_coords(crs=((), 0, grid_mapping)).assign_attrs(grid_mapping="crs")
    image = open_image(write_netcdf(cube, tmp_path, "h5netcdf", group="level2/data"))
    assert_pixels(image, cube.values, "YXC")
    assert (image.geometry.transform, image.geometry.unit) == (
        make_north_up_transform(10, -5, 5)[:6],
        "meter",
    )


@parametrize_engine
def test_z_spacing_is_same_from_file_and_from_xarray(tmp_path, engine):
    steps = {"depth": -0.25, "lat": -1, "lon": 1}
    path = write_netcdf(
        make_variable(make_random_array(3, 20, 30), steps, depth="km"), tmp_path, engine
    )
    for source in (path, xr.load_dataarray(path, engine=engine)):
        assert load_image(source).geometry.slice_thickness == 250


def test_missing_z_spacing_defaults_to_x_spacing(tmp_path):
    stack = make_variable(make_random_array(3, 20, 30), {"depth": 1, "y": -30, "x": 30}).drop_vars(
        "depth"
    )
    assert open_image(write_netcdf(stack, tmp_path)).geometry.compute_axis_radii(2) == (0, 2, 2, 2)


@pytest.mark.filterwarnings("ignore:variable .* has multiple fill values")
@pytest.mark.parametrize("dims", [("band", "y", "x"), ("y", "x", "band")])
@pytest.mark.parametrize("packing", [{}, {"scale_factor": 0.5}])
def test_missing_value_and_fill_value_are_both_nodata(tmp_path, dims, packing):
    array, path = make_random_array(8, 8, 8, dtype="int16"), tmp_path / "a.nc"
    with scipy.io.netcdf_file(path, "w") as file:
        for dim in dims:
            file.createDimension(dim, 8)
        variable = file.createVariable("temperature", "h", dims)
        variable[:] = array
        for name, value in {
            "_FillValue": np.int16(5),
            "missing_value": np.int16(7),
            **packing,
        }.items():
            setattr(variable, name, value)
    undecoded = xr.load_dataarray(path, engine="scipy", mask_and_scale=False)
    for image in (open_image(path), load_image(undecoded.chunk())):
        is_missing = find_missing_values(np.asarray(image.data), image.nodata)
        np.testing.assert_array_equal(is_missing, np.isin(array, [5, 7]))
