"""Windows that are read from any kind of array equal slices of it, padded with zeros."""

import dask.array as da
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support.raster_files import make_random_array
from support.synthetic import ChunkedArray

from napari_pixelpeaks.execution.deferred import compute_deferred
from napari_pixelpeaks.execution.window_reader import defer_patch
from napari_pixelpeaks.raster.image import Image

GRID_SHAPE, WINDOW_SHAPE, HALO = (2, 3, 17, 19), (1, 1, 4, 5), (0, 1, 2, 2)
ARRAY_FACTORIES = {
    "memory": lambda array, chunks: array,
    "negative strides": lambda array, chunks: array[::-1, :, ::-1].copy()[::-1, :, ::-1],
    "masked": lambda array, chunks: np.ma.masked_array(array),
    "chunked": ChunkedArray,
    "dask": lambda array, chunks: da.from_array(array, chunks).map_blocks(np.copy),
}


@given(
    st.sampled_from(list(ARRAY_FACTORIES)),
    st.sampled_from(["u1", ">u2", "f2", "f8"]),
    st.tuples(*[st.integers(1, 3)] * 2, *[st.integers(1, 19)] * 2, st.just(2)),
    st.lists(st.tuples(*(st.integers(0, size - 1) for size in GRID_SHAPE)), min_size=1, max_size=5),
)
def test_windows_equal_slices_of_the_zero_padded_image(array_kind, dtype, chunks, corners):
    array = make_random_array(*GRID_SHAPE, 2).astype(dtype)
    image = Image(ARRAY_FACTORIES[array_kind](array, chunks), "TZYXC")
    patch = compute_deferred(
        defer_patch(image, np.array(corners), WINDOW_SHAPE, HALO), stage="Sampling"
    )
    padded = np.pad(array, [(size, size + 5) for size in HALO] + [(0, 0)])
    for window_index, (t, z, y, x) in enumerate(corners):
        expected = np.moveaxis(padded[t, z : z + 3, y : y + 8, x : x + 9], -1, 0)
        np.testing.assert_array_equal(patch.values[:, window_index], expected)
        np.testing.assert_array_equal(patch.valid_mask[window_index], expected[0] > 0)
    if array_kind == "chunked":
        assert image.data.reads.max() == 1
