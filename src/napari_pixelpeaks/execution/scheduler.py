"""Run dask work on the current scheduler, with progress reports and cancellation.

The progress callback always runs in the calling thread, and cancels the work by raising.
"""

import collections
import functools
import os
import queue
import sys
import threading
from collections.abc import Callable, Mapping, Sized
from typing import TYPE_CHECKING, Any

import dask
import dask.local
import dask.threaded
from dask.callbacks import Callback
from dask.system import CPU_COUNT
from dask.typing import DaskCollection, Key

from napari_pixelpeaks.progress import report_progress

if TYPE_CHECKING:
    from distributed import Client, Future

_POLL_INTERVAL_SECONDS = 0.2
_MAX_GATHERED_FUTURES = 16
"""Results fetched from a cluster in one request."""
_MAX_POLLED_TASKS = 500
"""Size of the sample of tasks from which the progress of a cluster is estimated."""


class ResultBatch[T = object](collections.deque[T]):
    """The items that one task returns to `stream_results`, which empties it."""


def compute_with_progress(
    collection: DaskCollection,
    stage: str,
    *,
    previews: Mapping[Key, Callable[[Any], object]] | None = None,
) -> Any:
    """Compute a dask collection, reporting progress as ``stage``.

    On a local scheduler, the result of a task whose key is in ``previews`` is passed to that
    function, and what it returns is reported as `Progress.preview`.
    """
    scheduler = _get_scheduler()
    if client := _get_client(scheduler):
        return _compute_on_cluster(client, collection, stage)

    def make_preview(key: Key, result: object) -> object:
        return previews[key](result) if previews and key in previews else None

    report_progress(stage, 0, 1)
    callbacks = _make_callbacks(stage, make_preview)
    return dask.compute(collection, scheduler=scheduler, callbacks=callbacks)[0]


def stream_results[T](
    tasks: Mapping[Key, object], keys: list[Key], consume: Callable[[T], None], stage: str
) -> None:
    """Compute ``keys``, each of which gives a `ResultBatch`, without retaining the results.

    ``consume`` receives each item of each batch once, in any order, and always in the calling
    thread. So tasks need no access to the output, and those that are still running after a
    cancellation cannot damage it.
    """

    def drain_batch(result: object) -> None:
        # A local scheduler retains every result until the end, so leave it an empty batch.
        while isinstance(result, ResultBatch) and result:
            consume(result.pop())

    report_progress(stage, 0, 1)
    scheduler = _get_scheduler()
    if client := _get_client(scheduler):
        _stream_from_cluster(client.get(tasks, keys, sync=False), drain_batch, stage)
    else:
        callbacks = _make_callbacks(stage, lambda _, result: drain_batch(result))
        scheduler(tasks, keys, callbacks=callbacks)


def is_scheduler_in_process() -> bool:
    """Return whether the current scheduler runs its tasks in this process."""
    scheduler = _get_scheduler()
    return getattr(scheduler, "func", scheduler) in (dask.threaded.get, dask.local.get_sync)


def _get_scheduler() -> Callable[..., Any]:
    """Return the ``get`` function that dask would use now."""
    # `dask.base.get_scheduler` imports `distributed`, which is slow, so call it only if needed.
    may_be_configured = "distributed" in sys.modules or dask.config.get("scheduler", None)
    scheduler = dask.base.get_scheduler() if may_be_configured else None
    if scheduler and scheduler is not dask.threaded.get:
        return scheduler
    # Off the main thread, as in the widget, dask would start 4 threads more than the CPU count.
    thread_count = dask.config.get("num_workers", None) or CPU_COUNT
    return functools.partial(dask.threaded.get, num_workers=thread_count)


def _get_client(scheduler: Callable[..., Any]) -> "Client | None":
    """Return the distributed client of which ``scheduler`` is a method, if there is one."""
    owner = getattr(scheduler, "__self__", None)
    return owner if hasattr(owner, "scheduler_info") else None


def _make_callbacks(stage: str, handle_result: Callable[[Key, Any], object]) -> list[tuple]:
    """Return local scheduler callbacks that report progress, with ``handle_result`` as preview.

    They are passed to one call, since a registered `Callback` would also see other threads' work.
    """

    def report_finished_task(
        key: Key, result: object, _graph: object, state: Mapping[str, Sized], _worker: object
    ) -> None:
        finished_count = len(state["finished"])
        pending_count = sum(len(state[phase]) for phase in ("ready", "waiting", "running"))
        preview = handle_result(key, result)
        report_progress(stage, finished_count, finished_count + pending_count, preview)

    # Dask's order is: start, start_state, pretask, posttask, finish.
    return [(None, None, None, report_finished_task, None), *Callback.active]


def _stream_from_cluster(
    futures: list["Future"], handle_result: Callable[[Any], None], stage: str
) -> None:
    """Fetch a few finished results at a time, and release each on its worker."""
    finished_queue: queue.SimpleQueue[Future] = queue.SimpleQueue()
    handled_count = 0
    try:
        for future in futures:
            future.add_done_callback(finished_queue.put)
        while handled_count < len(futures):
            if finished_futures := _poll_finished_futures(finished_queue):
                for result in finished_futures[0].client.gather(finished_futures):
                    handle_result(result)
                for future in finished_futures:
                    future.release()
            handled_count += len(finished_futures)
            report_progress(stage, handled_count, len(futures))
    finally:
        for future in futures:
            future.release()


def _poll_finished_futures(finished_queue: queue.SimpleQueue["Future"]) -> list["Future"]:
    """Return some finished futures, or none after a short timeout that allows cancellation."""
    try:
        first_future = finished_queue.get(timeout=_POLL_INTERVAL_SECONDS)
    except queue.Empty:
        return []
    extra_count = min(finished_queue.qsize(), _MAX_GATHERED_FUTURES - 1)
    return [first_future, *(finished_queue.get() for _ in range(extra_count))]


def _compute_on_cluster(client: "Client", collection: DaskCollection, stage: str) -> Any:
    """Return the value of ``collection``, polling for progress. An exception cancels its tasks."""
    future = client.compute(collection)
    keys = list(collection.__dask_graph__())
    polled_keys = keys[:: 1 + len(keys) // _MAX_POLLED_TASKS]
    # `Future.result` with a timeout can fail if the result arrives just as the timeout expires.
    finished_event = threading.Event()
    future.add_done_callback(lambda _: finished_event.set())
    try:
        report_progress(stage, *_count_finished_tasks(client, polled_keys))
        while not finished_event.wait(_POLL_INTERVAL_SECONDS):
            report_progress(stage, *_count_finished_tasks(client, polled_keys))
        result = future.result()
        report_progress(stage, 1, 1)
        return result
    finally:
        future.cancel()


def _count_finished_tasks(client: "Client", keys: list[Key]) -> tuple[int, int]:
    """Return how many of ``keys`` have finished, and a total that is always greater.

    This asks the scheduler for their states, since futures would keep the results in memory.
    """
    states = client.sync(client.scheduler.get_task_status, keys=keys)
    state_counts = collections.Counter(filter(None, states.values()))
    return state_counts["memory"] + state_counts["released"], state_counts.total() + 1


def _discard_thread_pools() -> None:
    """Make dask create new pools. A forked child inherits the old ones without their threads."""
    dask.threaded.default_pool = None
    dask.threaded.pools.clear()
    dask.threaded.pools_lock = threading.Lock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_discard_thread_pools)
