"""Read the examples of all the images of a fit, and merge their classes into one list."""

from collections.abc import Hashable, Sequence

import numpy as np

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.parameters import MAX_CLUSTERS
from napari_pixelpeaks.raster.class_info import ClassInfo, find_unused_code
from napari_pixelpeaks.raster.colors import find_unused_color, get_palette_color
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.supervised.training_set import TrainingPixels


def read_training_pixels(
    sources: Sequence[object], images: Sequence[Image], class_field: str | None
) -> TrainingPixels | None:
    """Read one source of examples, or None, for each image. Return None if no image has any."""
    if all(source is None for source in sources):
        if class_field is not None:
            raise InputError("`class_field` is a field of the examples. Pass `examples` too.")
        return None
    # The readers of annotations are slow to import, and most fits have no examples.
    from napari_pixelpeaks.annotations.sampling import read_examples

    classes: dict[Hashable, ClassInfo] = {}
    coordinates, class_indices, stroke_ids = [], [], []
    source_paths: list[str] = []
    notes: list[str] = []
    sliver_stroke_ids: list[int] = []
    stroke_count = 0
    for image_index, (source, image) in enumerate(zip(sources, images, strict=True)):
        if source is None:
            continue
        examples = read_examples(source, image, class_field, allow_missing_classes=len(images) > 1)
        merged_indices = []
        for info in examples.classes:
            key = _get_class_key(info)
            classes.setdefault(key, info)
            merged_indices.append(list(classes).index(key))
        coordinates.append(np.insert(examples.coordinates, 0, image_index, axis=1))
        class_indices.append(np.array(merged_indices)[examples.class_indices])
        stroke_ids.append(examples.stroke_ids + stroke_count)
        sliver_stroke_ids += [stroke_id + stroke_count for stroke_id in examples.sliver_stroke_ids]
        stroke_count += examples.stroke_ids.max() + 1
        source_paths += examples.files
        notes += examples.notes

    merged_classes = list(classes.values())
    _validate_classes(merged_classes, np.hstack(class_indices))
    return TrainingPixels(
        build_class_infos(merged_classes),
        np.vstack(coordinates),
        np.hstack(class_indices),
        np.hstack(stroke_ids),
        tuple(source_paths),
        tuple(dict.fromkeys(notes)),
        tuple(sliver_stroke_ids),
    )


def build_class_infos(classes: Sequence[ClassInfo]) -> tuple[ClassInfo, ...]:
    """Return a pinned `ClassInfo` for each class, with an unused code or color if it has none.

    Those are assigned in alphabetical order, so they do not depend on the order of ``classes``.
    """
    used_codes = {entry.code for entry in classes if entry.code}
    used_colors = {entry.color for entry in classes if entry.color}
    class_infos = list(classes)
    for index, entry in sorted(enumerate(classes), key=lambda item: str(_get_class_key(item[1]))):
        code = entry.code or find_unused_code(used_codes)
        color = entry.color or get_palette_color(code - 1)
        if not entry.color and color in used_colors:
            color = find_unused_color(used_colors)
        used_codes.add(code)
        used_colors.add(color)
        pinned_entry = entry.replace_fields(code=code, color=color, is_pinned=True)
        class_infos[index] = pinned_entry.require_complete()
    return tuple(class_infos)


def _get_class_key(info: ClassInfo) -> Hashable:
    """Return what identifies a class across images: its code, or its name, or else its color."""
    normalized_name = " ".join((info.custom_name or "").split()).casefold()
    return info.code or normalized_name or info.color


def _validate_classes(classes: Sequence[ClassInfo], class_indices: np.ndarray) -> None:
    """Raise `InputError` if a class has no pixel, or there are too many classes."""
    missing_indices = np.setdiff1d(range(len(classes)), class_indices)
    if len(missing_indices):
        names = ", ".join(repr(classes[index].annotation_label) for index in missing_indices)
        raise InputError(
            f"No image has a pixel of the class {names}: its shapes are outside them, or under "
            "those of another class. Add an example of it, or remove the class."
        )
    if len(classes) > MAX_CLUSTERS:
        raise InputError(
            f"The examples have {len(classes)} classes, and the limit is {MAX_CLUSTERS}. "
            "Check that they are classes, and not the numbers of objects."
        )
