"""TIFF storage layouts, axes, scenes and colors."""

import subprocess
import sys

import numpy as np
import pytest
import tifffile
from support.raster_files import assert_pixels, make_random_array, read_valid_mask

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.open import open_image


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"byteorder": ">"},
        {"tile": (16, 32)},
        {"tile": (16, 32), "compression": "zlib", "predictor": True},
        {"rowsperstrip": 7, "compression": "lzw", "byteorder": ">"},
    ],
)
@pytest.mark.parametrize(
    ("axes", "shape"),
    [("YX", (40, 50)), ("YXS", (40, 50, 3)), ("SYX", (3, 40, 50)), ("TZCYX", (2, 3, 2, 40, 50))],
)
def test_tiff_is_read_in_any_layout(tmp_path, axes, shape, layout):
    array = make_random_array(*shape, dtype="uint16")
    options = {"photometric": "rgb" if "S" in axes else "minisblack", "metadata": {"axes": axes}}
    planar_config = "separate" if axes == "SYX" else None
    tifffile.imwrite(tmp_path / "a.tif", array, planarconfig=planar_config, **options, **layout)
    assert_pixels(open_image(tmp_path / "a.tif"), array, axes.replace("S", "C"))


def test_scenes_are_listed_and_selected_by_index_or_name(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        for seed, name in enumerate(["left", "right"]):
            tiff.write(make_random_array(20, 30, seed=seed), metadata={"Name": name})
    with pytest.raises(InputError, match=r"`scene`.*'left'.*'right'"):
        open_image(tmp_path / "a.ome.tif")
    for scene in (1, "1", "right"):
        assert_pixels(
            open_image(tmp_path / "a.ome.tif", scene=scene), make_random_array(20, 30, seed=1), "YX"
        )


def test_channels_and_color_samples_merge_into_one_axis(tmp_path):
    array = make_random_array(2, 20, 30, 3)
    tifffile.imwrite(tmp_path / "a.tif", array, photometric="rgb", metadata={"axes": "CYXS"})
    expected = array.transpose(0, 3, 1, 2).reshape(6, 20, 30)
    assert_pixels(open_image(tmp_path / "a.tif"), expected, "CYX")


def test_axis_arguments_override_file_metadata(tmp_path):
    array, path = make_random_array(5, 20, 30), tmp_path / "a.tif"
    metadata = {"axes": "ZYX", "spacing": 3, "unit": "um"}
    tifffile.imwrite(path, array, imagej=True, resolution=(2, 2), metadata=metadata)
    assert open_image(path).geometry.spacing[1:] == (3, 0.5, 0.5)
    assert_pixels(open_image(path), array, "ZYX")
    assert_pixels(open_image(path, channel_axis=0), array, "CYX")
    assert open_image(path, axes="TYX").geometry.spacing[2:] == (0.5, 0.5)


def test_pages_without_axis_metadata_require_channel_axis(tmp_path):
    array = make_random_array(5, 20, 30)
    tifffile.imwrite(tmp_path / "a.tif", array, metadata=None)
    with pytest.raises(InputError, match=r"a\.tif.*`channel_axis=0`"):
        open_image(tmp_path / "a.tif")
    assert_pixels(open_image(tmp_path / "a.tif", channel_axis=None), array, "ZYX")


def test_palette_alpha_and_bilevel_images_are_read(tmp_path):
    indices, colors = make_random_array(20, 30), make_random_array(3, 256, dtype="uint16")
    tifffile.imwrite(tmp_path / "palette.tif", indices, colormap=colors * 257)
    assert_pixels(open_image(tmp_path / "palette.tif"), colors[:, indices], "CYX")
    rgba = np.dstack([make_random_array(20, 30, 3), (indices > 40) * np.uint8(255)])
    tifffile.imwrite(tmp_path / "rgba.tif", rgba)
    np.testing.assert_array_equal(read_valid_mask(open_image(tmp_path / "rgba.tif")), indices > 40)
    tifffile.imwrite(tmp_path / "bits.tif", indices > 40)
    assert_pixels(open_image(tmp_path / "bits.tif"), indices > 40, "YX")


def test_huge_uncompressed_strip_is_read_in_bounded_memory(tmp_path):
    pytest.importorskip("resource")
    tifffile.imwrite(tmp_path / "a.tif", shape=(24_000, 24_000), dtype="uint8")
    script = """
import resource, sys
from napari_pixelpeaks.io.open import open_image
data = open_image(sys.argv[1]).data
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
assert not hasattr(data, "chunks") and not data[:, 100:200].any()
growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
assert growth * (1 if sys.platform == "darwin" else 1024) < 100e6
assert not {"rasterio", "zarr", "dask", "napari"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "a.tif"], check=True)


def test_sparse_fourth_channel_is_not_alpha(tmp_path):
    array = make_random_array(4, 200, 200, dtype="uint16")
    array[3, 6:] = 0
    tifffile.imwrite(tmp_path / "a.tif", array, photometric="rgb", planarconfig="separate")
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        assert tiff.pages.first.extrasamples == (tifffile.EXTRASAMPLE.UNASSALPHA,)
    assert open_image(tmp_path / "a.tif").channels == (0, 1, 2, 3)


def test_stale_shape_description_is_ignored(tmp_path):
    options = {"description": '{"shape": [40, 50]}', "metadata": None}
    tifffile.imwrite(tmp_path / "a.tif", make_random_array(20, 30), **options)
    assert_pixels(open_image(tmp_path / "a.tif"), make_random_array(20, 30), "YX")


def test_gdal_sidecar_does_not_change_stack(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", make_random_array(5, 20, 30), metadata={"axes": "ZYX"})
    (tmp_path / "a.tif.aux.xml").write_text("<PAMDataset/>")
    assert_pixels(open_image(tmp_path / "a.tif"), make_random_array(5, 20, 30), "ZYX")


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize(("shape", "axes"), [((5, 20, 30), "ZYX"), ((5, 2, 20, 30), "TCYX")])
def test_appended_series_form_one_stack(tmp_path, shape, axes, compression):
    array, path = make_random_array(*shape), tmp_path / "a.tif"
    for plane in array:
        tifffile.imwrite(path, plane, append=True, compression=compression)
    assert_pixels(open_image(path, axes=axes), array, axes)
    assert_pixels(open_image(path, scene=3, axes=axes[1:]), array[3], axes[1:])


@pytest.mark.parametrize("axes", ["CYX", "QYX"])
def test_tile_missing_from_one_channel_is_not_masked(tmp_path, axes):
    tile = make_random_array(16, 16)
    layout = {"shape": (2, 16, 48), "dtype": "u1", "tile": (16, 16), "metadata": {"axes": axes}}
    tiles = iter([tile, None, None, tile, tile, None])
    tifffile.imwrite(tmp_path / "a.tif", tiles, compression="zlib", **layout)
    image = open_image(tmp_path / "a.tif", channel_axis=0)
    np.testing.assert_array_equal(read_valid_mask(image), np.tile(np.arange(48) < 32, (16, 1)))
