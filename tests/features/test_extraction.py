"""The contract of `FeatureExtractor`, checked for each extractor through `sample_features`."""

import functools

import numpy as np
import pytest
from dask.callbacks import Callback
from support.synthetic import make_texture_image

import napari_pixelpeaks as pp
from napari_pixelpeaks.features.extraction import FeatureRequest, sample_features
from napari_pixelpeaks.features.pixel.extractor import PixelExtractor
from napari_pixelpeaks.raster.windows import make_full_window


@pytest.fixture(scope="module")
def result():
    """A radius that is large enough for both fine and coarse scales."""
    image, _ = make_texture_image()
    return pp.segment(image, context=80)


def make_pixel_extractor(result):
    return PixelExtractor.from_image(result.image, result.model.classifier.embedding)


def make_neighborhood_extractor(result):
    return result.model.context.embedding.make_extractor(result.image)


def interpolate_all_maps(coordinates, pyramids):
    maps = [feature_map for pyramid in pyramids for feature_map in pyramid.feature_maps]
    return np.vstack([feature_map.interpolate_at(coordinates) for feature_map in maps])


@pytest.mark.parametrize(
    "factories",
    [
        [make_pixel_extractor],
        [make_neighborhood_extractor],
        [make_neighborhood_extractor, make_pixel_extractor],
    ],
    ids=["pixel", "neighborhood", "both"],
)
def test_features_do_not_depend_on_the_window(result, factories):
    extractors = tuple(make_extractor(result) for make_extractor in factories)
    coordinates = np.array([[0, 0, 101, 203], [0, 0, 120, 230]])
    select_samples = functools.partial(interpolate_all_maps, coordinates)
    windows = [make_full_window(result.image.grid_shape), np.s_[0:1, 0:1, 101:121, 203:231]]
    expected, actual = sample_features(
        [FeatureRequest(result.image, extractors, window, select_samples) for window in windows]
    )
    np.testing.assert_array_equal(actual, expected)


def test_requests_share_one_graph_node_for_their_extractors(result):
    extractor = make_pixel_extractor(result)
    requests = [
        FeatureRequest(result.image, (extractor,), np.s_[0:1, 0:1, row : row + 8, 0:8], len)
        for row in range(0, 40, 8)
    ]
    nodes = []
    with Callback(start=lambda graph: nodes.extend(graph.values())):
        sample_features(requests)
    constants = [getattr(node, "value", None) for node in nodes]
    assert sum(type(value) is tuple and value[0] is extractor for value in constants) == 1
