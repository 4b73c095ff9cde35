"""Apply --name, --code, --color, --without and the cleanup flags to a model or a result."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any

from napari_pixelpeaks.cli.argument_types import ClassReference, StyleAttribute
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.model.class_edits import ClassEditable
from napari_pixelpeaks.raster.class_info import MAX_CLASS_CODE
from napari_pixelpeaks.results.label_map import LabelMap
from napari_pixelpeaks.results.model import Model

type StyleAssignments = Mapping[StyleAttribute, Sequence[tuple[ClassReference, Any]]]
"""The (class, new value) pairs of each attribute. Codes are `int`, and other values `str`."""


def apply_styles(model: Model, styles: StyleAssignments) -> Model:
    """Return ``model`` with new names, colors and codes.

    An integer class reference is the code before any assignment, so two codes can be swapped.
    """
    return _assign_codes(_assign_names_and_colors(model, styles), styles)


def apply_class_edits[T: LabelMap](result: T, arguments: Namespace) -> T:
    """Return ``result`` with the styles, as in `apply_styles`, and the background of --without.

    Codes are assigned last, so that --without also refers to the original codes.
    """
    result = _assign_names_and_colors(result, arguments.styles)
    if arguments.without:
        result = result.without(*arguments.without)
    return _assign_codes(result, arguments.styles)


def apply_cleanup[T: LabelMap](result: T, arguments: Namespace) -> T:
    """Return ``result`` after --majority and --min-size, which are computed eagerly."""
    return result.cleaned(**arguments.cleanup_options) if arguments.cleanup_options else result


def validate_class_references(model: Model, arguments: Namespace) -> None:
    """Raise `InputError` if --without or --object-classes names a class that ``model`` lacks.

    A batch calls this first, to report the error once instead of for every image.
    """
    renamed_model = _assign_names_and_colors(model, arguments.styles)
    for class_reference in arguments.without or ():
        renamed_model.legend.get_class_code(class_reference)
    recoded_model = _assign_codes(renamed_model, arguments.styles)
    for class_reference in arguments.object_classes or ():
        recoded_model.legend.get_class_code(class_reference)


def _assign_names_and_colors[T: ClassEditable](target: T, styles: StyleAssignments) -> T:
    for code, name in _resolve_assignments(target, styles["name"]).items():
        target = target.renamed(code, name)
    for code, color in _resolve_assignments(target, styles["color"]).items():
        target = target.styled(code, color=color)
    return target


def _assign_codes[T: ClassEditable](target: T, styles: StyleAssignments) -> T:
    """Assign all new codes simultaneously, by way of unused temporary codes."""
    new_codes = _resolve_assignments(target, styles["code"])
    if len(set(new_codes.values())) < len(new_codes):
        raise InputError("--code gives two classes the same code. Codes must be unique.")
    used_codes = {*target.legend.codes.tolist(), *new_codes.values()}
    unused_codes = (code for code in range(MAX_CLASS_CODE, 0, -1) if code not in used_codes)
    temporary_codes = dict(zip(new_codes, unused_codes, strict=False))
    for old_code, temporary_code in temporary_codes.items():
        target = target.styled(old_code, code=temporary_code)
    for old_code, temporary_code in temporary_codes.items():
        target = target.styled(temporary_code, code=new_codes[old_code])
    return target


def _resolve_assignments[V](
    target: ClassEditable, assignments: Sequence[tuple[ClassReference, V]]
) -> dict[int, V]:
    """Return the assigned values by current class code. The last assignment to a class wins."""
    return {target.legend.get_class_code(reference): value for reference, value in assignments}
