"""The on-disk cache of compiled kernels."""

import ast
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import napari_pixelpeaks
from napari_pixelpeaks.kernels.jit import compile_kernel

DECORATOR_IMPORT = "from napari_pixelpeaks.kernels.jit import compile_kernel, inline_kernel"


def write_module(path, *lines):
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join([DECORATOR_IMPORT, *lines, ""]))


def run_kernel_in_subprocess(directory):
    """Return the result of ``toy.outer.run_kernel()`` and its number of cache hits."""
    script = "from toy.outer import run_kernel as k; print(k(), len(k.stats.cache_hits))"
    output = subprocess.check_output([sys.executable, "-B", "-c", script], cwd=directory, text=True)
    return tuple(map(int, output.split()))


def test_kernel_runs_without_a_writable_cache_directory(monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "UserProvidedCacheLocator")
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    with pytest.raises(RuntimeError, match="no locator"):
        numba.njit(cache=True)(lambda x: x + 1)

    assert compile_kernel(lambda x: x + 1)(1) == 2


def test_cache_is_invalidated_by_a_change_in_an_indirectly_imported_module(tmp_path):
    package = tmp_path / "toy"
    write_module(
        package / "outer.py",
        "from toy.inner import get_value",
        "@compile_kernel",
        "def run_kernel(): return get_value()",
    )
    write_module(
        package / "inner.py",
        "from toy import constants",
        "@inline_kernel",
        "def get_value(): return constants.VALUE",
    )
    # This imports its own importer: a cycle must not make the stamp recurse forever.
    write_module(package / "constants.py", "from toy import inner", "VALUE = 1")
    assert run_kernel_in_subprocess(tmp_path) == (1, 0)
    assert run_kernel_in_subprocess(tmp_path) == (1, 1)

    write_module(package / "constants.py", "from toy import inner", "VALUE = 2")
    assert run_kernel_in_subprocess(tmp_path) == (2, 0)


def test_kernel_modules_use_only_imports_that_the_cache_stamp_follows():
    unfollowed_imports = []
    for path in Path(napari_pixelpeaks.__file__).parent.rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        if "napari_pixelpeaks.kernels" not in source:
            continue
        for node in ast.parse(source).body:
            is_relative = isinstance(node, ast.ImportFrom) and node.level > 0
            is_plain = isinstance(node, ast.Import) and "napari_pixelpeaks" in ast.unparse(node)
            if is_relative or is_plain:
                unfollowed_imports.append(f"{path}:{node.lineno}")

    assert unfollowed_imports == []
