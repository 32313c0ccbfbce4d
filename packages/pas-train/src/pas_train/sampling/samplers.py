"""The rows of an epoch's batches, drawn in advance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pas_train.data.transforms import Augmentation


@dataclass(frozen=True)
class BatchSampler:
    """Draws one part of every batch. An epoch is one pass over the first sampler's rows.

    Attributes:
        rows: The indices of the training rows that it draws from.
        max_batch_size: Its rows in each batch, if it has that many.
        min_passes_per_epoch: If above 0, an epoch also lasts until it has made this fraction of a
            pass over `rows`. A pass then continues into the next epoch, and drops no row.
    """

    rows: Tensor
    max_batch_size: int
    min_passes_per_epoch: float = 0

    @property
    def batch_size(self) -> int:
        """Its rows in each batch."""
        return min(self.max_batch_size, len(self.rows))

    @property
    def steps_per_pass(self) -> int:
        """Batches in one pass. A last, partial batch is dropped."""
        return len(self.rows) // self.batch_size

    def draw_rows(
        self, step_count: int, seed: int, epoch: int, generator: torch.Generator
    ) -> Tensor:
        """The (step_count, batch_size) rows of one epoch.

        Args:
            step_count: The number of batches.
            seed: The run's seed, for passes that continue across epochs.
            epoch: Counted from 0.
            generator: This epoch's generator.
        """
        row_count, sample_count = len(self.rows), step_count * self.batch_size
        if self.min_passes_per_epoch:
            first_pass, offset = divmod(epoch * sample_count, row_count)
            numbers = range(first_pass, first_pass + math.ceil((offset + sample_count) / row_count))
            generators, pass_length = [create_generator(seed, n, 1) for n in numbers], row_count
        else:
            offset, pass_length = 0, self.steps_per_pass * self.batch_size
            generators = [generator] * math.ceil(sample_count / pass_length)
        passes = [torch.randperm(row_count, generator=g)[:pass_length] for g in generators]
        indices = torch.cat(passes)[offset : offset + sample_count]
        return self.rows[indices].view(step_count, self.batch_size)


def count_steps_per_epoch(samplers: Sequence[BatchSampler]) -> int:
    """The number of batches in an epoch."""
    min_counts = (math.ceil(s.min_passes_per_epoch * len(s.rows) / s.batch_size) for s in samplers)
    return max(samplers[0].steps_per_pass, *min_counts)


def create_generator(*key: int) -> torch.Generator:
    """An independent generator for each sequence of integers."""
    return torch.Generator().manual_seed(int(np.random.SeedSequence(key).generate_state(1)[0]))


def draw_epoch(
    samplers: Sequence[BatchSampler], augmentation: Augmentation, seed: int, epoch: int
) -> tuple[Tensor, Tensor]:
    """(steps, batch) rows, concatenated over the `samplers`, and their augmentation parameters.

    They depend only on `seed` and `epoch`. So a resumed run needs no random state, and every
    process of a distributed run draws the same.
    """
    generator, step_count = create_generator(seed, epoch), count_steps_per_epoch(samplers)
    rows = torch.cat([s.draw_rows(step_count, seed, epoch, generator) for s in samplers], 1)
    return rows, augmentation.draw(rows.shape, generator)
