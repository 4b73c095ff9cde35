"""Creation of annotations from a file, a napari layer or an existing result."""

import math

import numpy as np
import shapely
from napari.layers import Layer

from napari_pixelpeaks.annotations.classes import read_labeled_shapes
from napari_pixelpeaks.annotations.examples import ExamplePixels
from napari_pixelpeaks.annotations.sampling import read_examples
from napari_pixelpeaks.annotations.vector.sources import is_vector_source
from napari_pixelpeaks.features.sampling import sample_windows
from napari_pixelpeaks.gui.state.annotation_set import AnnotationSet, Stroke
from napari_pixelpeaks.kernels.subsampling import sample_indices_evenly
from napari_pixelpeaks.pipeline.predict import make_cluster_predictor
from napari_pixelpeaks.pipeline.training_data import build_class_infos
from napari_pixelpeaks.progress import report_progress
from napari_pixelpeaks.raster.colors import find_unused_color
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.windows import get_window_origin, make_full_window, subdivide_window
from napari_pixelpeaks.results.cluster_mapping import ClusterMapping
from napari_pixelpeaks.results.segmentation_result import Result

_MAX_POINTS_PER_CLASS = 128
_PIXELS_PER_CANDIDATE_POINT = 16
_MAX_FULL_SCAN_PIXEL_COUNT = 1 << 24
"""Images up to this size are labeled completely, so that sampling misses no class."""
_SCAN_WINDOW_SHAPE = (1, 16, 512, 512)


def read_annotation_set(
    source: str | Layer, image: Image, class_field: str | None
) -> AnnotationSet:
    """Read the examples in a file or layer as strokes on ``image``.

    Only a file is recorded in `AnnotationSet.source_options`. A layer may be edited later, so
    exported scripts must not refer to it.
    """
    examples = read_examples(source, image, class_field)
    classes = build_class_infos(examples.classes)
    class_codes = np.array([info.code for info in classes])
    if is_vector_source(source):
        strokes = _read_vector_strokes(source, image, class_field, class_codes)
    else:
        strokes = _polygonize_examples(examples, class_codes)
    source_options = None
    if isinstance(source, str):
        source_options = {"examples": source}
        if class_field:
            source_options["class_field"] = class_field
    return AnnotationSet(classes, tuple(strokes), source_options)


def sample_annotations_from_result(result: Result, image: Image) -> AnnotationSet:
    """Annotate each class of ``result`` with evenly sampled points.

    Background classes are included, or a fit would assign their pixels to the other classes. The
    points are in the coordinates of ``image``, of which ``result.image`` may be a crop.
    """
    strata = ClusterMapping(result.legend, result.background).build_strata()
    codes, coordinates = _sample_labeled_pixels(result, strata.codes)
    yx_offset = np.subtract(result.image.crop_offset, image.crop_offset)
    xy_center_offset = yx_offset[::-1] + 0.5
    strokes = []
    for code in np.unique(codes).tolist():
        pixels = coordinates[codes == code]
        pixels = pixels[sample_indices_evenly(len(pixels), _MAX_POINTS_PER_CLASS)]
        for t, z in np.unique(pixels[:, :2], axis=0).tolist():
            is_in_plane = (pixels[:, :2] == (t, z)).all(axis=1)
            xy_points = pixels[is_in_plane][:, [3, 2]] + xy_center_offset
            strokes.append(Stroke(code, shapely.multipoints(xy_points), (t, z)))
    unused_color = find_unused_color({info.color for info in strata.classes})
    classes = tuple(
        info.replace_fields(color=info.color or unused_color, is_pinned=True)
        for info in strata.classes
    )
    return AnnotationSet(classes, tuple(strokes))


def _read_vector_strokes(
    source: str | Layer, image: Image, class_field: str | None, class_codes: np.ndarray
) -> list[Stroke]:
    """Return one stroke per shape that has both a class and a geometry."""
    shapes, _, class_indices = read_labeled_shapes(source, image, class_field)
    is_valid = (class_indices >= 0) & ~shapely.is_missing(shapes.geometries)
    codes = class_codes[class_indices[is_valid]].tolist()
    planes = shapes.planes[is_valid].tolist()
    return [
        Stroke(code, geometry, (t, z))
        for code, geometry, (t, z) in zip(codes, shapes.geometries[is_valid], planes, strict=True)
    ]


def _polygonize_examples(examples: ExamplePixels, class_codes: np.ndarray) -> list[Stroke]:
    """Return the outline of each raster stroke in each plane, as the union of its row runs."""
    pixel_keys = np.column_stack(
        [examples.stroke_ids, class_codes[examples.class_indices], examples.coordinates[:, :2]]
    )
    unique_keys, key_indices = np.unique(pixel_keys, axis=0, return_inverse=True)
    strokes = []
    for key_index, (_, code, t, z) in enumerate(unique_keys.tolist()):
        y, x = examples.coordinates[key_indices == key_index, 2:].T
        is_run_break = (np.diff(y) != 0) | (np.diff(x) != 1)
        run_ends = np.flatnonzero(np.append(is_run_break, True))
        run_starts = np.append(0, run_ends[:-1] + 1)
        run_boxes = shapely.box(x[run_starts], y[run_starts], x[run_ends] + 1, y[run_ends] + 1)
        strokes.append(Stroke(code, shapely.union_all(run_boxes).simplify(0), (t, z)))
    return strokes


def _sample_labeled_pixels(
    result: Result, cluster_codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the class codes (n,) and TZYX coordinates (n, 4) of a class-stratified sample."""
    model, image = result.model, result.image
    predictor = make_cluster_predictor(model)
    code_lookup = np.pad(cluster_codes, (1, 0))
    # Painted and cleaned labels are not those that the model predicts.
    stored_labels = result.source.map_clusters(cluster_codes) if result.source.is_stored else None
    if math.prod(image.grid_shape) <= _MAX_FULL_SCAN_PIXEL_COUNT:
        windows = list(subdivide_window(make_full_window(image.grid_shape), _SCAN_WINDOW_SHAPE))
    else:
        windows = sample_windows(image, model.classifier.embedding.features, model.parameters.seed)
    codes, coordinates = [], []
    for window_index, window in enumerate(windows):
        report_progress("Sampling the classes", window_index, len(windows))
        if stored_labels is None:
            labels = code_lookup[predictor.predict_window(image, window)]
        else:
            labels = np.asarray(stored_labels[window])
        for code in np.unique(labels[labels > 0]):
            pixels = np.argwhere(labels == code) + get_window_origin(window)
            sample_count = math.ceil(len(pixels) / _PIXELS_PER_CANDIDATE_POINT)
            pixels = pixels[sample_indices_evenly(len(pixels), sample_count)]
            codes.append(np.full(len(pixels), code))
            coordinates.append(pixels)
    return np.concatenate(codes), np.vstack(coordinates)
