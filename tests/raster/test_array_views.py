"""Lazy views of arrays."""

import numpy as np
from hypothesis import given, strategies
from hypothesis.extra.numpy import basic_indices
from support.raster_files import make_random_array

from napari_pixelpeaks.raster.array_views import (
    AxisSampling,
    MappedArray,
    ResampledArray,
    TransposedArray,
)


@given(basic_indices((3, 5, 7)), strategies.permutations(range(3)))
def test_lazy_array_indexing_matches_numpy(key, order):
    array = make_random_array(3, 5, 7)
    view = TransposedArray(array.transpose(order), np.argsort(order).tolist())
    np.testing.assert_array_equal(view[key], array[key], strict=True)


def test_downsampling_bounds_size_of_source_reads():
    array = make_random_array(80, 120)
    read_sizes = []

    def record_read(block):
        read_sizes.append(block.size)
        return block

    source = MappedArray(array, record_read, np.uint8)
    view = ResampledArray(source, (10, 15), [AxisSampling(8)] * 2, max_source_pixels=500)
    np.testing.assert_array_equal(view, array[4::8, 4::8])
    assert max(read_sizes) <= 500
