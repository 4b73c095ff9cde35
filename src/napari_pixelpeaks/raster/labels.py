"""Lazy label arrays, and the value that pairs one with its classes and geometry."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from napari_pixelpeaks.raster.class_info import ClassInfo
from napari_pixelpeaks.raster.image import Image

if TYPE_CHECKING:
    import dask.array as da

USER_CODES_KEY = "chosen_codes"
"""The provenance entry that lists the codes that the user set, including background classes."""


@dataclass(frozen=True, eq=False)
class LabelRaster:
    """Labels with their description: the plain value that writers and analyses take."""

    labels: "da.Array"
    """TZYX unsigned integers, in chunks of any size. 0 is no data."""
    image: Image
    """The labeled image, which gives the axes, the geometry and the files not to overwrite."""
    classes: tuple[ClassInfo, ...]
    """In ascending order of code. Empty if the labels are object ids."""
    provenance: Mapping[str, Any]
    """The version and parameters that produced the labels, serializable as JSON."""
    styled_codes: frozenset[int] = frozenset()
    """The codes of the unnamed classes that the user pinned in the model. Files omit them."""


@runtime_checkable
class LabelRasterProvider(Protocol):
    """An object whose labels can be an input or be saved: a label map, objects or a change map."""

    @property
    def label_raster(self) -> LabelRaster: ...


def get_user_codes(provenance: Mapping[str, Any], codes: Collection[int]) -> set[int]:
    """Return the codes that the user set, given the ``codes`` of all classes in the legend.

    If ``provenance`` does not list them, they are those above the class count, which a fit would
    not assign.
    """
    return set(provenance.get(USER_CODES_KEY, [code for code in codes if code > len(codes)]))


def build_lookup_table(codes: ArrayLike, values: ArrayLike) -> np.ndarray:
    """Return an array that holds each entry of ``values`` at its code, and 0 elsewhere."""
    code_array, value_array = np.asarray(codes, np.intp), np.asarray(values)
    row_count = code_array.max(initial=0) + 1
    table = np.zeros((row_count, *value_array.shape[1:]), value_array.dtype)
    table[code_array] = value_array
    return table


def remap_labels(labels: "da.Array", codes: np.ndarray, values: np.ndarray) -> "da.Array":
    """Lazily replace each of ``codes`` with its entry of ``values``, in the dtype of ``values``."""
    if np.array_equal(codes, values):
        return labels.astype(values.dtype)
    meta = np.empty((0,) * labels.ndim, values.dtype)
    return labels.map_blocks(build_lookup_table(codes, values).take, meta=meta)
