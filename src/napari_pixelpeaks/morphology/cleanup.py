"""Clean a label image: apply a majority filter, and then a minimum region size."""

from numbers import Integral

import dask.array as da
import numpy as np

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.execution.temporary_store import (
    create_temporary_store,
    open_intermediate_stores,
    write_to_store,
)
from napari_pixelpeaks.morphology.majority_filter import apply_majority_filter
from napari_pixelpeaks.morphology.sieve import sieve_labels
from napari_pixelpeaks.morphology.tile_merge import choose_component_tile_shape
from napari_pixelpeaks.raster.geometry import Geometry


def clean_labels(
    labels: da.Array, geometry: Geometry, *, majority: int = 0, min_size: int = 0
) -> da.Array:
    """Clean TZYX labels eagerly, and return a dask array that reads them from a temporary store.

    The result does not depend on the chunks. No-data pixels neither spread nor get a class.

    Parameters
    ----------
    labels
        Unsigned class codes, with 0 for no data.
    geometry
        Gives the pixel spacing, which scales the filter's footprint along Y and Z.
    majority
        Each pixel takes the most frequent class within ``majority + 1/2`` pixels along X. In a tie
        it keeps its class if that is among the most frequent, and otherwise takes the lowest.
    min_size
        While a face-connected region has fewer pixels than this and has a neighbor, the smallest
        one takes the class of the region with which it shares the most pixel faces. Both kinds of
        tie go to the lowest class, and then to the first pixel in raster order.
    """
    _validate_pixel_count("majority", majority)
    _validate_pixel_count("min_size", min_size)
    if majority == 0 and min_size <= 1:
        return labels
    tile_shape = choose_component_tile_shape(labels)
    with (
        create_temporary_store(labels.shape, tile_shape, labels.dtype) as output_store,
        open_intermediate_stores(labels.shape, tile_shape) as create_store,
    ):
        if majority:
            # Reading halos from the dask array would retain or recompute neighboring blocks.
            label_store = create_store(labels.dtype)
            write_to_store(label_store, labels, "Labelling")
            labels = apply_majority_filter(label_store, geometry, int(majority))
        if min_size > 1:
            labels = sieve_labels(labels, int(min_size), create_store(np.int32))
        write_to_store(output_store, labels, "Cleaning")
    return output_store.to_dask(output_store.read_window, output_store.dtype)


def _validate_pixel_count(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 0:
        raise InputError(
            f"{name}={value!r} is not a number of pixels. "
            "Give a positive integer, or 0 to skip this step."
        )
