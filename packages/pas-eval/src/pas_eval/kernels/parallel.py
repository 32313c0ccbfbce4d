"""A thread pool whose results do not depend on the number of threads."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

from pas_store.utils.errors import check_range
from pas_store.utils.prefetch import map_with_prefetch


class Executor:
    """A thread pool. Callers split their work into the same chunks for any `thread_count`."""

    def __init__(self, thread_pool: ThreadPoolExecutor, thread_count: int) -> None:
        self._thread_pool, self.thread_count = thread_pool, thread_count

    def map[T, R](
        self, function: Callable[[T], R], chunks: Iterable[T], prefetch: int = 0
    ) -> Iterator[R]:
        """Yield the results in order, with at most `prefetch` pending (default: 2 per thread)."""
        return map_with_prefetch(
            self._thread_pool, function, chunks, prefetch or 2 * self.thread_count
        )

    @contextmanager
    def enable_blas_threads(self) -> Iterator[None]:
        """Let BLAS use `thread_count` cores, for work that must run in the calling thread."""
        with _get_threadpool_controller().limit(limits=self.thread_count, user_api="blas"):
            yield


@contextmanager
def create_executor(thread_count: int | None) -> Iterator[Executor]:
    """Start `thread_count` threads (default: one per core), each with single-threaded BLAS."""
    if thread_count is None:
        get_affinity = getattr(os, "sched_getaffinity", None)
        thread_count = len(get_affinity(0)) if get_affinity else os.cpu_count() or 1
    check_range("threads", thread_count, 1, 1024)
    with (
        _get_threadpool_controller().limit(limits=1, user_api="blas"),
        ThreadPoolExecutor(thread_count) as thread_pool,
    ):
        yield Executor(thread_pool, thread_count)


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()
