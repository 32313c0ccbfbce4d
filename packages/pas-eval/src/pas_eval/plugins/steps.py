"""Calls each kind of plug-in step one episode at a time, and validates its result."""

import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pas_eval.classifiers.fitted import FittedClassifier, LinearClassifier
from pas_eval.classifiers.support import Support
from pas_eval.kernels.argmax import MAX_COLUMNS, write_row_argmax
from pas_eval.kernels.neighbours import Ranking, select_top_scores
from pas_eval.kernels.norms import normalize_rows
from pas_eval.kernels.sampling import Ints
from pas_eval.plugins.guard import (
    CopyOnFailureCaller,
    create_readonly_view,
    validate_finite_result,
    validate_numeric_result,
)
from pas_store.plugins.errors import ResultError, wrap_plugin_errors
from pas_store.representation import Floats

MIN_PROBABILITY = 1e-6
_KERNEL_DTYPES = np.dtype(np.float32), np.dtype(np.float64)

type _Step = Callable[..., Any]
type _ScoreFunction = Callable[[int, Floats], Any]
"""Maps an episode's index in the batch and its queries to the plug-in's result."""


def apply_transform_step(name: str, step: _Step, should_normalize: bool, rows: Floats) -> Floats:
    """Apply `step` to `rows` in shuffled order, and check that it treats rows independently."""
    order = np.random.default_rng(0).permutation(len(rows))
    with wrap_plugin_errors(name, lambda: "it was transforming the features"):
        features = validate_finite_result(step(rows[order]), (len(rows), None), "rows, width")
        if len(subset := order[: min(8, len(rows) // 2)]) > 1:
            recomputed = validate_finite_result(
                step(rows[subset]), (len(subset), features.shape[1]), "rows, width"
            )
            if abs(recomputed - features[: len(subset)]).max() > 1e-3 * abs(recomputed).max():
                raise ResultError(
                    "rows that depend on the other rows, but a transform must treat each row "
                    "independently (compute statistics in prepare, or use classify),"
                )
    return (normalize_rows(features) if should_normalize else features)[np.argsort(order)]


def wrap_prototypes_step(name: str, step: _Step) -> Callable[[Support], FittedClassifier]:
    """Return a fit function that scores the prototypes from `step` by cosine."""
    bind_batch = _bind_step(step)

    def fit_support(support: Support) -> LinearClassifier:
        call, prototypes = bind_batch(support), list[Floats]()
        with wrap_plugin_errors(name, lambda: support.describe_episode(len(prototypes))):
            for episode in range(len(support.members)):
                shape = support.class_count, support.rows.shape[1]
                prototypes.append(validate_finite_result(call(episode), shape, "classes, width"))
        return LinearClassifier(normalize_rows(np.stack(prototypes)))

    return fit_support


def wrap_classify_step(name: str, step: _Step) -> Callable[[Support], FittedClassifier]:
    """Return a fit function that gets (queries, classes) scores from `step`."""
    bind_batch = _bind_step(step)

    def fit_support(support: Support) -> FittedClassifier:
        call = bind_batch(support)
        return _PerEpisodeClassifier(name, support, call, call)

    return fit_support


def fit_estimators(name: str, estimator: Any, seed: int, support: Support) -> FittedClassifier:
    """Fit a clone of `estimator` to each episode. Classes rank by probability or margin."""
    from sklearn.base import clone

    models, labels, classes = list[Any](), support.get_labels(), np.arange(support.class_count)
    with (
        wrap_plugin_errors(name, lambda: support.describe_episode(len(models))),
        suppress_few_shot_warning(),
    ):
        for references in support.gather_references():
            model = clone(estimator, safe=False)
            settings = model.get_params() if hasattr(model, "get_params") else {}
            if unset_keys := [
                k for k, v in settings.items() if k.endswith("random_state") and v is None
            ]:
                model.set_params(**dict.fromkeys(unset_keys, seed))
            model.fit(references, labels.copy())
            models.append(model)

    def predict_one_hot(episode: int, queries: Floats) -> NDArray[np.bool_]:
        one_hot: NDArray[np.bool_] = np.equal.outer(
            models[episode].predict(queries.copy()), classes
        )
        if not one_hot.any(-1).all():
            raise ResultError("a prediction that is not one of the labels")
        return one_hot

    def compute_ranking_scores(episode: int, queries: Floats) -> Any:
        model, one_hot = models[episode], predict_one_hot(episode, queries)
        if hasattr(model, "predict_proba"):
            scores = np.log(model.predict_proba(queries.copy()) + MIN_PROBABILITY)
        elif hasattr(model, "decision_function"):
            scores = model.decision_function(queries.copy())
            scores = np.stack([-scores, scores], 1) if scores.ndim == 1 else scores
        else:
            return one_hot
        # Rank the result of `predict` first, even if the scores disagree with it, as in SVC.
        scores = validate_numeric_result(scores, (len(queries), len(classes)), "queries, classes")
        return np.where(one_hot, np.nextafter(scores.max(1, keepdims=True), np.inf), scores)

    return _PerEpisodeClassifier(name, support, predict_one_hot, compute_ranking_scores)


@dataclass(frozen=True)
class _PerEpisodeClassifier(FittedClassifier):
    name: str
    support: Support
    prediction_scores: _ScoreFunction
    ranking_scores: _ScoreFunction

    def predict_classes(self, queries: Floats) -> Ints:
        queries, shape = create_readonly_view(queries), (queries.shape[1], self.support.class_count)
        predictions = np.empty((len(self.support.members), shape[0]), np.int32)
        episode = 0
        with wrap_plugin_errors(self.name, lambda: self.support.describe_episode(episode)):
            for episode, episode_predictions in enumerate(predictions):
                scores = self.prediction_scores(episode, queries[episode % len(queries)])
                _write_predictions(scores, shape, episode_predictions)
        return predictions

    def rank_classes(self, queries: Floats, count: int) -> Ranking:
        with wrap_plugin_errors(self.name, lambda: self.support.describe_episode(0)):
            shape = len(queries), self.support.class_count
            result = self.ranking_scores(0, create_readonly_view(queries))
            all_scores: Any = _validate_scores(result, shape).astype(np.float64)
        scores, indices = select_top_scores(all_scores, count, exact=True)
        finite_scores = scores[np.isfinite(scores)]
        min_score, max_score = finite_scores.min(initial=0) - 1, finite_scores.max(initial=0) + 1
        return scores.clip(min_score, max_score).astype(np.float32), indices


def _write_predictions(result: object, shape: tuple[int, int], out: Ints) -> None:
    scores = validate_numeric_result(result, shape, "queries, classes")
    is_narrow = shape[1] <= MAX_COLUMNS and scores.dtype in _KERNEL_DTYPES
    if not is_narrow or write_row_argmax(scores, out):
        out[:] = _validate_scores(scores, shape).argmax(1)


def _validate_scores(result: object, shape: tuple[int, int]) -> NDArray[Any]:
    scores = validate_numeric_result(result, shape, "queries, classes")
    max_score = scores.item(scores.argmax())  # NaN if any score is NaN.
    if max_score != max_score:
        raise ResultError("NaN")
    return scores


def _bind_step(step: _Step) -> Callable[[Support], _Step]:
    """Return a function that binds `step` to a batch, as `call(episode_index, *queries)`."""
    function = CopyOnFailureCaller(step)
    has_parents_parameter = "parents" in inspect.signature(step).parameters

    def bind_batch(support: Support) -> _Step:
        references = create_readonly_view(support.gather_references())
        labels = create_readonly_view(support.get_labels().astype(np.intp))
        if not has_parents_parameter:
            return lambda e, *queries: function(references[e], labels, *queries)
        parents = support.parents[:, labels]
        return lambda e, *queries: function(references[e], labels, *queries, parents=parents[e])

    return bind_batch


@contextmanager
def suppress_few_shot_warning() -> Iterator[None]:
    """Suppress scikit-learn's warning that one row per class suggests a regression target."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")
        yield
