"""Few-shot tasks from the base split, for cross-validation without validation classes.

In a fold, half of each scored class's images are references and the others are queries. A novel
class has no base rows, so neither does a scored class: all its rows are removed from the pool.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pas_eval.data.base_split import BaseSplit
from pas_eval.data.classes import rank_within_labels
from pas_eval.data.evaluation_data import EvaluationData, FeatureReader, Pool
from pas_eval.data.pool_store import exclude_scored_rows
from pas_store.copies import group_embedding_copies
from pas_store.layout import VALIDATION
from pas_store.representation import Floats
from pas_store.taxonomy import UNKNOWN, Labels
from pas_store.utils.errors import PasError


def build_base_folds(
    reader: FeatureReader, uses_pool: bool, shots: int, max_class_size: int
) -> list[EvaluationData]:
    """Build the folds of one representation, each with the single class set "validation".

    Each half of the images is the queries in turn. With `uses_pool`, so is each half of the
    classes, while the other half is the pool's base split. Classes that are too small for `shots`
    are not scored, unless most are. A class has at most `max_class_size` scored rows.
    """
    name, group_count = reader.origin.name, 1 + uses_pool
    if (base := reader.read_base_split()) is None:
        raise PasError(
            f"tune requires validation classes or a base split, but {name!r} has neither. Set "
            "classes aside with `pas-train fit --validation-fraction`, or pass the store that has "
            "the base split as --pool."
        )
    pool = next(reader.iter_pools(False))
    # A copy of a reference would be a trivial query.
    is_original = group_embedding_copies([pool.features], pool.classes) == range(len(pool.classes))
    labels = np.where(is_original, pool.classes, UNKNOWN)
    classes, sizes = np.unique(labels[labels != UNKNOWN], return_counts=True)
    min_size = max(2, min(2 * shots, np.median(sizes) if len(sizes) else 0))
    if len(classes := classes[sizes >= min_size]) < 2 * group_count:
        raise PasError(
            f"Cross-validating this classifier requires {2 * group_count} labelled base classes "
            f"of at least {min_size:.0f} images, but {name!r} has {len(classes)}. Add base "
            "classes, or set validation classes aside with `pas-train fit --validation-fraction`."
        )
    # Alternating among siblings leaves each parent with classes in the pool.
    classes = classes[np.argsort(base.pool_parents[classes], kind="stable")]
    ranks = rank_within_labels(labels)
    labels[ranks >= max_class_size] = UNKNOWN
    return [
        _build_fold(reader, base, np.sort(classes[group::group_count]), labels, ranks % 2 == half)
        for group in range(group_count)
        for half in range(2)
    ]


def _build_fold(
    reader: FeatureReader, base: BaseSplit, classes: Labels, labels: Labels, is_query: np.ndarray
) -> EvaluationData:
    """Score `classes`. `labels` and `is_query` have an entry for each row of the first pool."""
    is_scored = np.isin(labels, classes)
    masks = {"reference": is_scored & ~is_query, "query": is_scored & is_query}
    fold_labels = {
        split: np.searchsorted(classes, labels[mask]).astype(np.int32)
        for split, mask in masks.items()
    }

    def read_embeddings(split: str, raw: bool) -> Floats:
        return next(reader.iter_pools(raw)).take(masks[split]).features

    def iter_pools(raw: bool) -> Iterator[Pool]:
        return (pool.take(~np.isin(pool.classes, classes)) for pool in reader.iter_pools(raw))

    def read_ids(split: str) -> np.ndarray:
        return np.flatnonzero(masks[split]).astype(str)

    fold_reader = FeatureReader(
        reader.origin, read_embeddings, iter_pools, base.pool_parents[classes], reader.read_head
    )
    fold = EvaluationData(
        names=tuple(base.names[c] for c in classes),
        parents=tuple(base.parent_names[c] for c in classes),
        sets={VALIDATION: tuple(range(len(classes)))},
        labels=fold_labels,
        read_ids=read_ids,
        representations=[],
    )
    return replace(
        fold, representations=[exclude_scored_rows(fold_reader, fold_reader, fold_labels)]
    )
