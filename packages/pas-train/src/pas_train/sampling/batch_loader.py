"""Transfers a model's inputs, uint8 images or stored features, to the device."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pas_store.layout import Rows
from pas_store.utils.prefetch import map_with_prefetch

type InputReader = Callable[[Rows], NDArray[Any]]
"""Returns a model's inputs for some rows."""

_THREAD_COUNT = min(max(os.cpu_count() or 1, 4), 16)
_PREFETCH_COUNT = 2 * _THREAD_COUNT
_BYTES_PER_COPY = 16 << 20
_MAX_PENDING_COPIES = 4


def prefetch_batches(
    read_inputs: InputReader, batches: Iterable[Rows], device: torch.device
) -> Iterator[Tensor]:
    """The inputs of each of the `batches` on `device`, read ahead by other threads.

    Only the batches that are being copied to a GPU are in pinned memory, which torch never frees.
    """
    pending_copies = deque[torch.cuda.Event]()
    with ThreadPoolExecutor(_THREAD_COUNT) as executor:
        for array in map_with_prefetch(executor, read_inputs, batches, _PREFETCH_COUNT):
            inputs = torch.from_numpy(array)
            if device.type == "cuda":
                if len(pending_copies) == _MAX_PENDING_COPIES:
                    pending_copies.popleft().synchronize()
                inputs = inputs.pin_memory().to(device, non_blocking=True)
                pending_copies.append(torch.cuda.current_stream().record_event())
            yield inputs


class BatchLoader:
    """Keeps the training inputs on a GPU if they fit in half its free memory, else streams them.

    On a CPU a copy gains nothing, as the system caches a mapped file.
    """

    def __init__(
        self, inputs: NDArray[Any], rows: Rows, device: torch.device, resident: bool | None = None
    ) -> None:
        self._read_inputs = partial(inputs.take, axis=0)
        self._rows, self.device, self._resident = rows, device, None
        sample = torch.tensor(inputs[0])
        if resident is None:
            free_bytes = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0
            resident = len(rows) * sample.nbytes < free_bytes / 2
        if resident:
            chunk_size = max(1, _BYTES_PER_COPY // sample.nbytes)
            self._resident = sample.new_empty(len(rows), *sample.shape, device=device)
            row_chunks = np.split(rows, range(chunk_size, len(rows), chunk_size))
            chunks = prefetch_batches(self._read_inputs, row_chunks, device)
            for target, chunk in zip(self._resident.split(chunk_size), chunks, strict=True):
                target.copy_(chunk)

    def load_batches(self, rows: Tensor) -> Iterator[Tensor]:
        """The inputs of each step of (steps, batch) `rows`, a CPU tensor."""
        if (resident := self._resident) is None:
            return prefetch_batches(self._read_inputs, self._rows[rows.numpy()], self.device)
        return (resident[batch] for batch in rows.to(self.device))
