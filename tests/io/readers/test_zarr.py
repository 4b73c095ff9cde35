"""OME-Zarr and generic zarr stores on disk."""

import shutil

import numpy as np
import pytest
import xarray as xr
import zarr
from support.raster_files import assert_pixels, make_random_array

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.open import open_image


def write_ome_zarr(group, array):
    datasets = []
    for level in range(2):
        group.create_array(str(level), data=array[:, :: 2**level, :: 2**level], chunks=(1, 16, 16))
        transformations = [
            {"type": "scale", "scale": [1, 2**level, 2**level]},
            {"type": "translation", "translation": [0, 10, 20]},
        ]
        datasets.append({"path": str(level), "coordinateTransformations": transformations})
    spatial_axes = [{"name": name, "type": "space", "unit": "nanometer"} for name in "yx"]
    multiscale = {
        "axes": [{"name": "stain", "type": "channel"}, *spatial_axes],
        "datasets": datasets,
        "coordinateTransformations": [{"type": "scale", "scale": [1, 3, 3]}],
    }
    ome_metadata = {
        "multiscales": [multiscale],
        "omero": {"channels": [{"label": "a"}, {"label": "b"}]},
    }
    group.attrs.update({"ome": ome_metadata} if group.metadata.zarr_format == 3 else ome_metadata)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_ome_zarr_has_pyramid_channel_names_and_geometry(tmp_path, zarr_format):
    array = make_random_array(2, 40, 50)
    write_ome_zarr(zarr.create_group(tmp_path / "a", zarr_format=zarr_format), array)
    image = open_image(tmp_path / "a")
    assert_pixels(image, array, "CYX")
    assert_pixels(image.pyramid[0], array[:, ::2, ::2], "CYX")
    assert (image.channel_names, image.data.chunks) == (("a", "b"), (1, 16, 16))
    assert (image.geometry.spacing[2:], image.geometry.origin[2:]) == ((3, 3), (30, 60))
    assert image.geometry.unit == "nanometer"


@pytest.mark.parametrize("names", ["zyx", "kji"])
def test_ome_zarr_axes_may_have_any_name_and_different_units(tmp_path, names):
    units = dict(zip(names, ["micrometer", "nanometer", "nanometer"], strict=True))
    transformations = [
        {"type": "scale", "scale": [0.05, 4, 4]},
        {"type": "translation", "translation": [2, 8, 8]},
    ]
    multiscale = {
        "axes": [{"name": name, "type": "space", "unit": unit} for name, unit in units.items()],
        "datasets": [{"path": "0", "coordinateTransformations": transformations}],
    }
    group = zarr.create_group(tmp_path / "a", attributes={"ome": {"multiscales": [multiscale]}})
    group.create_array("0", data=make_random_array(5, 20, 30))
    geometry = open_image(tmp_path / "a").geometry
    assert (geometry.spacing[1:], geometry.origin[1:]) == ((50, 4, 4), (2000, 8, 8))


def test_ome_zarr_0_6_uses_coordinate_system_of_its_levels(tmp_path):
    def make_system(name, unit):
        axes = [{"name": axis, "type": "space", "unit": unit} for axis in "yx"]
        return {"name": name, "axes": axes}

    steps = [{"type": "scale", "scale": [2, 3]}, {"type": "translation", "translation": [5, 7]}]
    sequence = {"type": "sequence", "output": {"name": "stage"}, "transformations": steps}
    multiscale = {
        "coordinateSystems": [make_system("atlas", "meter"), make_system("stage", "nanometer")],
        "datasets": [{"path": "s0", "coordinateTransformations": [sequence]}],
        "coordinateTransformations": [
            {"type": "scale", "scale": [9, 9], "output": {"name": "atlas"}}
        ],
    }
    group = zarr.create_group(tmp_path / "a", attributes={"ome": {"multiscales": [multiscale]}})
    group.create_array("s0", data=make_random_array(20, 30))
    image = open_image(tmp_path / "a")
    assert_pixels(image, make_random_array(20, 30), "YX")
    geometry = image.geometry
    assert (geometry.spacing[2:], geometry.origin[2:]) == ((2, 3), (5, 7))
    assert geometry.unit == "nanometer"


def test_spatialdata_images_are_scenes_in_global_coordinates(tmp_path):
    root = zarr.create_group(tmp_path / "a.zarr", attributes={"spatialdata_attrs": {}})
    root.create_group("tables")
    multiscale = {
        "axes": [{"name": axis, "type": "space"} for axis in "yx"],
        "datasets": [{"path": "s0"}],
        "coordinateTransformations": [
            {"type": "scale", "scale": [factor, factor], "output": {"name": name}}
            for name, factor in [("aligned", 7), ("global", 2)]
        ],
    }
    for seed, name in enumerate(["he", "if"]):
        group = root.create_group(f"images/{name}", attributes={"multiscales": [multiscale]})
        group.create_array("s0", data=make_random_array(20, 30, seed=seed))
    with pytest.raises(InputError, match="0 'images/he', 1 'images/if'"):
        open_image(tmp_path / "a.zarr")
    image = open_image(tmp_path / "a.zarr", scene="images/if")
    assert_pixels(image, make_random_array(20, 30, seed=1), "YX")
    assert image.geometry.spacing[2:] == (2, 2)


def test_plate_fields_are_scenes(tmp_path):
    plate = zarr.create_group(tmp_path / "a.zarr", zarr_format=2)
    plate.attrs["plate"] = {"wells": [{"path": "A/1"}, {"path": "B/1"}]}
    for seed, name in enumerate(["A/1", "B/1"]):
        well = plate.create_group(name, attributes={"well": {"images": [{"path": "0"}]}})
        write_ome_zarr(well.create_group("0"), make_random_array(2, 20, 20, seed=seed))
    with pytest.raises(InputError, match="'A/1/0', 1 'B/1/0'"):
        open_image(tmp_path / "a.zarr")
    assert_pixels(
        open_image(tmp_path / "a.zarr", scene="B/1/0"), make_random_array(2, 20, 20, seed=1), "CYX"
    )


@pytest.mark.parametrize(("store_root", "name"), [(".", "a.ozx"), ("a.zarr", "a.ome.zarr.zip")])
def test_zipped_ome_zarr_is_read_without_extraction(tmp_path, store_root, name):
    write_ome_zarr(zarr.create_group(tmp_path / "files" / store_root), make_random_array(2, 20, 20))
    zip_path = shutil.make_archive(tmp_path / "a", "zip", tmp_path / "files")
    image = open_image(shutil.move(zip_path, tmp_path / name))
    assert_pixels(image, make_random_array(2, 20, 20), "CYX")
    assert image.pyramid


def test_generic_zarr_uses_dimension_names(tmp_path):
    array = make_random_array(4, 20, 30)
    group = zarr.create_group(tmp_path / "a.zarr")
    group.create_array("pixels", data=array, dimension_names=["time", "y", "x"])
    group.create_array("x", data=np.arange(30))
    assert_pixels(open_image(tmp_path / "a.zarr"), array, "TYX")


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("packing", [{}, {"dtype": "int16", "scale_factor": 0.5, "add_offset": 3}])
def test_zarr_from_xarray_keeps_nodata_and_scale(tmp_path, zarr_format, packing):
    heights = np.where(make_random_array(20, 30) > 9, make_random_array(20, 30), np.nan)
    encoding = {"height": {"_FillValue": -9999, **packing}}
    dataset = xr.Dataset({"height": (("y", "x"), heights)})
    dataset.to_zarr(tmp_path / "a.zarr", zarr_format=zarr_format, encoding=encoding)
    image = open_image(tmp_path / "a.zarr")
    values = np.asarray(image.data)
    np.testing.assert_array_equal(np.where(values == image.nodata, np.nan, values), heights)


def test_default_fill_value_is_not_nodata(tmp_path):
    attributes = {"_ARRAY_DIMENSIONS": ["y", "x"]}
    zarr.create_array(
        tmp_path / "a.zarr", data=make_random_array(20, 30), zarr_format=2, attributes=attributes
    )
    assert open_image(tmp_path / "a.zarr").nodata is None


def test_sharded_array_is_read_by_inner_chunks(tmp_path):
    zarr.create_array(
        tmp_path / "a.zarr", data=make_random_array(70, 90), chunks=(16, 16), shards=(32, 64)
    )
    image = open_image(tmp_path / "a.zarr")
    assert_pixels(image, make_random_array(70, 90), "YX")
    assert image.data.chunks == (16, 16)
