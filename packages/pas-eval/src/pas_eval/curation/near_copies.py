"""Finds near copies across splits, by locality-sensitive hashing of the embeddings."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from pas_eval.curation.audited_rows import AuditedRows
from pas_eval.curation.neighbourhoods import find_neighbours
from pas_eval.curation.results import NearCopy
from pas_eval.kernels.norms import compute_squared_norms
from pas_eval.kernels.parallel import Executor
from pas_store.layout import SPLITS, Rows
from pas_store.representation import Floats
from pas_store.taxonomy import UNKNOWN

# Distances are 1 − cosine. The ratios are to the mean distance in a sample, and to the median
# distance of a nearest neighbour in it, which is small if training has collapsed the classes.
_MEAN_DISTANCE_RATIO, _NEIGHBOUR_DISTANCE_RATIO = 0.03, 0.25
_IDENTICAL_DISTANCE = 1e-6
_MIN_WIDTH = 32  # In fewer dimensions, distinct rows are close by chance.
_SAMPLE_ROWS, _ROWS_PER_BLOCK = 2048, 1024
_TABLE_COUNT, _BITS_PER_TABLE, _WINDOW_RADIUS = 16, 32, 4
_FILTER_WORDS, _MAX_DIFFERING_BITS = 4, 44  # Of 64 bits each.
_MAX_COPIES_PER_SPLIT = 4


def find_near_copies(rows: AuditedRows, executor: Executor) -> list[NearCopy]:
    """List the pairs of copies in different splits, in descending order of cosine."""
    pairs = np.concatenate([_list_stored_pairs(rows), *_search_splits(rows, executor)])
    pairs = np.unique(pairs, axis=0)
    distances = _compute_distances(rows.embeddings, pairs)
    order = np.argsort(distances, kind="stable")
    return [
        NearCopy(
            rows.ids[row],
            SPLITS[rows.splits[row]],
            rows.ids[other_row],
            SPLITS[rows.splits[other_row]],
            round(1 - distance, 6),
        )
        for (row, other_row), distance in zip(pairs[order], distances[order].tolist(), strict=True)
    ]


def _list_stored_pairs(rows: AuditedRows) -> Rows:
    """Return the (query, reference) pairs that share a stored copy group."""
    references_by_group: dict[int, list[int]] = {}
    is_grouped = rows.copy_groups != UNKNOWN
    references, queries = map(rows.find_split_rows, ("reference", "query"))
    for row in references[is_grouped[references]]:
        references_by_group.setdefault(rows.copy_groups[row], []).append(row)
    pairs = [
        (row, reference)
        for row in queries[is_grouped[queries]]
        for reference in references_by_group.get(rows.copy_groups[row], [])[:_MAX_COPIES_PER_SPLIT]
    ]
    return np.array(pairs, np.intp).reshape(-1, 2)


def _search_splits(rows: AuditedRows, executor: Executor) -> Iterator[Rows]:
    """Yield blocks of (row, row of an earlier split) pairs whose embeddings nearly coincide."""
    splits = [indices for indices in map(rows.find_split_rows, SPLITS) if len(indices)]
    if len(splits) < 2:
        return
    embeddings, rng = rows.embeddings, np.random.default_rng(0)
    sample = embeddings[np.sort(rng.permutation(len(embeddings))[:_SAMPLE_ROWS])]
    max_distance, centre = _estimate_max_distance(sample), sample.mean(0)
    planes = rng.standard_normal((len(centre), _TABLE_COUNT * _BITS_PER_TABLE), np.float32)

    def hash_block(block: Floats) -> NDArray[np.uint32]:
        return np.packbits((block - centre) @ planes > 0, 1).view(">u4").astype(np.uint32)

    keys = np.concatenate(list(executor.map(hash_block, _split_blocks(embeddings))))
    signatures = keys.view(np.uint64)[:, :_FILTER_WORDS].copy()

    def search_block(tables: list[tuple[Rows, NDArray[np.uint32]]], block: Rows) -> Rows:
        window = np.arange(-_WINDOW_RADIUS, _WINDOW_RADIUS)
        windows = [
            order.take(np.searchsorted(sorted_keys, block_keys)[:, None] + window, mode="clip")
            for (order, sorted_keys), block_keys in zip(tables, keys[block].T, strict=True)
        ]
        candidates = np.sort(np.concatenate(windows, 1))
        bit_counts = np.bitwise_count(signatures.take(candidates, 0) ^ signatures[block, None])
        is_candidate = np.einsum("ijk->ij", bit_counts, dtype=np.uint16) <= _MAX_DIFFERING_BITS
        is_candidate[:, 1:] &= np.diff(candidates) != 0
        pairs = np.stack([block[np.nonzero(is_candidate)[0]], candidates[is_candidate]], 1)
        distances = np.full(candidates.shape, np.inf, np.float32)
        distances[is_candidate] = _compute_distances(embeddings, pairs)
        indices = np.flatnonzero(distances.min(1) <= max_distance)[:, None]
        nearest = np.argsort(distances[indices[:, 0]], kind="stable")[:, :_MAX_COPIES_PER_SPLIT]
        pairs = np.stack(np.broadcast_arrays(block[indices], candidates[indices, nearest]), 2)
        return np.asarray(pairs[distances[indices, nearest] <= max_distance])

    for earlier_rows, later_rows in combinations(splits, 2):
        orders = (earlier_rows[np.argsort(k, kind="stable")] for k in keys[earlier_rows].T)
        tables = [(order, keys[order, table]) for table, order in enumerate(orders)]
        yield from executor.map(partial(search_block, tables), _split_blocks(later_rows))


def _estimate_max_distance(sample: Floats) -> float:
    """Return the distance up to which two rows are copies, from a `sample` of 2 or more rows."""
    if sample.shape[1] < _MIN_WIDTH:
        return _IDENTICAL_DISTANCE
    neighbour_distances = _compute_distances(sample, find_neighbours(sample, sample, 2))
    distinct_distances = neighbour_distances[neighbour_distances > _IDENTICAL_DISTANCE]
    limit = _MEAN_DISTANCE_RATIO * sample.var(0).sum()
    if len(distinct_distances) > len(sample) / 2:
        limit = min(limit, _NEIGHBOUR_DISTANCE_RATIO * np.median(distinct_distances))
    return max(float(limit), _IDENTICAL_DISTANCE)


def _compute_distances(embeddings: Floats, pairs: Rows) -> Floats:
    """Return 1 − cosine for each of the (pairs, 2) indices, without cancellation near 0."""
    differences = (embeddings[p[:, 0]] - embeddings[p[:, 1]] for p in _split_blocks(pairs))
    return np.concatenate([compute_squared_norms(block)[:, 0] / 2 for block in differences])


def _split_blocks[T: np.generic](values: NDArray[T]) -> list[NDArray[T]]:
    return np.array_split(values, 1 + len(values) // _ROWS_PER_BLOCK)
