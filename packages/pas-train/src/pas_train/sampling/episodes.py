"""A sampler whose batches are episodes."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from pas_store.utils.errors import PasError
from pas_train.config.recipe import Episodic
from pas_train.sampling.samplers import BatchSampler
from pas_train.sampling.training_set import TrainingLabels


@dataclass(frozen=True, kw_only=True)
class EpisodeSampler(BatchSampler):
    """A batch has the references of all its episodes, class by class, and then their queries."""

    rows_by_class: tuple[Tensor, ...]
    ways: int
    schedule: Episodic

    @classmethod
    def from_labels(cls, labels: TrainingLabels, schedule: Episodic) -> Self:
        """Uses the classes that have at least 2 images, and fewer ways if those are too few."""
        rows = labels.fine_rows
        fine = labels.fine[rows]
        groups = rows[fine.argsort(stable=True)].split(fine.bincount().tolist())
        if len(usable := tuple(group for group in groups if len(group) > 1)) < 2:
            raise PasError(
                "An episode requires at least 2 classes of at least 2 finely labelled images, but "
                f"the data has {len(usable)}."
            )
        ways = min(schedule.ways, len(usable))
        batch_size = schedule.episodes * ways * (schedule.shots + schedule.queries)
        return cls(rows, batch_size, rows_by_class=usable, ways=ways, schedule=schedule)

    @property
    def batch_size(self) -> int:
        return self.max_batch_size

    @property
    def steps_per_pass(self) -> int:
        return self.schedule.steps

    @property
    def part_sizes(self) -> list[int]:
        """The number of references, and of queries, in a batch."""
        schedule = self.schedule
        return [schedule.episodes * self.ways * k for k in (schedule.shots, schedule.queries)]

    def split_features(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """A batch's references and queries, each as (episodes, ways, rows, width)."""
        shape = self.schedule.episodes, self.ways, -1, features.shape[1]
        references, queries = features.split(self.part_sizes)
        return references.reshape(shape), queries.reshape(shape)

    def draw_rows(
        self, step_count: int, seed: int, epoch: int, generator: torch.Generator
    ) -> Tensor:
        shots, queries = self.schedule.shots, self.schedule.queries
        shape = step_count * self.schedule.episodes, len(self.rows_by_class)
        tasks = torch.rand(shape, generator=generator).topk(self.ways).indices
        rows = torch.empty(*tasks.shape, shots + queries, dtype=torch.long)
        for label in tasks.unique().tolist():
            sampler, mask = BatchSampler(self.rows_by_class[label], shots + queries), tasks == label
            drawn = sampler.draw_rows(int(mask.sum()), seed, epoch, generator)
            # A small class repeats its images, but no image is both a reference and a query.
            reference_count = max(1, sampler.batch_size * shots // (shots + queries))
            columns = (
                torch.arange(shots) % reference_count,
                reference_count + torch.arange(queries) % (sampler.batch_size - reference_count),
            )
            rows[mask] = drawn[:, torch.cat(columns)]
        parts = rows.split([shots, queries], 2)
        return torch.cat([part.reshape(step_count, -1) for part in parts], 1)
