"""Saving and loading models as versioned JSON, in the format of docs/model-format.md.

Writing is `serialize` (model to `schema` records) and then `files`. Reading is `files`, `migration`
for an old version, validation against `schema`, and `deserialize`. The schema's names are the keys
of the file, and never change. `serialize` and `deserialize` map them to the in-memory names.
"""

from napari_pixelpeaks.model.serialization.files import read_model, validate_model_path, write_model

__all__ = ["read_model", "validate_model_path", "write_model"]
