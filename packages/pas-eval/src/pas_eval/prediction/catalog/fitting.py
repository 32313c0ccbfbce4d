"""Fits the `semi-supervised` classifier to a catalog's images."""

from typing import NamedTuple

import numpy as np

from pas_eval.classifiers.pool_model import COARSE_CONTENTS, PoolModel
from pas_eval.classifiers.whitening import sum_by_class
from pas_eval.data.evaluation_data import Pool
from pas_eval.kernels.norms import normalize_rows
from pas_eval.prediction.catalog.enrolled import (
    EnrolledImages,
    LabelledRows,
    find_paths,
    list_parents,
)
from pas_eval.prediction.catalog.scorer import Scorer
from pas_store.taxonomy import UNKNOWN, ClassPath, Labels


class FittedScorer(NamedTuple):
    """A scorer of `EnrolledImages.classes`, and what its fit has found."""

    scorer: Scorer
    shrinkages: tuple[float, float]
    coarse_content: str
    """One of `COARSE_CONTENTS`."""


def fit_scorer(
    images: EnrolledImages, shrinkages: tuple[float, float] | None = None
) -> FittedScorer:
    """Fit to `images`. Without `shrinkages`, they are selected by cross-validation."""
    base, novel, coarse = images.base, images.novel, images.coarse
    if not len(coarse):  # The kinds then differ in nothing, and every class informs the metric.
        base, novel = base + novel, LabelledRows.create_empty(novel.rows.shape[1])
    pool = Pool(
        np.concatenate([base.rows, coarse.rows]),
        np.concatenate([base.labels, np.full(len(coarse), UNKNOWN, np.int32)]),
        np.concatenate([_find_parents(base.paths, coarse.paths)[base.labels], coarse.labels]),
    )
    order = np.random.default_rng(0).permutation(len(pool.classes))
    model = PoolModel.fit(pool.take(order), shrinkages)
    sums, counts = sum_by_class(model.whitening(novel.rows), novel.labels, len(novel.paths))
    fit = model.fit_episodes(
        sums[None], counts[None], _find_parents(novel.paths, coarse.paths)[None]
    )
    classes, metric = images.classes, fit.metrics[0]
    means = fit.means[0, find_paths(list(classes), base.paths + novel.paths)]
    prototypes = normalize_rows(means @ metric)
    _, deviations, axes = np.linalg.svd(prototypes, full_matrices=False)
    basis = axes.T * deviations / np.sqrt(deviations**2 + 2 * np.mean(deviations**2))
    labelled = images.labelled
    scorer = Scorer(
        model.whitening.centre,
        model.whitening.matrix @ metric,
        prototypes,
        basis,
        find_paths([path[:-1] for path in classes], list_parents(classes)),
        normalize_rows(sum_by_class(labelled.rows, labelled.labels, len(classes))[0]),
    )
    return FittedScorer(scorer, model.shrinkages, COARSE_CONTENTS[fit.contents[0]])


def _find_parents(classes: tuple[ClassPath, ...], coarse_paths: tuple[ClassPath, ...]) -> Labels:
    """Index each class's parent in `coarse_paths`. One with no coarse images has their count."""
    indices = find_paths([path[:-1] for path in classes], coarse_paths)
    indices[(indices == UNKNOWN) & np.array([len(path) > 1 for path in classes], bool)] = len(
        coarse_paths
    )
    return indices
