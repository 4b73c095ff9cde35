"""Support for the TIFF writers: a spool that puts tiles in raster order, and color tables."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import dask.array as da
import imagecodecs
import numpy as np

from napari_pixelpeaks.io.writers.metadata import build_palette
from napari_pixelpeaks.io.writers.pyramid import EncodedTile, TileLayout, stream_tiles
from napari_pixelpeaks.limits import get_limits
from napari_pixelpeaks.raster.labels import LabelRaster

DEFLATE_LEVEL = 2
"""The zlib-ng level. On labels it matches the ratio of libdeflate's level 1, in less time."""

# Upper bounds on the space that TIFF directories take.
_OVERHEAD_BYTES_PER_TILE = 32
_OVERHEAD_BYTES_PER_PLANE = 4096


class TileSpool:
    """Compressed tiles in a temporary file, added in any order and read back in raster order."""

    def __init__(self, file: IO[bytes], layout: TileLayout) -> None:
        self.layout = layout
        self._file = file
        self._total_bytes = 0
        # For each level, the offset and byte count of every tile: (T, Z, Y, X, 2).
        self._byte_ranges = [
            np.zeros((*layout.count_tiles(level), 2), np.int64)
            for level in range(len(layout.level_shapes))
        ]

    @property
    def needs_bigtiff(self) -> bool:
        """Whether the tiles and their directories exceed the 32-bit offsets of classic TIFF."""
        file_bytes = self._total_bytes
        for byte_ranges in self._byte_ranges:
            frame_count, depth, row_count, column_count, _ = byte_ranges.shape
            tile_overhead = _OVERHEAD_BYTES_PER_TILE * row_count * column_count
            file_bytes += frame_count * depth * (_OVERHEAD_BYTES_PER_PLANE + tile_overhead)
        return file_bytes > get_limits().max_classic_tiff_bytes

    def add_tile(self, tile: EncodedTile) -> None:
        self._byte_ranges[tile.level][tile.grid_index] = self._total_bytes, len(tile.data)
        self._total_bytes += self._file.write(tile.data)

    def get_byte_counts(self, level: int) -> np.ndarray:
        """Return the compressed size of each tile of ``level``, as a TZYX array."""
        return self._byte_ranges[level][..., 1]

    def iter_tiles(self, level: int, *, z_first: bool = False) -> Iterator[bytes]:
        """Yield the tiles of ``level`` in TZYX order, or with ``z_first`` in ZTYX order."""
        byte_ranges = self._byte_ranges[level]
        if z_first:
            byte_ranges = byte_ranges.swapaxes(0, 1)
        for offset, byte_count in byte_ranges.reshape(-1, 2):
            self._file.seek(offset)
            yield self._file.read(byte_count)


@contextmanager
def spool_tiles(labels: da.Array, layout: TileLayout, output_path: Path) -> Iterator[TileSpool]:
    """Compute and deflate every tile of the TZYX ``labels``, and yield the filled spool.

    The spool is in the directory of ``output_path``, as the system's temporary one may be in RAM.
    """
    with tempfile.TemporaryFile(dir=output_path.parent) as file:
        spool = TileSpool(file, layout)
        stream_tiles(labels, layout, deflate_tile, spool.add_tile)
        yield spool


def deflate_tile(tile: np.ndarray) -> bytes:
    return bytes(imagecodecs.zlibng_encode(tile.tobytes(), level=DEFLATE_LEVEL))


def build_tiff_color_options(
    label_raster: LabelRaster, *, max_bit_depth: int = 8
) -> dict[str, Any]:
    """Return tifffile's keyword arguments for a color table, or for grayscale.

    A TIFF color table has an entry for every value of the dtype, so labels that are wider than
    ``max_bit_depth`` get none. Nor do object ids.
    """
    bit_depth = 8 * label_raster.labels.dtype.itemsize
    if not label_raster.classes or bit_depth > max_bit_depth:
        return {"photometric": "minisblack"}
    palette = build_palette(label_raster.classes)
    colormap = np.zeros((3, 2**bit_depth), np.uint16)
    colormap[:, : len(palette)] = palette[:, :3].T
    return {"photometric": "palette", "colormap": colormap * 257}  # 255 becomes 65,535.
