"""Detects rows that are copies of one image, using their embeddings."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pas_store.layout import Layout
from pas_store.representation import Overlap
from pas_store.taxonomy import UNKNOWN, Labels
from pas_store.utils.errors import format_name_list

SCORED_SPLITS = ("reference", "query")

# Distances are 1 − cosine. A resized or re-encoded copy is within `_MAX_DISTANCE`, and far below
# its class's typical distance. In low dimensions, distinct rows can be that close by chance.
_IDENTICAL_DISTANCE = 1e-6
_MAX_DISTANCE = 0.05
_MAX_DISTANCE_RATIO = 0.05
# Two embeddings of one image, in bfloat16 and in float32, are within this distance.
_ROUNDING_DISTANCE, _ROUNDING_DISTANCE_RATIO = 1e-3, 1e-2
_SKETCH_WIDTH = 32
_BLOCK_ROWS = 256


def merge_pairs(row_count: int, pairs: Iterable[tuple[int, int]]) -> Labels:
    """Return, for each row, the lowest row index in its connected component under `pairs`."""
    roots = np.arange(row_count, dtype=np.int32)

    def find_root(row: int) -> int:
        while roots[row] != row:
            roots[row] = row = roots[roots[row]]
        return row

    for pair in pairs:
        first, second = sorted(map(find_root, pair))
        roots[second] = first
    while (roots[roots] != roots).any():
        roots = roots[roots]
    return roots


def group_embedding_copies(parts: Iterable[NDArray[Any]], labels: Labels) -> Labels:
    """Return, for each row of the concatenated `parts`, its lowest-indexed copy in its class."""
    sketches = np.concatenate(list(map(_compute_sketches, parts)))
    order = np.argsort(labels, kind="stable")
    pairs: list[tuple[int, int]] = []
    for rows in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        if len(rows) < 2 or labels[rows[0]] == UNKNOWN:
            continue
        vectors, threshold = sketches[rows], _IDENTICAL_DISTANCE
        if sketches.shape[1] >= _SKETCH_WIDTH:
            sample = vectors[:: 1 + len(rows) // 32]
            typical_distance = np.median(_compute_distances(sample, sample).max(1))
            threshold = min(max(_MAX_DISTANCE_RATIO * typical_distance, threshold), _MAX_DISTANCE)
        for start in range(0, len(rows), _BLOCK_ROWS):
            stop = start + _BLOCK_ROWS
            first_match = (
                _compute_distances(vectors[start:stop], vectors[:stop]) <= threshold
            ).argmax(1)
            is_copy = first_match < start + np.arange(len(first_match))
            pairs += zip(rows[first_match[is_copy]], rows[start:stop][is_copy], strict=True)
    return merge_pairs(len(labels), pairs)


def find_identical_rows(rows: NDArray[Any], parts: Iterable[NDArray[Any]]) -> NDArray[np.bool_]:
    """Return whether each of `rows` equals a row of `parts`, up to scale and rounding errors."""
    sketches, others = _compute_sketches(rows), np.concatenate(list(map(_compute_sketches, parts)))
    threshold = _IDENTICAL_DISTANCE
    if sketches.shape[1] >= _SKETCH_WIDTH:
        mean_distance = others.var(0).sum()
        threshold = np.clip(_ROUNDING_DISTANCE_RATIO * mean_distance, threshold, _ROUNDING_DISTANCE)
    # Compare only the rows whose first coordinates are within the threshold.
    others, radius = others[np.argsort(others[:, 0])], np.sqrt(2 * threshold)
    order, is_identical = np.argsort(sketches[:, 0]), np.zeros(len(rows), np.bool_)
    for offset in range(0, len(rows), _BLOCK_ROWS):
        indices = order[offset : offset + _BLOCK_ROWS]
        block = sketches[indices]
        start, stop = np.searchsorted(others[:, 0], [block[0, 0] - radius, block[-1, 0] + radius])
        is_identical[indices] = (_compute_distances(block, others[start:stop]) <= threshold).any(1)
    return is_identical


def _compute_sketches(rows: NDArray[Any]) -> NDArray[np.float64]:
    """Normalize `rows` and project them randomly, which preserves distances to about 50%."""
    rows, width = rows.astype(np.result_type(rows, np.float32), copy=False), rows.shape[1]
    norms = np.sqrt(np.vecdot(rows, rows)).clip(1e-30)[:, None]
    if width > _SKETCH_WIDTH:
        projection = np.random.default_rng(0).standard_normal((width, _SKETCH_WIDTH), np.float32)
        rows = rows @ (projection / _SKETCH_WIDTH**0.5)
    return np.asarray(rows / norms, np.float64)


def _compute_distances(rows: NDArray[np.float64], other_rows: NDArray[np.float64]) -> NDArray[Any]:
    """Return half the squared distances, which equals 1 − cosine for unit vectors."""
    distances: NDArray[Any] = np.vecdot(other_rows, other_rows) / 2 - rows @ other_rows.T
    distances += np.vecdot(rows, rows)[:, None] / 2
    return distances


def find_embedding_overlap(splits: Mapping[str, tuple[NDArray[Any], Labels]]) -> dict[str, Overlap]:
    """Find copies among the scored rows, from each split's (embeddings, fine labels)."""
    scored_splits = {name: splits[name] for name in SCORED_SPLITS if name in splits}
    if not scored_splits:
        return {}
    parts, labels = zip(*scored_splits.values(), strict=True)
    groups = group_embedding_copies(list(parts), np.concatenate(labels))
    groups_by_split = dict(zip(scored_splits, np.split(groups, [len(labels[0])]), strict=False))
    return build_overlap(
        groups_by_split, {name: np.zeros(len(ids), bool) for name, ids in groups_by_split.items()}
    )


def build_overlap(
    groups: Mapping[str, Labels], in_training: Mapping[str, NDArray[np.bool_]]
) -> dict[str, Overlap]:
    """Build each split's `Overlap` from `groups` and `in_training`, or {} if no row overlaps."""
    group_ids, counts = np.unique(np.concatenate([[UNKNOWN], *groups.values()]), return_counts=True)
    repeated_ids = group_ids[counts > 1]
    if not len(repeated_ids) and not any(flags.any() for flags in in_training.values()):
        return {}
    return {
        split: Overlap(in_training[split], np.where(np.isin(ids, repeated_ids), ids, UNKNOWN))
        for split, ids in groups.items()
    }


def count_leaked_queries(
    overlap: Mapping[str, Overlap], is_scored: Mapping[str, NDArray[np.bool_]], one_pool: bool
) -> tuple[int, int]:
    """Count the scored queries that were trained on, and those that are copies of a reference."""
    if not overlap:
        return 0, 0
    splits = list(is_scored) if one_pool else ["query"]
    in_training = np.concatenate([overlap[split].in_training[is_scored[split]] for split in splits])
    groups = np.concatenate([overlap[split].copy_group[is_scored[split]] for split in splits])
    reference_groups = groups if one_pool else overlap["reference"].copy_group
    return int(in_training.sum()), int(np.isin(groups[groups != UNKNOWN], reference_groups).sum())


def describe_overlap(layout: Layout, overlap: Mapping[str, Overlap]) -> list[str]:
    """Return warnings that list the labelled queries that are not held out."""
    if "query" not in overlap:
        return []
    queries, references = layout.splits["query"], overlap.get("reference")
    groups = overlap["query"].copy_group
    is_copy = (groups != UNKNOWN) & np.isin(groups, references.copy_group if references else [])
    in_training = overlap["query"].in_training
    masks = {
        "are images, or copies of images, that the model was trained on": in_training,
        "are copies of references": is_copy,
    }
    return [
        f"Warning: {len(ids):,} of the {len(queries.id):,} queries {reason}: "
        f"{format_name_list(ids)}. Every score on these queries will include this warning."
        for reason, mask in masks.items()
        if (ids := queries.id[mask & (queries.fine != UNKNOWN)].tolist())
    ]
