"""Interpret the axis groups that HyperSpy stores beside the data of each signal."""

from dataclasses import replace

import h5py

from napari_pixelpeaks.raster.axes import parse_axis_names
from napari_pixelpeaks.raster.image import ArrayLike, Image
from napari_pixelpeaks.raster.metadata import build_geometry, make_unique_band_names
from napari_pixelpeaks.raster.units import convert_lengths

_UNDEFINED_UNITS = ("_None_", "<undefined>")


def is_hyperspy_signal(dataset: h5py.Dataset) -> bool:
    has_axis_groups = all(f"axis-{axis}" in dataset.parent for axis in range(dataset.ndim))
    return has_axis_groups and dataset.name.endswith("/data")


def build_hyperspy_image(data: ArrayLike, dataset: h5py.Dataset) -> Image:
    """Return `data`, the pixels of `dataset`, with its axes, pixel size and channel energies."""
    axis_attributes = [dict(dataset.parent[f"axis-{axis}"].attrs) for axis in range(dataset.ndim)]
    axes = _parse_axes(axis_attributes)
    attributes_by_axis = dict(zip(axes, axis_attributes, strict=True))
    scales, offsets, units = (
        {axis: entry[key] for axis, entry in attributes_by_axis.items() if key in entry}
        for key in ("scale", "offset", "units")
    )
    units = {axis: unit for axis, unit in units.items() if unit not in _UNDEFINED_UNITS}
    unit = units.get("X")
    spacing, origin = (convert_lengths(unit, lengths, units) for lengths in (scales, offsets))
    image = Image(data, axes, geometry=build_geometry(spacing, unit, units.get("T"), origin))
    if "C" not in scales or "C" not in units:
        return image
    names = [
        f"{offsets.get('C', 0) + band * scales['C']:g} {units['C']}"
        for band in range(image.band_count)
    ]
    return replace(image, band_names=make_unique_band_names(names, image.band_count))


def _parse_axes(axis_attributes: list[dict]) -> str:
    """Return one letter per axis. A single signal axis is a spectrum, and two are an image.

    Unless their names identify Y and X, those are the last two axes other than the spectrum.
    """
    names = [attributes.get("name") for attributes in axis_attributes]
    signal_axes = [
        axis for axis, attributes in enumerate(axis_attributes) if not attributes.get("navigate")
    ]
    other_axes = list(range(len(names)))
    if len(signal_axes) == 1 and len(names) > 2:
        names[other_axes.pop(signal_axes[0])] = "c"
    if not {"Y", "X"} <= set(parse_axis_names(names)):
        names[other_axes[-2]], names[other_axes[-1]] = "y", "x"
    return parse_axis_names(names)
