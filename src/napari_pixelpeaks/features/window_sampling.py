"""Draw a bounded sample of small windows from images, independently of how they are chunked."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from napari_pixelpeaks.execution.class_mask import ClassMask
from napari_pixelpeaks.execution.deferred import defer, defer_image_window
from napari_pixelpeaks.execution.graph import strip_data
from napari_pixelpeaks.execution.map_reduce import collect_results, map_reduce_pixels
from napari_pixelpeaks.execution.window_reader import defer_patch
from napari_pixelpeaks.features.pixel.embedding import add_denoising_halo, compute_strip_pixel_count
from napari_pixelpeaks.features.pixel.filters import PixelFeatures
from napari_pixelpeaks.kernels.hashing import FIBONACCI_HASH_MULTIPLIER
from napari_pixelpeaks.limits import get_limits
from napari_pixelpeaks.parameters import Parameters
from napari_pixelpeaks.raster.image import Image, PixelBlock
from napari_pixelpeaks.raster.patches import (
    Patch,
    compute_any_channel_mask,
    compute_core_mask,
    iter_masked_strips,
    iter_patch_batches,
)
from napari_pixelpeaks.raster.windows import Window, get_window_shape, make_full_window

_SAMPLING_STAGE = "Sampling"
_MAX_FULL_READ_RATIO = 4
"""Images larger than this many samples are never read in full, as each pixel becomes a point."""
_MAX_SIDE_REDUCTION_PIXELS = 6
"""A window that shrinks by no more than this still contains pairs of distant pixels."""
_MIN_VALID_FRACTION = 0.1
"""If less of a sample is valid, the image is searched for its valid pixels."""
_BATCHES_PER_SAMPLE = 8
_LATTICE_GENERATORS = (
    (),
    (0.6180339887,),
    (0.7548776662, 0.569840291),
    (0.8191725134, 0.6710436067, 0.5497004779),
)
"""Generators of the R1, R2 and R3 low-discrepancy sequences (generalized golden ratios)."""


class SamplingFractions(NamedTuple):
    """The fractions of the valid pixels that a fit uses."""

    sampled: float
    """In the sample, which is kept in memory."""
    counted: float
    """In the histograms and key tables."""

    @property
    def needs_extra_pass(self) -> bool:
        """Whether the fit counts more pixels than its sample holds."""
        return self.counted > self.sampled


class SampleLayout(NamedTuple):
    """Windows of one shape in one image. The fields are the arguments of `defer_patch`."""

    image: Image
    corners: np.ndarray
    """(windows, 4): the TZYX origin of each window, without its halo."""
    shape: tuple[int, ...]
    halo: tuple[int, ...]

    @classmethod
    def sample_evenly(
        cls, image: Image, pixel_count: float, side: int, halo: tuple[int, ...], seed: int
    ) -> SampleLayout:
        """Spread windows of ``side**2`` pixels evenly over ``image``, ``pixel_count`` in total."""
        height = min(side, image.grid_shape[2])
        shape = (1, 1, height, min(side * side // height, image.grid_shape[3]))
        halo = tuple(
            min(radius, size - 1) for radius, size in zip(halo, image.grid_shape, strict=True)
        )
        window_indices = _sample_lattice(
            _count_windows(image, shape), pixel_count / math.prod(shape), seed
        )
        return cls(image, window_indices * shape, shape, halo)

    @property
    def values_per_window(self) -> int:
        """The number of channel values in one window, including its halo."""
        return len(self.image.channels) * int(np.prod(np.multiply(2, self.halo) + self.shape))

    def iter_batches(self) -> Iterator[SampleLayout]:
        """Split the layout into batches that are small enough to read in one task."""
        max_value_count = get_limits().max_sample_values // _BATCHES_PER_SAMPLE
        batch_size = max(1, max_value_count // self.values_per_window)
        for start in range(0, len(self.corners), batch_size):
            yield self._replace(corners=self.corners[start : start + batch_size])


def sample_fit_patches(
    images: Sequence[Image], features: PixelFeatures, parameters: Parameters
) -> tuple[list[Patch], SamplingFractions]:
    """Draw the sample of a fit, and compute the fraction that ``fit_pixels`` counts."""
    total_count, max_sample_count = _count_pixels(images), get_limits().sample_pixels
    named_counts = {"auto": max_sample_count, "all": total_count}
    requested_count = int(named_counts.get(str(parameters.fit_pixels), parameters.fit_pixels))
    patches, sampled_fraction = draw_sample(
        images, min(requested_count, max_sample_count), features, parameters.seed
    )
    counted_fraction = sampled_fraction
    if parameters.fit_pixels != "auto":
        counted_fraction = max(sampled_fraction, min(1, requested_count / total_count))
    return patches, SamplingFractions(sampled_fraction, counted_fraction)


def draw_sample(
    images: Sequence[Image], pixel_count: int, features: PixelFeatures, seed: int
) -> tuple[list[Patch], float]:
    """Read about ``pixel_count`` pixels of ``images``, or all if that costs no more.

    Returns
    -------
    patches
        Masked, but with no-data unresolved. Each is small enough to compute ``features`` on at
        once, and its ``image`` is one of ``images``.
    fraction
        The fraction of the valid pixels that they hold.
    """
    if _should_read_in_full(images, pixel_count, features):
        return _read_full_images(images, features), 1.0
    halos = [add_denoising_halo(features.compute_halo(image)) for image in images]
    fraction = min(1, pixel_count / _count_pixels(images))
    layouts, fraction = create_bounded_layouts(
        images, halos, fraction, compute_window_side(features), seed
    )
    patches = _read_layouts(layouts)

    valid_masks = list(map(_compute_core_data_mask, patches))
    valid_count = sum(map(np.count_nonzero, valid_masks))
    if valid_count < _MIN_VALID_FRACTION * sum(mask.size for mask in valid_masks):
        patches, fraction = _resample_sparse_images(layouts, valid_masks, fraction, seed)

    if not features.is_identity:
        batch_size = compute_strip_pixel_count(features.count_features(len(images[0].channels)))
        patches = [batch for patch in patches for batch in iter_patch_batches(patch, batch_size)]
    return patches, fraction


def create_bounded_layouts(
    images: Sequence[Image], halos: Sequence[tuple[int, ...]], fraction: float, side: int, seed: int
) -> tuple[list[SampleLayout], float]:
    """Lay out windows over ``fraction`` of each image, within `Limits.max_sample_values`.

    Returns the layouts and the fraction that they cover. The number of windows decides whether a
    small region is hit, so windows shrink before their number is reduced.
    """
    max_value_count = get_limits().max_sample_values

    def create_layouts(fraction: float, side: int) -> list[SampleLayout]:
        return [
            SampleLayout.sample_evenly(image, fraction * _count_pixels([image]), side, halo, seed)
            for image, halo in zip(images, halos, strict=True)
        ]

    # With a wide halo, a smaller window would lose its pixels and save almost nothing.
    has_narrow_halo = 2 * max(halo[-1] for halo in halos) < side
    min_side = side - _MAX_SIDE_REDUCTION_PIXELS if has_narrow_halo else side
    layouts = create_layouts(fraction, side)
    while _count_values(layouts) > max_value_count and side > min_side:
        fraction, side = fraction * (1 - 1 / side) ** 2, side - 1
        layouts = create_layouts(fraction, side)
    if (value_count := _count_values(layouts)) > max_value_count:
        fraction = fraction * max_value_count / value_count
        layouts = create_layouts(fraction, side)
    return layouts, fraction


def compute_window_side(features: PixelFeatures) -> int:
    """Return a side in pixels that holds pairs of distant pixels, or of distant blocks."""
    return 10 + 2 * features.block


def _count_pixels(images: Sequence[Image]) -> int:
    return sum(math.prod(image.grid_shape) for image in images)


def _count_values(layouts: Sequence[SampleLayout]) -> int:
    return sum(len(layout.corners) * layout.values_per_window for layout in layouts)


def _count_windows(image: Image, window_shape: Sequence[int]) -> np.ndarray:
    """Return the number of adjacent windows that cover ``image``, along TZYX."""
    return -(-np.array(image.grid_shape) // window_shape)


def _sample_lattice(grid_shape: np.ndarray, point_count: float, seed: int) -> np.ndarray:
    """Return distinct (n, 4) indices into ``grid_shape``, on a randomly shifted Kronecker lattice.

    Unlike a regular grid, it leaves no slab unsampled between its rows.
    """
    axis_count = max(1, int(np.count_nonzero(grid_shape > 1)))
    axes = np.argsort(-grid_shape, kind="stable")[:axis_count]
    point_count = max(1, round(point_count))
    steps = np.zeros(len(grid_shape))
    steps[axes] = 1 / point_count, *_LATTICE_GENERATORS[axis_count - 1]
    shift = np.random.default_rng(seed).random(len(grid_shape))
    positions = (np.arange(point_count)[:, None] * steps + shift) % 1
    return np.unique((positions * grid_shape).astype(np.int64), axis=0)


def _should_read_in_full(
    images: Sequence[Image], pixel_count: int, features: PixelFeatures
) -> bool:
    """Return whether the images fit in a sample, and windows with halos would be no smaller."""
    side, total_count = compute_window_side(features), _count_pixels(images)
    _, z_halo, y_halo, x_halo = features.compute_halo(images[0])
    halo_overhead = (1 + 2 * z_halo) * (1 + 2 * y_halo / side) * (1 + 2 * x_halo / side)
    fits_in_memory = total_count * len(images[0].channels) <= get_limits().max_sample_values
    return fits_in_memory and total_count <= pixel_count * min(halo_overhead, _MAX_FULL_READ_RATIO)


def _read_full_images(images: Sequence[Image], features: PixelFeatures) -> list[Patch]:
    """Return patches that cover all of ``images``, read with one task per image."""
    results = [
        defer(_read_strips, defer_image_window(image, make_full_window(image.grid_shape)), features)
        for image in images
    ]
    image_patches = collect_results(results, stage=_SAMPLING_STAGE)
    return [
        patch._replace(image=image)
        for image, patches in zip(images, image_patches, strict=True)
        for patch in patches
    ]


def _read_strips(image: Image, features: PixelFeatures) -> list[Patch]:
    """Read all of ``image``, as strips that are small enough to compute ``features`` on."""
    bounds = make_full_window(image.grid_shape)
    values, mask = image.read_window(bounds)
    pixels = PixelBlock(np.ascontiguousarray(values), mask)
    if features.is_identity:
        strip_size = _count_pixels([image])
    else:
        strip_size = compute_strip_pixel_count(features.count_features(len(values)))
    halo = add_denoising_halo(features.compute_halo(image))
    strips = iter_masked_strips(strip_data(image), pixels, bounds, bounds, halo, strip_size)
    return [patch for _, patch in strips]


def _read_layouts(layouts: Sequence[SampleLayout]) -> list[Patch]:
    """Return one patch per layout, with its windows stacked along the batch axis."""
    patches = collect_results([defer_patch(*layout) for layout in layouts], stage=_SAMPLING_STAGE)
    return [
        patch._replace(image=layout.image) for patch, layout in zip(patches, layouts, strict=True)
    ]


def _compute_core_data_mask(patch: Patch) -> np.ndarray:
    """Return the core pixels with data in any channel, as the fit has not yet chosen channels."""
    pixels = PixelBlock(patch.values, patch.valid_mask)
    valid_mask = compute_any_channel_mask(pixels, patch.image.nodata)
    return compute_core_mask(patch._replace(valid_mask=valid_mask))


def _resample_sparse_images(
    layouts: Sequence[SampleLayout], valid_masks: Sequence[np.ndarray], fraction: float, seed: int
) -> tuple[list[Patch], float]:
    """Replace a mostly invalid sample by one that is concentrated on the valid pixels."""
    # Searching a `ClassMask` would label all of a huge image.
    has_class_mask = any(isinstance(mask, ClassMask) for mask in layouts[0].image.masks)
    if len(layouts) == 1 and has_class_mask and valid_masks[0].any():
        layout, density_ratio = _concentrate_layout(layouts[0], valid_masks[0])
        return _read_layouts([layout]), min(1, fraction * density_ratio)
    window_count = sum(len(layout.corners) for layout in layouts) // len(layouts) + 1
    searches = [_search_valid_windows(layout, window_count, seed) for layout in layouts]
    valid_layouts = [layout for layout, _ in searches if len(layout.corners)]
    return _read_layouts(valid_layouts or layouts), min(fraction for _, fraction in searches)


def _concentrate_layout(layout: SampleLayout, valid_mask: np.ndarray) -> tuple[SampleLayout, int]:
    """Replace each window that has data by a square of windows, keeping about the same total.

    Returns the new layout and the number of windows in a square.
    """
    valid_indices = np.unique(valid_mask.nonzero()[0])
    side = math.isqrt(len(valid_mask) // len(valid_indices))
    offsets = np.indices((1, 1, side, side)).reshape(4, -1).T - (0, 0, side // 2, side // 2)
    corners = (layout.corners[valid_indices, None] + offsets * layout.shape).reshape(-1, 4)
    is_in_bounds = ((corners >= 0) & (corners < layout.image.grid_shape)).all(axis=1)
    return layout._replace(corners=np.unique(corners[is_in_bounds], axis=0)), side**2


def _search_valid_windows(
    layout: SampleLayout, window_count: int, seed: int
) -> tuple[SampleLayout, float]:
    """Scan the image, and draw a bottom-k sample of the windows that contain data.

    The sample is the ``window_count`` windows whose indices have the lowest hashes, so it does not
    depend on the tiles. Returns their layout, and their estimated fraction of all such windows.
    """
    image = layout.image
    if len(image.masks) == 1 and image.nodata is None and image.dtype.kind != "f":
        # Only the mask can invalidate a pixel, so the pixels need not be read.
        image = Image(image.masks[0], image.label_axes, nodata=0, block_caches=image.block_caches)
    grid_shape = tuple(_count_windows(image, layout.shape))
    window_ids = map_reduce_pixels(
        image,
        functools.partial(
            _sample_tile_windows, image.nodata, layout.shape, grid_shape, window_count, seed
        ),
        functools.partial(_select_lowest_hashes, window_count, seed),
        stage="Finding valid pixels",
    )
    fraction = 1.0
    if len(window_ids) >= window_count:
        fraction = float(_hash_window_ids(window_ids, seed).max()) / 2.0**64
    corners = np.column_stack(np.unravel_index(window_ids, grid_shape)) * layout.shape
    return layout._replace(corners=corners), fraction


def _sample_tile_windows(
    nodata: float | None,
    window_shape: Sequence[int],
    grid_shape: tuple[int, ...],
    window_count: int,
    seed: int,
    pixels: PixelBlock,
    padded_window: Window,
    tile: Window,
) -> np.ndarray:
    """Return the flat indices in ``grid_shape`` of the bottom-k windows with data in ``tile``."""
    has_data = compute_any_channel_mask(pixels, nodata)
    if has_data is None:
        has_data = np.ones(get_window_shape(tile), bool)
    if not has_data.any():
        return np.empty(0, np.int64)
    for axis in (3, 2):
        first_start = -(tile[axis].start % window_shape[axis])
        starts = np.arange(first_start, has_data.shape[axis], window_shape[axis])
        has_data = np.logical_or.reduceat(has_data, starts.clip(min=0), axis)
    window_indices = [
        indices + span.start // size
        for indices, span, size in zip(has_data.nonzero(), tile, window_shape, strict=True)
    ]
    window_ids = np.ravel_multi_index(window_indices, grid_shape)
    return _select_lowest_hashes(window_count, seed, window_ids)


def _select_lowest_hashes(window_count: int, seed: int, *id_arrays: np.ndarray) -> np.ndarray:
    """Return the ``window_count`` distinct ids with the lowest hashes, sorted by id."""
    window_ids = np.unique(np.concatenate(id_arrays))
    return np.sort(window_ids[np.argsort(_hash_window_ids(window_ids, seed))[:window_count]])


def _hash_window_ids(window_ids: np.ndarray, seed: int) -> np.ndarray:
    """Return the uint64 Fibonacci hash of each id."""
    return (window_ids.astype(np.uint64) + np.uint64(seed)) * FIBONACCI_HASH_MULTIPLIER
