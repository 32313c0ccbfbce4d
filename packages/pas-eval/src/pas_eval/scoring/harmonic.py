"""Combines the scores of base and novel queries into those of their harmonic mean."""

import numpy as np

from pas_eval.data.base_classes import BASE, NOVEL
from pas_eval.data.classes import Classes
from pas_eval.scoring.scores import Scores


def compute_harmonic_mean(base: float, novel: float) -> float:
    """Return the harmonic mean of two accuracies, which is 0 if either is."""
    return 2 * base * novel / (base + novel) if base + novel else 0.0


def _compute_gradient(base: float, novel: float) -> tuple[float, float]:
    """Return the gradient of the harmonic mean, whose product with (base, novel) is that mean."""
    if base + novel == 0:
        return 0.5, 0.5
    return 2 * (novel / (base + novel)) ** 2, 2 * (base / (base + novel)) ** 2


def compute_harmonic_scores(classes: Classes, base: Scores, novel: Scores) -> Scores:
    """Linearize the harmonic mean of `base.mean` and `novel.mean` around those values.

    The mean of the result is exact, and its intervals are those of the delta method. Each query's
    hits are weighted, so that their per-class accuracy over all classes is the harmonic mean too.
    """
    weights = _compute_gradient(base.mean, novel.mean)
    combined = Scores.from_weighted_sum([base, novel], weights)
    class_counts = [
        np.count_nonzero([classes.queries[c] for c in classes.sets[name]]) for name in (BASE, NOVEL)
    ]
    base_scale, novel_scale = np.multiply(weights, sum(class_counts)) / class_counts
    hits = base_scale * base.hits + novel_scale * novel.hits
    return Scores(combined.runs, hits, base.attempts + novel.attempts, combined.halves)
