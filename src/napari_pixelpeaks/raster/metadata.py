"""Normalization of the metadata that every format reports: names, pixel sizes and alpha bands."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from napari_pixelpeaks.raster.geometry import Geometry
from napari_pixelpeaks.raster.image import Image, read_window
from napari_pixelpeaks.raster.units import normalize_unit_name
from napari_pixelpeaks.raster.windows import GRID_AXES

RGBA_BAND_NAMES = ("red", "green", "blue", "alpha")
DEFAULT_BAND_NAME_PATTERN = re.compile(r"(band|channel|layer)[ _]?\d+", re.IGNORECASE)
"""The names that software generates for unnamed bands, such as "Band 3"."""

_MAX_LISTED_NAME_COUNT = 24
_MIN_BINARY_ALPHA_FRACTION = 0.95
_SAMPLE_PATCH_SIDE_PIXELS = 128
_SAMPLE_PATCHES_PER_SIDE = 4


def find_name_index(name_or_index: object, names: Sequence[str]) -> int | None:
    """Return the index in `names` of a name or an index, or None if there is no such entry.

    An index may be negative, and may be text. A name takes precedence.
    """
    if isinstance(name_or_index, str) and name_or_index in names:
        return names.index(name_or_index)
    text = str(name_or_index)
    if text.removeprefix("-").isdecimal() and -len(names) <= int(text) < len(names):
        return int(text) % len(names)
    return None


def format_indexed_names(names: Sequence[str]) -> str:
    """List `names` with their indices for an error message, truncated if there are many."""
    listed_names = names[:_MAX_LISTED_NAME_COUNT]
    text = ", ".join(f"{index} {name!r}" for index, name in enumerate(listed_names))
    omitted_count = len(names) - len(listed_names)
    return f"{text} and {omitted_count} more" if omitted_count else text


def make_unique_band_names(names: Iterable[object], band_count: int) -> tuple[str, ...] | None:
    """Return `band_count` distinct names, or None if `names` are all blank or not that many.

    A duplicate name gets its band index as a suffix, and a blank one becomes "channel <index>".
    """
    stripped_names = [str(name or "").strip() for name in names]
    if len(stripped_names) != band_count or not any(stripped_names):
        return None
    occurrence_counts = Counter(stripped_names)
    unique_names = []
    for band, name in enumerate(stripped_names):
        if not name:
            unique_names.append(f"channel {band}")
        elif occurrence_counts[name] > 1:
            unique_names.append(f"{name} ({band})")
        else:
            unique_names.append(name)
    return tuple(unique_names)


def build_geometry(
    spacing: Mapping[str, Any],
    unit: object = None,
    time_unit: object = None,
    origin: Mapping[str, Any] | None = None,
) -> Geometry:
    """Build a geometry from raw metadata: numbers or numeric text, keyed by axis letter.

    A step that is missing, 0 or not finite becomes 1. `unit` applies only if X has a valid step,
    and `time_unit` only if T has.
    """
    steps = {axis: abs(float(step)) for axis, step in spacing.items() if step is not None}
    steps = {axis: step for axis, step in steps.items() if 0 < step < math.inf}
    # Z defaults to the step of X, or a radius would treat one slice as one physical unit.
    is_z_step_assumed = "Z" not in steps
    steps.setdefault("Z", steps.get("X", 1.0))
    return Geometry(
        spacing=tuple(steps.get(axis, 1.0) for axis in GRID_AXES),
        origin=tuple(float((origin or {}).get(axis, 0.0)) for axis in GRID_AXES),
        unit=normalize_unit_name(unit) if "X" in steps else None,
        time_unit=normalize_unit_name(time_unit) if "T" in steps else None,
        is_z_step_assumed=is_z_step_assumed,
    )


def detect_alpha_band(image: Image, band: int) -> Image:
    """Return `image` with `band` as its alpha if nearly all of a sample is 0 or the maximum."""
    values = np.concatenate(list(sample_band(image, band)))
    is_opaque = values == values.max()
    is_translucent = (values != 0) & ~is_opaque
    # A sparse stain is nearly all 0 too, but its maximum is rarer than its intermediate values.
    is_alpha = is_translucent.mean() <= min(1 - _MIN_BINARY_ALPHA_FRACTION, is_opaque.mean())
    return image.replace_fields(alpha=band) if is_alpha else image


def sample_band(image: Image, band: int) -> Iterator[np.ndarray]:
    """Yield the flattened values of each of `sample_band_patches`."""
    return map(np.ravel, sample_band_patches(image, band))


def sample_band_patches(image: Image, band: int) -> Iterator[np.ndarray]:
    """Yield evenly spaced 2-D patches of the center plane, read on demand."""
    other_axes = tuple(index for index, axis in enumerate(image.axes) if axis not in "YX")
    axis_spans = []
    for axis, size in zip(image.axes, image.shape, strict=True):
        if axis in "YX":
            axis_spans.append(_select_patch_spans(size))
        else:
            index = band if axis == "C" else size // 2
            axis_spans.append([slice(index, index + 1)])
    for window in itertools.product(*axis_spans):
        yield read_window(image.data, window).squeeze(other_axes)


def _select_patch_spans(size: int) -> list[slice]:
    """Return evenly spaced spans along an axis of `size`, or the full span if it is short."""
    side = _SAMPLE_PATCH_SIDE_PIXELS
    if size <= side * _SAMPLE_PATCHES_PER_SIDE:
        return [slice(0, size)]
    stride = size // _SAMPLE_PATCHES_PER_SIDE
    starts = range((stride - side) // 2, size - side + 1, stride)
    return [slice(start, start + side) for start in starts]
