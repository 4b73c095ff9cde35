"""Read training examples from any kind of annotation, as a bounded sample of pixels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_pixelpeaks.annotations.classes import read_labeled_shapes
from napari_pixelpeaks.annotations.examples import ExamplePixels
from napari_pixelpeaks.annotations.label_sampling import sample_label_pixels
from napari_pixelpeaks.annotations.raster import RasterSource
from napari_pixelpeaks.annotations.vector.shapes import VectorSource
from napari_pixelpeaks.annotations.vector.sources import is_vector_source
from napari_pixelpeaks.annotations.zero_class import read_raster_classes
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.raster.class_info import MAX_CLASS_CODE, ClassInfo
from napari_pixelpeaks.raster.image import Image


def read_examples(
    source: RasterSource | VectorSource | ExamplePixels,
    image: Image,
    class_field: str | None = None,
    *,
    allow_missing_classes: bool = False,
) -> ExamplePixels:
    """Sample the pixels of ``image`` that ``source`` assigns to each class.

    Parameters
    ----------
    source
        Shapes or points, or labels in an array, layer, file or result. An `ExamplePixels` is
        returned unchanged.
    image
        The image that ``source`` annotates.
    class_field
        The field that holds the class of each shape. By default it is inferred.
    allow_missing_classes
        Accept a class with no pixel in ``image``, as another image of the same fit may have some.

    Raises
    ------
    InputError
        If ``image`` contains no example, or no example of some class.
    """
    if isinstance(source, ExamplePixels):
        return source
    if is_vector_source(source):
        return _read_shape_examples(source, image, class_field, allow_missing_classes)
    if class_field is not None:
        raise InputError(
            f"class_field={class_field!r} is for shapes and points, and the examples are labels. "
            "Leave it out."
        )
    coordinates, codes, stroke_ids, files, colors = sample_label_pixels(source, image)
    unique_codes, class_indices = np.unique(codes, return_inverse=True)
    if colors:
        classes = tuple(ClassInfo(color=colors[code - 1]) for code in unique_codes)
    else:
        classes = read_raster_classes(source, unique_codes.tolist())
    return _build_sorted_examples(classes, coordinates, class_indices, stroke_ids, files)


def _read_shape_examples(
    source: VectorSource, image: Image, class_field: str | None, allow_missing_classes: bool
) -> ExamplePixels:
    # Imported here to keep shapely and rasterio out of start-up.
    from napari_pixelpeaks.annotations.vector.shape_sampling import (
        find_sliver_pixels,
        sample_shape_pixels,
    )

    shapes, classes, shape_classes = read_labeled_shapes(source, image, class_field)
    coordinates, shape_indices = sample_shape_pixels(shapes, shape_classes, image.grid_shape)
    class_indices = shape_classes[shape_indices]
    missing_indices = np.setdiff1d(range(len(classes)), class_indices)
    if missing_indices.size and not (allow_missing_classes and len(coordinates)):
        missing_names = ", ".join(
            repr(classes[index].annotation_label) for index in missing_indices
        )
        raise InputError(
            f"{shapes.name} has no pixel of the class {missing_names} in {image.name}: its shapes "
            "are outside the image, or under those of another class. "
            "Add an example of it, or remove the class."
        )
    if shapes.codes is not None:
        codes = [shapes.codes[shape_classes == index][0] for index in range(len(classes))]
        classes = _assign_class_codes(classes, codes)
    examples = _build_sorted_examples(
        classes, coordinates, class_indices, shape_indices, shapes.files
    )
    is_sliver = find_sliver_pixels(shapes, coordinates, shape_indices)
    sliver_ids = np.searchsorted(np.unique(shape_indices), shape_indices[is_sliver])
    return replace(examples, notes=shapes.notes, sliver_stroke_ids=tuple(sliver_ids.tolist()))


def _assign_class_codes(
    classes: tuple[ClassInfo, ...], stored_codes: Sequence[object]
) -> tuple[ClassInfo, ...]:
    """Give ``classes`` their stored codes, if each has a valid code that no other class has.

    That may fail to hold after the file was edited in another program.
    """
    codes = [code for code in stored_codes if isinstance(code, int) and 1 <= code <= MAX_CLASS_CODE]
    if len(set(codes)) < len(classes):
        return classes
    return tuple(
        info if info.code == code else ClassInfo(info.annotation_label, info.color, code)
        for info, code in zip(classes, codes, strict=True)
    )


def _build_sorted_examples(
    classes: tuple[ClassInfo, ...],
    coordinates: np.ndarray,
    class_indices: np.ndarray,
    stroke_ids: np.ndarray,
    files: tuple[str, ...],
) -> ExamplePixels:
    """Sort the pixels in raster order, and relabel the strokes consecutively from 0."""
    order = np.lexsort(coordinates.T[::-1])
    _, stroke_ids = np.unique(stroke_ids, return_inverse=True)
    return ExamplePixels(
        classes, coordinates[order].astype(np.int64), class_indices[order], stroke_ids[order], files
    )
