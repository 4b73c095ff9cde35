"""Truncated, corrupt and changing files raise an `InputError` that names them."""

import re
import shutil
import sys
import time

import numpy as np
import pytest
import rasterio.shutil
import tifffile
import zarr
from support.raster_files import assert_pixels, make_random_array, read_values, write_raster

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.open import READER_SUFFIXES, open_image

BANDS = make_random_array(3, 200, 200)


def make_gdal_writer(**options):
    def write_file(path):
        rasterio.shutil.copy(write_raster(path.with_name("source.tif"), BANDS), path, **options)

    return write_file


def make_tifffile_writer(**options):
    return lambda path: tifffile.imwrite(path, BANDS, photometric="minisblack", **options)


WRITERS = {
    "strips.tif": make_gdal_writer(),
    "cog.tif": make_gdal_writer(driver="COG"),
    "jpeg.tif": make_gdal_writer(driver="COG", compress="jpeg"),
    "a.jp2": make_gdal_writer(),
    "a.png": make_gdal_writer(),
    "a.jpg": make_gdal_writer(),
    "a.bsq": make_gdal_writer(driver="ENVI"),
    "classic.nc": make_gdal_writer(driver="netCDF"),
    "hdf.nc": make_gdal_writer(driver="netCDF", format="NC4"),
    "a.ome.tif": make_tifffile_writer(compression="zlib"),
    "imagej.tif": make_tifffile_writer(imagej=True),
    "pages.tif": make_tifffile_writer(metadata=None, compression="zlib"),
    "a.npy": lambda path: np.save(path, BANDS),
}


def assert_rejected(path):
    with pytest.raises(InputError, match=re.escape(path.name)) as error_info:
        read_values(
            open_image(path, channel_axis=0 if path.name in ("pages.tif", "a.npy") else "auto")
        )
    assert "\n" not in str(error_info.value)


@pytest.mark.parametrize("size_fraction", [0.001, 0.5, 0.9])
@pytest.mark.parametrize("name", WRITERS)
def test_truncated_file_is_rejected(tmp_path, name, size_fraction):
    path = tmp_path / name
    WRITERS[name](path)
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * size_fraction)])
    assert_rejected(path)


@pytest.mark.parametrize("suffix", READER_SUFFIXES)
def test_missing_empty_and_invalid_files_are_rejected(tmp_path, suffix):
    path = tmp_path / f"image{suffix}"
    assert_rejected(path)
    path.touch()
    assert_rejected(path)
    path.write_text("not an image\n" * 50)
    assert_rejected(path)


def test_empty_directory_is_rejected(tmp_path):
    assert_rejected(tmp_path)


@pytest.mark.parametrize("compress", ["deflate", "lerc"])
def test_corrupt_tile_raises_only_when_read(tmp_path, compress):
    profile = {"tiled": True, "blockxsize": 64, "blockysize": 64, "compress": compress}
    path = write_raster(tmp_path / "a.tif", BANDS, **profile)
    with tifffile.TiffFile(path) as tiff:
        offset = tiff.pages.first.dataoffsets[5]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * 100)
    np.testing.assert_array_equal(open_image(path).data[:, :64], BANDS[:, :64])
    assert_rejected(path)


def test_corrupt_zarr_chunk_is_rejected(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=BANDS[0], chunks=(64, 64))
    (tmp_path / "a.zarr/c/1/1").write_bytes(b"corrupt")
    assert_rejected(tmp_path / "a.zarr")


def rewrite_chunk(store):
    zarr.open_array(store)[70, 70] = 0


STORE_CHANGES = {
    "a chunk rewritten": rewrite_chunk,
    "a chunk deleted": lambda store: (store / "c/1/1").unlink(),
    "every chunk deleted": lambda store: shutil.rmtree(store / "c"),
    "replaced": lambda store: zarr.create_array(store, data=BANDS[1], overwrite=True),
}


@pytest.mark.parametrize("change_store", STORE_CHANGES.values(), ids=STORE_CHANGES)
def test_zarr_store_changed_after_opening_is_rejected(tmp_path, change_store):
    band = BANDS[0] * (np.arange(200) >= 64).astype("u1")  # the first chunks are never stored
    zarr.create_array(tmp_path / "a.zarr", data=band, chunks=(64, 64))
    image = open_image(tmp_path / "a.zarr")
    assert_pixels(image, band, "YX")
    time.sleep(0.02)  # longer than the resolution of file timestamps
    change_store(tmp_path / "a.zarr")
    with pytest.raises(InputError, match=r"a\.zarr has changed"):
        read_values(image)


@pytest.mark.parametrize("options", [{"compress": "deflate"}, {"compress": "lerc"}])
def test_oversized_compressed_strip_is_rejected_on_opening(tmp_path, set_limits, options):
    set_limits(max_chunk_bytes=BANDS.size // 2)
    with pytest.raises(InputError, match=r"a\.tif.*limit.*tiles"):
        open_image(write_raster(tmp_path / "a.tif", BANDS, blockysize=200, **options))
    assert_pixels(open_image(write_raster(tmp_path / "b.tif", BANDS, blockysize=200)), BANDS, "CYX")


@pytest.mark.parametrize(
    ("name", "module"), [("a.czi", "czifile"), ("a.nd2", "nd2"), ("a.lif", "liffile")]
)
def test_missing_library_error_names_extra(tmp_path, monkeypatch, name, module):
    monkeypatch.setitem(sys.modules, module, None)
    reader_module = f"napari_pixelpeaks.io.readers.{name.removeprefix('a.')}"
    monkeypatch.delitem(sys.modules, reader_module, raising=False)
    (tmp_path / name).write_text("pixels")
    with pytest.raises(InputError, match=r"napari-pixelpeaks\[vendor\]"):
        open_image(tmp_path / name)
