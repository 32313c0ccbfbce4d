"""The all-way protocol: all classes of a set in one task, scored on all their queries."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from pas_eval.data.classes import Classes
from pas_eval.kernels.sampling import Ints, derive_key, draw_without_replacement
from pas_eval.protocols.protocol import (
    Protocol,
    QueryBatch,
    ShotCounts,
    Shots,
    resolve_shots,
    split_run_indices,
)
from pas_store.utils.errors import PasError


@dataclass(frozen=True)
class AllWay(Protocol):
    """A class has the same references in each set that it belongs to."""

    name: ClassVar[str] = "all-way"

    @classmethod
    def create(cls, classes: Classes, shots: ShotCounts, runs: int, seed: int) -> Self:
        """Create the protocol, or raise `PasError` if `classes` cannot support it."""
        if not (sets := cls.select_sets(classes)):
            raise PasError(
                "All-way accuracy requires a class set of at least 2 classes. Add classes."
            )
        classes = replace(classes, sets=sets)
        for name, members in classes.sets.items():
            if not any(classes.queries[c] for c in members):
                raise PasError(
                    f"No class in class set {name!r} has a labelled query. Add labelled queries."
                )
        protocol = cls(classes, (), runs, seed)
        scored_classes = sorted({c for members in classes.sets.values() for c in members})
        reference_counts = {
            classes.names[c]: classes.references[c]
            for c in scored_classes
            if c not in protocol.fixed_classes or not classes.references[c]
        }
        return replace(protocol, shots=resolve_shots(shots, (1, 5, "all"), reference_counts))

    @classmethod
    def select_sets(cls, classes: Classes) -> dict[str, tuple[int, ...]]:
        """Return the class sets to report. Among one class alone, every prediction is correct."""
        return {name: members for name, members in classes.sets.items() if len(members) > 1}

    @property
    def scored_sets(self) -> dict[str, tuple[int, ...]]:
        """The class sets whose correct predictions are counted."""
        return self.classes.sets

    def iter_class_runs(self, class_set: str) -> Iterator[tuple[int, Ints]]:
        for runs in split_run_indices(self.runs, 8192):
            yield from ((c, runs) for c in self.list_sampled_classes(class_set))

    def draw_tasks(self, class_set: str, runs: Ints) -> Ints:
        return np.tile(np.array(self.get_competitors(class_set), np.int32), (len(runs), 1))

    def iter_query_batches(self, runs: Ints, tasks: Ints) -> Iterator[QueryBatch]:
        rows = np.concatenate([self.classes.get_query_rows(c) for c in tasks[0]])
        counts = np.array(self.classes.queries, np.int32)[tasks[:1]]
        yield QueryBatch(np.arange(len(runs)), rows[None], counts, is_shared=True)

    def is_all_shot(self, shots: Shots) -> bool:
        return (
            shots == "all"
            or shots >= np.delete(self.classes.references, [*self.fixed_classes]).max()
        )

    def draw_half_references(self, c: int, runs: Ints) -> Ints:
        """Draw half of the references of class `c` for each run, rounded up.

        The draw ignores `seed`, like the all-shot score, so `seed` does not change that score's
        interval.
        """
        rows = self.classes.get_reference_rows(c)
        return draw_without_replacement(
            derive_key(0, "halves", c), runs, rows, (len(rows) + 1) // 2
        )
