"""Restricts a pool from another store to the rows that are not scored."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from pas_eval.data.evaluation_data import FeatureReader, Pool
from pas_store.copies import find_identical_rows
from pas_store.taxonomy import UNKNOWN, Labels


def exclude_scored_rows(
    reader: FeatureReader, stored: FeatureReader, labels: Mapping[str, Labels]
) -> FeatureReader:
    """Remove from the pool of `reader` the images that are references or queries of `stored`.

    Their labels in the pool would reveal their classes or parents. Ids are unique only within a
    store, so rows are matched by their embeddings. `labels` starts with the class index (or -1) of
    each row of `stored`.
    """

    def iter_scored_rows() -> Iterator[NDArray[np.float32]]:
        for split, column in labels.items():
            rows = stored.read_embeddings(split, False)
            yield rows[column[: len(rows)] != UNKNOWN]

    @cache
    def find_scored_rows() -> list[NDArray[np.bool_]]:
        pools = reader.iter_pools(False)
        return [find_identical_rows(pool.features, iter_scored_rows()) for pool in pools]

    def iter_pools(raw: bool) -> Iterator[Pool]:
        for is_scored, pool in zip(find_scored_rows(), reader.iter_pools(raw), strict=True):
            yield pool.take(~is_scored) if is_scored.any() else pool

    return replace(reader, iter_pools=iter_pools)
