"""The `spacing` option, and the conversion of physical lengths and sizes to pixels."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.raster.ground import compute_pixel_size
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.sizes import compute_conversion_factor
from napari_pixelpeaks.raster.units import (
    METERS_PER_UNIT,
    Quantity,
    convert_lengths,
    parse_quantities,
    parse_size,
)
from napari_pixelpeaks.raster.windows import GRID_AXES

Spacing = float | str | Sequence[float | str]
"""One pixel size for all spatial axes, or one for each axis, with optional units."""

# Rounding removes floating-point error, so that an exact multiple of the pixel is an integer.
_PIXEL_COUNT_DECIMALS = 9


def with_spacing(image: Image, spacing: object) -> Image:
    """Return `image` with the pixel size `spacing`. Bare numbers are in the unit of `image`.

    A georeferenced image keeps its unit. Any other image takes the unit of the X step.
    """
    geometry = image.geometry
    steps = _parse_axis_steps(image, spacing)
    time_step = steps.pop("T", Quantity(geometry.spacing[0], None))
    magnitudes = {axis: step.magnitude for axis, step in steps.items()}
    step_units = {axis: step.unit for axis, step in steps.items()}

    unit = geometry.unit
    if not geometry.is_georeferenced:
        unit = step_units["X"] or unit
    elif unit not in METERS_PER_UNIT and any(step_units.values()):
        raise InputError(
            f"{image.name} is a map whose coordinates are in {unit or 'unknown unit'}s, so "
            f"spacing={spacing!r} cannot be converted to them. Leave out the unit, or `spacing`."
        )

    new_spacing = dict(zip(GRID_AXES, geometry.spacing, strict=True), T=time_step.magnitude)
    new_spacing |= convert_lengths(unit, magnitudes, step_units)
    origin = dict(zip(GRID_AXES, geometry.origin, strict=True))
    new_origin = convert_lengths(unit, origin, dict.fromkeys("ZYX", geometry.unit))
    return image.with_geometry(
        replace(
            geometry,
            spacing=tuple(new_spacing.values()),
            origin=tuple(new_origin.values()),
            unit=unit,
            time_unit=time_step.unit or geometry.time_unit,
            is_z_step_assumed="Z" not in steps,
        )
    )


def convert_length_to_pixels(option_name: str, length: object, image: Image) -> float:
    """Convert a number of pixels, or a length such as "8 um", to pixels along X."""
    quantities = parse_quantities(length)
    if len(quantities) != 1 or not quantities[0].can_be_length:
        raise InputError(
            f"{option_name}={length!r} is not a length. Give a positive number of pixels, "
            'or one with a unit, as in "8 um".'
        )
    magnitude, unit = quantities[0]
    if unit is None:
        return magnitude
    pixel_size_meters = _compute_ground_pixel_size(image)
    if not pixel_size_meters:
        raise InputError(
            f"{option_name}={length!r} has a unit, but the pixels of {image.name} have no known "
            'length. Give it in pixels, or give their size, as in spacing="0.25 um".'
        )
    return round(magnitude * METERS_PER_UNIT[unit] / pixel_size_meters, _PIXEL_COUNT_DECIMALS)


def convert_size_to_pixels(option_name: str, size: str, image: Image) -> float:
    """Convert an area or a volume, such as "0.5 ha", to a pixel count, which may be fractional."""
    parsed_size = parse_size(size)
    if parsed_size is None:
        raise InputError(
            f"{option_name}={size!r} is not an area or a volume. Give a whole number of pixels, "
            'or a size with its unit, as in "0.5 ha" or "20 um2".'
        )
    magnitude, unit = parsed_size
    area, _, _ = compute_pixel_size(image.measurement_geometry, *_get_center(image))
    pixel_size, image_unit = image.compute_size_columns(np.array(area)).values()
    pixel_size_in_unit = pixel_size.item() * compute_conversion_factor(image_unit, unit)
    return round(magnitude / pixel_size_in_unit, _PIXEL_COUNT_DECIMALS)


def _compute_ground_pixel_size(image: Image) -> float | None:
    """Return the length in meters of a pixel along X. For a map, it is on the ground at its center.

    Radii follow `Geometry.spacing`, so a map's pixel counts as a rectangle of that aspect ratio
    with the pixel's ground area.
    """
    geometry = image.geometry
    if not geometry.is_georeferenced or geometry.area_unit != "meter":
        return geometry.pixel_size_meters
    area, _, _ = compute_pixel_size(geometry, *_get_center(image))
    return math.sqrt(area * geometry.spacing[3] / geometry.spacing[2])


def _get_center(image: Image) -> tuple[float, float]:
    """Return the row and column of the center pixel's center, from the image's corner."""
    height, width = image.grid_shape[2:]
    return height // 2 + 0.5, width // 2 + 0.5


def _parse_axis_steps(image: Image, spacing: object) -> dict[str, Quantity]:
    """Parse `spacing` into the step of each spatial axis, and of T if it has a value for that."""
    spatial_axes = image.label_axes.replace("T", "")
    quantities = parse_quantities(spacing)
    if len(quantities) == 1:
        quantities *= len(spatial_axes)
    axes = spatial_axes if len(quantities) == len(spatial_axes) else image.label_axes
    steps = dict(zip(axes, quantities, strict=False))
    if len(quantities) != len(axes) or not all(steps[axis].can_be_length for axis in spatial_axes):
        raise InputError(
            f"spacing={spacing!r} does not fit {image.name}. Give a positive number for each of "
            f'its axes {spatial_axes}, or one for all, with any unit of length, as in "0.25 um".'
        )
    if "T" in steps and steps["T"].unit in METERS_PER_UNIT:
        # A bare time step has inherited the unit of the lengths after it.
        steps["T"] = Quantity(steps["T"].magnitude, None)
    return steps
