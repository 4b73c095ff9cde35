"""Deferred values: a description of tasks that becomes one dask graph when it is computed.

This is the role of ``dask.delayed``, which is too slow here: it merges the graphs of the arguments
on every call, and it cannot read a window of an image or use the disk caches. A `Deferred` only
records a call. One that several others depend on is computed once.

Examples
--------
>>> total = defer(sum, range(4))
>>> compute_deferred(defer(divmod, total, 4), stage="Example")
(1, 2)
"""

import itertools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from dask.task_spec import TaskRef
from numpy.typing import DTypeLike

from napari_pixelpeaks.execution.graph import TaskGraph
from napari_pixelpeaks.execution.partial_array import BlockIndex
from napari_pixelpeaks.execution.scheduler import (
    ResultBatch,
    compute_with_progress,
    stream_results,
)
from napari_pixelpeaks.raster.image import ArrayLike, Image
from napari_pixelpeaks.raster.windows import Chunks, Window, iter_blocks

if TYPE_CHECKING:
    import dask.array as da

_creation_counter = itertools.count()


@dataclass(frozen=True, eq=False, slots=True)
class Deferred[T]:
    """A value of type ``T`` that a task will compute. The ``defer*`` functions create one."""

    add_to_graph: Callable[..., TaskRef]
    """Called as ``add_to_graph(graph, *arguments)``, with a `TaskRef` for each `Deferred`."""
    arguments: tuple[object, ...]
    creation_index: int = field(default_factory=_creation_counter.__next__)
    """Greater than that of every dependency, so sorting by it gives a topological order."""


def defer[T](function: Callable[..., T], *arguments: object) -> Deferred[T]:
    """Defer ``function(*arguments)``, as one task.

    An argument that is a `Deferred` is replaced by its value. Containers are not searched.
    """
    return Deferred(TaskGraph.add_task, (function, *arguments))


def defer_constant[T](value: T) -> Deferred[T]:
    """Wrap a large ``value`` that many tasks use, so that it is sent to each worker once."""
    return Deferred(TaskGraph.add_constant, (value,))


def defer_image_window(
    image: Image, window: Window, *, from_cache: bool = False
) -> Deferred[Image]:
    """Defer an image from which a task can read the TZYX ``window``, as part of a full pass.

    The chunks that the pass decodes are cached on disk if all of them fit.

    Set ``from_cache`` if the task runs long after other tasks of the same graph have read this
    window. It then loads the blocks of a dask array from the disk cache. If it depended on the
    blocks themselves, dask would hold them in memory until it ran.
    """
    add_to_graph = TaskGraph.add_cached_image_window if from_cache else TaskGraph.add_image_window
    return Deferred(add_to_graph, (image, window))


def defer_array_window(array: ArrayLike, window: Window) -> Deferred[ArrayLike]:
    """Defer an array that a task can index with ``window``, in the coordinates of ``array``."""
    return Deferred(TaskGraph.add_array_window, (array, window))


def defer_blocks(array: "da.Array", *, fuse: bool = True) -> dict[BlockIndex, Deferred[np.ndarray]]:
    """Return the blocks of a dask array by index, in raster order. This adds no task.

    With ``fuse``, dask first optimizes the array's graph, as `dask.array.Array.to_delayed` does.
    """
    if fuse:
        fused_graph = array.__dask_optimize__(array.__dask_graph__(), array.__dask_keys__())
        array = type(array)(fused_graph, array.name, array.chunks, meta=array)
    return {
        index: Deferred(TaskGraph.add_array_block, (array, index))
        for index in np.ndindex(array.numblocks)
    }


def compute_deferred[T](
    result: Deferred[T],
    *,
    stage: str,
    preview: Callable[[Any], object] | None = None,
    previewed: Sequence[Deferred[Any]] = (),
) -> T:
    """Compute ``result`` on the current dask scheduler, reporting progress as ``stage``.

    On a local scheduler, ``preview`` receives the value of each of ``previewed`` in the calling
    thread as soon as it is ready. What it returns is reported as `Progress.preview`.
    """
    graph = TaskGraph(stage)
    references = _add_to_graph(graph, [result])
    previews = {references[value].key: preview for value in previewed} if preview else {}
    return compute_with_progress(graph.to_delayed(references[result]), stage, previews=previews)


def stream_deferred[T](
    batches: Sequence[Deferred[ResultBatch[T]]], consume: Callable[[T], None], *, stage: str
) -> None:
    """Compute ``batches`` and pass each of their items to ``consume``, without retaining any.

    See `stream_results` for the order of the calls and the thread that makes them.
    """
    graph = TaskGraph(stage)
    references = _add_to_graph(graph, batches)
    keys = [references[batch].key for batch in batches]
    stream_results(graph.to_task_dict(keys), keys, consume, stage)


def build_dask_array(
    defer_block: Callable[[Window], Deferred[np.ndarray]],
    *,
    chunks: Chunks,
    dtype: DTypeLike,
    name: str,
) -> "da.Array":
    """Return a lazy array with ``chunks``, of which each block is ``defer_block(window)``.

    ``defer_block`` is called in raster order, and must return a different call of `defer` each
    time. ``name`` is the prefix of the dask keys.
    """
    block_indices = {defer_block(window): index for index, window in iter_blocks(chunks)}
    graph = TaskGraph(name)
    _add_to_graph(graph, block_indices, block_indices)
    return graph.to_dask(chunks, dtype)


def _add_to_graph(
    graph: TaskGraph,
    results: Iterable[Deferred[Any]],
    block_indices: Mapping[Deferred[Any], BlockIndex] | None = None,
) -> dict[Deferred[Any], TaskRef]:
    """Add ``results`` and all that they depend on to ``graph``, and return their references.

    Tasks are numbered in order of creation, by which dask breaks ties when it schedules them.
    """
    references: dict[Deferred[Any], TaskRef] = {}
    for value in sorted(_find_reachable(results), key=operator.attrgetter("creation_index")):
        arguments = [
            references[argument] if isinstance(argument, Deferred) else argument
            for argument in value.arguments
        ]
        if block_indices and value in block_indices:
            reference = value.add_to_graph(graph, *arguments, block_index=block_indices[value])
        else:
            reference = value.add_to_graph(graph, *arguments)
        references[value] = reference
    return references


def _find_reachable(results: Iterable[Deferred[Any]]) -> set[Deferred[Any]]:
    """Return ``results`` and their transitive dependencies. Chains are too long for recursion."""
    reachable = set(results)
    stack = list(reachable)
    while stack:
        for argument in stack.pop().arguments:
            if isinstance(argument, Deferred) and argument not in reachable:
                reachable.add(argument)
                stack.append(argument)
    return reachable
