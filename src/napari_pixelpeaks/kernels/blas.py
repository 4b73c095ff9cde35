"""Single-threaded BLAS, so that rounding does not depend on the number of CPU cores."""

import contextlib
import functools
import threading
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

_thread_limit_lock = threading.RLock()
_get_threadpool_controller = functools.cache(ThreadpoolController)


@contextlib.contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Restrict BLAS to one thread within the block, at no cost for this package's small matrices.

    The limit is process-wide, so a reentrant lock serializes the blocks of concurrent threads.
    """
    with _thread_limit_lock, _get_threadpool_controller().limit(limits=1, user_api="blas"):
        yield
