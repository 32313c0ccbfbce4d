"""Runs a model over rows, in the fastest way that does not change its features."""

import math
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pas_store.layout import Rows
from pas_store.representation import Floats
from pas_store.utils.prefetch import map_with_prefetch
from pas_train.models.adapter import Model
from pas_train.models.backbone_spec import CUSTOM_PREFIX
from pas_train.models.encoder import Encoder
from pas_train.models.winograd import convert_convolutions, is_winograd_faster
from pas_train.runtime.device import disable_tf32, has_bf16_instructions, retain_freed_memory
from pas_train.sampling.batch_loader import InputReader, prefetch_batches

_PIXELS_PER_BATCH = {"cpu": 1 << 16, "cuda": 1 << 22}
_MIN_BATCH_SIZE = 8
_FEATURE_BATCH_SIZE = 2048

# Fewer rows do not recover the time to test bfloat16 or to convert the convolutions.
_MIN_ROWS_TO_OPTIMIZE = 64
# The limit for every image is 0.999. That of a sample is tighter, as it misses the worst ones.
_SAMPLE_SIZE, _MIN_SAMPLE_COSINE = 16, 0.9996


@dataclass(frozen=True)
class Inference:
    """A model on `device`, and the source of its inputs."""

    model: Model
    read_inputs: InputReader
    device: torch.device

    def select_bf16(self, rows: Rows, requested: bool | None) -> bool:
        """Whether bfloat16 is `requested`, or else faster, and matches float32 on a sample."""
        if requested is None:
            requested = len(rows) >= _MIN_ROWS_TO_OPTIMIZE and has_bf16_instructions(self.device)
        if not (requested and self.model.framing and len(rows)):
            return False
        sample = rows[:: math.ceil(len(rows) / _SAMPLE_SIZE)]
        exact, rounded = (torch.from_numpy(self.compute_features(sample, x)) for x in (False, True))
        return bool(torch.cosine_similarity(exact, rounded).min() >= _MIN_SAMPLE_COSINE)

    def compute_features(self, rows: Rows, bf16: bool = False) -> Floats:
        """The raw features of the un-augmented `rows`, all in memory."""
        return np.concatenate([features for _, features in self.generate_batches(rows, bf16)])

    def generate_batches(self, rows: Rows, bf16: bool) -> Generator[tuple[Rows, Floats]]:
        """Yield consecutive batches of `rows`, each with its raw features in float32."""
        model, device, batch_size = self.model.eval(), self.device, _FEATURE_BATCH_SIZE
        if framing := model.framing:
            batch_size = max(_MIN_BATCH_SIZE, _PIXELS_PER_BATCH[device.type] // framing.size**2)
        batches = [rows[start : start + batch_size] for start in range(0, len(rows), batch_size)]
        # A user's backbone may keep state between calls, so it is neither copied nor shared.
        is_custom = any(
            module.architecture["backbone"].startswith(CUSTOM_PREFIX)
            for module in model.modules()
            if isinstance(module, Encoder)
        )
        is_threaded = device.type == "cpu" and not is_custom
        if is_threaded and is_winograd_faster(device, bf16) and len(rows) >= _MIN_ROWS_TO_OPTIMIZE:
            model = convert_convolutions(model)

        def run_model(inputs: Tensor) -> Floats:
            with torch.inference_mode(), torch.autocast(device.type, torch.bfloat16, bf16):
                features: Floats = model(inputs).float().cpu().numpy().copy()
            return features

        def embed_batch(batch: Rows) -> Floats:
            return run_model(torch.from_numpy(self.read_inputs(batch)))

        if device.type == "cpu":
            retain_freed_memory()
        with (
            disable_tf32(),
            _start_workers(len(batches) if is_threaded else 1) as (executor, count),
        ):
            results = (
                map_with_prefetch(executor, embed_batch, batches, 2 * count)
                if is_threaded
                else map(run_model, prefetch_batches(self.read_inputs, batches, device))
            )
            yield from zip(batches, results, strict=True)


@contextmanager
def _start_workers(task_count: int) -> Iterator[tuple[ThreadPoolExecutor, int]]:
    """Divide torch's threads among workers, and yield their executor and their number.

    A batch for each core is faster than all cores on one batch, as no core waits for another.
    """
    thread_count = torch.get_num_threads()
    worker_count = max(1, min(thread_count, task_count))
    torch.set_num_threads(thread_count // worker_count)  # New threads inherit it.
    executor = ThreadPoolExecutor(worker_count)
    try:
        yield executor, worker_count
    finally:
        executor.shutdown(cancel_futures=True)
        torch.set_num_threads(thread_count)
