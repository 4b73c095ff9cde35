"""Atomic writes never replace an input, a directory of other files, or a concurrent output."""

import errno
import os
from pathlib import Path

import pytest
from support.label_maps import make_label_raster, make_random_labels, snapshot_directory

from napari_pixelpeaks.errors import InputError
from napari_pixelpeaks.io.atomic import validate_output_path, write_atomically
from napari_pixelpeaks.io.export import save_labels

LABELS = make_random_labels((1100, 1100))

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX links")


@posix_only
@pytest.mark.parametrize(
    ("input_name", "output_name"),
    [
        ("a.zarr/in.tif", "a.zarr/in.tif"),
        ("a.zarr/in.tif", "soft.tif"),
        ("soft.tif", "a.zarr/in.tif"),
        ("a.zarr/in.tif", "hard.tif"),
        ("a.zarr/in.tif", "a.zarr"),
        ("soft.tif", "a.zarr"),
        ("a.zarr", "a.zarr/new.zarr"),
        ("a.zarr", "linked/new.tif"),
        ("out.tif.msk", "out.tif"),
    ],
)
def test_input_is_never_replaced(input_name, output_name, tmp_path):
    store = tmp_path / "a.zarr"
    store.mkdir()
    for file in (store / "zarr.json", store / "in.tif", tmp_path / "out.tif.msk"):
        file.touch()
    (tmp_path / "soft.tif").symlink_to(store / "in.tif")
    (tmp_path / "hard.tif").hardlink_to(store / "in.tif")
    (tmp_path / "linked").symlink_to(store)
    label_raster = make_label_raster(LABELS, files=(str(tmp_path / input_name),))
    with pytest.raises(InputError, match="would change the input"):
        save_labels(label_raster, tmp_path / output_name, overwrite=True)


def test_input_is_identified_on_drive_without_inodes(tmp_path, monkeypatch):
    def stat_without_inode(path, *, stat=Path.stat, **options):
        mode, _, *other_fields = stat(path, **options)
        return os.stat_result((mode, 0, *other_fields))

    input_path, output_path = tmp_path / "in.tif", tmp_path / "out.tif"
    input_path.touch()
    monkeypatch.setattr(Path, "stat", stat_without_inode)
    assert (
        validate_output_path(output_path, overwrite=False, input_paths=[input_path]) == output_path
    )
    with pytest.raises(InputError, match="would change the input"):
        validate_output_path(input_path, overwrite=True, input_paths=[input_path])


def test_directory_that_is_not_zarr_store_is_never_replaced(tmp_path):
    (tmp_path / "thesis.zarr").mkdir()
    with pytest.raises(InputError, match="not a zarr store"):
        validate_output_path(tmp_path / "thesis.zarr", overwrite=True)


def test_file_created_during_write_is_preserved(tmp_path):
    path = tmp_path / "out.txt"
    with (
        pytest.raises(InputError, match="exists"),
        write_atomically(path, overwrite=False) as temporary_path,
    ):
        temporary_path.write_text("new output")
        path.write_text("concurrent output")
    assert snapshot_directory(tmp_path) == {Path("out.txt"): b"concurrent output"}


def test_store_is_restored_if_rename_fails(tmp_path, monkeypatch):
    path = save_labels(make_label_raster(make_random_labels((9, 9))), tmp_path / "out.zarr")
    expected, rename = snapshot_directory(tmp_path), Path.rename

    def fail_to_rename_partial(source, target):
        if source.suffix == ".partial":
            raise OSError(errno.EACCES, "Access is denied")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", fail_to_rename_partial)
    with pytest.raises(InputError, match="Access is denied"):
        save_labels(make_label_raster(LABELS), path, overwrite=True)
    assert snapshot_directory(tmp_path) == expected


@pytest.mark.parametrize("locked_name", ["out.tif", "out.tif.aux.xml", "out.tif.ovr"])
def test_locked_file_leaves_output_and_sidecars_unchanged(locked_name, tmp_path, monkeypatch):
    for suffix in ("", ".aux.xml", ".ovr"):
        (tmp_path / f"out.tif{suffix}").write_text(f"earlier {suffix}")
    expected, replace = snapshot_directory(tmp_path), Path.replace

    def move_unless_locked(source, target):
        if locked_name in (source.name, target.name):
            raise OSError(errno.EACCES, "The file is in use")
        return replace(source, target)

    monkeypatch.setattr(Path, "rename", move_unless_locked)
    monkeypatch.setattr(Path, "replace", move_unless_locked)
    with pytest.raises(InputError, match="in use"):
        save_labels(make_label_raster(LABELS[:9, :9]), tmp_path / "out.tif", overwrite=True)
    assert snapshot_directory(tmp_path) == expected
