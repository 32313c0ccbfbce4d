"""Confidence intervals, in percent. docs/intervals.md defines each one.

The mean over runs is a U-statistic of the images, and its variance has three components:

- query sampling, estimated from the variation of hit rates within a class;
- reference sampling, estimated from the covariance of runs that share references;
- run sampling, estimated from the variation between runs.

Query-reference interactions would count in all three, so they are assigned to the first. The other
two multiply a run's score on one half of the queries by a score on the other half instead of
squaring it, so that query-specific noise has zero expectation.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from pas_eval.protocols.n_way import NWay
from pas_eval.protocols.protocol import Protocol
from pas_eval.scoring.harmonic import compute_harmonic_mean
from pas_eval.scoring.scores import Doubles, Scores, Task
from pas_store.layout import MIN_QUERY_COUNT, Rows

_Z = 1.96


def compute_run_interval(scores: Scores, is_all_shot: bool) -> float | None:
    """Return the half-width of the paper's interval, which covers only the draw of the runs."""
    if scores.exact is not None or (len(scores.runs) == 1 and is_all_shot):
        return 0.0
    if len(scores.runs) == 1:
        return None
    return 100 * _Z * float(scores.runs[:, 0].std(ddof=1)) / math.sqrt(len(scores.runs))


@dataclass(frozen=True)
class Uncertainty:
    """The variance components of a score or a difference, on a scale of 0 to 1."""

    variance: float
    """The variance due to the images and the runs."""
    query_count: int
    degrees_of_freedom: int
    is_discrete: bool
    """Whether each query's hit rate is 0 or 1, rather than an average over runs."""
    seed_terms: Sequence[tuple[float, int]] = ()
    """Each variance that comes from training seeds, with its degrees of freedom."""

    def compute_interval(self) -> float:
        """Return the 95% half-width in percent, with Welch's degrees of freedom for seeds."""
        total = self.variance + sum(term for term, _ in self.seed_terms)
        degrees_of_freedom: float = self.degrees_of_freedom
        if welch_denominator := sum(term**2 / count for term, count in self.seed_terms):
            degrees_of_freedom = min(degrees_of_freedom, total**2 / welch_denominator)
        # If all queries agree, the sample variance is 0. The floor is Wilson's interval for that.
        floor = _Z**2 / (self.query_count + _Z**2) * self.is_discrete
        return 100 * max(_compute_t_quantile(0.05, degrees_of_freedom) * math.sqrt(total), floor)

    def compute_margin(self, test_count: int) -> float:
        """Return the threshold that limits false verdicts to 5% over `test_count` tests.

        This is Bonferroni's correction. Each term has its own t quantile (Banerjee 1961), since
        Welch's approximation is too small with two or three seeds.
        """
        alpha = 0.05 / test_count
        terms = [(self.variance, self.degrees_of_freedom), *self.seed_terms]
        squared = sum(term * _compute_t_quantile(alpha, count) ** 2 for term, count in terms)
        if not self.is_discrete:
            return 100 * math.sqrt(squared)
        # 1 / query_count is the continuity correction. The floor is the sign test's minimum.
        floor = math.log2(2 / alpha) / self.query_count
        return 100 * max(math.sqrt(squared) + 1 / self.query_count, floor)


def estimate_uncertainty(
    protocol: Protocol, task: Task, scores: Scores, seed_terms: Sequence[tuple[float, int]] = ()
) -> Uncertainty | None:
    """Estimate the variance of `scores`, or return `None` with too few images or runs."""
    classes, variance = protocol.classes, _estimate_variance(protocol, task, scores)
    smallest_set = min(protocol.get_component_sets(task[0]), key=classes.count_queries)
    if variance is None or (query_count := classes.count_queries(smallest_set)) < MIN_QUERY_COUNT:
        return None
    class_count = sum(classes.queries[c] > 0 for c in classes.sets[smallest_set])
    if query_count == class_count:
        return None
    rates = scores.hits[scores.attempts > 0] / scores.attempts[scores.attempts > 0]
    is_discrete = protocol.is_all_shot(task[1]) or bool((abs(rates - rates.round()) < 0.05).all())
    return Uncertainty(variance, query_count, query_count - class_count, is_discrete, seed_terms)


def compute_score_interval(
    protocol: Protocol, task: Task, seed_scores: Sequence[Mapping[Task, Scores]], is_requested: bool
) -> dict[str, Any]:
    """Return the fields `ci95_images`, `ci95_images_low` and `ci95_images_high` of a `Result`.

    `seed_scores` has the scores of each training seed. The interval is that of their mean.

    If a symmetric interval would exceed [0, 100], the bounds are Wilson's, at the number of
    independent queries that would give this variance. If that applies to a component of a harmonic
    mean, its linearization fails, and its bounds are the harmonic means of the components' bounds.
    """
    if len(components := protocol.get_component_sets(task[0])) > 1:
        base, novel = (
            compute_score_interval(protocol, (name, task[1]), seed_scores, is_requested)
            for name in components
        )
        if base["ci95_images"] is None or novel["ci95_images"] is None:
            keys = [key for key in base if key in novel and key != "ci95_images"]
            bounds = {key: compute_harmonic_mean(base[key], novel[key]) for key in keys}
            return {"ci95_images": None} | bounds
    parts = [scores_by_task[task] for scores_by_task in seed_scores]
    scores = Scores.from_mean(parts)
    seed_terms = estimate_seed_terms([np.array([part.mean for part in parts])])
    uncertainty = estimate_uncertainty(protocol, task, scores, seed_terms) if is_requested else None
    if uncertainty is None:
        return {"ci95_images": None}
    mean, half_width = min(max(scores.mean, 0), 1), uncertainty.compute_interval()
    if half_width <= 100 * min(mean, 1 - mean):
        low, high = 100 * mean - half_width, 100 * mean + half_width
        return {"ci95_images": half_width, "ci95_images_low": low, "ci95_images_high": high}
    bernoulli_variance = mean * (1 - mean)
    variance = uncertainty.variance + sum(
        term * (_compute_t_quantile(0.05, count) / _Z) ** 2 for term, count in seed_terms
    )
    # A perfect score has no Bernoulli variance, so that of a single error is the minimum.
    step = 1 / uncertainty.query_count
    weight = _Z**2 * max(step, variance / max(bernoulli_variance, step * (1 - step)))
    centre, radius = mean + weight / 2, math.sqrt(weight * bernoulli_variance + weight**2 / 4)
    low, high = (round(100 * (centre + r) / (1 + weight), 10) + 0 for r in (-radius, radius))
    return {"ci95_images": None, "ci95_images_low": low, "ci95_images_high": high}


def estimate_seed_terms(sides: list[Doubles]) -> list[tuple[float, int]]:
    """Return the variance of each side's mean over seeds, with its degrees of freedom.

    The seed variance of a side with one seed cannot be estimated, so the other side's is used.
    """
    single_count = sum(len(means) == 1 for means in sides)
    return [
        (float(means.var(ddof=1)) * (1 / len(means) + single_count), len(means) - 1)
        for means in sides
        if len(means) > 1
    ]


def _compute_t_quantile(alpha: float, degrees_of_freedom: float) -> float:
    """Return Student's two-sided quantile. Fisher's expansion usually avoids importing SciPy."""
    if degrees_of_freedom >= 100:
        z = NormalDist().inv_cdf(1 - alpha / 2)
        return z + (z**3 + z) / (4 * degrees_of_freedom)
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, 1 - alpha / 2))


def _estimate_variance(protocol: Protocol, task: Task, scores: Scores) -> float | None:
    classes, run_count = protocol.classes, len(scores.runs)
    members = np.array(classes.sets[task[0]])
    queries, reference_counts = np.array(classes.queries)[members], np.array(classes.references)
    references = reference_counts[protocol.list_sampled_classes(task[0])]
    if queries.max() < 2:
        return None
    influence = _compute_query_influence(protocol, members, scores)
    run_variance = _estimate_run_variance(scores.runs)

    if protocol.is_all_shot(task[1]):
        if scores.halves is None or references.max() < 2:
            return None
        reference_variance = _estimate_half_variance(
            scores.halves, run_variance, reference_counts[list(protocol.get_competitors(task[0]))]
        )
    else:
        fractions = int(task[1]) / references
        if run_count < 2 or fractions.min() == 1:
            return None
        effects, reference_variance = _estimate_reference_effects(protocol, task, scores)
        # Hoeffding's bound limits the estimate when there are few runs.
        fraction = fractions[fractions < 1].max()
        reference_variance = min(
            max(reference_variance, 0), run_variance * fraction / (1 - fraction)
        )
        if scores.halves is not None:
            reference_variance += _estimate_half_variance(
                scores.halves, 0, reference_counts[list(protocol.fixed_classes)]
            )
        if protocol.one_pool:
            # An image is then a reference in some runs and a query in others, but never both.
            sizes = np.repeat(classes.references, classes.references)
            influence *= sizes / np.maximum(sizes - int(task[1]), 1)
            reference_variance += float(2 * influence @ effects)
    # The variance of a class with one query cannot be estimated, so impute the others' mean.
    query_variance = (
        influence @ influence * np.count_nonzero(queries) / np.count_nonzero(queries > 1)
    )
    if scores.exact is not None:
        return float(query_variance + reference_variance)
    min_variance = scores.runs[:, 0].var(ddof=1) / run_count if run_count > 1 else 0
    return float(max(query_variance + reference_variance + run_variance / run_count, min_variance))


def _estimate_half_variance(halves: Doubles, run_variance: float, references: Rows) -> float:
    """Estimate the variance due to classes that use all their `references`, from `halves`."""
    if (fraction := float(((references + 1) // 2 / references).mean())) == 1:
        return 0
    return max(_estimate_run_variance(halves) - run_variance, 0) * fraction / (1 - fraction)


def _estimate_run_variance(runs: Doubles) -> float:
    """Estimate the variance of a run's score in the limit of infinitely many queries."""
    return max(float(np.cov(runs[:, 1], runs[:, 2])[0, 1]), 0) if len(runs) > 1 else 0


def _compute_query_influence(protocol: Protocol, members: np.ndarray, scores: Scores) -> Doubles:
    """Return each query's influence on the mean, scaled so the squares sum to the variance."""
    classes = protocol.classes
    labels, sizes = classes.query_labels, np.array(classes.queries)
    hits, attempts = (np.bincount(labels, column) for column in (scores.hits, scores.attempts))
    residuals = scores.hits - scores.attempts * (hits / np.maximum(attempts, 1))[labels]
    ways, queries_per_class = int(np.count_nonzero(sizes[members])), sizes
    if isinstance(protocol, NWay):
        ways, queries_per_class = protocol.ways, np.minimum(sizes, protocol.queries or sizes)
    bias_correction = np.sqrt(sizes / np.maximum(sizes - 1, 1))[labels]
    influence: Doubles = (
        residuals * bias_correction / (len(scores.runs) * ways * queries_per_class[labels])
    )
    return influence


def _estimate_reference_effects(
    protocol: Protocol, task: Task, scores: Scores
) -> tuple[Doubles, float]:
    """Return each reference's effect on the mean, and the resulting variance.

    A reference's effect is estimated from the scores of the runs that drew it. In the sum of
    squared effects, each run's product with itself is noise, and is subtracted.
    """
    classes, shots, run_count = protocol.classes, int(task[1]), len(scores.runs)
    residuals = scores.runs[:, 1:] - scores.runs[:, 1:].mean(0)
    sums, self_products = np.zeros((2, classes.reference_starts[-1])), np.zeros(len(classes))
    for c, run_indices in protocol.iter_class_runs(task[0]):
        start, stop = classes.reference_starts[c : c + 2]
        reference_indices = protocol.draw_references(c, run_indices, shots).ravel() - start
        first, second = residuals[run_indices].T
        for total, half in zip(sums, (first, second), strict=True):
            total[start:stop] += np.bincount(reference_indices, half.repeat(shots), stop - start)
        self_products[c] += first @ second

    sizes = np.maximum(classes.references, 1)
    labels = np.arange(len(classes)).repeat(classes.references)
    sums -= [(np.bincount(labels, total, len(sizes)) / sizes)[labels] for total in sums]
    undrawn_fraction = 1 - shots / sizes
    # If all of a class's references are drawn, its effects are unobservable: impute the mean.
    sampled_classes = protocol.list_sampled_classes(task[0])
    is_informative = np.isin(np.arange(len(sizes)), sampled_classes) & (undrawn_fraction > 0)
    scale = np.zeros(len(sizes))
    scale[is_informative] = (
        np.sqrt(1 - 1 / sizes[is_informative]) / undrawn_fraction[is_informative]
    )
    products = (
        np.bincount(labels, sums[0] * sums[1], len(sizes))
        - self_products * shots * undrawn_fraction
    )
    variance = products @ scale**2 / (run_count * (run_count - 1))
    return (
        sums.mean(0) * scale[labels] / run_count,
        float(variance * len(sampled_classes) / np.count_nonzero(is_informative)),
    )
