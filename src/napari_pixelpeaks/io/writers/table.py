"""Tables as CSV and Parquet files."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.atomic import PathLike, expand_user_path, write_atomically

if TYPE_CHECKING:
    import pandas as pd

TABLE_SUFFIXES = (".csv", ".parquet")

_FORMULA_PREFIXES = ("=", "+", "-", "@")


def save_table(
    frame: "pd.DataFrame",
    path: PathLike,
    *,
    overwrite: bool = False,
    input_paths: Iterable[PathLike] = (),
    provenance: Mapping[str, object] | None = None,
) -> Path:
    """Write the columns of ``frame``, and its index if named, atomically. Return the expanded path.

    Parquet stores ``provenance`` in ``DataFrame.attrs["pixelpeaks"]``. CSV cannot store it.
    """
    output_path = expand_user_path(path)
    suffix = output_path.suffix.lower()
    if suffix not in TABLE_SUFFIXES:
        raise InputError(
            f"Cannot write a table as {output_path}. End the name in .csv or .parquet."
        )
    table = frame.reset_index(drop=not any(frame.index.names))
    with write_atomically(
        output_path, overwrite=overwrite, input_paths=input_paths
    ) as temporary_path:
        if suffix == ".csv":
            _write_csv(table, temporary_path)
        else:
            table.attrs = {"pixelpeaks": dict(provenance)} if provenance else {}
            table.to_parquet(temporary_path, index=False)
    return output_path


def _write_csv(table: "pd.DataFrame", path: Path) -> None:
    """Write ``table`` for spreadsheets, escaping its text columns in place."""
    for column in table.select_dtypes(exclude=["number", "bool"]):
        table[column] = table[column].map(_escape_formula)
    # Excel reads UTF-8 only after a byte-order mark. With CRLF, a lone CR in a value is quoted.
    table.rename(columns=_escape_formula).to_csv(
        path, index=False, encoding="utf-8-sig", lineterminator="\r\n"
    )


def _escape_formula(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate (CSV injection)."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(_FORMULA_PREFIXES)
    return f"'{value}" if is_formula else value
