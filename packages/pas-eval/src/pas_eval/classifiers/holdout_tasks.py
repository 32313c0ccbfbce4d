"""Few-shot tasks on held-out base classes, for selecting a classifier's hyperparameters."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pas_eval.classifiers.algebra import compute_dot_products
from pas_eval.data.evaluation_data import Pool
from pas_eval.kernels.norms import normalize_rows
from pas_store.representation import Floats
from pas_store.taxonomy import UNKNOWN, Labels
from pas_store.utils.errors import PasError

_MIN_CLASSES, _MIN_ROWS = 4, 3
_MAX_CLASSES, _MAX_ROWS = 64, 40
_MAX_EPISODES = 16
_TEMPERATURES = (5, 10, 20, 40)


@dataclass(frozen=True)
class HoldoutTask:
    """Base classes that are treated as novel, and the pool without their labels."""

    pool: Pool
    references: Floats
    queries: Floats
    """Both are (classes, rows, width)."""
    parents: Labels

    @property
    def shot_counts(self) -> tuple[int, int]:
        """The shot counts 1 and 5, limited to the number of references."""
        return 1, min(5, self.references.shape[1])

    def apply_transform(self, transform: Callable[[Floats], Floats]) -> Self:
        """Return a copy with `transform` applied to the references and the queries."""
        return replace(self, references=transform(self.references), queries=transform(self.queries))

    def compute_means(self, shots: int) -> Floats:
        """Return the (episodes, classes, width) means of disjoint sets of `shots` references."""
        class_count, row_count, width = self.references.shape
        episode_count = min(_MAX_EPISODES, row_count // shots)
        grouped = self.references[:, : episode_count * shots].reshape(
            class_count, episode_count, shots, width
        )
        means: Floats = grouped.mean(2).swapaxes(0, 1)
        return means

    def compute_loss(self, prototypes: Floats) -> float:
        """Return the query cross-entropy at the best temperature. Accuracy often saturates here."""
        class_count, row_count, width = self.queries.shape
        cosines = compute_dot_products(
            normalize_rows(prototypes), self.queries.reshape(1, -1, width)
        )
        margins = (
            cosines
            - cosines[:, np.arange(class_count).repeat(row_count), range(class_count * row_count)][
                :, None
            ]
        )
        return min(float(np.log(np.exp(t * margins).sum(1)).mean()) for t in _TEMPERATURES)


def build_holdout_tasks(pool: Pool, classifier_name: str) -> list[HoldoutTask]:
    """Build two tasks, each on half of the base classes of the shuffled `pool`.

    Siblings are held out together; otherwise a known parent would identify the class. If the pool
    has coarse rows, every second held-out class leaves its unused rows in it, like a novel-seen
    class.
    """
    base = np.flatnonzero(pool.classes != UNKNOWN)
    classes, first_rows, sizes = np.unique(
        pool.classes[base], return_index=True, return_counts=True
    )
    is_usable = sizes >= max(_MIN_ROWS, np.median(sizes) / 2 if len(sizes) else 0)
    if is_usable.sum() < _MIN_CLASSES:
        is_usable = sizes >= _MIN_ROWS
    if is_usable.sum() < _MIN_CLASSES:
        raise PasError(
            f"--classifier {classifier_name} estimates its settings on base classes, and requires "
            f"{_MIN_CLASSES} with at least {_MIN_ROWS} images each, but the data has "
            f"{is_usable.sum()}. Use --classifier prototype."
        )
    parents = pool.parents[base[first_rows]]
    rows_per_split = min(_MAX_ROWS, int(sizes[is_usable].min()) // 3)
    sorted_classes = np.flatnonzero(is_usable)[np.argsort(parents[is_usable], kind="stable")]
    tasks = []
    for half in np.array_split(sorted_classes, 2):
        held_out = half[:_MAX_CLASSES]
        rows = np.array(
            [np.flatnonzero(pool.classes == c)[: 2 * rows_per_split] for c in classes[held_out]]
        )
        keep_mask = ~np.isin(
            pool.classes, classes[held_out[:: 2 if len(base) < len(pool.classes) else 1]]
        )
        keep_mask[rows] = False
        relabelled = replace(
            pool, classes=np.where(np.isin(pool.classes, classes[held_out]), UNKNOWN, pool.classes)
        )
        references, queries = np.split(pool.features[rows], 2, 1)
        tasks.append(
            HoldoutTask(relabelled.take(keep_mask), references, queries, parents[held_out])
        )
    return tasks
