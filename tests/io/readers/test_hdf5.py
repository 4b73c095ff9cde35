"""HDF5 datasets and their axis metadata."""

import json

import h5py
import numpy as np
import pytest
from support.raster_files import (
    assert_pixels,
    make_random_array,
    read_values,
)

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.open import open_image


def test_ilastik_export_has_axes_and_spacing_and_stays_unlocked(tmp_path):
    array = make_random_array(1, 3, 20, 30, 2)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("exported_data", data=array, chunks=(1, 1, 8, 8, 2))
        dataset.attrs["axistags"] = json.dumps({"axes": [{"key": key} for key in "tzyxc"]})
        dataset.attrs["element_size_um"] = [2, 0.5, 0.25]
        file["notes"] = np.arange(4)
    image = open_image(tmp_path / "a.h5")
    assert_pixels(image, array, "TZYXC")
    assert (image.geometry.spacing[1:], image.geometry.unit) == ((2, 0.5, 0.25), "micrometer")
    with h5py.File(tmp_path / "a.h5", "a") as file:  # the open image does not lock it
        file["more"] = np.arange(4)
    with pytest.raises(InputError, match="has changed"):
        read_values(image)


def test_only_ambiguous_datasets_and_axes_are_rejected(tmp_path):
    array, path = make_random_array(5, 20, 30), tmp_path / "a.hdf5"
    with h5py.File(path, "w") as file:
        file["unlabeled"] = file["group/labeled"] = array
        for dim, label in zip(file["group/labeled"].dims, "zyx", strict=True):
            dim.label = label
    with pytest.raises(InputError, match=r"2 datasets.*'group/labeled'"):
        open_image(path)
    with pytest.raises(InputError, match="channel_axis"):
        open_image(path, scene="unlabeled")
    assert_pixels(open_image(path, scene="group/labeled"), array, "ZYX")


@pytest.mark.parametrize(
    ("attributes", "dtype"), [({}, "uint16"), ({"dataType": "int16"}, "int16")]
)
def test_bigdataviewer_int16_is_unsigned_unless_declared(tmp_path, attributes, dtype):
    stored = (make_random_array(3, 20, 30).astype("uint16") * 257).view("int16")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["t00000/s00/0/cells"] = stored
        file["s00/resolutions"] = np.ones((1, 3))
        file["s00"].attrs.update(attributes)
    assert_pixels(open_image(tmp_path / "a.h5"), stored.view(dtype), "ZYX")


def test_hyperspy_signal_axis_is_channel_axis(tmp_path):
    array = make_random_array(20, 30, 4)
    with h5py.File(tmp_path / "a.hspy", "w") as file:
        signal = file.create_group("Experiments/map")
        signal["data"], signal["learning_results/factors"] = array, np.ones((4, 2))
        for axis, (name, unit) in enumerate([("height", "nm"), ("width", "nm"), ("Loss", "eV")]):
            signal.create_group(f"axis-{axis}").attrs.update(
                name=name, units=unit, scale=0.5, offset=100.0, navigate=axis < 2
            )
    image = open_image(tmp_path / "a.hspy")
    assert_pixels(image, array, "YXC")
    assert (image.geometry.spacing[2:], image.geometry.unit) == ((0.5, 0.5), "nanometer")
    assert image.channel_names[:2] == ("100 eV", "100.5 eV")


def test_imaris_has_no_padding_and_has_pyramid_and_geometry(tmp_path):
    def set_attributes(group, **attributes):
        for key, value in attributes.items():
            group.attrs[key] = np.frombuffer(str(value).encode(), "S1")

    array = make_random_array(2, 2, 3, 20, 30)
    levels = [array, array[..., ::2, ::2]]
    with h5py.File(tmp_path / "a.ims", "w") as file:
        for level, time_index, channel in np.ndindex(2, 2, 2):
            volume = levels[level][time_index, channel]
            group = file.create_group(
                f"DataSet/ResolutionLevel {level}/TimePoint {time_index}/Channel {channel}"
            )
            group.create_dataset("Data", data=np.pad(volume, (0, 5)), compression="gzip")
            set_attributes(
                group,
                **dict(zip(["ImageSizeZ", "ImageSizeY", "ImageSizeX"], volume.shape, strict=True)),
            )
        for channel, name in enumerate(["DAPI", "GFP"]):
            set_attributes(file.create_group(f"DataSetInfo/Channel {channel}"), Name=name)
        info = file.create_group("DataSetInfo/Image")
        set_attributes(info, Unit="um", ExtMin0=10, ExtMin1=0, ExtMin2=0)
        set_attributes(info, ExtMax0=25, ExtMax1=5, ExtMax2=6)
    image = open_image(tmp_path / "a.ims")
    assert_pixels(image, array, "TCZYX")
    assert_pixels(image.pyramid[0], levels[1], "TCZYX")
    assert image.channel_names == ("DAPI", "GFP")
    assert (image.geometry.spacing[1:], image.geometry.origin[3]) == ((2, 0.25, 0.5), 10.25)
