"""Predicts a catalog's own images as if they were photos of another day, or of unknown classes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pas_eval.classifiers.grouping import assign_groups
from pas_eval.prediction.catalog.calibration import Outcomes, Trial
from pas_eval.prediction.catalog.enrolled import (
    EnrolledImages,
    LabelledRows,
    find_paths,
    list_parents,
)
from pas_eval.prediction.catalog.fitting import FittedScorer, fit_scorer
from pas_eval.prediction.catalog.scorer import Scorer
from pas_store.copies import group_embedding_copies
from pas_store.taxonomy import UNKNOWN, ClassPath, Labels

# Each fold leaves out every seventh class, whose images then count this much as unknown ones.
_UNKNOWN_CLASS_STRIDE, _UNKNOWN_WEIGHT = 7, 0.6
_MIN_CLASSES_FOR_UNKNOWN = 4
_MAX_CLASS_WEIGHT = 30
_FOLD_COUNT, _MAX_GROUP_COUNT, _MAX_ROWS_PER_FOLD = 3, 12, 2000


def run_trial(
    scorer: Scorer,
    classes: tuple[ClassPath, ...],
    photos: LabelledRows,
    weights: NDArray[np.float64],
) -> Trial:
    """Score `photos`, whose paths are `classes` or unknown classes."""
    labels = find_paths(list(photos.paths), classes)[photos.labels]
    parents = find_paths([path[:-1] for path in photos.paths], list_parents(classes))[photos.labels]
    matches, restricted = (scorer.match_photos(photos.rows, 1, x) for x in (None, parents))
    predicted_parents = scorer.parents[matches.classes[:, 0]]
    return Trial(
        photos.row_paths,
        labels != UNKNOWN,
        Outcomes(matches.evidence, matches.classes[:, 0] == labels, weights),
        Outcomes(
            matches.evidence, predicted_parents == parents, weights * (predicted_parents != UNKNOWN)
        ),
        Outcomes(
            restricted.evidence, restricted.classes[:, 0] == labels, weights * (parents != UNKNOWN)
        ),
    )


def cross_validate(images: EnrolledImages, fitted: FittedScorer) -> Trial | None:
    """Join the trials of all folds. `None` if no class has two different images."""
    trials = list(_generate_trials(images, fitted))
    if not any(trial.is_known.any() for trial in trials):
        return None
    paths, is_known, *outcomes = zip(*trials, strict=True)
    return Trial(
        [path for part in paths for path in part],
        np.concatenate(is_known),
        *(Outcomes(*map(np.concatenate, zip(*parts, strict=True))) for parts in outcomes),
    )


def _generate_trials(images: EnrolledImages, fitted: FittedScorer) -> Iterator[Trial]:
    """A fold holds out a group of similar images from each class, with its coarse ones."""
    classes, coarse = images.classes, images.coarse
    labelled = images.labelled
    coarse_parents = find_paths(list(coarse.paths), list_parents(classes))[coarse.labels]
    coarse_labels = np.concatenate(
        [
            fitted.scorer.match_photos(coarse.rows[rows], 1, coarse_parents[rows]).classes[:, 0]
            for rows in np.array_split(np.arange(len(coarse)), 1 + len(coarse) // 4096)
        ]
    )
    rows = np.concatenate([labelled.rows, coarse.rows])
    # Fewer and larger groups are harder, which offsets the model having been trained on them.
    is_leaky = images.is_trained_on_base and not images.novel_only
    options = (_FOLD_COUNT, 1) if is_leaky else (_MAX_GROUP_COUNT, None)
    groups = assign_groups(rows, np.concatenate([labelled.labels, coarse_labels]), *options)
    folds = (groups + np.concatenate([labelled.labels, coarse_labels])) % _FOLD_COUNT
    copy_groups = group_embedding_copies([labelled.rows], labelled.labels)
    labelled_folds, coarse_folds = folds[copy_groups], folds[len(labelled) :]
    is_distinct = copy_groups == np.arange(len(labelled))
    class_sizes = np.bincount(labelled.labels)
    class_order = np.random.default_rng(0).permutation(len(classes))
    for fold in range(_FOLD_COUNT):
        is_unknown = class_order % _UNKNOWN_CLASS_STRIDE == fold
        is_unknown &= len(classes) >= _MIN_CLASSES_FOR_UNKNOWN
        is_split = np.bincount(labelled.labels, labelled_folds == fold) < class_sizes
        is_held_out = (labelled_folds == fold) & is_split[labelled.labels]
        is_tested = _limit_rows(is_held_out & is_distinct)
        if not is_tested.any():
            continue
        training = labelled.select_rows(~is_held_out & ~is_unknown[labelled.labels])
        is_novel = training.find_rows(set(images.novel.paths))
        is_coarse_held_out = (coarse_folds == fold) & is_split[coarse_labels]
        fold_images = replace(
            images,
            base=images.base if images.novel_only else training.select_rows(~is_novel),
            novel=training.select_rows(is_novel),
            coarse=coarse.select_rows(~is_coarse_held_out & ~is_unknown[coarse_labels]),
        )
        labels: Labels = labelled.labels[is_tested]
        weights = np.minimum(1, _MAX_CLASS_WEIGHT / class_sizes[labels])
        weights *= np.where(is_unknown[labels], _UNKNOWN_WEIGHT, 1)
        scorer = fit_scorer(fold_images, fitted.shrinkages).scorer
        yield run_trial(scorer, fold_images.classes, labelled.select_rows(is_tested), weights)


def _limit_rows(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    limited = mask.copy()
    limited[np.random.default_rng(0).permutation(np.flatnonzero(mask))[_MAX_ROWS_PER_FOLD:]] = False
    return limited
