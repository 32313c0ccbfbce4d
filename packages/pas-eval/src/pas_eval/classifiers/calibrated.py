"""Prototypes calibrated by the pool: a metric from the base classes, and a prior from all rows.

Features are centred and whitened by the base classes' within-class covariance, shrunk toward the
identity. A class's mean is assumed to lie near one of the pool's clusters. Given the mean x of k
references, its estimate is k x + weight × Σ rⱼ mⱼ, where cluster j has the mean mⱼ and the
probability rⱼ ∝ exp(sharpness × cos(x, mⱼ)). The prior's influence therefore decreases with k.

The shrinkage, sharpness and weight minimize the loss on held-out base classes.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from pas_eval.classifiers.algebra import compute_softmax
from pas_eval.classifiers.classifier import Classifier, ClassifierPipeline
from pas_eval.classifiers.clustering import cluster_by_parent
from pas_eval.classifiers.fitted import LinearClassifier
from pas_eval.classifiers.holdout_tasks import HoldoutTask, build_holdout_tasks
from pas_eval.classifiers.support import Support
from pas_eval.classifiers.whitening import check_width, fit_whitenings
from pas_eval.data.evaluation_data import FeatureReader, Pool
from pas_eval.kernels.norms import normalize_rows
from pas_eval.kernels.sampling import Ints
from pas_store.representation import Floats
from pas_store.taxonomy import UNKNOWN, Labels

_SHRINKAGES = (0.25, 1.0, 4.0, 16.0, 1000.0)
"""In units of the covariance's mean eigenvalue."""
_PRIORS = [(10.0, 0.0), *product((5.0, 10.0, 20.0), (1.0, 2.0, 4.0, 8.0))]
_MAX_POOL_ROWS = 60_000


@dataclass(frozen=True)
class Calibrated(Classifier):
    """Calibrated prototypes. The hyperparameters are estimated, so there are no settings."""

    name = "calibrated"
    uses_pool = True

    def prepare(self, features: FeatureReader, seed: int) -> ClassifierPipeline:
        pool = features.load_shuffled_pool(raw=False).take(slice(_MAX_POOL_ROWS))
        check_width(pool.features.shape[1], f"--classifier {self.name}")
        shrinkage, sharpness, weight = self.estimate_hyperparameters(pool)
        whiten = next(fit_whitenings(pool, shrinkage))
        prior = _Prior(*cluster_by_parent(whiten(pool.features), pool.parents))

        def fit_support(support: Support) -> LinearClassifier:
            means = support.compute_means()
            expected = prior.compute_expected_centres(means, support.parents, sharpness)
            return LinearClassifier(
                normalize_rows(support.count_references() * means + weight * expected)
            )

        return ClassifierPipeline(fit_support, whiten)

    def estimate_hyperparameters(self, pool: Pool) -> tuple[float, float, float]:
        """Select the shrinkage, and then the best sharpness and weight for that shrinkage."""
        holdouts = build_holdout_tasks(pool, self.name)
        whitenings = [list(fit_whitenings(holdout.pool, *_SHRINKAGES)) for holdout in holdouts]
        losses = [
            [_compute_metric_loss(holdout.apply_transform(whiten)) for whiten in transforms]
            for holdout, transforms in zip(holdouts, whitenings, strict=True)
        ]
        best_index = int(np.sum(losses, 0).argmin())
        losses = [
            self._compute_prior_losses(
                holdout.apply_transform(transforms[best_index]),
                transforms[best_index](holdout.pool.features),
            )
            for holdout, transforms in zip(holdouts, whitenings, strict=True)
        ]
        return _SHRINKAGES[best_index], *_PRIORS[int(np.sum(losses, 0).argmin())]

    def _compute_prior_losses(self, holdout: HoldoutTask, pool: Floats) -> list[float]:
        prior = _Prior(*cluster_by_parent(pool, holdout.pool.parents))
        parents = np.where(self.uses_reference_parents, holdout.parents, UNKNOWN)
        tasks = [(shots, holdout.compute_means(shots)) for shots in holdout.shot_counts]
        return [
            sum(
                holdout.compute_loss(
                    k * x + weight * prior.compute_expected_centres(x, parents, sharpness)
                )
                for k, x in tasks
            )
            for sharpness, weight in _PRIORS
        ]


@dataclass(frozen=True)
class CalibratedParent(Calibrated):
    """Calibrated prototypes whose prior uses only the clusters of each class's parent."""

    name = "calibrated-parent"
    uses_reference_parents = True


@dataclass(frozen=True)
class _Prior:
    centres: Floats
    parents: Labels

    def compute_expected_centres(self, means: Floats, parents: Ints, sharpness: float) -> Floats:
        """Return the prior mean for each of the (episodes, classes, width) `means`.

        A class whose parent has no cluster uses all clusters.
        """
        is_same_parent = (parents[..., None, :] == self.parents[:, None]) & (
            parents[..., None, :] != UNKNOWN
        )
        logits = np.float32(sharpness) * normalize_rows(self.centres) @ normalize_rows(means).mT
        probabilities = compute_softmax(
            np.where(is_same_parent | ~is_same_parent.any(-2, keepdims=True), logits, -np.inf)
        )
        expected: Floats = probabilities.mT @ self.centres
        return expected


def _compute_metric_loss(holdout: HoldoutTask) -> float:
    return sum(
        holdout.compute_loss(holdout.compute_means(k))
        for k in (*holdout.shot_counts, holdout.references.shape[1])
    )
