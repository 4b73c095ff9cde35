"""An image window that is read once, and then processed in strips that fit the CPU cache."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from napari_pixelpeaks.raster.image import Image, PixelBlock
from napari_pixelpeaks.raster.patches import Patch, extract_patch, resolve_nodata
from napari_pixelpeaks.raster.windows import Stride, Window, get_window_shape, subdivide_window

_MIN_STRIP_HALO_MULTIPLE = 4
"""A strip is at least this many halos thick, or most of the pixels processed would be halo."""


@dataclass
class PaddedWindow:
    """The pixels of a window that includes a halo. They are read on first use."""

    image: Image
    window: Window

    def get_patch(self, core_window: Window, halo: Sequence[int]) -> Patch:
        """Return ``core_window`` with up to ``halo`` pixels around it, with no-data resolved."""
        patch = extract_patch(self.image, self._pixels, self.window, core_window, halo)
        return resolve_nodata(patch, self.image.preprocessing.imputer)

    @functools.cached_property
    def _pixels(self) -> PixelBlock:
        return self.image.read_window(self.window)


def iter_row_strips(
    window: Window, stride: Stride, halo: Sequence[int], pixel_count: int
) -> Iterator[Window]:
    """Split ``window`` into full-width strips of about ``pixel_count`` pixels.

    The size of a strip along each axis is a multiple of ``stride``, so that no feature cell spans
    two strips. `raster.patches.iter_strips` has no such constraint, and also splits along X.
    """
    _, plane_count, row_count, width = get_window_shape(window)
    depth = min(plane_count, max(stride[1], _MIN_STRIP_HALO_MULTIPLE * halo[1]))
    min_height = _MIN_STRIP_HALO_MULTIPLE * (halo[2] + stride[2])
    height = min(row_count, max(min_height, pixel_count // (width * depth)))
    depth = min(plane_count, max(depth, pixel_count // (width * height)))
    frame_count = max(1, pixel_count // (width * height * depth))
    shape = (frame_count, depth, height, width)
    aligned_shape = [-(-size // step) * step for size, step in zip(shape, stride, strict=True)]
    return subdivide_window(window, aligned_shape)
