"""Reading and writing model files. Loading executes no code from a file, and validates each field.

The schema modules are imported inside the functions, because pydantic is slow to import and most
runs neither save nor load a model.
"""

import json
from pathlib import Path
from typing import Any

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.atomic import (
    PathLike,
    expand_user_path,
    validate_output_path,
    write_atomically,
)
from napari_pixelpeaks.model.fitted_model import FittedModel

FORMAT_NAME = "napari-pixelpeaks model"
FORMAT_VERSION = 2
MAX_MODEL_BYTES = 64 << 20


def validate_model_path(path: PathLike, overwrite: bool) -> Path:
    """Return the path to write to, or raise the `InputError` that `write_model` would raise.

    Call it before a long fit, to fail early.
    """
    if Path(path).suffix.lower() != ".json":
        raise InputError(f"Cannot save a model as {path}. End its name in .json.")
    return validate_output_path(path, overwrite=overwrite)


def write_model(model: FittedModel, path: PathLike, package_version: str, overwrite: bool) -> Path:
    """Write `model` atomically in the current format version, and return the path."""
    from napari_pixelpeaks.model.serialization.serialize import serialize_model

    output_path = validate_model_path(path, overwrite)
    document = {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "written_by": package_version,
        "model": serialize_model(model).model_dump(),
    }
    text = json.dumps(document, separators=(",", ":"))
    if len(text) >= MAX_MODEL_BYTES:
        raise InputError(
            f"{_format_size_error(output_path)} Fit it to fewer channels, or with a smaller block."
        )
    with write_atomically(output_path, overwrite=overwrite) as temporary_path:
        temporary_path.write_text(text + "\n", encoding="utf-8")
    return output_path


def read_model(path: PathLike) -> FittedModel:
    """Read a model of any supported format version. Raises `InputError` for an invalid file."""
    from napari_pixelpeaks.model.serialization import schema
    from napari_pixelpeaks.model.serialization.deserialize import deserialize_model
    from napari_pixelpeaks.model.serialization.errors import ModelValidationError, track_field_path
    from napari_pixelpeaks.model.serialization.migration import migrate_v1_to_v2

    input_path = expand_user_path(path)
    document = _read_json(input_path)
    version = _validate_header(document, input_path)
    body = document.get("model")
    try:
        with track_field_path("model"):
            if version == 1:
                body = migrate_v1_to_v2(body)
            return deserialize_model(schema.Model.model_validate(body))
    except ModelValidationError as error:
        raise InputError(f"The model {input_path} is damaged at {error}.") from error


def _read_json(path: Path) -> Any:
    try:
        if path.stat().st_size <= MAX_MODEL_BYTES:
            return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the model {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not a model, or is truncated: it is not valid JSON."
        ) from error
    raise InputError(_format_size_error(path))


def _validate_header(document: object, path: Path) -> float:
    """Check the format name and the version of a parsed file, and return the version."""
    if not isinstance(document, dict) or document.get("format") != FORMAT_NAME:
        raise InputError(f"{path} is not a PixelPeaks model. Choose a file that Model.save wrote.")
    version = document.get("version")
    if isinstance(version, bool) or not isinstance(version, int | float):
        raise InputError(f"The model {path} is damaged: its version is not a number.")
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} is a model of format version {version}, and this release "
            f"reads versions up to {FORMAT_VERSION}. Upgrade napari-pixelpeaks."
        )
    return version


def _format_size_error(path: Path) -> str:
    return f"{path} is over the limit of {MAX_MODEL_BYTES >> 20} MB for a model."
