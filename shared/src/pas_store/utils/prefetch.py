"""An ordered map over a thread pool, with bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future


def map_with_prefetch[T, R](
    executor: Executor, function: Callable[[T], R], items: Iterable[T], prefetch_count: int
) -> Iterator[R]:
    """Yield `function(item)` for `items` in order, prefetching up to `prefetch_count` results.

    This is `Executor.map(buffersize=…)`, which Python 3.12 lacks.
    """
    pending: deque[Future[R]] = deque()
    for item in items:
        pending.append(executor.submit(function, item))
        if len(pending) > prefetch_count:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
