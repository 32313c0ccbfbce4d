"""The generalized few-shot protocol: base and novel classes in one task, scored separately."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from pas_eval.data.base_classes import BASE, HARMONIC, NOVEL
from pas_eval.data.classes import Classes
from pas_eval.kernels.sampling import Ints
from pas_eval.protocols.all_way import AllWay
from pas_eval.protocols.protocol import Shots


@dataclass(frozen=True)
class AllWayWithBase(AllWay):
    """All classes compete for every query. A base class has all its references in every run."""

    name: ClassVar[str] = "all-way-with-base"

    holdout_fraction: float | None = None
    """The fraction of the base rows that are queries, or `None` if the query split has those."""

    @classmethod
    def select_sets(cls, classes: Classes) -> dict[str, tuple[int, ...]]:
        return classes.sets

    @property
    def scored_sets(self) -> dict[str, tuple[int, ...]]:
        return {name: self.classes.sets[name] for name in (BASE, NOVEL)}

    @cached_property
    def fixed_classes(self) -> frozenset[int]:
        return frozenset(self.classes.sets[BASE])

    def get_competitors(self, class_set: str) -> tuple[int, ...]:
        return self.classes.sets[HARMONIC]

    def get_component_sets(self, class_set: str) -> tuple[str, ...]:
        return (BASE, NOVEL) if class_set == HARMONIC else (class_set,)

    def draw_references(self, c: int, runs: Ints, shots: Shots) -> Ints:
        return super().draw_references(c, runs, "all" if c in self.fixed_classes else shots)

    def draw_half_base_references(self, c: int, runs: Ints, shots: Shots) -> Ints:
        """Draw half of a base class's references, and a novel class's references of run 0."""
        if c in self.fixed_classes:
            return self.draw_half_references(c, runs)
        return self.draw_references(c, runs * 0, shots)
