"""Checkpoints that let ``apply`` resume a batch.

The directory ``.pixelpeaks`` in the output directory contains these files:

``NAME.done``
    The SHA-256 digest of the fingerprint and the file signature of the output ``NAME``.
``NAME.table.parquet``, ``NAME.objects.parquet``
    One image's rows of a batch table. Each has its own ``.done`` file.
``NAME.images``
    A JSON list of the inputs of the batch table ``NAME``, with URLs redacted.
"""

import hashlib
import json
from collections import namedtuple
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from napari_pixelpeaks.errors import InputError, redact_urls
from napari_pixelpeaks.io.atomic import validate_output_path
from napari_pixelpeaks.io.writers.table import save_table
from napari_pixelpeaks.raster.class_info import ClassInfo
from napari_pixelpeaks.raster.lazy_arrays import get_file_signatures

if TYPE_CHECKING:
    import pandas as pd

type Fingerprint = tuple[object, ...]
"""All the values on which an output depends.

Its ``repr`` is hashed, so the order and types of its elements are part of the file format. That
includes the class name and the field names of `Mask`.
"""

_CHECKPOINT_DIRECTORY_NAME = ".pixelpeaks"

_ClassRecord = namedtuple("ClassStyle", ["name", "color", "code"])  # type: ignore[name-match]


class CheckpointStore:
    """Records which outputs are complete, and from which fingerprint each was computed.

    The constructor creates ``output_directory`` and its checkpoint directory, unless that would
    modify one of ``input_paths``.
    """

    def __init__(self, output_directory: Path, input_paths: Sequence[Path]) -> None:
        try:
            output_directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Cannot create the directory {output_directory}: {error.strerror}. "
                "Choose another --out-dir."
            ) from error
        self._directory = output_directory / _CHECKPOINT_DIRECTORY_NAME
        if not self._directory.is_dir():
            try:
                validate_output_path(self._directory, overwrite=False, input_paths=input_paths)
            except InputError:
                if not self._directory.is_dir():  # A concurrent job may have just created it.
                    raise
            self._directory.mkdir(exist_ok=True)

    def record_output(self, output_path: Path, fingerprint: Fingerprint) -> None:
        """Record that ``output_path`` is complete."""
        digest = _compute_output_digest(output_path, fingerprint)
        self._get_digest_path(output_path).write_bytes(digest)

    def is_up_to_date(self, output_path: Path, fingerprint: Fingerprint) -> bool:
        """Return whether ``output_path`` was recorded with ``fingerprint`` and is unmodified."""
        digest_path = self._get_digest_path(output_path)
        if not digest_path.exists():
            return False
        return digest_path.read_bytes() == _compute_output_digest(output_path, fingerprint)

    def record_table(
        self, table_path: Path, fingerprint: Fingerprint, input_names: Collection[str]
    ) -> None:
        """Record that the batch table at ``table_path`` is complete for ``input_names``."""
        self._get_input_list_path(table_path).write_text(
            json.dumps(list(map(redact_urls, input_names)))
        )
        self.record_output(table_path, fingerprint)

    def is_table_subset(
        self, table_path: Path, fingerprint: Fingerprint, input_names: Collection[str]
    ) -> bool:
        """Return whether a batch table is up to date and covers a subset of ``input_names``."""
        if not self.is_up_to_date(table_path, fingerprint):
            return False
        recorded_names = json.loads(self._get_input_list_path(table_path).read_text())
        return set(recorded_names) <= set(map(redact_urls, input_names))

    def load_or_compute_table(
        self,
        name: str,
        fingerprint: Fingerprint,
        compute_table: "Callable[[], pd.DataFrame]",
        *,
        recompute: bool,
    ) -> "pd.DataFrame":
        """Return the cached table ``name``, computing it first if it is missing or stale."""
        import pandas as pd  # Slow to import, and needed only for batch tables.

        cache_path = self._directory / f"{name}.parquet"
        if recompute or not self.is_up_to_date(cache_path, fingerprint):
            table = compute_table()
            save_table(table, cache_path, overwrite=True, provenance=table.attrs)
            self.record_output(cache_path, fingerprint)
        table = pd.read_parquet(cache_path)
        table.attrs = table.attrs["pixelpeaks"]  # The key under which `provenance` is saved.
        return table

    def _get_digest_path(self, output_path: Path) -> Path:
        return self._directory / f"{output_path.name}.done"

    def _get_input_list_path(self, table_path: Path) -> Path:
        return self._directory / f"{table_path.name}.images"


def to_class_records(classes: Iterable[ClassInfo]) -> tuple[object, ...]:
    """Return ``classes`` in the form that digests use, independent of the library's ``repr``."""
    return tuple(_ClassRecord(info.name, info.color, info.code) for info in classes)


def compute_digest(*values: object) -> bytes:
    """Return the hexadecimal SHA-256 digest of the ASCII ``repr`` of ``values``."""
    return hashlib.sha256(ascii(values).encode()).hexdigest().encode()


def _compute_output_digest(output_path: Path, fingerprint: Fingerprint) -> bytes:
    return compute_digest(fingerprint, get_file_signatures([output_path]))
