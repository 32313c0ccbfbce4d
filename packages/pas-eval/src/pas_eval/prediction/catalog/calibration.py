"""Logistic models from a match's evidence to the probability that it is correct."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pas_eval.prediction.catalog.scorer import Matches
from pas_eval.prediction.novelty import compute_novelty_factors
from pas_store.representation import Floats
from pas_store.taxonomy import ClassPath

type Doubles = NDArray[np.float64]

# The weights of the evidence and the intercept, before any data.
_PRIOR_WEIGHTS, _PRIOR_DEVIATION = np.array([1.5, 8, -10, 1.5, 0.5]), 3.0
# The prior deviations of the slope and the offset by which outcomes change a model's logit.
_HELD_OUT_DEVIATIONS, _VALIDATION_DEVIATIONS = np.array([0.5, 2]), np.array([0.25, 0.6])
_NEWTON_STEP_COUNT = 30
_NOVELTY_RATIO = 0.66  # Of the first decile of the held-out cosines.
_DEFAULT_SHARPNESS = 15.0


class Outcomes(NamedTuple):
    """Held-out photos: their `Matches.evidence`, whether each was correct, and its weight."""

    evidence: Floats
    is_correct: NDArray[np.bool_]
    weights: Doubles


class Trial(NamedTuple):
    """The outcomes of some labelled photos, without and with their parents known."""

    paths: list[ClassPath]
    is_known: NDArray[np.bool_]
    """Whether the photo's class was in the catalog."""
    classes: Outcomes
    parents: Outcomes
    classes_given_parent: Outcomes


@dataclass(frozen=True)
class Calibration:
    """The weights of three models, and the cosine below which a photo is like no class."""

    class_weights: list[float]
    parent_weights: list[float]
    class_given_parent_weights: list[float]
    min_cosine: float

    @classmethod
    def fit(cls, trial: Trial | None, min_cosine: float) -> Self:
        """Fit to a cross-validation. The result's `min_cosine` is at least the argument.

        The class model is only rescaled. Held-out images are too unlike other days' photos to show
        what distinguishes an unknown class.
        """
        if trial is None:
            weights = _PRIOR_WEIGHTS.tolist()
            return cls(weights, weights, weights, min_cosine)
        parent_weights, given_parent_weights = (
            _fit_logistic(outcomes.evidence, outcomes, _PRIOR_WEIGHTS, _PRIOR_DEVIATION).tolist()
            for outcomes in (trial.parents, trial.classes_given_parent)
        )
        class_weights = _rescale_weights(
            _PRIOR_WEIGHTS.tolist(), trial.classes, _HELD_OUT_DEVIATIONS
        )
        cosines = trial.classes.evidence[trial.is_known, -1]
        min_cosine = max(min_cosine, _NOVELTY_RATIO * float(np.quantile(cosines, 0.1)))
        return cls(class_weights, parent_weights, given_parent_weights, min_cosine)

    def adjust(self, trial: Trial) -> Self:
        """Rescale the models to fit the outcomes of validation photos."""
        pairs = (
            (self.class_weights, trial.classes),
            (self.parent_weights, trial.parents),
            (self.class_given_parent_weights, trial.classes_given_parent),
        )
        first, second, third = (_rescale_weights(*pair, _VALIDATION_DEVIATIONS) for pair in pairs)
        cosines = trial.classes.evidence[trial.classes.is_correct, -1]
        return type(self)(first, second, third, float(cosines.min(initial=self.min_cosine)))

    def compute_probabilities(
        self, matches: Matches, has_parent: NDArray[np.bool_] | bool = False
    ) -> tuple[Floats, Floats]:
        """Return the probability of each ranked class, and that of the best one's parent.

        The runners-up share, by a softmax, at most the probability that the best class leaves.
        """
        inputs = _append_intercept(matches.evidence)
        factors = compute_novelty_factors(matches.evidence[:, -1], self.min_cosine)
        confidence, parent_confidence, confidence_given_parent = (
            _compute_sigmoid(inputs @ weights) * factors
            for weights in (
                self.class_weights,
                self.parent_weights,
                self.class_given_parent_weights,
            )
        )
        confidence = np.where(has_parent, confidence_given_parent, confidence)
        parent_confidence = np.where(has_parent, factors, parent_confidence)
        ratios = np.exp(_DEFAULT_SHARPNESS * (matches.scores - matches.scores[:, :1]))
        scale = np.minimum(confidence, (1 - confidence) / (ratios[:, 1:10].sum(1) + 1e-30))
        probabilities = (ratios * scale[:, None]).astype(np.float32)
        probabilities[:, 0] = confidence
        return probabilities, np.maximum(parent_confidence, confidence).astype(np.float32)


def _rescale_weights(weights: list[float], outcomes: Outcomes, deviations: Doubles) -> list[float]:
    logits = _append_intercept(outcomes.evidence) @ weights
    centre = float(np.mean(logits))
    slope, offset = _fit_logistic(logits - centre, outcomes, np.array([1, centre]), deviations)
    slope = max(slope, 0.1)
    return [
        float(x) for x in (*slope * np.array(weights[:-1]), slope * (weights[-1] - centre) + offset)
    ]


def _append_intercept(values: NDArray[Any]) -> Doubles:
    return np.column_stack([values, np.ones(len(values))])


def _compute_sigmoid(logits: Doubles) -> Doubles:
    return 0.5 + 0.5 * np.tanh(logits / 2)


def _fit_logistic(
    values: NDArray[Any],
    outcomes: Outcomes,
    prior_means: Doubles,
    prior_deviations: Doubles | float,
) -> Doubles:
    """The most probable weights under a normal prior, which scikit-learn's model cannot centre."""
    precisions = np.diag(np.ones(len(prior_means)) / prior_deviations**2)
    inputs, weights = _append_intercept(values), prior_means.copy()
    for step in range(_NEWTON_STEP_COUNT):
        probabilities = _compute_sigmoid(inputs @ weights)
        gradient = inputs.T @ (outcomes.weights * (probabilities - outcomes.is_correct))
        # The first steps use an upper bound on the curvature, and so cannot diverge.
        curvature = 0.25 if step < 20 else np.maximum(probabilities * (1 - probabilities), 0.01)
        hessian = inputs.T * (outcomes.weights * curvature) @ inputs + precisions
        weights -= np.linalg.solve(hessian, gradient + precisions @ (weights - prior_means))
    return weights
