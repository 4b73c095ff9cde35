"""The pixel and neighborhood features of individual pixels, on which classifiers are trained."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from napari_pixelpeaks.features.base import FeaturePyramid
from napari_pixelpeaks.features.extraction import FeatureRequest, sample_features
from napari_pixelpeaks.features.feature_map import get_block_window
from napari_pixelpeaks.features.neighborhood.extractor import NeighborhoodExtractor
from napari_pixelpeaks.features.neighborhood.statistics import NeighborhoodStatistics
from napari_pixelpeaks.features.pixel.extractor import PixelExtractor
from napari_pixelpeaks.features.sampling import PixelCoordinates, group_coordinates_by_block
from napari_pixelpeaks.kernels.buffers import INVALID_POINT
from napari_pixelpeaks.kernels.subsampling import sample_indices_evenly
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.windows import make_full_window

_PATCH_PIXEL_COUNT = 256**2
"""The pixels within one patch of this size are extracted together, so that they share a halo."""


class FeatureSamples(NamedTuple):
    """The features of n pixels, in float32."""

    points: np.ndarray
    """(components, n): the pixel embedding."""
    features: np.ndarray
    """(scales, features, n): the neighborhood features."""

    def select_samples(self, selection: np.ndarray) -> FeatureSamples:
        """Return the samples that a boolean mask or an index array selects."""
        return FeatureSamples(self.points[:, selection], self.features[..., selection])

    def extrapolate_scales(self, scale_count: int, total_scale_count: int) -> FeatureSamples:
        """Keep the first ``scale_count`` scales, and repeat the last to ``total_scale_count``."""
        indices = np.arange(total_scale_count).clip(max=scale_count - 1)
        return FeatureSamples(self.points, self.features[indices])

    @classmethod
    def concatenate_samples(cls, *batches: FeatureSamples) -> FeatureSamples:
        """Return the samples of all ``batches``, in order."""
        return cls(*(np.concatenate(arrays, axis=-1) for arrays in zip(*batches, strict=True)))


class FeatureSampler:
    """Reads the features of given pixels of some images.

    It caches the pixels of the latest call, so that another stroke costs only its own pixels.
    """

    def __init__(
        self,
        images: Sequence[Image],
        statistics: NeighborhoodStatistics,
        sigmas: Sequence[float],
        downsampling_factor: float = 1,
    ) -> None:
        self._images = images
        self._feature_count = statistics.feature_count
        self._extractors = [
            (
                PixelExtractor.from_image(image, statistics.embedding),
                NeighborhoodExtractor.from_image(
                    image, statistics, sigmas, downsampling_factor=downsampling_factor
                ),
            )
            for image in images
        ]
        self._patch_shapes = [
            extractor.compute_block_shape(_PATCH_PIXEL_COUNT, image)
            for (_, extractor), image in zip(self._extractors, images, strict=True)
        ]
        self._key_shape = (len(images), *np.max([image.grid_shape for image in images], axis=0))
        # One attribute, so that concurrent calls never pair the keys of one with another's samples.
        self._cache: tuple[np.ndarray, list[FeatureSamples]] = np.empty(0, np.int64), []

    @property
    def fine_scale_count(self) -> int:
        """The number of leading scales that need only a small halo in every image."""
        return min(extractor.fine_scale_count for _, extractor in self._extractors)

    def find_patch_ids(self, coordinates: PixelCoordinates) -> np.ndarray:
        """Return an id for each pixel's patch. Reading costs about the same for each patch."""
        _, patch_ids = group_coordinates_by_block(coordinates, self._patch_shapes)
        return patch_ids

    def sample_coordinates(
        self, anchors: PixelCoordinates, patch_count: int, pixel_count: int, seed: int
    ) -> PixelCoordinates:
        """Return about ``pixel_count`` pixels, in up to ``patch_count`` patches with ``anchors``.

        The anchors are valid pixels, but the result may include invalid ones.
        """
        patches, patch_rows = group_coordinates_by_block(anchors, self._patch_shapes)
        selected_rows = sample_indices_evenly(len(patches), patch_count)
        anchors = anchors[np.isin(patch_rows, selected_rows)]
        if len(selected_rows) == len(patches) and len(anchors) >= pixel_count:
            return anchors[sample_indices_evenly(len(anchors), pixel_count)]

        # Anchors come in small windows, each of which is one sample to a wide scale. So draw most
        # pixels uniformly from the whole patch.
        rng = np.random.default_rng([seed, 3])
        count_per_patch = math.ceil(pixel_count / len(selected_rows))
        batches = [anchors[:: len(anchors) // patch_count + 1]]
        for image_index, *block_index in patches[selected_rows]:
            bounds = make_full_window(self._images[image_index].grid_shape)
            window = get_block_window(block_index, self._patch_shapes[image_index], bounds)
            low = np.array([image_index, *(span.start for span in window)])
            high = np.array([image_index + 1, *(span.stop for span in window)])
            batches.append(rng.integers(low, high, (count_per_patch, 5)))
        batches.append(anchors[sample_indices_evenly(len(anchors), pixel_count // 8)])
        return np.vstack(batches)

    def read_samples(self, coordinates: PixelCoordinates) -> tuple[FeatureSamples, np.ndarray]:
        """Return the features of the valid pixels among ``coordinates``, and their mask."""
        keys = np.ravel_multi_index(coordinates.T, self._key_shape)
        known_keys, batches = self._cache
        is_new = ~np.isin(keys, known_keys)
        if is_new.any():
            order, new_batches = self._extract_by_patch(coordinates[is_new])
            known_keys = np.append(known_keys, keys[is_new][order])
            batches = [*batches, *new_batches]
        key_order = np.argsort(known_keys)
        indices = key_order[np.searchsorted(known_keys, keys, sorter=key_order)]
        samples = FeatureSamples.concatenate_samples(*batches).select_samples(indices)
        self._cache = keys, [samples]
        is_valid = samples.points[0] < INVALID_POINT
        return samples.select_samples(is_valid), is_valid

    def _extract_by_patch(
        self, coordinates: PixelCoordinates
    ) -> tuple[np.ndarray, list[FeatureSamples]]:
        """Return the order that sorts ``coordinates`` by patch, and each patch's samples."""
        patch_ids = self.find_patch_ids(coordinates)
        order = np.argsort(patch_ids, kind="stable")
        requests = []
        for patch_coordinates in np.split(coordinates[order], np.bincount(patch_ids).cumsum()[:-1]):
            image_index, positions = patch_coordinates[0, 0], patch_coordinates[:, 1:]
            starts, stops = positions.min(axis=0), positions.max(axis=0) + 1
            requests.append(
                FeatureRequest(
                    self._images[image_index],
                    self._extractors[image_index],
                    tuple(map(slice, starts.tolist(), stops.tolist(), strict=True)),
                    functools.partial(_interpolate_samples, positions, self._feature_count),
                )
            )
        return order, sample_features(requests)


def _interpolate_samples(
    positions: np.ndarray, feature_count: int, pyramids: Sequence[FeaturePyramid]
) -> FeatureSamples:
    """Evaluate the outputs of the pixel and neighborhood extractors at (n, 4) ``positions``."""
    (point_map,), feature_maps = (pyramid.feature_maps for pyramid in pyramids)
    features = np.empty((len(feature_maps), feature_count, len(positions)), np.float32)
    for scale_features, feature_map in zip(features, feature_maps, strict=True):
        scale_features[...] = feature_map.interpolate_at(positions)
    return FeatureSamples(point_map.interpolate_at(positions), features)
