"""`predict` as a scikit-learn estimator."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.preprocessing import normalize
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from pas_eval.data.arrays import Arrays, create_array_reader
from pas_eval.data.classes import sort_rows_by_class
from pas_eval.data.evaluation_data import Pool
from pas_eval.kernels.parallel import create_executor
from pas_eval.plugins.loader import AnyClassifier, classifier_of
from pas_eval.plugins.steps import suppress_few_shot_warning
from pas_eval.prediction.predictor import TOP_CLASS_COUNT, Predictor
from pas_eval.scoring.prepared_classifier import PreparedClassifier
from pas_eval.scoring.scores import Doubles
from pas_store.representation import Floats

_ROWS_PER_BLOCK = 4096


class FewShotClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Classifies embeddings by a few references per class, with a calibrated confidence.

    Args:
        classifier: As in `pas_eval.predict`.
        pools: As in `pas_eval.Arrays`, for a classifier that uses the base and coarse splits.
        threads: The number of threads; by default one per core.

    Attributes:
        classes_: The sorted labels, after `fit`.
        calibrated_: Whether there were enough references to calibrate on, after `fit`.
    """

    def __init__(
        self,
        classifier: AnyClassifier = "prototype",
        pools: Sequence[Pool | tuple[ArrayLike, ...]] = (),
        threads: int | None = None,
    ) -> None:
        self.classifier, self.pools, self.threads = classifier, pools, threads

    def __getstate__(self) -> dict[str, Any]:
        """Omit `_predictor`, which holds closures that cannot be pickled. It is rebuilt on use."""
        return {key: value for key, value in super().__getstate__().items() if key != "_predictor"}

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to the references, and calibrate the confidence.

        Args:
            X: The (rows, width) reference embeddings.
            y: The label of each row.
        """
        references, labels = validate_data(self, X, y)
        with suppress_few_shot_warning():
            check_classification_targets(labels)
        self.classes_, inverse = np.unique(labels, return_inverse=True)
        order = sort_rows_by_class(class_indices := inverse.astype(np.int32))
        self.references_, self.labels_ = references[order], class_indices[order]
        self.__dict__.pop("_predictor", None)
        self.calibrated_ = self._predictor.confidence.held_out_count > 0
        return self

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return the predicted label of each row.

        Args:
            X: The (rows, width) query embeddings.
        """
        return self.predict_top(X, 1)[0][:, 0]

    def predict_top(self, X: ArrayLike, count: int = 3) -> tuple[NDArray[Any], Doubles]:
        """Return the most probable labels of each row, and their probabilities.

        Args:
            X: The (rows, width) query embeddings.
            count: The number of labels per row, at most 10.

        Returns:
            Two (rows, count) arrays. If a runner-up got no vote, the labels are a masked array in
            which it is masked.
        """
        class_indices, probabilities = self._predict_indices(X, min(count, TOP_CLASS_COUNT))
        classes = self.classes_[class_indices]
        if (is_unranked := class_indices < 0).any():
            classes = np.ma.array(classes, mask=is_unranked)
        return classes, probabilities

    def predict_proba(self, X: ArrayLike) -> Doubles:
        """Return (rows, classes) probabilities, in the order of `classes_`.

        The classes after the top 10 get equal probabilities. For a row that is unlike every
        reference, the remaining probability is distributed evenly over all classes.

        Args:
            X: The (rows, width) query embeddings.
        """
        class_indices, probabilities = self._predict_indices(X, TOP_CLASS_COUNT)
        other_count = max(len(self.classes_) - TOP_CLASS_COUNT, 1)
        other_probability = np.minimum(
            np.maximum(1 - probabilities.sum(1), 0) / other_count, probabilities[:, -1]
        )
        other_probability = np.where(
            class_indices[:, -1] < 0, probabilities[:, -1], other_probability
        )
        all_probabilities: Doubles = other_probability[:, None].repeat(len(self.classes_) + 1, 1)
        # Class -1 indexes the extra column.
        np.put_along_axis(all_probabilities, class_indices, probabilities, 1)
        all_probabilities = all_probabilities[:, :-1]
        totals = all_probabilities.sum(1, keepdims=True)
        return all_probabilities / np.maximum(totals, 1) + np.maximum(1 - totals, 0) / len(
            self.classes_
        )

    @cached_property
    def _predictor(self) -> Predictor:
        classifier = classifier_of(self.classifier)
        arrays = Arrays(self.references_, self.labels_, pools=self.pools)
        features = create_array_reader(arrays, [None] * len(self.classes_))
        prepared = PreparedClassifier.create(
            classifier, features, 0, _convert_rows(self.references_, classifier.raw)
        )
        with create_executor(self.threads) as executor:
            return Predictor(prepared, self.labels_, TOP_CLASS_COUNT, executor)

    def _predict_indices(self, X: ArrayLike, count: int) -> tuple[NDArray[np.int64], Doubles]:
        check_is_fitted(self)
        queries, count = validate_data(self, X, reset=False), min(count, len(self.classes_))
        starts = range(0, len(queries), _ROWS_PER_BLOCK)
        predictor, raw = self._predictor, self._predictor.prepared.classifier.raw
        blocks = (_convert_rows(queries[start : start + _ROWS_PER_BLOCK], raw) for start in starts)
        with create_executor(self.threads) as executor:
            chunks = [
                (class_indices[:, :count].copy(), probabilities[:, :count].copy())
                for _, class_indices, probabilities in predictor.predict_blocks(blocks, executor)
            ]
        class_indices, probabilities = map(np.concatenate, zip(*chunks, strict=True))
        return class_indices, probabilities


def _convert_rows(rows: NDArray[Any], raw: bool) -> Floats:
    rows = rows.astype(np.result_type(rows, np.float32))
    return np.ascontiguousarray(rows if raw else normalize(rows), np.float32)
