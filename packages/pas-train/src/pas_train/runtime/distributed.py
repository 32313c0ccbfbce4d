"""The processes of a run under `torchrun`. A run without it has one process.

Each process passes a slice of the global batch through the network. The features are then gathered
and every process computes the full loss, so the result equals that of one process for any loss and
any number of processes, whether or not that divides the batch.
"""

import gc
import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, distributed, nn

from pas_store.utils.errors import PasError
from pas_train.runtime.device import select_device
from pas_train.runtime.sync_batch_norm import convert_batch_norms

# The other processes wait while rank 0 decodes a data set or writes a store.
_PROCESS_GROUP_TIMEOUT = timedelta(hours=6)


@dataclass(frozen=True)
class DistributedContext:
    """This process's device and rank. Only rank 0 accesses the store and the checkpoints."""

    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        """Whether this is rank 0."""
        return self.rank == 0

    @property
    def batch_slice(self) -> slice:
        """This process's rows of a batch."""
        return slice(self.rank, None, self.world_size)

    def run_on_main_process[T](self, function: Callable[[], T]) -> T:
        """Call `function` on rank 0, and broadcast its result, `PasError` or `OSError`."""
        if self.world_size == 1:
            return function()
        outcome: list[Any] = [None, None]
        if self.is_main_process:
            try:
                outcome[0] = function()
            except (PasError, OSError) as error:
                outcome[1] = error
        distributed.broadcast_object_list(outcome)
        if outcome[1]:
            raise outcome[1]
        result: T = outcome[0]
        return result

    def gather_to_main_process[T](self, value: T) -> list[T]:
        """Every process's `value` on rank 0, and an empty list on the others."""
        if self.world_size == 1:
            return [value]
        values: list[Any] = [None] * self.world_size * self.is_main_process
        distributed.gather_object(value, values or None)
        return values

    def gather_to_all_processes[T](self, value: T) -> list[T]:
        """Every process's `value`, in the order of their ranks."""
        values = [value] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(values, value)
        return values

    def broadcast_state(self, module: nn.Module) -> None:
        """Overwrite the parameters and the persistent buffers of `module` with those of rank 0."""
        if self.world_size > 1:
            for tensor in module.state_dict().values():
                distributed.broadcast(shared := tensor.contiguous(), 0)
                tensor.copy_(shared)

    def gather_batch(self, features: Tensor, batch_size: int) -> Tensor:
        """(batch_size, width) from each process's slice. Gradients reach only the local slice."""
        if self.world_size == 1:
            return features
        gathered = features.new_zeros(batch_size, features.shape[1])
        gathered[self.batch_slice] = features.detach()
        distributed.all_reduce(gathered)
        # This adds zero. DDP averages the gradients, but those of the slices must be summed.
        gathered[self.batch_slice] += self.world_size * (features - features.detach())
        return gathered

    def wrap_module(self, module: nn.Module, may_skip_parameters: bool) -> nn.Module:
        """`module` with its gradients and batch-norm statistics taken over all processes."""
        if self.world_size == 1:
            return module
        convert_batch_norms(module)
        # The buffers are already equal, and some are large. torch 2.11 has the earlier name.
        parallel = nn.parallel.DistributedDataParallel
        is_renamed = "forward_sync_buffers" in inspect.signature(parallel).parameters
        options: dict[str, Any] = {
            "forward_sync_buffers" if is_renamed else "broadcast_buffers": False,
            "find_unused_parameters": may_skip_parameters,
        }
        return parallel(module, gradient_as_bucket_view=True, **options)


SINGLE_PROCESS = DistributedContext(torch.device("cpu"))


@contextmanager
def init_distributed(device_name: str = "auto") -> Iterator[DistributedContext]:
    """Join the process group of `torchrun`, if there is one, with one GPU for each process."""
    world_size = int(os.environ.get("WORLD_SIZE", 1))
    is_distributed = world_size > 1 and "MASTER_ADDR" in os.environ
    local_rank = int(os.environ.get("LOCAL_RANK", 0)) if is_distributed else None
    device = select_device(device_name, local_rank)
    if not is_distributed:
        yield DistributedContext(device)
        return
    backend = "nccl" if device.type == "cuda" else "gloo"
    with nullcontext() if distributed.is_initialized() else _open_process_group(backend):
        yield DistributedContext(device, distributed.get_rank(), world_size)


@contextmanager
def _open_process_group(backend: str) -> Iterator[None]:
    """A process group whose threads end with it, which requires that nothing else references it.

    A thread that frees its last tensor while Python exits aborts the process.
    """
    # DDP imports this module, whose default arguments would otherwise keep the group alive.
    import_module("torch.distributed.nn")
    distributed.init_process_group(backend, timeout=_PROCESS_GROUP_TIMEOUT)
    try:
        yield
    finally:
        gc.collect()  # DDP's wrapper references it too, and is in a cycle once compiled.
        distributed.destroy_process_group()
