"""Scores labels of one kind by models that are fitted on a bounded sample, out of fold."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from pas_eval.classifiers.whitening import fit_whitenings
from pas_eval.curation.label_calibration import LabelCalibration
from pas_eval.curation.label_models import LogisticModel, MixtureModel
from pas_eval.data.classes import rank_within_labels
from pas_eval.data.evaluation_data import Pool
from pas_eval.kernels.norms import normalize_rows
from pas_eval.kernels.parallel import Executor
from pas_store.layout import Rows
from pas_store.representation import Floats
from pas_store.taxonomy import UNKNOWN, Labels, Taxonomy

_SHRINKAGE = 4
_FOLD_COUNT, _SMALL_SAMPLE_FOLD_COUNT, _MAX_SMALL_SAMPLE_ROWS = 5, 10, 4000
_MAX_SAMPLE_ROWS, _MIN_SAMPLE_ROWS_PER_LABEL = 16_000, 10
_ROWS_PER_BLOCK = 4096
# Limits on rows × labels.
_MAX_LOGISTIC_VALUES, _MAX_CALIBRATION_VALUES, _MAX_BLOCK_VALUES = 1 << 24, 1 << 20, 1 << 20


@dataclass(frozen=True)
class LabelScores:
    """The audited rows, the log-odds that each label is wrong, and the most likely other label."""

    rows: Rows
    log_odds: NDArray[np.float64]
    suggested_labels: Labels


def score_labels(
    embeddings: Floats,
    labels: Labels,
    context_labels: Labels,
    taxonomy: Taxonomy,
    executor: Executor,
) -> LabelScores:
    """Score the rows that have one of `labels`, and learn from those with `context_labels` too.

    A label is not scored if it has a single row, or if no other label contradicts it.
    """
    nodes = np.setdiff1d(np.union1d(labels, context_labels), [UNKNOWN]).astype(np.int32)
    labels, context_labels = (_index_labels(values, nodes) for values in (labels, context_labels))
    counts = np.bincount(labels[labels != UNKNOWN], minlength=len(nodes))
    compatibility = _build_compatibility(nodes, taxonomy)
    is_scorable = (counts > 1) & (compatibility.sum(1) < len(nodes))
    rows = np.flatnonzero(np.append(is_scorable, False)[labels])
    log_odds, suggestions = np.zeros(len(labels)), np.zeros(len(labels), np.intp)
    if len(rows):
        ranks, rng = rank_within_labels(labels), np.random.default_rng(0)
        sample = rng.permutation(_select_sample(labels, ranks))
        context = _select_sample(context_labels, rank_within_labels(context_labels))
        is_small = len(sample) <= _MAX_SMALL_SAMPLE_ROWS
        folds = (ranks + labels) % (_SMALL_SAMPLE_FOLD_COUNT if is_small else _FOLD_COUNT)
        ensemble = _CrossFittedModels(
            embeddings, folds, (sample, labels[sample]), (context, context_labels[context]), counts
        )
        ensemble.fit_folds(executor)
        held_out = sample[is_scorable[labels[sample]]][: _MAX_CALIBRATION_VALUES // len(nodes)]
        calibration = LabelCalibration.fit(
            ensemble.compute_logits(held_out), labels[held_out], counts
        )

        def score_block(block: Rows) -> None:
            log_odds[block], suggestions[block] = calibration.score_labels(
                ensemble.compute_logits(block),
                labels[block],
                compatibility[labels[block]].toarray(),
            )

        block_size = min(_ROWS_PER_BLOCK, 1 + _MAX_BLOCK_VALUES // len(nodes))
        list(executor.map(score_block, np.array_split(rows, 1 + len(rows) // block_size)))
    return LabelScores(rows, log_odds[rows], nodes[suggestions[rows]])


class _CrossFittedModels:
    """For each fold, the models that were fitted on the sample's rows in the other folds."""

    def __init__(
        self,
        embeddings: Floats,
        folds: NDArray[np.intp],
        sample: tuple[Rows, Labels],
        context: tuple[Rows, Labels],
        label_counts: NDArray[np.intp],
    ) -> None:
        self._embeddings, self._folds, self._sample = embeddings, folds, sample
        self._label_count = len(label_counts)
        self._log_counts = np.log(label_counts + 0.5).astype(np.float32)
        rows, labels = np.append(sample[0], context[0]), np.append(sample[1], context[1])
        self._whitening = next(fit_whitenings(Pool(embeddings[rows], labels, labels), _SHRINKAGE))
        self._models: list[tuple[LogisticModel | None, MixtureModel]] = []
        self._context_model = None
        if len(context[0]):
            order = np.random.default_rng(0).permutation(len(context[0]))
            self._context_model = MixtureModel.fit(
                self._whitening(embeddings[context[0][order]]), context[1][order], self._label_count
            )

    def fit_folds(self, executor: Executor) -> None:
        """Fit the models. The logistic ones are omitted above `_MAX_LOGISTIC_VALUES`."""
        rows, labels = self._sample
        centred, whitened = self._transform_rows(rows)
        has_logistic = len(rows) * self._label_count <= _MAX_LOGISTIC_VALUES

        def fit_fold(fold: int) -> tuple[LogisticModel | None, MixtureModel]:
            mask = self._folds[rows] != fold
            targets = labels[mask], self._label_count
            logistic = LogisticModel.fit(centred[mask], *targets) if has_logistic else None
            return logistic, MixtureModel.fit(whitened[mask], *targets)

        self._models = list(executor.map(fit_fold, range(self._folds.max() + 1)))

    def compute_logits(self, rows: Rows) -> Floats:
        """Return the held-out (rows, labels, models) logits. The last is the log row count."""
        centred, whitened = self._transform_rows(rows)
        masks = [self._folds[rows] == fold for fold in range(len(self._models))]
        blocks = []
        for mask, (logistic, mixture) in zip(masks, self._models, strict=True):
            logits = [mixture.compute_logits(whitened[mask])]
            if self._context_model:
                context_logits = self._context_model.compute_logits(whitened[mask])
                logits.append(np.logaddexp(logits[0], context_logits))
            if logistic:
                logits.append(logistic.compute_logits(centred[mask]))
            blocks.append(np.stack(np.broadcast_arrays(*logits, self._log_counts), 2))
        return np.concatenate(blocks)[np.argsort(np.argsort(self._folds[rows], kind="stable"))]

    def _transform_rows(self, rows: Rows) -> tuple[Floats, Floats]:
        embeddings = self._embeddings[rows]
        return normalize_rows(embeddings - self._whitening.centre), self._whitening(embeddings)


def _index_labels(labels: Labels, nodes: Labels) -> Labels:
    """Return the index of each of `labels` in the sorted `nodes`, or -1 if it is absent."""
    return np.where(np.isin(labels, nodes), np.searchsorted(nodes, labels), UNKNOWN).astype("i4")


def _build_compatibility(nodes: Labels, taxonomy: Taxonomy) -> csr_array:
    """Return the (nodes, nodes) mask of the pairs in which one is the other or its ancestor."""
    ancestors = _index_labels(taxonomy.lineages(nodes), nodes)
    indices, depths = np.nonzero(ancestors != UNKNOWN)
    entries = np.ones(len(indices), bool), (indices, ancestors[indices, depths])
    is_ancestor = csr_array(entries, (len(nodes), len(nodes)))
    return is_ancestor + is_ancestor.T


def _select_sample(labels: Labels, ranks: NDArray[np.intp]) -> Rows:
    """Select about `_MAX_SAMPLE_ROWS` labelled rows, under one limit for every label."""
    cumulative_counts = np.bincount(ranks[labels != UNKNOWN]).cumsum()
    limit = int(np.searchsorted(cumulative_counts, _MAX_SAMPLE_ROWS, "right"))
    return np.flatnonzero((labels != UNKNOWN) & (ranks < max(limit, _MIN_SAMPLE_ROWS_PER_LABEL)))
