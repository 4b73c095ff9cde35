"""A map of one plane of labels, with a legend and a scale bar."""

import itertools
import math
from numbers import Integral
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.execution.deferred import defer, defer_blocks
from napari_pixelpeaks.execution.map_reduce import collect_results
from napari_pixelpeaks.figures.layout import (
    TEXT_STYLE,
    create_figure,
    estimate_text_width_inches,
    format_label_text,
)
from napari_pixelpeaks.io.atomic import PathLike
from napari_pixelpeaks.io.writers.png import MAX_PNG_SIDE_LENGTH, to_pil_image
from napari_pixelpeaks.morphology.shape_metrics import compute_pixel_dimensions
from napari_pixelpeaks.raster.geometry import Geometry
from napari_pixelpeaks.raster.ground import compute_pixel_areas
from napari_pixelpeaks.raster.labels import LabelRaster, LabelRasterProvider
from napari_pixelpeaks.raster.sizes import format_size
from napari_pixelpeaks.raster.units import METERS_PER_UNIT
from napari_pixelpeaks.raster.windows import Window, iter_blocks

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAP_SIZE_INCHES = 6.5
_MAX_LEGEND_ROW_COUNT = 30
_MAX_LEGEND_CLASS_COUNT = 60
_SCALE_BAR_UNIT_METERS = {"km": 1e3, "m": 1.0, "mm": 1e-3, "µm": 1e-6, "nm": 1e-9}


class _PlaneSummary(NamedTuple):
    """What the figure needs from a plane of labels, or from one block of it."""

    subsampled_labels: np.ndarray
    class_areas: np.ndarray
    """Indexed by class code, in the geometry's area unit, and measured at full resolution."""


def class_map(
    result: LabelRasterProvider,
    path: PathLike | None = None,
    *,
    frame: int | None = None,
    z: int | None = None,
    overwrite: bool = False,
) -> "Figure":
    """Draw one plane, with each class's percentage and area in that plane, and a scale bar.

    Parameters
    ----------
    result
        A result, or anything else with a ``label_raster``, such as its objects.
    path
        If given, the figure is also saved there, as ``.png``, ``.pdf`` or ``.svg``.
    frame, z
        The indices of the time point and the slice, from 0. The defaults are the middle ones.
    overwrite
        Whether to replace an existing file at ``path``.

    Examples
    --------
    >>> import numpy as np, napari_pixelpeaks as pp
    >>> result = pp.segment(np.repeat([[10, 200]], 400).reshape(40, 20), spacing="2 um")
    >>> class_map(result).axes[0].get_legend().get_texts()[0].get_text()
    'Class 1: 50.0%, 1,600 µm²'
    """
    raster = result.label_raster
    image = raster.image
    frame_count, depth = image.grid_shape[:2]
    frame = _resolve_index("frame", frame, frame_count, image.name)
    z = _resolve_index("z", z, depth, image.name)
    with create_figure(image, path, overwrite) as figure:
        plane = _summarize_plane(raster, frame, z)
        height, width = compute_pixel_dimensions(image, image.geometry)[1:] * image.grid_shape[2:]
        map_matrix = image.geometry.map_matrix
        rows_run_north = map_matrix is not None and map_matrix[1, 1] > 0
        axes = figure.subplots()
        axes.imshow(
            to_pil_image(plane.subsampled_labels, raster).convert("RGBA"),
            extent=(0, width, 0, height),
            origin="lower" if rows_run_north else "upper",
            interpolation="none",
        )
        axes.set(xticks=[], yticks=[])
        plane_axes = ("frame", frame, frame_count), ("slice", z, depth)
        title = ", ".join(f"{name} {index}" for name, index, size in plane_axes if size > 1)
        axes.set_title(title.capitalize(), loc="left", **TEXT_STYLE)
        _add_scale_bar(axes, width, image.geometry.area_unit)
        legend_width = _add_legend(axes, raster, plane.class_areas) if raster.classes else 0
        figure.set_size_inches(_MAP_SIZE_INCHES + legend_width + 0.2, _MAP_SIZE_INCHES + 0.6)
    return figure


def _resolve_index(parameter_name: str, index: int | None, size: int, image_name: str) -> int:
    """Return ``index`` in ``range(size)``. None is the middle, and negative values wrap around."""
    if index is None:
        return size // 2
    if not isinstance(index, Integral) or not -size <= index < size:
        raise InputError(
            f"{parameter_name}={index!r} is not a valid index for {image_name}. "
            f"Pass an integer from 0 to {size - 1}."
        )
    return int(index) % size


def _summarize_plane(raster: LabelRaster, frame: int, z: int) -> _PlaneSummary:
    """Subsample and measure a plane in one pass, without holding it at full resolution."""
    labels, geometry = raster.labels[frame, z], raster.image.geometry
    stride = math.ceil(max(labels.shape) / MAX_PNG_SIDE_LENGTH)
    max_code = max((info.code for info in raster.classes), default=0)
    blocks = defer_blocks(labels)
    tasks = [
        defer(_summarize_block, blocks[index], window, stride, max_code, geometry)
        for index, window in iter_blocks(labels.chunks)
    ]
    summaries = collect_results(tasks, stage="Drawing")
    block_rows = [
        [summary.subsampled_labels for summary in row]
        for row in itertools.batched(summaries, labels.numblocks[1], strict=True)
    ]
    class_areas = np.sum([summary.class_areas for summary in summaries], axis=0)
    return _PlaneSummary(np.block(block_rows), class_areas)


def _summarize_block(
    labels: np.ndarray,
    window: Window,
    stride: int,
    max_code: int,
    geometry: Geometry,
) -> _PlaneSummary:
    """Summarize the YX ``window`` of a plane. ``max_code=0`` skips the areas, as for objects."""
    class_areas = np.zeros(max_code + 1)
    if max_code:
        pixel_areas = compute_pixel_areas(geometry, *window)
        for row, row_areas in zip(labels, pixel_areas, strict=True):
            class_areas += np.bincount(row, row_areas, minlength=len(class_areas))
    # Select multiples of `stride` in plane coordinates, and copy them so that the block is freed.
    selection = tuple(slice(-span.start % stride, None, stride) for span in window)
    return _PlaneSummary(labels[selection].copy(), class_areas)


def _add_legend(axes: "Axes", raster: LabelRaster, class_areas: np.ndarray) -> float:
    """List the largest classes in code order, and return the legend's estimated width in inches."""
    from matplotlib.patches import Patch

    classes_by_area = sorted(raster.classes, key=lambda info: -class_areas[info.code])
    largest_classes = classes_by_area[:_MAX_LEGEND_CLASS_COUNT]
    area_unit = f"{raster.image.geometry.area_unit}^2"
    total_area = class_areas[1:].sum() or 1
    swatches, labels = [], []
    for info in raster.classes:
        if info not in largest_classes:
            continue
        area = class_areas[info.code]
        fraction = area / total_area
        percentage = "<0.1%" if 0 < fraction < 0.001 else f"{fraction:.1%}"
        name = format_label_text(info.name)
        swatches.append(Patch(facecolor=info.color, edgecolor="0.3", linewidth=0.5))
        labels.append(f"{name}: {percentage}, {format_size(area, area_unit)}")
    if omitted_count := len(raster.classes) - len(largest_classes):
        swatches.append(Patch(visible=False))
        labels.append(f"and {omitted_count:,} smaller")

    column_count = math.ceil(len(largest_classes) / _MAX_LEGEND_ROW_COUNT)
    legend = axes.legend(
        swatches,
        labels,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=column_count,
        frameon=False,
        fontsize=TEXT_STYLE["fontsize"],
    )
    for text in legend.get_texts():
        text.set(**TEXT_STYLE)
    return column_count * (estimate_text_width_inches(labels) + 0.5)


def _add_scale_bar(axes: "Axes", map_width: float, unit: str) -> None:
    """Draw a bar of up to a third of ``map_width`` (in ``unit``) below the map, hiding nothing."""
    from matplotlib.transforms import offset_copy

    if meters_per_unit := METERS_PER_UNIT.get(unit):
        bar_meters = _round_down_to_nice_number(map_width * meters_per_unit / 3)
        bar_length = bar_meters / meters_per_unit
        label = _format_meters(bar_meters)
    else:
        bar_length = _round_down_to_nice_number(map_width / 3)
        label = f"{bar_length:,g} {unit}{'' if bar_length == 1 else 's'}"
    axes.annotate(
        label,
        xy=(0, 0),
        xytext=(0, -13),
        xycoords="axes fraction",
        textcoords="offset points",
        verticalalignment="top",
        **TEXT_STYLE,
    )
    transform = offset_copy(axes.transData, axes.get_figure(root=True), y=-8, units="points")
    axes.plot(
        [0, bar_length],
        [0, 0],
        color="black",
        linewidth=3,
        solid_capstyle="butt",
        transform=transform,
        clip_on=False,
    )


def _format_meters(meters: float) -> str:
    """Format a length in the largest unit that does not exceed it, or else in nanometers."""
    fitting_units = (unit for unit, size in _SCALE_BAR_UNIT_METERS.items() if meters >= size)
    unit = next(fitting_units, "nm")
    return f"{meters / _SCALE_BAR_UNIT_METERS[unit]:,g} {unit}"


def _round_down_to_nice_number(length: float) -> float:
    """Round down to 1, 2 or 5 times a power of ten."""
    exponent = math.floor(math.log10(length))
    # Parsing gives the float that is nearest to the decimal value; multiplying would not.
    for digit in (5, 2):
        if (candidate := float(f"{digit}e{exponent}")) <= length:
            return candidate
    return float(f"1e{exponent}")
