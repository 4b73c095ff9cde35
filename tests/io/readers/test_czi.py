"""CZI files that Zeiss's libCZI wrote, compared with what it reads (see fixtures/czi)."""

from pathlib import Path

import numpy as np
import pytest
from support.raster_files import assert_pixels, read_valid_mask, read_values

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.open import open_image

czifile = pytest.importorskip("czifile")

FIXTURES = Path(__file__).parents[2] / "fixtures" / "czi"


def load_expected_pixels(name):
    with np.load(FIXTURES / "expected.npz") as arrays:
        return arrays[name]


@pytest.mark.parametrize(
    ("name", "axes"), [("gaps", "CZYX"), ("overlap", "YX"), ("rgb", "YXC"), ("pyramid", "YX")]
)
def test_pixels_match_libczi(name, axes):
    image, expected = open_image(FIXTURES / f"{name}.czi"), load_expected_pixels(name)
    assert image.dtype == expected.dtype
    assert_pixels(image, expected, axes)


def test_channel_names_and_spacing_are_read():
    image = open_image(FIXTURES / "gaps.czi")
    assert image.channel_names == ("DAPI", "GFP")
    assert (image.geometry.spacing[1:], image.geometry.unit) == ((2, 0.5, 0.25), "micrometer")
    assert open_image(FIXTURES / "rgb.czi").channel_names == ("red", "green", "blue")


def test_mosaic_gaps_are_masked():
    expected = np.zeros((2, 50, 70), bool)
    for z, top, left in [(0, 0, 0), (0, 30, 40), (1, 10, 20)]:
        expected[z, top : top + 20, left : left + 30] = True
    image = open_image(FIXTURES / "gaps.czi")
    np.testing.assert_array_equal(read_valid_mask(image), expected)
    np.testing.assert_array_equal(read_values(image)[0, 0] > 0, expected)
    np.testing.assert_array_equal(image.masks[0][:, 15:40, 25:50], expected[:, 15:40, 25:50])


def test_overlapping_scenes_are_read_separately():
    path = FIXTURES / "scenes.czi"
    with pytest.raises(InputError, match=r"2 scenes.*'scene 0', 1 'scene 1'"):
        open_image(path)
    for scene in range(2):
        image = open_image(path, scene=scene)
        assert_pixels(image, load_expected_pixels(f"scene_{scene}"), "YX")
        assert not image.masks


def test_corrupt_subblock_affects_only_windows_that_intersect_it(tmp_path):
    content = bytearray((FIXTURES / "overlap.czi").read_bytes())
    with czifile.CziFile(FIXTURES / "overlap.czi") as file:
        offset = max(subblock.data_offset for subblock in file.subblocks())  # columns 20 to 49
    content[offset : offset + 16] = b"\xff" * 16
    (tmp_path / "a.czi").write_bytes(content)
    image = open_image(tmp_path / "a.czi")
    np.testing.assert_array_equal(image.data[:, :20], load_expected_pixels("overlap")[:, :20])
    with pytest.raises(InputError, match=r"Cannot read .*a\.czi"):
        image.data[:, :21]


@pytest.mark.parametrize("size_fraction", [0.01, 0.5, 0.9])
def test_truncated_file_is_rejected(tmp_path, size_fraction):
    content = (FIXTURES / "gaps.czi").read_bytes()
    (tmp_path / "a.czi").write_bytes(content[: int(len(content) * size_fraction)])
    with pytest.raises(InputError, match=r"Cannot read .*a\.czi"):
        read_values(open_image(tmp_path / "a.czi"))
