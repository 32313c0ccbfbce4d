"""The per-run and per-query scores of one task, from which all intervals are computed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pas_eval.kernels.sampling import Ints
from pas_eval.protocols.protocol import Doubles as Doubles
from pas_eval.protocols.protocol import Shots
from pas_store.layout import Rows

type Task = tuple[str, Shots]
"""A class set and a shot count."""


@dataclass(frozen=True)
class Scores:
    """Scores that are linear in the hits (except `attempts`), so paired scores subtract."""

    runs: Doubles
    """(runs, 3) per-class accuracy in [0, 1]: on all queries, then on each half of each class."""
    hits: Doubles
    """(queries,) the number of runs that classified each query correctly."""
    attempts: NDArray[np.int64]
    """(queries,) the number of runs that included each query."""
    halves: Doubles | None = None
    """Like `runs`, on random halves of the references. Set only if a class uses all of its own."""
    exact: float | None = None
    """The mean over every possible run, where it was computed. `hits` is then its expectation."""

    @property
    def mean(self) -> float:
        """The per-class accuracy, from 0 to 1. Rounded, so that a perfect score is exactly 1."""
        return round(float(self.runs[:, 0].mean()) if self.exact is None else self.exact, 13)

    @classmethod
    def from_mean(cls, parts: Sequence[Self]) -> Self:
        """Return the mean of scores on the same episodes."""
        return cls.from_weighted_sum(parts, [1 / len(parts)] * len(parts))

    @classmethod
    def from_weighted_sum(cls, parts: Sequence[Self], weights: Sequence[float]) -> Self:
        """Return a weighted sum of scores on the same episodes, such as a mean or difference."""
        run_count = max(len(part.runs) for part in parts)  # A single run broadcasts.
        attempts = max((part.attempts for part in parts), key=np.sum)
        terms = list(zip(weights, parts, strict=True))
        halves = [w * p.halves for w, p in terms if p.halves is not None]
        exact = [w * p.exact for w, p in terms if p.exact is not None]
        return cls(
            runs=np.sum([w * np.broadcast_to(p.runs, (run_count, 3)) for w, p in terms], 0),
            hits=np.sum([w * p.hits * (run_count // len(p.runs)) for w, p in terms], 0),
            attempts=attempts,
            halves=np.sum(halves, 0) if len(halves) == len(parts) else None,
            exact=sum(exact) if len(exact) == len(parts) else None,
        )


@dataclass
class ScoreAccumulator:
    """Accumulates the correct predictions for one class set and shot count."""

    runs: Doubles
    hits: Doubles
    attempts: NDArray[np.int64]
    confusion: list[tuple[Rows, Rows, Ints]] = field(default_factory=list)
    """Chunks of (true class, prediction, count)."""

    @classmethod
    def create_empty(cls, run_count: int, query_count: int, set_count: int = 1) -> Self:
        """Create an accumulator with all counts at 0, and 3 columns of `runs` per class set."""
        runs = np.zeros((run_count, 3 * set_count))
        return cls(runs, np.zeros(query_count), np.zeros(query_count, np.int64))

    def select_set(self, index: int, query_mask: NDArray[np.bool_]) -> Self:
        """Return the counts of the class set at `index`, which has the queries `query_mask`."""
        runs = self.runs[:, 3 * index : 3 * index + 3]
        return type(self)(runs, self.hits * query_mask, self.attempts * query_mask, self.confusion)

    def build_scores(self) -> Scores:
        """Return the accumulated counts as `Scores`."""
        return Scores(self.runs, self.hits, self.attempts)
