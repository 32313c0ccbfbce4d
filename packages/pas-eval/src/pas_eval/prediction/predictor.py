"""A classifier that is fitted to all references, with its confidence model."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext

import numpy as np
from numpy.typing import NDArray

from pas_eval.classifiers.fitted import FittedClassifier, LinearClassifier
from pas_eval.classifiers.grouping import assign_groups
from pas_eval.kernels.parallel import Executor
from pas_eval.kernels.sampling import Ints
from pas_eval.plugins.steps import MIN_PROBABILITY
from pas_eval.prediction.confidence import MIN_HELD_OUT, ConfidenceModel
from pas_eval.prediction.novelty import NoveltyDetector
from pas_eval.scoring.prepared_classifier import PreparedClassifier
from pas_eval.scoring.scores import Doubles
from pas_eval.scoring.span import stack_members
from pas_store.copies import group_embedding_copies
from pas_store.layout import Rows
from pas_store.representation import Floats
from pas_store.utils.errors import PasError

TOP_CLASS_COUNT = 10
_FOLD_COUNT, _MAX_GROUP_COUNT = 10, 4
_MAX_HELD_OUT = 5000
_MAX_CONTEXT_QUERIES = 5000
_MIN_QUERIES_PER_CLASS = 3
_MAX_IMBALANCE = 0.3
_NO_VOTE_SCORES = np.array([0, np.log(MIN_PROBABILITY)], np.float32)

type RankedPredictions = tuple[Floats, NDArray[np.int64], Doubles]
"""The top scores of some queries, their classes, and the probability that each is correct.

A runner-up that got no vote, and so has no rank, has the class -1.
"""


class Predictor:
    """Ranks classes for queries. The references' `labels` are sorted, and cover 0 to their max."""

    def __init__(
        self, prepared: PreparedClassifier, labels: Ints, top_count: int, executor: Executor
    ) -> None:
        self.prepared, self.labels, self.class_count = prepared, labels, int(labels[-1]) + 1
        self.top_count = min(max(top_count, TOP_CLASS_COUNT), self.class_count)
        self.confidence = ConfidenceModel.create_default(self.class_count, self.top_count)
        references = prepared.prototypes.rows[: len(labels)]
        self._copy_groups = group_embedding_copies([references], labels)
        self._distinct_rows = np.unique(self._copy_groups).astype(np.intp)
        self._novelty_detector = NoveltyDetector.fit(
            references[self._distinct_rows], labels[self._distinct_rows]
        )
        with executor.enable_blas_threads():
            self._fitted = self._fit_references(np.arange(len(labels), dtype=np.int32))
        if not prepared.classifier.transductive:
            self.confidence = self._calibrate_confidence(references[:0], executor)

    def predict_blocks(
        self, blocks: Iterable[Floats], executor: Executor
    ) -> Iterator[RankedPredictions]:
        """Yield predictions per block, or for all queries at once unless inductive."""
        pipeline, classifier = self.prepared.pipeline, self.prepared.classifier
        if classifier.transductive is False and not pipeline.is_single_threaded:
            yield from executor.map(self._predict_block, map(pipeline.transform, blocks))
        elif classifier.transductive is False:
            with executor.enable_blas_threads():
                yield from map(self._predict_block, map(pipeline.transform, blocks))
        else:
            queries = np.concatenate(list(blocks))
            order = np.random.default_rng(0).permutation(len(queries))
            queries = pipeline.transform(queries[order])
            if classifier.assumes_balance and not self._is_balanced(queries):
                raise PasError(
                    f"--classifier {classifier.name} requires at least {_MIN_QUERIES_PER_CLASS} "
                    f"queries a class, distributed evenly over the {self.class_count:,} classes, "
                    f"but these {len(queries):,} are too few or uneven. Use an inductive "
                    "classifier, such as prototype."
                )
            if classifier.transductive:
                self.confidence = self._calibrate_confidence(
                    queries[:_MAX_CONTEXT_QUERIES], executor
                )
            with executor.enable_blas_threads():
                scores, classes, probabilities = self._predict_block(queries)
            inverse_order = np.argsort(order)
            yield scores[inverse_order], classes[inverse_order], probabilities[inverse_order]

    def _predict_block(self, queries: Floats) -> RankedPredictions:
        scores, classes = self._fitted.rank_classes(queries, self.top_count)
        factors = self._novelty_detector.compute_factors(queries, classes[:, 0])
        probabilities = self.confidence.compute_probabilities(scores)[:, :-1] * factors[:, None]
        is_unranked = scores == scores[:, -1:]
        is_unranked &= (is_unranked.sum(1, keepdims=True) > 1) | np.isin(
            scores[:, -1:], _NO_VOTE_SCORES
        )
        is_unranked[:, 0] = False
        return scores, np.where(is_unranked, -1, classes), probabilities

    def _is_balanced(self, queries: Floats) -> bool:
        """Test the total variation distance of the nearest-prototype classes from uniform."""
        classifier = LinearClassifier(self._novelty_detector.prototypes[None])
        nearest = classifier.predict_classes(queries[None])[0]
        fractions = np.bincount(nearest, minlength=self.class_count) / len(queries)
        is_even = abs(fractions - 1 / self.class_count).sum() / 2 < _MAX_IMBALANCE
        return bool(is_even) and len(queries) >= _MIN_QUERIES_PER_CLASS * self.class_count

    def _fit_references(self, rows: Ints) -> FittedClassifier:
        run, select_members = np.zeros(1, np.int32), self.prepared.prototypes.select_members
        rows_by_class = np.split(
            rows, np.searchsorted(self.labels[rows], range(1, self.class_count))
        )
        members = stack_members(
            [select_members(c, run, indices[None]) for c, indices in enumerate(rows_by_class)]
        )
        classes = np.arange(self.class_count, dtype=np.int32)[None]
        return self.prepared.fit_episodes(members, classes, lambda episode: "it was predicting")

    def _calibrate_confidence(self, context_queries: Floats, executor: Executor) -> ConfidenceModel:
        """Fit the confidence by cross-validation on the references.

        A transductive classifier receives the held-out references together with `context_queries`.
        A reference is held out together with its copies, and they count once.
        """
        rows = self._distinct_rows
        references = self.prepared.prototypes.rows[rows]
        folds = [rows[fold] for fold in _build_folds(references, self.labels[rows])]
        if sum(map(len, folds)) < MIN_HELD_OUT:
            return self.confidence

        untested_fraction = (
            1 - len(np.unique(self.labels[np.concatenate(folds)])) / self.class_count
        )

        def score_fold(held_out: Rows) -> tuple[Floats, NDArray[np.bool_], Ints]:
            rng = np.random.default_rng(held_out[0])
            remaining = np.flatnonzero(~np.isin(self._copy_groups, held_out)).astype(np.int32)
            # A class with one reference cannot be tested, so as many others keep only one.
            is_reduced = rng.random(self.class_count) < untested_fraction
            is_first = np.diff(self.labels[remaining], prepend=-1) > 0
            remaining = remaining[is_first | ~is_reduced[self.labels[remaining]]]
            held_out = rng.permutation(held_out)[:_MAX_HELD_OUT]
            queries = np.concatenate([self.prepared.prototypes.rows[held_out], context_queries])
            scores, classes = self._fit_references(remaining).rank_classes(queries, self.top_count)
            labels = self.labels[held_out]
            return scores[: len(labels)], classes[: len(labels)] == labels[:, None], labels

        map_function = map if self.prepared.pipeline.is_single_threaded else executor.map
        with executor.enable_blas_threads() if len(folds) == 1 else nullcontext():
            fold_results = list(map_function(score_fold, folds))
        scores, is_correct, labels = map(np.concatenate, zip(*fold_results, strict=True))
        return ConfidenceModel.fit(
            scores, is_correct, 1 / np.bincount(labels)[labels], self.class_count
        )


def _build_folds(references: Floats, labels: Ints) -> list[Rows]:
    """Split references into folds that hold out one group of similar rows from each class."""
    groups, folds = assign_groups(references, labels, _MAX_GROUP_COUNT), list[Rows]()
    has_other_group = np.bincount(labels, groups)[labels] > 0
    for fold in range(_FOLD_COUNT):
        held_out = np.flatnonzero(has_other_group & (groups % _FOLD_COUNT == fold))
        if len(held_out) and sum(map(len, folds)) < _MAX_HELD_OUT:
            folds.append(held_out)
    return folds
