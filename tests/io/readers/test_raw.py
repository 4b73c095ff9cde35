"""Memory-mapped arrays and .npy files."""

import pickle

import numpy as np
import pytest
from support.raster_files import assert_pixels, make_random_array

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.open import open_image
from napari_pixelpeaks.io.readers.raw import RawArray
from napari_pixelpeaks.raster.image import Image

ARRAY = make_random_array(4, 30, 50, dtype=">f4")


@pytest.mark.parametrize("order", ["C", "F"])
def test_npy_is_memory_mapped_and_pickled_by_path(tmp_path, order):
    np.save(tmp_path / "a.npy", np.asarray(ARRAY, order=order))
    image = open_image(tmp_path / "a.npy", channel_axis=0)
    assert_pixels(image, ARRAY, "CYX")
    assert len(pickle.dumps(image)) < ARRAY.nbytes / 10


@pytest.mark.parametrize("axes", ["CYX", "XYC"])
@pytest.mark.parametrize("byte_limit", [1, 300, 1 << 20])
def test_views_and_copies_of_any_slab_size_have_same_values(tmp_path, axes, byte_limit):
    path, header = tmp_path / "a.raw", b"header"
    path.write_bytes(header + ARRAY.tobytes())
    limits = {"min_view_bytes": byte_limit, "max_mapped_bytes": byte_limit}
    data = RawArray(str(path), len(header), ARRAY.shape, ARRAY.dtype, **limits)
    assert_pixels(Image(data, axes), ARRAY, axes)


def test_npy_of_objects_is_never_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.full((2, 2), None))
    with pytest.raises(InputError, match=r"a\.npy.*objects"):
        open_image(tmp_path / "a.npy")
