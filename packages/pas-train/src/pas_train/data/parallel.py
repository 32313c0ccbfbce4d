"""Applies a decoding function to many images, on all of this process's cores."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from joblib import Parallel, cpu_count, delayed

from pas_store.images.decode import Original
from pas_train.runtime.progress import Progress

MAX_FILES_PER_TASK = 128
_MIN_TASKS_PER_WORKER = 8
# Threads start faster than processes, but on small images they mostly wait for the GIL.
_MIN_FILES_FOR_PROCESSES = 2048


def map_images[T](
    function: Callable[[Sequence[Original], Any], T],
    originals: Sequence[Original],
    argument: object,
    progress: Progress,
) -> Iterator[tuple[int, T]]:
    """Yield (first row, `function(batch, argument)`) for consecutive batches of `originals`."""
    worker_count = max(1, cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    task_size = math.ceil(len(originals) / worker_count / _MIN_TASKS_PER_WORKER)
    starts = range(0, len(originals), task_size := min(max(task_size, 1), MAX_FILES_PER_TASK))
    worker_type = "processes" if len(originals) >= _MIN_FILES_FOR_PROCESSES else "threads"
    parallel = Parallel(
        worker_count, prefer=worker_type, return_as="generator", idle_worker_timeout=2
    )
    with progress.track_stage("Reading images", len(originals)) as advance:
        results = parallel(
            delayed(function)(originals[start : start + task_size], argument) for start in starts
        )
        for start, result in zip(starts, results, strict=True):
            yield start, result
            advance(min(task_size, len(originals) - start))
