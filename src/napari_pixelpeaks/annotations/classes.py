"""Read the classes that a user's shapes or labels define."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from napari_pixelpeaks.annotations.layer_text import unescape_markup
from napari_pixelpeaks.annotations.vector.shapes import PixelShapes, VectorSource
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.napari_layers import is_layer
from napari_pixelpeaks.io.open import PathOrUrl, open_raw_image
from napari_pixelpeaks.io.readers.labels import read_saved_labels
from napari_pixelpeaks.raster.class_info import MAX_CLASS_CODE, ClassInfo
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.labels import LabelRasterProvider

MAX_ANNOTATION_CLASSES = 1024


class LabeledShapes(NamedTuple):
    """Shapes in pixel coordinates, and the class of each."""

    shapes: PixelShapes
    classes: tuple[ClassInfo, ...]
    """Those with a code in ascending order, then the others in order of first occurrence."""
    class_indices: np.ndarray
    """For each shape, an index into ``classes``, or −1 if its class is blank."""


class LabelMetadata(NamedTuple):
    """What this package recorded about some labels. It is empty for labels from elsewhere."""

    classes: tuple[ClassInfo, ...] = ()
    provenance: Mapping[str, Any] = {}
    styled_codes: frozenset[int] = frozenset()
    """See `LabelRaster.styled_codes`."""


def read_labeled_shapes(
    source: VectorSource, image: Image, class_field: str | None
) -> LabeledShapes:
    """Read shapes, and group them by ``class_field``, or the only plausible field, or color.

    Shapes with none of these form one class. A class has only the name, code and color that the
    source gives it.
    """
    # Imported here to keep pandas and shapely out of start-up.
    from napari_pixelpeaks.annotations.vector.class_fields import (
        factorize_column,
        select_class_column,
    )
    from napari_pixelpeaks.annotations.vector.reading import read_vector_features
    from napari_pixelpeaks.annotations.vector.transform import transform_to_pixels

    features = read_vector_features(source, image, class_field)
    shapes = transform_to_pixels(features, image, select_class_column(features, class_field))
    colors = np.full(len(shapes), None) if shapes.colors is None else shapes.colors
    class_column = colors.astype(str) if shapes.values is None else shapes.values
    values, value_indices = factorize_column(class_column)
    if not values:
        raise InputError(f"The classes in {shapes.name} are all blank. Give each shape its class.")
    validate_class_count(len(values), shapes.name)

    # The slice drops the entry of index −1, if any shape has a blank class.
    first_shape_indices = np.unique(value_indices, return_index=True)[1][-len(values) :]
    class_colors = [color or "" for color in colors[first_shape_indices]]
    if len(set(class_colors)) < len(values):  # A shared color is a default, not the user's choice.
        class_colors = [""] * len(values)
    classes = [
        ClassInfo(color=color) if shapes.values is None else _parse_class_value(value, color)
        for value, color in zip(values, class_colors, strict=True)
    ]
    order = np.argsort([info.code or MAX_CLASS_CODE + 1 for info in classes], kind="stable")
    sorted_indices = np.append(np.argsort(order), -1)
    sorted_classes = tuple(classes[index] for index in order)
    return LabeledShapes(shapes, sorted_classes, sorted_indices[value_indices])


def read_label_classes(source: Any, codes: Iterable[int]) -> tuple[ClassInfo, ...]:
    """Return a class for each of ``codes``, with any color and user name that ``source`` has.

    ``source`` is any raster annotation. Label maps, saved files and Labels layers have legends.
    """
    if is_layer(source) and hasattr(source, "get_color"):
        classes = _read_layer_classes(source, codes)
    else:
        classes_by_code = {info.code: info for info in read_label_metadata(source).classes}
        classes = [classes_by_code.get(code) or ClassInfo(code=code) for code in codes]
    return tuple(ClassInfo(info.user_name, info.color, info.code) for info in classes)


def read_label_metadata(source: object) -> LabelMetadata:
    """Return the legend and provenance of a label map, or of a file that one was saved as."""
    if isinstance(source, LabelRasterProvider):
        raster = source.label_raster
        return LabelMetadata(raster.classes, raster.provenance, raster.styled_codes)
    if isinstance(source, PathOrUrl) and (saved := read_saved_labels(open_raw_image(source))):
        return LabelMetadata(saved.classes, saved.provenance)
    return LabelMetadata()


def validate_class_count(count: int, source_name: str) -> None:
    """Raise `InputError` for so many classes that they are probably object ids."""
    if count > MAX_ANNOTATION_CLASSES:
        raise InputError(
            f"There are over {MAX_ANNOTATION_CLASSES:,} classes in {source_name}. "
            "Give the class of each object, and not its object id."
        )


def _parse_class_value(value: int | float | str, color: str) -> ClassInfo:
    """Convert a value of the class field. A number that is no valid code, such as 0, is a name."""
    # Imported here to keep pandas out of start-up.
    from napari_pixelpeaks.annotations.vector.class_fields import normalize_class_value

    code = normalize_class_value(value)
    if isinstance(code, int) and 1 <= code <= MAX_CLASS_CODE:
        return ClassInfo(value if isinstance(value, str) else None, color, code)
    return ClassInfo(str(value), color)


def _read_layer_classes(layer: Any, codes: Iterable[int]) -> list[ClassInfo]:
    """Read the names and colors of ``codes`` from a napari Labels layer."""
    features, names = layer.features, {}
    if "name" in features:
        # napari takes the label of a row from the column "index", or else counts from 0.
        row_labels = features.get("index", range(len(features)))
        names = dict(zip(row_labels, features["name"], strict=True))
    classes = []
    for code in codes:
        name = names.get(code)
        *rgb, alpha = np.ravel(layer.colormap.map(code))
        color = "#" + bytes(round(255 * component) for component in rgb).hex() if alpha else ""
        classes.append(
            ClassInfo(unescape_markup(name) if isinstance(name, str) else None, color, code)
        )
    return classes
