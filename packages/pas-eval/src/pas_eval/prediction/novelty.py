"""Reduces the confidence for a query that is far from all references."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pas_eval.kernels.norms import normalize_rows
from pas_store.representation import Floats
from pas_store.taxonomy import Labels

_DEVIATIONS_BELOW_MEAN = 2
_MIN_DEVIATION = 0.05
_MIN_FACTOR = 1e-3  # Above 0, so that the prediction still has the highest probability.


@dataclass(frozen=True)
class NoveltyDetector:
    """Compares a query's cosine to its prototype with the cosines between references."""

    prototypes: Floats
    min_cosine: float
    deviation: float

    @classmethod
    def fit(cls, references: Floats, labels: Labels) -> Self:
        """Fit to `references` that are sorted by class and contain no copies.

        If no class has two references, pairs of different classes are used, which lowers
        `min_cosine`.
        """
        rows = normalize_rows(references)
        prototypes = normalize_rows(
            np.add.reduceat(rows, np.searchsorted(labels, range(labels[-1] + 1)))
        )
        order = np.argsort(labels + np.random.default_rng(0).random(len(labels)))
        cosines = np.vecdot(rows[order[1:]], rows[order[:-1]])
        if (is_same_class := labels[1:] == labels[:-1]).any():
            cosines = cosines[is_same_class]
        if not len(cosines):
            return cls(prototypes, -1, _MIN_DEVIATION)
        deviation = max(float(cosines.std()), _MIN_DEVIATION)
        return cls(
            prototypes, float(cosines.mean()) - _DEVIATIONS_BELOW_MEAN * deviation, deviation
        )

    def compute_factors(
        self, queries: Floats, predictions: NDArray[np.int64]
    ) -> NDArray[np.float64]:
        """Return each query's confidence factor: 1, decaying to near 0 below `min_cosine`."""
        cosines = np.vecdot(normalize_rows(queries), self.prototypes[predictions]).astype(
            np.float64
        )
        return compute_novelty_factors(cosines, self.min_cosine, self.deviation)


def compute_novelty_factors(
    cosines: NDArray[np.floating], min_cosine: float, deviation: float = _MIN_DEVIATION
) -> NDArray[np.float64]:
    """Return 1 for a cosine above `min_cosine`, and a factor that decays to near 0 below it."""
    shortfall = np.maximum(min_cosine - cosines, 0) / deviation
    factors: NDArray[np.float64] = np.maximum(np.exp(-(shortfall**2)), _MIN_FACTOR)
    return factors
