"""Validate output paths before any computation starts."""

from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import napari_pixelpeaks as pp
from napari_pixelpeaks.cli.inputs import list_auxiliary_inputs
from napari_pixelpeaks.cli.terminal import format_flag
from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.atomic import validate_output_path
from napari_pixelpeaks.io.export import VECTOR_SUFFIXES, validate_result_path
from napari_pixelpeaks.io.writers.table import TABLE_SUFFIXES
from napari_pixelpeaks.model.serialization.files import validate_model_path
from napari_pixelpeaks.raster.image import Image

_SUFFIXES_BY_FLAG = {
    "table": TABLE_SUFFIXES,
    "accuracy_table": TABLE_SUFFIXES,
    "outlines": VECTOR_SUFFIXES,
}
_FIGURE_FLAGS = ("map", "profiles")


def validate_outputs(arguments: Namespace, images: Sequence[Image]) -> None:
    """Raise `InputError` unless every output path in ``arguments`` can be written.

    Each must have a suitable suffix, differ from all inputs and other outputs, and not exist
    unless --overwrite is given.
    """
    input_paths = [Path(file) for image in images for file in image.files]
    input_paths += list_auxiliary_inputs(arguments)
    output_paths = [
        validate_output_path(path, overwrite=True, input_paths=input_paths)
        for path in _iter_output_paths(arguments, images[0])
    ]
    validate_distinct_paths(output_paths)
    # Existence is checked last, as its error suggests --overwrite, which fixes no other error.
    for path in output_paths:
        validate_output_path(path, overwrite=arguments.overwrite)


def validate_suffix(flag_name: str, path: str, suffixes: Sequence[str]) -> Path:
    """Return ``path`` as a `Path`, or raise `InputError` if it has none of the ``suffixes``."""
    if Path(path).suffix.lower() not in suffixes:
        raise InputError(f"{format_flag(flag_name)} {path} must end in {' or '.join(suffixes)}.")
    return Path(path)


def validate_distinct_paths(output_paths: Iterable[Path]) -> None:
    """Raise `InputError` if two paths are equal ignoring case, as macOS and Windows usually do."""
    seen_paths = set()
    for path in output_paths:
        normalized_path = str(path.resolve()).casefold()
        if normalized_path in seen_paths:
            raise InputError(f"Two outputs would both be {path}. Give them different names.")
        seen_paths.add(normalized_path)


def _iter_output_paths(arguments: Namespace, image: Image) -> Iterator[Path]:
    """Yield each requested output path, after validating that its format suits ``image``."""
    if arguments.output is not None:
        yield validate_result_path(image, arguments.output, overwrite=True)
    if arguments.save_model:
        yield validate_model_path(arguments.save_model, overwrite=True)
    for flag_name, suffixes in _SUFFIXES_BY_FLAG.items():
        if path := getattr(arguments, flag_name):
            yield validate_suffix(flag_name, path, suffixes)
    for flag_name in _FIGURE_FLAGS:
        if path := getattr(arguments, flag_name):
            yield validate_suffix(flag_name, path, pp.figures.FIGURE_SUFFIXES)
    for path in arguments.objects or ():
        # Only --objects pays for this import.
        from napari_pixelpeaks.analysis.objects import validate_objects_export

        yield validate_objects_export(image, path, overwrite=True)
