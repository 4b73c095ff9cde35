"""Copy labels from a file, a layer or an array, and build a legend for their values."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from napari_pixelpeaks.annotations.raster import (
    RasterSource,
    align_reference_labels,
    read_label_window,
)
from napari_pixelpeaks.annotations.zero_class import (
    ZERO_CLASS_VALUE,
    decode_zero_class,
    has_zero_class,
    read_class_raster,
)
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.execution.deferred import defer_constant
from napari_pixelpeaks.execution.map_reduce import map_reduce_tiles, sum_arrays
from napari_pixelpeaks.execution.tiling import compute_tile_chunks
from napari_pixelpeaks.model.legend import Legend
from napari_pixelpeaks.raster.class_info import (
    MAX_CLASS_CODE,
    ZERO_CLASS_NAME,
    ClassInfo,
    find_unused_code,
)
from napari_pixelpeaks.raster.colors import get_palette_color
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.labels import remap_labels
from napari_pixelpeaks.raster.windows import Window
from napari_pixelpeaks.results.sources import ImportedLabels

if TYPE_CHECKING:
    from napari_pixelpeaks.execution.temporary_store import TemporaryStore

NEW_CLASS_COLOR_COUNT = 16
"""The colors of new classes repeat with this period in the code."""
MAX_NEW_CLASS_COUNT = 255
"""Labels with more unknown values than this are taken to be object ids."""


class LabelImport(NamedTuple):
    """The arguments of a `LabelMap` of imported labels."""

    source: ImportedLabels
    image: Image
    """The labeled image, with the files of the labels among its inputs."""
    legend: Legend
    """Has no hierarchy. Every class is pinned, so that it keeps its value."""


def import_labels(
    labels: RasterSource,
    image: Image,
    measurement_image: Image,
    known_classes: Sequence[ClassInfo],
    required_codes: Sequence[int],
) -> LabelImport:
    """Copy ``labels`` to a temporary store now, since the user may continue to edit them.

    Parameters
    ----------
    labels
        Class codes on the grid of ``image``, with 0 for no data. If they declare another
        no-data value, 0 becomes a class named `ZERO_CLASS_NAME`, with the lowest unused code.
    image, measurement_image
        The labeled image, and the bands that tables measure.
    known_classes
        The names and colors of known codes. Any other value becomes a new class.
    required_codes
        The classes to include even if they have no pixel.
    """
    from napari_pixelpeaks.execution.temporary_store import create_temporary_store  # Imports zarr.

    classes_by_code = {info.code: info for info in known_classes}
    label_image = align_reference_labels(read_class_raster(labels, "the labels", image), image)
    tile_shape = tuple(map(max, compute_tile_chunks(image)))
    dtype = np.uint32 if has_zero_class(label_image) else np.uint16
    with create_temporary_store(image.grid_shape, tile_shape, dtype) as store:
        pixel_counts = map_reduce_tiles(
            [label_image, defer_constant(store)],
            _copy_tile,
            sum_arrays,
            tiles=store.tile_windows,
            stage="Reading labels",
        )
        values = np.union1d(np.flatnonzero(pixel_counts[1:]) + 1, required_codes).astype(int)
        if not pixel_counts[1:].any() and not len(required_codes):
            raise make_empty_labels_error(label_image.name, image)
        new_class_count = len(set(values.tolist()) - classes_by_code.keys())
        if new_class_count > MAX_NEW_CLASS_COUNT:
            raise InputError(
                f"{new_class_count:,} values in {label_image.name} are not class codes of this "
                "result. If they are ids of cells or parcels, pass them to `table` as `zones`."
            )

    zero_code = find_unused_code({*values.tolist(), *classes_by_code})
    zero_class = make_new_class(known_classes, zero_code).replace_fields(name=ZERO_CLASS_NAME)
    classes_by_code[zero_code] = zero_class
    codes = np.where(values == ZERO_CLASS_VALUE, zero_code, values)
    values, codes = values[codes.argsort()], np.sort(codes)
    classes = [
        classes_by_code.get(code) or make_new_class(known_classes, code) for code in codes.tolist()
    ]
    pinned_classes = tuple(info.replace_fields(is_pinned=True) for info in classes)
    cluster_ids = np.arange(1, len(codes) + 1, dtype=np.min_scalar_type(len(codes)))
    clusters = remap_labels(store.to_dask(store.read_window, store.dtype), values, cluster_ids)
    fractions = pixel_counts[values] / max(1, pixel_counts[1:].sum())
    return LabelImport(
        ImportedLabels(clusters, cluster_ids, measurement_image),
        image.replace_fields(files=(*image.files, *label_image.files)),
        Legend(pinned_classes, cluster_ids.astype(int), fractions),
    )


def make_empty_labels_error(name: str, image: Image) -> InputError:
    """Return the error for labels that give no pixel of ``image`` a class."""
    return InputError(f"{name} has no label on {image.name}. Check that it is not all 0.")


def make_new_class(classes: Sequence[ClassInfo], code: int) -> ClassInfo:
    """Return the default class of a painted value that is the code of none of ``classes``."""
    palette_index = len(classes) + (code - len(classes) - 1) % NEW_CLASS_COLOR_COUNT
    return ClassInfo(color=get_palette_color(palette_index), code=code)


def _copy_tile(tile: Window, label_image: Image, store: "TemporaryStore") -> np.ndarray:
    """Validate and store one tile, and return its pixel count for every code."""
    values = read_label_window(label_image, tile)
    stored_values = decode_zero_class(values) if has_zero_class(label_image) else values
    for value in (stored_values.min(), stored_values.max()):
        if not 0 <= value <= MAX_CLASS_CODE:
            raise InputError(
                f"There is a value of {value} in {label_image.name}, and class codes run from 1 "
                f"to {MAX_CLASS_CODE:,}. If it is the id of a cell or parcel, pass the labels to "
                "`table` as `zones`."
            )
    codes = values.astype(store.dtype)
    store.write_window(tile, codes)
    return np.bincount(codes.ravel(), minlength=ZERO_CLASS_VALUE + 1)
