"""Compile kernels with numba, cache them on disk, and report when compilation is in progress.

numba invalidates a cached function only when the file that defines it changes, although the machine
code also contains functions and constants from other files. `compile_kernel` therefore replaces
numba's cache stamp with a hash of the kernel's module and of the modules that it imports from its
own package, transitively. Only unindented, absolute ``from ... import ...`` statements are
followed, so whatever a kernel uses must be imported in that form.
"""

import contextlib
import functools
import hashlib
import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, override

import numba
from numba.core import event

COMPILATION_MESSAGE = "Compiling for this kind of image, once only"
"""The status to show during compilation, which takes seconds and reports no progress."""

# Captures the module and the imported names. Parsing every module with `ast` would slow start-up.
_FROM_IMPORT_PATTERN = re.compile(rb"^from ([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


def compile_kernel[R](
    function: Callable[..., R], signature: tuple[numba.types.Type, ...] | None = None
) -> Callable[..., R]:
    """Wrap ``function`` as a disk-cached kernel that releases the GIL. Usable as a decorator.

    Kernels are single-threaded: dask supplies the threads, and numba's own thread pool is unsafe
    when they call it concurrently. Division by zero follows NumPy and does not raise.

    Parameters
    ----------
    function
        A function that numba can compile in nopython mode.
    signature
        The numba type of each argument. If given, the kernel is compiled immediately and only for
        these types, to which arguments are converted. Otherwise it is compiled on the first call
        with each combination of argument types.
    """
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    # numba raises RuntimeError if no cache directory is writable, as in some containers.
    with contextlib.suppress(RuntimeError):
        dispatcher.enable_caching()
        dispatcher._cache._cache_file._source_stamp = _compute_source_stamp(function.__module__)
    if signature is not None:
        dispatcher.compile(signature)
        dispatcher.disable_compile()
    return dispatcher


def inline_kernel[R](function: Callable[..., R]) -> Callable[..., R]:
    """Decorate a helper that is inlined into the kernels that call it, and cached with them."""
    return numba.njit(inline="always", error_model="numpy")(function)


def watch_compilation(callback: Callable[[bool], None]) -> AbstractContextManager[object]:
    """Return a context manager that calls ``callback(is_compiling)`` as compilations start and end.

    ``callback`` runs on whichever thread is compiling.
    """
    return event.install_listener("numba:compile", _CompilationListener(callback))


class _CompilationListener(event.Listener):
    """Tracks the nesting of compilations, as compiling a kernel compiles those that it calls."""

    def __init__(self, callback: Callable[[bool], None]) -> None:
        self._callback = callback
        self._nesting_depth = 0

    @override
    def on_start(self, compile_event: event.Event) -> None:
        self._nesting_depth += 1
        self._callback(True)

    @override
    def on_end(self, compile_event: event.Event) -> None:
        # The compilation may have started before this listener was installed.
        self._nesting_depth = max(0, self._nesting_depth - 1)
        self._callback(self._nesting_depth > 0)


class _ModuleSummary(NamedTuple):
    """The SHA-256 digest of a module's source, and the modules that it imports from its package."""

    digest: bytes
    imported_modules: frozenset[str]


@functools.cache
def _compute_source_stamp(module_name: str) -> bytes:
    """Hash the name and source of a module and of its transitive imports from its own package."""
    dependencies: set[str] = set()
    frontier = {module_name}
    while frontier:
        dependencies |= frontier
        imports = (_summarize_module(name).imported_modules for name in frontier)
        frontier = set().union(*imports) - dependencies
    stamp = hashlib.sha256()
    for name in sorted(dependencies):
        stamp.update(name.encode() + _summarize_module(name).digest)
    return stamp.digest()


@functools.cache
def _summarize_module(module_name: str) -> _ModuleSummary:
    """Read the source of a module whose top-level imports have already run."""
    source = Path(sys.modules[module_name].__file__ or "").read_bytes()
    candidates = []
    for origin, names in _FROM_IMPORT_PATTERN.findall(source):
        # In `from a.b import c`, `a.b.c` may be a module too.
        candidates.append(origin)
        candidates.extend(origin + b"." + name for name in re.findall(rb"\w+", names))
    package_prefix = module_name.partition(".")[0] + "."
    imported_modules = frozenset(
        name
        for name in map(bytes.decode, candidates)
        if name.startswith(package_prefix) and name in sys.modules
    )
    return _ModuleSummary(hashlib.sha256(source).digest(), imported_modules)
