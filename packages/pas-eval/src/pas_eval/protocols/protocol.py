"""The base class and the helpers of the all-way and n-way protocols."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from pas_eval.data.classes import Classes
from pas_eval.kernels.sampling import Ints, derive_key, draw_without_replacement
from pas_eval.kernels.sums import PADDING
from pas_store.layout import Rows
from pas_store.utils.errors import PasError, check_range
from pas_store.utils.parsing import parse_integers

type Shots = int | Literal["all"]

type ShotCounts = Shots | str | Sequence[Shots] | None
"""One or more shot counts, also as the text of --shots, or `None` for the default."""

type Doubles = NDArray[np.float64]

MAX_RUNS = 1_000_000
MAX_SHOTS = 100_000

_log = logging.getLogger("pas_eval")


@dataclass(frozen=True)
class QueryBatch:
    """The queries of several episodes. If `is_shared`, one set of queries applies to all."""

    episodes: Rows
    """Indices into the requested runs."""
    rows: Ints
    """(episodes, queries) query indices, sorted by class."""
    counts: Ints
    """(episodes, classes) query counts."""
    is_shared: bool = False


@dataclass(frozen=True)
class Protocol(ABC):
    """An episode sampler whose draws depend only on the seed, the run index and the class.

    Every representation and classifier is therefore scored on the same episodes, and a run's 1-shot
    reference is the first of its 5-shot references.
    """

    name: ClassVar[str]

    classes: Classes
    shots: tuple[Shots, ...]
    runs: int
    seed: int
    one_pool: bool = field(default=False, kw_only=True)
    """Whether references and queries are drawn from the same rows."""

    def __post_init__(self) -> None:
        check_range("runs", self.runs, 1, MAX_RUNS)
        check_range("seed", self.seed, 0, 2**32 - 1)

    @property
    def fixed_classes(self) -> frozenset[int]:
        """The classes that have all their references in every run, at any shot count."""
        return frozenset()

    def get_competitors(self, class_set: str) -> tuple[int, ...]:
        """Return the classes that may be predicted for the queries of `class_set`."""
        return self.classes.sets[class_set]

    def compute_chance(self, class_set: str) -> float:
        """Return the accuracy of random guessing on `class_set`, in percent."""
        return 100 / len(self.get_competitors(class_set))

    def get_component_sets(self, class_set: str) -> tuple[str, ...]:
        """Return the class sets from whose accuracies the score of `class_set` is computed."""
        return (class_set,)

    def list_sampled_classes(self, class_set: str) -> list[int]:
        """List the competitors of `class_set` whose references are drawn in each run."""
        fixed_classes = self.fixed_classes
        return [c for c in self.get_competitors(class_set) if c not in fixed_classes]

    @abstractmethod
    def iter_class_runs(self, class_set: str) -> Iterator[tuple[int, Ints]]:
        """Yield each sampled class with the runs that include it, in bounded chunks."""

    @abstractmethod
    def draw_tasks(self, class_set: str, runs: Ints) -> Ints:
        """Draw (runs, classes) class indices, ascending so that the lowest index breaks a tie."""

    @abstractmethod
    def iter_query_batches(self, runs: Ints, tasks: Ints) -> Iterator[QueryBatch]:
        """Yield the queries of `runs`, in batches of episodes with equal query counts."""

    def compute_weights(self, counts: Ints) -> Doubles:
        """Return `compute_half_weights` divided by the number of classes that have queries."""
        weights: Doubles = (
            compute_half_weights(counts) / (counts > 0).sum(-1)[..., None, None, None]
        )
        return weights

    def is_all_shot(self, shots: Shots) -> bool:
        """Return whether `shots` selects all references, so that every run is the same task."""
        return False

    def draw_references(self, c: int, runs: Ints, shots: Shots) -> Ints:
        """Draw (runs, shots) reference indices of class `c`."""
        rows = self.classes.get_reference_rows(c)
        if shots == "all":
            return np.tile(rows, (len(runs), 1))
        return draw_without_replacement(derive_key(self.seed, "references", c), runs, rows, shots)


def split_run_indices(run_count: int, max_chunk_size: int) -> Iterator[Ints]:
    """Split `range(run_count)` evenly into chunks of at most `max_chunk_size`."""
    yield from np.array_split(
        np.arange(run_count, dtype=np.int32), -(-run_count // max(max_chunk_size, 1))
    )


def iter_class_positions(tasks: Ints) -> Iterator[tuple[int, Rows, Rows]]:
    """Yield each class in (runs, ways) `tasks`, with the rows and columns where it occurs."""
    indices = np.argsort(tasks, axis=None, kind="stable")
    classes, starts = np.unique(tasks.ravel()[indices], return_index=True)
    for c, positions in zip(classes.tolist(), np.split(indices, starts[1:]), strict=True):
        yield c, *np.divmod(positions, tasks.shape[1])


def scatter_class_rows(shape: tuple[int, ...], parts: Iterable[tuple[Rows, Rows, Ints]]) -> Ints:
    """Build a padded (runs, ways, k) array from each class's positions and (runs, k) rows."""
    parts = list(parts)
    padded = np.full((*shape, max(part.shape[1] for *_, part in parts)), PADDING, np.int32)
    for episodes, positions, part in parts:
        padded[episodes, positions, : part.shape[1]] = part
    return padded


def compute_half_weights(queries: NDArray[np.integer]) -> Doubles:
    """Return the (..., 2, 3) weight of a hit in each half of a class in the 3 accuracies.

    `queries` has the query count of each class. The first half is the larger. A single query counts
    in both halves, and a class without queries has weight 0.
    """
    first, second = (queries + 1) // 2, queries // 2
    weights = np.zeros((*queries.shape, 2, 3))
    weights[..., 0] = (1 / np.maximum(queries, 1))[..., None]
    weights[..., 0, 1] = 1 / np.maximum(first, 1)
    weights[..., 1, 2] = 1 / np.maximum(second, 1)
    weights[queries == 1, 0, 2] = 1
    weights[queries == 0] = 0
    return weights


def resolve_shots(
    requested: ShotCounts,
    default: Sequence[Shots],
    reference_counts: dict[str, int],
    suffix: str = "",
) -> tuple[Shots, ...]:
    """Validate the `requested` shots, or limit `default` to the minimum of `reference_counts`."""
    smallest_class = min(reference_counts, key=reference_counts.__getitem__)
    max_shots = max(reference_counts[smallest_class], 0)
    description = (
        f"Class {smallest_class!r} has {max_shots} reference{'s' * (max_shots != 1)}{suffix}"
    )
    if max_shots == 0:
        raise PasError(f"{description}. Add references, or remove the class.")
    if requested is None:
        requested = [k if k == "all" else min(k, max_shots) for k in default]
        if requested != list(default):
            _log.warning(f"{description}, so the default --shots are limited to {max_shots}.")
    shots = parse_integers("--shots", requested, "all")
    if not shots:
        raise PasError("--shots is empty. Pass at least one shot count.")
    for k in shots:
        if k != "all" and not (isinstance(k, int | np.integer) and k >= 1):
            raise PasError(f"--shots must be positive integers or 'all', not {k!r}.")
        if k != "all":
            check_range("shots", k, 1, MAX_SHOTS)
        if k != "all" and k > max_shots:
            raise PasError(
                f"{description}, too few for {k} shots. Set --shots to at most {max_shots}."
            )
    return tuple(dict.fromkeys(k if k == "all" else int(k) for k in shots))
