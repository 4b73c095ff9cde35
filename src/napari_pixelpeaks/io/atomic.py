"""Atomic output: write to a temporary path, rename it on success, and never overwrite an input."""

import os
import secrets
import shutil
from collections.abc import Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.directories import is_zarr_store

type PathLike = str | os.PathLike[str]

_SIDECAR_SUFFIXES = (".aux.xml", ".ovr", ".msk", "-wal", "-shm", "-journal")
"""GDAL and SQLite give these precedence over the main file, so they are replaced along with it."""
_MAX_NAME_PREFIX_LENGTH = 40
"""Characters of the output's name in a temporary name, which must stay within the OS limit."""


def expand_user_path(path: PathLike) -> Path:
    """Expand a leading ``~``. `Path.expanduser` would raise for a file named ``~scan.tif``."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def validate_output_path(
    path: PathLike, *, overwrite: bool, input_paths: Iterable[PathLike] = ()
) -> Path:
    """Return ``path`` with ``~`` expanded, or raise the `InputError` that writing it would.

    ``input_paths`` are the files, zarr stores or URLs that the output must not modify.
    """
    output_path = expand_user_path(path)
    with _translate_os_errors(output_path):
        _validate_parent_directory(output_path)
        for input_path in input_paths:
            _validate_input_is_preserved(output_path, Path(input_path))
        with suppress(FileNotFoundError):
            output_path.lstat()  # Unlike `exists`, it raises for a name that is too long.
            _validate_replaceable(output_path, overwrite)
    return output_path


@contextmanager
def write_atomically(
    path: PathLike, *, overwrite: bool, input_paths: Iterable[PathLike] = ()
) -> Iterator[Path]:
    """Yield an unused sibling of ``path``, and rename that file or directory to ``path`` on exit.

    If the block raises, the temporary output is deleted and ``path`` is unchanged. The temporary
    name is hidden and ends in ``.partial``, so a writer cannot infer its format from it.
    """
    input_paths = tuple(input_paths)
    output_path = validate_output_path(path, overwrite=overwrite, input_paths=input_paths)
    temporary_path = _make_hidden_sibling_path(output_path, "partial")
    try:
        with _translate_os_errors(output_path):
            yield temporary_path
            # Writing can take hours, in which another process may have created the path.
            validate_output_path(output_path, overwrite=overwrite, input_paths=input_paths)
            _commit_output(temporary_path, output_path)
    finally:
        for remaining_path in (temporary_path, *_get_sidecar_paths(temporary_path)):
            _try_remove_path(remaining_path)


@contextmanager
def _translate_os_errors(output_path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {output_path}: {error.strerror or error}. Check that the disk has room, "
            "that you may write there, and that no other program has the file open."
        ) from error


def _validate_parent_directory(output_path: Path) -> None:
    directory = output_path.parent
    if not directory.is_dir():
        raise InputError(
            f"Cannot write {output_path}: there is no directory {directory}. Create it first."
        )
    if not os.access(directory, os.W_OK):
        raise InputError(
            f"Cannot write {output_path}: {directory} is read-only. Choose another directory."
        )


def _validate_input_is_preserved(output_path: Path, input_path: Path) -> None:
    replaced_paths = (output_path, *_get_sidecar_paths(output_path))
    if _is_within(output_path, input_path) or any(
        _is_within(input_path, replaced_path) for replaced_path in replaced_paths
    ):
        raise InputError(
            f"Cannot write {output_path}: that would change the input {input_path}. "
            "Choose another path."
        )


def _is_within(path: Path, ancestor: Path) -> bool:
    """Return whether ``path`` is ``ancestor`` or lies under it, by file id and not by name."""
    if not ancestor.exists():
        return False
    ancestor_id = _get_file_id(ancestor)
    # `abspath` collapses ".." without following symbolic links, and `resolve` follows them.
    for absolute_path in (Path(os.path.abspath(path)), path.resolve()):  # noqa: PTH100
        for candidate in (absolute_path, *absolute_path.parents):
            if candidate.exists() and _get_file_id(candidate) == ancestor_id:
                return True
    return False


def _get_file_id(path: Path) -> Hashable:
    """Return the device and inode, or the resolved path if the inode is 0.

    Some Windows drives report 0 for every file, so `Path.samefile` considers them all equal.
    """
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


def _validate_replaceable(output_path: Path, overwrite: bool) -> None:
    if output_path.is_dir() and not is_zarr_store(output_path):
        raise InputError(
            f"Cannot write {output_path}: it is a directory, and not a zarr store. "
            "Choose another name."
        )
    if not overwrite:
        raise InputError(
            f"{output_path} already exists. Choose another name, or replace it with "
            "overwrite=True (--overwrite on the command line)."
        )


def _commit_output(temporary_path: Path, output_path: Path) -> None:
    """Flush the temporary output, and replace the output and its sidecar files, all or none.

    The last step is the rename of the output itself. Any earlier one is undone on failure.
    """
    if temporary_path.is_file():
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
    sidecar_paths = _get_sidecar_paths(output_path)
    # No OS renames over a directory.
    involves_directory = temporary_path.is_dir() or output_path.is_dir()
    stale_paths = [*sidecar_paths, output_path] if involves_directory else sidecar_paths
    backup_paths = {path: _make_hidden_sibling_path(path, "earlier") for path in stale_paths}
    new_sidecars = zip(_get_sidecar_paths(temporary_path), sidecar_paths, strict=True)
    with ExitStack() as rollback:
        for source, target in (*backup_paths.items(), *new_sidecars):
            if source.exists(follow_symlinks=False):
                source.rename(target)
                rollback.callback(target.rename, source)
        if involves_directory:
            temporary_path.rename(output_path)
        else:
            temporary_path.replace(output_path)
        rollback.pop_all()
    for backup_path in backup_paths.values():
        _try_remove_path(backup_path)


def _make_hidden_sibling_path(path: Path, extension: str) -> Path:
    prefix = path.name[:_MAX_NAME_PREFIX_LENGTH]
    return path.with_name(f".{prefix}.{secrets.token_hex(4)}.{extension}")


def _get_sidecar_paths(path: Path) -> list[Path]:
    return [Path(f"{path}{suffix}") for suffix in _SIDECAR_SUFFIXES]


def _try_remove_path(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir(follow_symlinks=False):
            shutil.rmtree(path)
        else:
            path.unlink()
