"""The --table and --objects outputs of ``apply``, each of which covers all images of the batch."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from napari_pixelpeaks.cli.checkpoint import CheckpointStore, Fingerprint
from napari_pixelpeaks.cli.output_validation import validate_suffix
from napari_pixelpeaks.io.atomic import expand_user_path, validate_output_path
from napari_pixelpeaks.io.writers.table import TABLE_SUFFIXES, save_table
from napari_pixelpeaks.raster.image import Image
from napari_pixelpeaks.raster.masks import Mask
from napari_pixelpeaks.raster.sizes import convert_size_columns
from napari_pixelpeaks.results.batch import (
    concatenate_tables,
    make_unique_image_names,
    resolve_auto_unit,
)

if TYPE_CHECKING:
    import pandas as pd

type TableKind = Literal["table", "objects"]
"""The class table or the object table, by the name of its flag."""


class BatchTableWriter:
    """Collects the tables of each image, and saves their concatenation.

    The constructor validates the output paths. Without --overwrite, an existing table is replaced
    only if an earlier run wrote it with the same options, from a subset of the current inputs.
    """

    def __init__(
        self,
        arguments: Namespace,
        checkpoints: CheckpointStore,
        model_digest: bytes,
        input_paths: Sequence[Path],
    ) -> None:
        self._unit: str | None = arguments.unit
        self._input_names: list[str] = arguments.inputs
        self._checkpoints = checkpoints
        self._fingerprints = _make_table_fingerprints(arguments, model_digest)
        self._outputs = _list_table_outputs(arguments)
        for kind, path in self._outputs:
            is_subset = checkpoints.is_table_subset(
                path, self._fingerprints[kind], self._input_names
            )
            overwrite = arguments.overwrite or is_subset
            validate_output_path(path, overwrite=overwrite, input_paths=input_paths)
        self._image_tables: dict[TableKind, list[pd.DataFrame]] = {
            kind: [] for kind, _ in self._outputs
        }
        self._image_identifiers: list[tuple[str, ...]] = []

    @property
    def output_paths(self) -> list[Path]:
        return [path for _, path in self._outputs]

    @property
    def requested_kinds(self) -> list[TableKind]:
        return list(self._image_tables)

    def add_image_tables(self, image: Image, tables: "Mapping[TableKind, pd.DataFrame]") -> None:
        """Append the rows of ``image``. ``tables`` has an entry for each of `requested_kinds`."""
        self._image_identifiers.append((image.name, *image.files[:1]))
        for kind, table in tables.items():
            self._image_tables[kind].append(table)

    def save_tables(self) -> None:
        """Save and checkpoint each of `output_paths`."""
        for kind, path in self._outputs:
            tables = self._image_tables[kind]
            if kind == "table":
                unit = resolve_auto_unit(tables[0], self._unit)
                tables = [convert_size_columns(table, unit) for table in tables]
            image_names = make_unique_image_names(self._image_identifiers)
            save_table(concatenate_tables(tables, image_names), path, overwrite=True)
            self._checkpoints.record_table(path, self._fingerprints[kind], self._input_names)


def make_objects_fingerprint(labels_fingerprint: Fingerprint, arguments: Namespace) -> Fingerprint:
    """Return the fingerprint of an object table that is computed from the given labels."""
    return labels_fingerprint, arguments.object_classes, sorted(arguments.object_options.items())


def _make_table_fingerprints(
    arguments: Namespace, model_digest: bytes
) -> dict[TableKind, Fingerprint]:
    """Return the fingerprints of the batch tables.

    They omit the per-image masks and zones, so they stay equal when images are added to the batch.
    """
    masks = arguments.read_options.get("mask", [])
    common_masks = [mask for mask in masks if isinstance(mask, Mask)]
    common_options = arguments.read_options | {"mask": common_masks}
    labels_fingerprint = (model_digest, sorted(common_options.items()))
    return {
        "table": (labels_fingerprint, bool(arguments.zones), arguments.zone_field, arguments.wide),
        "objects": make_objects_fingerprint(labels_fingerprint, arguments),
    }


def _list_table_outputs(arguments: Namespace) -> list[tuple[TableKind, Path]]:
    """Return the kind and path of each requested table, after validating its suffix."""
    paths_by_kind: dict[TableKind, list[str]] = {
        "table": [arguments.table] if arguments.table else [],
        "objects": arguments.objects,
    }
    return [
        (kind, expand_user_path(validate_suffix(kind, path, TABLE_SUFFIXES)))
        for kind, paths in paths_by_kind.items()
        for path in paths
    ]
