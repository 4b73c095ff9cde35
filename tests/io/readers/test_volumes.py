"""MRC and NIfTI files, as mrcfile and nibabel write them."""

import struct

import mrcfile
import nibabel
import numpy as np
import pytest
from support.raster_files import assert_pixels, make_random_array

from napari_pixelpeaks.io.open import open_image


@pytest.mark.parametrize("dtype", ["int8", "<u2", ">i2", "float16", "float32"])
def test_mrc_has_pixels_and_voxel_size(tmp_path, dtype):
    array = make_random_array(3, 20, 30).astype(dtype)
    with mrcfile.new(tmp_path / "a.mrc", array) as file:
        file.set_extended_header(np.zeros(100, "V1"))
        file.voxel_size = (1.1, 2, 3)
    image = open_image(tmp_path / "a.mrc")
    assert_pixels(image, array, "ZYX")
    assert (image.geometry.spacing[1:], image.geometry.unit) == ((3, 2, 1.1), "angstrom")


@pytest.mark.parametrize(("flags", "dtype"), [(0, "uint8"), (1, "int8")])
def test_imod_flag_declares_sign_of_bytes(tmp_path, flags, dtype):
    array = np.arange(256).astype("int8").reshape(16, 16)
    mrcfile.write(tmp_path / "a.rec", array)
    with (tmp_path / "a.rec").open("r+b") as file:
        file.seek(152)
        file.write(b"IMOD" + struct.pack("<i", flags))
    image = open_image(tmp_path / "a.rec")
    assert_pixels(image, array.view(dtype), "YX")
    assert image.geometry.unit is None


@pytest.mark.parametrize("name", ["a.nii", "a.b.nii.gz"])
@pytest.mark.parametrize("image_class", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_nifti_has_scaled_values_and_voxel_size(tmp_path, name, image_class):
    array = make_random_array(2, 3, 20, 30).astype("int16")
    volume = image_class(array.T, np.diag([0.1, 2, 3, 1]))
    volume.header.set_xyzt_units("mm", "sec")
    volume.header.set_slope_inter(2, -1024)
    nibabel.save(volume, tmp_path / name)
    image = open_image(tmp_path / name)
    assert_pixels(image, array * 2 - 1024, "TZYX")
    assert (image.geometry.spacing[1:], image.geometry.unit) == ((3, 2, 0.1), "millimeter")


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_nifti_colors_are_channels(tmp_path, name):
    array = make_random_array(4, 20, 30, 3).astype("uint8")
    colors = array.view([(color, "u1") for color in "RGB"])[..., 0]
    nibabel.save(nibabel.Nifti1Image(colors.T, np.eye(4)), tmp_path / name)
    assert_pixels(open_image(tmp_path / name), array, "ZYXC")
