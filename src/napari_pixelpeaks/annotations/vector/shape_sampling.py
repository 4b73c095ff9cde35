"""Sample training pixels from shapes without rasterizing them, at a cost independent of area.

Each class has a budget of `MAX_PIXELS_PER_CLASS`, which is divided among its geometries by max-min
fair allocation. A geometry that exceeds its quota is sampled at even intervals.
"""

import numpy as np
import shapely

from napari_pixelpeaks.annotations.examples import MAX_PIXELS_PER_CLASS, SAMPLE_RUN_LENGTH
from napari_pixelpeaks.annotations.vector.rasterize import ShapeRasterizer, is_on_plane
from napari_pixelpeaks.annotations.vector.scanlines import (
    EDGE_EPSILON,
    compute_scanline_runs,
    expand_counts,
)
from napari_pixelpeaks.annotations.vector.shapes import ALL_PLANES, PixelShapes

_LINE_STEP_PIXELS = 0.125
"""The spacing of the points that trace a line which is sampled completely."""


def sample_shape_pixels(
    shapes: PixelShapes, class_indices: np.ndarray, grid_shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return (n, 4) unique TZYX pixel coordinates, and the index of the topmost shape at each.

    ``class_indices`` has the class of each shape, or −1 for a shape to skip.
    """
    # The rasterizer gives the drawing order. Its values are 1-based shape indices.
    shape_ids = np.where(class_indices < 0, 0, np.arange(len(shapes)) + 1)
    rasterizer = ShapeRasterizer.from_shapes(shapes, shape_ids, keep_slivers=True)
    shape_indices = rasterizer.values - 1
    geometry_classes = class_indices[shape_indices]

    fragments, geometry_indices = _clip_to_image(rasterizer.geometries, grid_shape)
    fragment_indices, coordinates = _sample_fragments(
        fragments,
        geometry_classes[geometry_indices],
        rasterizer.planes[geometry_indices],
        grid_shape,
    )

    is_inside = ((coordinates >= 0) & (coordinates < grid_shape)).all(axis=1)
    samples = np.column_stack([geometry_indices[fragment_indices], coordinates])[is_inside]
    samples = _drop_duplicate_rows(samples, key_columns=slice(1, None))
    geometry_indices, coordinates = samples[:, 0], samples[:, 1:]
    is_visible = ~_is_occluded(rasterizer, geometry_classes, geometry_indices, coordinates)
    return coordinates[is_visible], shape_indices[geometry_indices[is_visible]]


def find_sliver_pixels(
    shapes: PixelShapes, coordinates: np.ndarray, shape_indices: np.ndarray
) -> np.ndarray:
    """Return which pixels from `sample_shape_pixels` have their center outside their polygon."""
    geometries = shapes.geometries[shape_indices]
    is_sliver = np.bincount(shape_indices)[shape_indices] == 1
    is_sliver &= shapely.get_dimensions(geometries) == 2
    xy_centers = coordinates[is_sliver, :1:-1] + 0.5 - EDGE_EPSILON
    is_sliver[is_sliver] = ~shapely.contains_xy(geometries[is_sliver], xy_centers)
    return is_sliver


def _clip_to_image(
    geometries: np.ndarray, grid_shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the single-part fragments within the image, and the geometry index of each."""
    image_box = shapely.box(0, 0, grid_shape[3], grid_shape[2])
    shapely.prepare(image_box)
    needs_clipping = ~shapely.covers(image_box, geometries)
    clipped = geometries.copy()
    clipped[needs_clipping] = shapely.intersection(geometries[needs_clipping], image_box)
    fragments, geometry_indices = shapely.get_parts(clipped, return_index=True)
    # A geometry that only touches the border leaves a fragment of lower dimension.
    source_dimensions = shapely.get_dimensions(geometries[geometry_indices])
    is_proper = shapely.get_dimensions(fragments) == source_dimensions
    is_proper &= ~shapely.is_empty(fragments)
    return fragments[is_proper], geometry_indices[is_proper]


def _sample_fragments(
    fragments: np.ndarray,
    class_indices: np.ndarray,
    planes: np.ndarray,
    grid_shape: tuple[int, ...],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the fragment index and the (n, 4) TZYX coordinates of each sampled pixel."""
    dimensions = shapely.get_dimensions(fragments)
    sizes = np.choose(dimensions, [1, shapely.length(fragments), shapely.area(fragments)]).clip(1)
    tz_extents = np.where(planes == ALL_PLANES, grid_shape[:2], 1)
    plane_counts = tz_extents.prod(axis=1)
    volumes = sizes * plane_counts
    quotas = np.zeros(len(fragments))
    for class_index in np.unique(class_indices):
        is_in_class = class_indices == class_index
        quotas[is_in_class] = _allocate_quotas(volumes[is_in_class])
    fractions = np.minimum(quotas / sizes, 1)

    batches = []
    for dimension in range(3):
        sample_pixels = _sample_polygons if dimension == 2 else _sample_lines
        selected = np.flatnonzero((dimensions == dimension) & (quotas > 0))
        indices, yx = sample_pixels(fragments[selected], sizes[selected], fractions[selected])
        batches.append(np.column_stack([selected[indices], yx]))
    fragment_indices, y, x = _drop_duplicate_rows(np.concatenate(batches), slice(None)).T

    # A fragment that spans several planes repeats each pixel as often as its quota allows. The
    # repetitions are spaced evenly over the planes, from a first plane that rotates with each run.
    repeat_counts = (quotas / sizes + 1e-9).astype(int).clip(1)[fragment_indices]
    pixel_indices, repetitions = expand_counts(repeat_counts)
    fragment_indices, y, x = fragment_indices[pixel_indices], y[pixel_indices], x[pixel_indices]
    plane_steps = repetitions * plane_counts[fragment_indices] // repeat_counts[pixel_indices]
    flat_plane_indices = y + x // SAMPLE_RUN_LENGTH + plane_steps
    extents = tz_extents[fragment_indices]
    tz_offsets = np.column_stack(np.divmod(flat_plane_indices, extents[:, 1])) % extents
    tz = planes[fragment_indices].clip(0) + tz_offsets
    return fragment_indices, np.column_stack([tz, y, x])


def _allocate_quotas(sizes: np.ndarray) -> np.ndarray:
    """Divide the budget of a class: small fragments get their size, and the rest an equal quota."""
    count = len(sizes)
    if count > MAX_PIXELS_PER_CLASS:  # Evenly spaced fragments get one pixel, and the others none.
        return np.diff(np.arange(count + 1) * MAX_PIXELS_PER_CLASS // count)
    sorted_sizes = np.sort(sizes)
    remaining_budgets = MAX_PIXELS_PER_CLASS - sorted_sizes.cumsum() + sorted_sizes
    equal_quotas = remaining_budgets / np.arange(count, 0, -1)
    return np.minimum(sizes, equal_quotas.max())


def _sample_lines(
    lines: np.ndarray, lengths: np.ndarray, fractions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sample ``fractions`` of the pixels of lines or points. Return line indices and (n, 2) YX."""
    is_subsampled = fractions < 1
    steps = np.where(is_subsampled, 1 / fractions, _LINE_STEP_PIXELS)
    vertices, vertex_line_indices = shapely.get_coordinates(
        shapely.segmentize(lines, steps), return_index=True
    )
    vertex_counts = np.bincount(vertex_line_indices, minlength=len(lines))
    quotas = np.minimum(vertex_counts, np.ceil(lengths * fractions))
    sample_counts = np.where(is_subsampled, quotas, vertex_counts).astype(int)
    line_indices, ranks = expand_counts(sample_counts)
    first_vertices = (vertex_counts.cumsum() - vertex_counts)[line_indices]
    selected = first_vertices + ranks * vertex_counts[line_indices] // sample_counts[line_indices]
    return line_indices, np.floor(vertices[selected, ::-1] + EDGE_EPSILON).astype(np.int64)


def _sample_polygons(
    polygons: np.ndarray, areas: np.ndarray, fractions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sample ``fractions`` of the pixels of polygons. Return polygon indices and (n, 2) YX.

    The pixels on every nth scanline are concatenated, and evenly spaced groups of
    `SAMPLE_RUN_LENGTH` are taken from that sequence.
    """
    runs = compute_scanline_runs(polygons, row_strides=np.floor(fractions**-0.5))
    run_lengths = runs.stops - runs.starts
    pixel_counts = np.bincount(runs.polygon_indices, run_lengths, len(polygons)).astype(np.int64)
    quotas = np.minimum(pixel_counts, np.round(areas * fractions))
    sample_counts = np.where(fractions < 1, quotas, pixel_counts).astype(int)
    polygon_indices, ranks = expand_counts(sample_counts)

    group_counts = np.ceil(sample_counts / SAMPLE_RUN_LENGTH).clip(1)
    gap_lengths = ((pixel_counts - sample_counts) / group_counts)[polygon_indices]
    skipped_counts = ((ranks // SAMPLE_RUN_LENGTH + 0.5) * gap_lengths).astype(np.int64)
    positions = (pixel_counts.cumsum() - pixel_counts)[polygon_indices] + ranks + skipped_counts

    run_ends = run_lengths.cumsum()
    run_indices = np.searchsorted(run_ends, positions, side="right")
    columns = runs.stops[run_indices] - run_ends[run_indices] + positions
    return polygon_indices, np.column_stack([runs.rows[run_indices], columns])


def _drop_duplicate_rows(rows: np.ndarray, key_columns: slice) -> np.ndarray:
    """Keep, of the rows that are equal in ``key_columns``, the one with the highest column 0."""
    rows = rows[np.lexsort([rows[:, 0], *rows[:, key_columns].T])]
    keys = rows[:, key_columns]
    is_last_of_group = np.diff(keys, axis=0, append=keys[-1:] + 1).any(axis=1)
    return rows[is_last_of_group]


def _is_occluded(
    rasterizer: ShapeRasterizer,
    geometry_classes: np.ndarray,
    geometry_indices: np.ndarray,
    coordinates: np.ndarray,
) -> np.ndarray:
    """Return whether a polygon of another class is drawn over each sampled pixel.

    ``geometry_indices`` gives the geometry of ``rasterizer`` that each pixel was sampled from.
    """
    order = np.argsort(geometry_indices)
    sampled_geometries, group_starts = np.unique(geometry_indices[order], return_index=True)
    pixel_groups = np.split(order, group_starts[1:])
    group_indices, upper_geometries = rasterizer.spatial_index.query(
        rasterizer.geometries[sampled_geometries], "intersects"
    )
    lower_geometries = sampled_geometries[group_indices]
    can_occlude = upper_geometries > lower_geometries
    can_occlude &= geometry_classes[upper_geometries] != geometry_classes[lower_geometries]

    is_occluded = np.zeros(len(coordinates), bool)
    pairs = zip(group_indices[can_occlude], upper_geometries[can_occlude], strict=True)
    for group_index, upper_geometry in pairs:
        pixels = pixel_groups[group_index]
        pixels = pixels[is_on_plane(rasterizer.planes[upper_geometry], coordinates[pixels, :2])]
        xy_centers = coordinates[pixels, :1:-1] + 0.5 - EDGE_EPSILON
        is_occluded[pixels] |= shapely.contains_xy(
            rasterizer.geometries[upper_geometry], xy_centers
        )
    return is_occluded
