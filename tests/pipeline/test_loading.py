"""`load_image` accepts arrays, layers and files, and applies the reading options lazily."""

import dask.array as da
import numpy as np
import pytest
import rioxarray
import tifffile
import xarray as xr
import zarr
from affine import Affine
from napari import layers
from napari.components import ViewerModel
from npe2 import PluginManager
from support.raster_files import (
    assert_pixels,
    make_north_up_transform,
    make_random_array,
    read_valid_mask,
    read_values,
    write_raster,
)

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.pipeline.loading import load_image
from napari_pixelpeaks.raster.image import MAX_CHANNELS

PLANE = make_random_array(40, 60)


@pytest.mark.parametrize(
    ("shape", "options", "axes"),
    [
        ((8, 9), {}, "YX"),
        ((8, 9, 3), {}, "YXC"),
        ((8, 9, 3), {"channel_axis": None}, "ZYX"),
        ((5, 8, 9), {"channel_axis": 0}, "CYX"),
        ((4, 5, 8, 9), {"channel_axis": 1}, "ZCYX"),
        ((2, 4, 8, 9, 5), {"channel_axis": -1}, "TZYXC"),
        ((5, 8, 9), {"axes": "tyx"}, "TYX"),
        ((8, 9, 5), {"axes": "XYC", "channel_axis": -1}, "XYC"),
    ],
)
def test_axes_of_plain_array_are_inferred_or_overridden(shape, options, axes):
    array = make_random_array(*shape)
    image = load_image(array, **options)
    assert image.data is array
    assert_pixels(image, array, axes)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (make_random_array(5, 8, 9), {}, "channel_axis=0"),
        (make_random_array(8, 9, 4), {}, "channel_axis=2"),
        (make_random_array(8, 9, 3, dtype="uint16"), {}, "channel_axis"),
        (PLANE, {"channel_axis": 0}, "channel_axis"),
        (PLANE, {"channel_axis": 2}, "not an axis"),
        (PLANE, {"axes": "YY"}, "axes="),
        (PLANE, {"axes": "ZYX"}, "axes="),
        (make_random_array(5, 8, 9), {"axes": "ZYX", "channel_axis": 0}, "contradicts"),
        (PLANE.astype(complex), {}, "complex"),
        (PLANE.astype(str), {}, "integers or floats"),
        (PLANE[:0], {}, "empty"),
        (PLANE[0], {}, "2 to 5 axes"),
        (None, {}, "NoneType"),
        ([], {}, "2 to 5 axes"),
        ([[1, 2], [3]], {}, "differ in shape"),
        ([PLANE, PLANE.T], {}, "same shape"),
        (da.zeros((MAX_CHANNELS + 1, 9, 9)), {"channel_axis": 0}, "limit"),
        (layers.Points([[1, 2], [3, 4]]), {}, "no pixels"),
        (PLANE, {"channels": ["DAPI"]}, "no channel 'DAPI'"),
        (PLANE, {"channels": [0, 0]}, "twice"),
        (PLANE, {"channels": []}, "at least one"),
        (PLANE, {"spacing": (1, 0)}, "positive"),
        (PLANE, {"spacing": (1, 2, 3)}, "spacing"),
        (PLANE, {"nodata": "none"}, "number"),
        (PLANE, {"scene": 1}, "scene"),
        (PLANE, {"mask": PLANE[:, :50]}, "does not fit"),
        (PLANE, {"mask": make_random_array(2, 40, 60)}, "does not fit"),
        (PLANE, {"mask_values": [1]}, "Pass `mask`"),
        (PLANE, {"mask": PLANE, "mask_values": ["cloud"]}, "numbers"),
    ],
)
def test_invalid_source_or_option_is_rejected(source, options, message):
    with pytest.raises(InputError, match=message):
        load_image(source, **options)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", ">i2", "float16", ">f8"])
def test_dtype_is_preserved(dtype):
    assert read_values(load_image(PLANE.astype(dtype))).dtype == dtype


def test_nested_lists_and_masked_arrays_are_converted():
    assert_pixels(load_image(PLANE.tolist()), PLANE, "YX")
    masked, expected = np.ma.masked_less(PLANE, 20), np.where(PLANE < 20, np.nan, PLANE)
    assert_pixels(load_image(masked), expected, "YX")
    assert_pixels(load_image([masked, PLANE]), np.stack([expected, PLANE]), "CYX")


def test_dask_array_is_not_computed():
    dask_array = da.zeros((40, 60), chunks=16).map_blocks(lambda _: 1 / 0, meta=np.empty((0, 0)))
    assert load_image(dask_array).data is dask_array
    image = load_image([dask_array, dask_array], mask=dask_array, mask_values=1)
    assert all(isinstance(array, da.Array) for array in (image.data, *image.masks))


def test_zarr_array_is_protected_from_exports(tmp_path):
    image = load_image(zarr.create_array(tmp_path / "a.zarr", data=PLANE, chunks=(16, 16)))
    assert_pixels(image, PLANE, "YX")
    assert (image.data.chunks, image.files) == ((16, 16), (str(tmp_path / "a.zarr"),))


def test_options_override_source_metadata():
    array = make_random_array(2, 3, 4, 8, 9)
    image = load_image(array, axes="TCZYX", channels=[-1, "0"], nodata=7, spacing=(5, 2, 1))
    assert (image.channels, image.nodata, image.geometry.spacing) == ((2, 0), 7, (1, 5, 2, 1))
    assert_pixels(image, array, "TCZYX")
    assert load_image([array[0, 0], array[0, 1]], axes="TYX").axes == "CTYX"


def test_mask_is_broadcast_and_resampled_to_every_level():
    volume, coarse_mask = make_random_array(2, 3, 40, 60), make_random_array(10, 15) > 60
    layer = layers.Image([volume, volume[..., ::4, ::4]], multiscale=True)
    image = load_image(layer, mask=layers.Labels(coarse_mask.astype(int)))
    expected = np.broadcast_to(coarse_mask.repeat(4, 0).repeat(4, 1), volume.shape)
    np.testing.assert_array_equal(read_valid_mask(image), expected)
    np.testing.assert_array_equal(read_valid_mask(image.pyramid[0]), expected[..., ::4, ::4])
    np.testing.assert_array_equal(
        load_image(image, mask=volume[0], mask_values=[5]).masks[-1][1], volume[0] == 5
    )


def test_mask_file_is_aligned_by_its_georeferencing(tmp_path):
    classes = make_random_array(10, 10) % 3
    transform = make_north_up_transform(20, left=500_100, top=3_999_950)
    mask = write_raster(tmp_path / "mask.tif", classes, transform=transform, nodata=2)
    image = load_image(write_raster(tmp_path / "a.tif", PLANE), mask=mask)
    expected = np.zeros(PLANE.shape, bool)
    expected[5:25, 10:30] = (classes == 1).repeat(2, 0).repeat(2, 1)
    np.testing.assert_array_equal(read_valid_mask(image), expected)


@pytest.mark.parametrize("chunks", [None, 16])
def test_rioxarray_stays_lazy_and_georeferenced(tmp_path, chunks):
    def set_band_names(dataset):
        dataset.descriptions = ("red", "nir")

    bands = make_random_array(2, 40, 60)
    path = write_raster(tmp_path / "a.tif", bands, nodata=3, edit=set_band_names)
    with rioxarray.open_rasterio(path, chunks=chunks) as array:
        cropped = array[:, 10:, ::2]
        image = load_image(cropped)
        assert_pixels(image, bands[:, 10:, ::2], "CYX")
        assert not cropped.variable._in_memory
    assert (image.channel_names, image.nodata) == (("red", "nir"), 3)
    assert image.geometry.transform == (20, 0, 499_995, 0, -10, 3_999_900)
    assert image.geometry.unit == "meter"


def test_xarray_dimensions_become_axes_and_variables_become_channels():
    coords = {"lat": 50 - np.arange(8) / 2, "lon": np.arange(9) / 2}
    array = xr.DataArray(make_random_array(2, 8, 9), coords, dims=("time", "lat", "lon"))
    assert (load_image(array).axes, load_image(array).geometry.unit) == ("TYX", "degree")
    dataset = xr.Dataset({"rain": array, "heat": array + 1})
    assert_pixels(load_image(dataset), np.stack([array, array + 1]), "CTYX")
    assert load_image(dataset).channel_names == ("rain", "heat")
    assert_pixels(load_image(dataset, scene="heat"), array.values + 1, "TYX")
    with pytest.raises(InputError, match="channel_axis"):
        load_image(xr.DataArray(make_random_array(2, 8, 9)))


def test_multiscale_layer_is_read_at_full_resolution():
    layer = layers.Image([PLANE, PLANE[::2, ::2]], multiscale=True, scale=(2, 2), units="um")
    for source in (layer.data, layer):
        image = load_image(source)
        assert image.data is PLANE
        assert_pixels(image.pyramid[0], PLANE[::2, ::2], "YX")
    assert image.pyramid[0].geometry.spacing[2:] == (4, 4)
    assert image.geometry.unit == "micrometer"


def test_alpha_of_rgba_layer_becomes_mask():
    alpha = (PLANE > 30) * np.uint8(255)
    image = load_image(layers.Image(np.dstack([make_random_array(40, 60, 3), alpha]), rgb=True))
    assert image.channel_names == ("red", "green", "blue")
    np.testing.assert_array_equal(read_valid_mask(image), alpha > 0)


def test_labels_overlay_a_transformed_layer():
    affine = np.array([[1, 0.2, 5], [0.1, 2, 7], [0, 0, 1]])
    transform = {
        "scale": (2, 3),
        "translate": (10, 20),
        "rotate": 30,
        "shear": [0.5],
        "affine": affine,
    }
    layer = layers.Image(PLANE, **transform)
    labels = layers.Labels(PLANE, **load_image(layer).layer_transform)
    np.testing.assert_allclose(labels.data_to_world((7, 9)), layer.data_to_world((7, 9)))


def test_stack_layer_can_be_read_as_channels():
    layer = layers.Image(make_random_array(5, 40, 60), scale=(9, 2, 3), translate=(1, 10, 20))
    assert load_image(layer).axes == "ZYX"
    image = load_image(layer, channel_axis=0)
    assert (image.axes, image.geometry.spacing[2:]) == ("CYX", (2, 3))
    labels = layers.Labels(PLANE, **image.layer_transform)
    np.testing.assert_allclose(labels.data_to_world((7, 9)), layer.data_to_world((0, 7, 9))[1:])
    labeled_layer = layers.Image(make_random_array(2, 5, 8, 9), axis_labels=tuple("tcyx"))
    assert load_image(labeled_layer).axes == "TCYX"


def test_list_of_layers_is_stacked_as_channels():
    array = make_random_array(2, 5, 40, 60)
    channel_layers = ViewerModel().add_image(
        array, channel_axis=0, name=["DAPI", "GFP"], scale=(4, 1, 1)
    )
    image = load_image(channel_layers)
    assert_pixels(image, array, "CZYX")
    assert (image.channel_names, image.layer_transform["scale"]) == (("DAPI", "GFP"), (4, 1, 1))


def test_layers_with_image_metadata_reuse_that_image(tmp_path):
    bands = make_random_array(3, 40, 60)
    image = load_image(write_raster(tmp_path / "a.tif", bands))

    def make_layer(pixels, band):
        return layers.Image(pixels, metadata={"pixelpeaks_image": image, "pixelpeaks_band": band})

    combined = load_image([make_layer(bands[2], 2), make_layer(bands[0], 0)])
    assert combined.data is image.data
    assert (combined.channels, combined.geometry) == ((2, 0), image.geometry)
    assert_pixels(load_image(make_layer(bands[1, :10], 1)), bands[1, :10], "YX")


@pytest.mark.parametrize("band_count", [1, 4, 6])
def test_layer_from_builtin_reader_recovers_georeferencing(tmp_path, band_count):
    path = write_raster(tmp_path / "a.tif", make_random_array(band_count, 40, 60), nodata=3)
    PluginManager.instance().discover()
    (layer,) = ViewerModel().open(path, plugin="napari")
    image = load_image(layer)
    assert_pixels(image, tifffile.imread(path), "YX" if band_count == 1 else "YXC")
    assert (image.geometry, image.nodata) == (load_image(path).geometry, 3)
    assert len(image.channels) == band_count


@pytest.mark.parametrize(
    "transform",
    [
        make_north_up_transform(),
        Affine(10, 0, 5, 0, 10, 7),
        make_north_up_transform() @ Affine.rotation(20),
    ],
)
def test_georeferenced_layer_is_displayed_north_up(tmp_path, transform):
    image = load_image(write_raster(tmp_path / "a.tif", PLANE, transform=transform))
    layer = layers.Labels(PLANE, **image.geometry.to_layer_transform("YX"))
    east, north = transform @ (9.5, 4.5)
    np.testing.assert_allclose(layer.data_to_world((4, 9)), (-north, east))


def test_layers_backed_by_xarray_and_zarr_are_stacked_as_channels():
    sources = [xr.DataArray(PLANE), xr.DataArray(PLANE).chunk(16), zarr.array(PLANE)]
    image = load_image([layers.Image(source) for source in sources])
    assert_pixels(image, np.stack([PLANE] * 3), "CYX")


def test_xarray_coordinate_units_are_converted_per_axis():
    units = {"z": "um", "y": "nm", "x": "nm"}
    coords = {dim: (dim, [0, 2, 4], {"units": unit}) for dim, unit in units.items()}
    geometry = load_image(xr.DataArray(make_random_array(3, 3, 3), coords, tuple(units))).geometry
    assert (geometry.spacing[1:], geometry.unit) == ((2000, 2, 2), "nanometer")


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_xarray_dataset_from_zarr_keeps_georeferencing(tmp_path):
    path = write_raster(tmp_path / "a.tif", make_random_array(2, 20, 30))
    with rioxarray.open_rasterio(path) as array:
        array.to_dataset(name="scene").to_zarr(tmp_path / "a.zarr")
    geometry = load_image(xr.open_zarr(tmp_path / "a.zarr")).geometry
    assert (geometry.transform, geometry.unit) == (make_north_up_transform()[:6], "meter")
