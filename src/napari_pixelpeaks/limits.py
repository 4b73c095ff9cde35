"""Size limits that decide how an image is sampled and divided into tasks.

They are read when a task graph is built. `override_limits` lowers them, so that a small image takes
the code paths of a huge one.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Limits:
    """The limits that apply across packages. One that a single function uses is its argument."""

    sample_pixels: int = 4096 * 12**2
    """Pixels in a fit's sample: enough windows that any region with 0.1% of an image has a few."""
    max_sample_values: int = 10**8
    """Values that a sample may hold, as halos and hundreds of channels multiply its pixels."""
    max_grid_keys: int = 1 << 16
    """Rows in a key table of the default preset, which is coarsened whenever it has more."""
    max_tile_pixels: int = 1 << 22
    """Pixels in a tile, unless the image is so large that its graph would be slow to build."""
    min_tile_pixels: int = 1 << 18
    """Pixels in the smallest tile that is worth a task of its own."""
    neighborhood_block_bytes: int = 16 << 20
    """Size of a block's neighborhood sums at the finest scale, or of half its raw values."""
    max_chunk_bytes: int = 256 << 20
    """Decoded size of the largest compressed tile or strip of a file that is accepted."""
    max_tile_components: int = 50_000_000
    """Per-tile connected components in a frame. Labeling takes about 70 bytes for each."""
    max_sieve_edges: int = 20_000_000
    """Unresolved edges in a region adjacency graph of the sieve, at about 50 bytes each."""
    max_polygon_grid_cells: int = 1 << 24
    """Cells of the subsampled grid from which the polygons of the classes are traced."""
    max_polygon_vertices: int = 1_200_000
    """Vertices of all those polygons together. As GeoJSON, each takes 15 to 25 bytes."""
    max_classic_tiff_bytes: int = 4_000_000_000
    """Size above which output is BigTIFF: the range of 32-bit offsets, less space for the tags."""
    lookup_table_pixels_per_entry: int = 2
    """Labels come from a table of all colors if the image has more pixels per color than this."""
    max_summary_values: int = 1 << 25
    """Values in the largest image that a command reads again only to print its class summary."""
    max_coarsest_image_side: int = 4096
    """Pixels along Y or X of an Image layer's coarsest level. Decimated levels are added to fit."""
    max_coarsest_label_side: int = 2048
    """The same for the layers of a result, whose pixels are slower to compute."""
    max_prefetch_values: int = 1 << 26
    """Values that may be read to compute a layer's coarsest level before it is displayed."""
    max_small_image_values: int = 1 << 26
    """Values in an image that the widget segments with no draft, and measures automatically."""
    max_undo_fits: int = 3
    """Fits in the widget's undo history. Each holds a sample. Undo recomputes an evicted one."""


_active_limits = Limits()


def get_limits() -> Limits:
    """Return the limits that are in force in this process."""
    return _active_limits


@contextmanager
def override_limits(**values: int) -> Iterator[None]:
    """Replace the named fields of `Limits` in every thread of this process, within the block."""
    global _active_limits
    previous_limits = _active_limits
    _active_limits = replace(previous_limits, **values)
    try:
        yield
    finally:
        _active_limits = previous_limits
