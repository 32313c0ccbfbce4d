"""Classifiers that are fitted to a batch of episodes.

Queries have shape (episodes, queries, width), or one episode that broadcasts.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from pas_eval.classifiers.algebra import compute_dot_products
from pas_eval.kernels.nearest_prototype import compute_argmax
from pas_eval.kernels.neighbours import Ranking, rank_nearest, select_top_scores
from pas_eval.kernels.norms import compute_squared_norms
from pas_eval.kernels.sampling import Ints
from pas_store.representation import Floats

_QUERIES_PER_BLOCK = 1024


class FittedClassifier(ABC):
    """Evaluation calls `predict_classes`, and prediction calls `rank_classes`."""

    @abstractmethod
    def predict_classes(self, queries: Floats) -> Ints:
        """Return (episodes, queries) class indices."""

    @abstractmethod
    def rank_classes(self, queries: Floats, count: int) -> Ranking:
        """Return the top `count` classes for the (queries, width) `queries` of one episode."""


@dataclass(frozen=True)
class FunctionClassifier(FittedClassifier):
    """Wraps a function from queries to (episodes, classes, queries) scores of magnitude about 1."""

    compute_scores: Callable[[Floats], Floats]

    def predict_classes(self, queries: Floats) -> Ints:
        return compute_argmax(self.compute_scores(queries))

    def rank_classes(self, queries: Floats, count: int) -> Ranking:
        return select_top_scores(self.compute_scores(queries[None])[0].T, count)


@dataclass(frozen=True)
class LinearClassifier(FittedClassifier):
    """Scores are `weights` (episodes, classes, width) · query + `bias` (episodes, classes, 1)."""

    weights: Floats
    bias: Floats | None = None

    @classmethod
    def from_euclidean_prototypes(cls, prototypes: Floats) -> Self:
        """Score by −‖q − p‖² / 2, which is q · p − ‖p‖² / 2 up to a per-query constant."""
        return cls(prototypes, compute_squared_norms(prototypes) / np.float32(-2))

    def predict_classes(self, queries: Floats) -> Ints:
        starts = range(0, queries.shape[1], _QUERIES_PER_BLOCK)
        blocks = (queries[:, start : start + _QUERIES_PER_BLOCK] for start in starts)
        return np.concatenate([compute_argmax(self.compute_scores(block)) for block in blocks], 1)

    def compute_scores(self, queries: Floats) -> Floats:
        """Return (episodes, classes, queries) scores."""
        scores = compute_dot_products(self.weights, queries)
        if self.bias is not None:
            scores += self.bias
        return scores

    def rank_classes(self, queries: Floats, count: int) -> Ranking:
        if self.bias is not None:
            queries = np.pad(queries, ((0, 0), (0, 1)), constant_values=1)
        return rank_nearest(queries, self._search_rows, count)

    @cached_property
    def _search_rows(self) -> Floats:
        return self.weights[0] if self.bias is None else np.hstack([self.weights[0], self.bias[0]])
