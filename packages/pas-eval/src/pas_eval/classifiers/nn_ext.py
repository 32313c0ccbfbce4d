"""Nearest-neighbour extension (section 1.1 of the paper's supplement).

For each class and run, draw candidates from the base split and from the coarse split, and add those
nearest to the class's prototype to its references with equal weight. NN-Ext draws them from the
class's parent, so it needs the references' coarse labels. NN-Ext-Any draws from all rows.
"""

from dataclasses import dataclass
from functools import cache, partial
from typing import Literal

import numpy as np

from pas_eval.classifiers.classifier import Classifier, ClassifierPipeline, Prototypes
from pas_eval.data.evaluation_data import FeatureReader
from pas_eval.kernels.candidates import quantize_rows, select_nearest_candidates
from pas_eval.kernels.neighbours import search_nearest
from pas_eval.kernels.sampling import Ints, derive_key, draw_without_replacement
from pas_eval.kernels.sums import sum_members
from pas_store.representation import Floats
from pas_store.taxonomy import UNKNOWN
from pas_store.utils.errors import PasError, check_range


@dataclass(frozen=True)
class NNExt(Classifier):
    """NN-Ext. It draws `candidates` from each split, and keeps `neighbours` in total."""

    name = "nn-ext"
    uses_pool = True
    uses_reference_parents = True

    candidates: int | Literal["all"] = 100
    neighbours: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.candidates != "all":
            check_range("candidates", self.candidates, 1, 10_000)
        check_range("neighbours", self.neighbours, 1, 2048)  # FAISS's limit on a GPU.

    def prepare(self, features: FeatureReader, seed: int) -> ClassifierPipeline:
        return ClassifierPipeline(
            build_prototypes=partial(self._build_extended_prototypes, features, seed)
        )

    def _build_extended_prototypes(
        self, features: FeatureReader, seed: int, references: Floats
    ) -> Prototypes:
        parts = list(features.iter_pools(False))
        if not parts:
            raise PasError(
                f"--classifier {self.name} requires a base or coarse split, but the data has "
                "none. Pass the store that has them as --pool, or use prototype."
            )
        rows = np.concatenate([references, *(part.features for part in parts)])
        starts = np.cumsum([len(references), *(len(part.parents) for part in parts)])
        parents = [part.parents for part in parts]
        class_parents = features.class_parents if self.uses_reference_parents else None
        del parts
        quantized = None if self.candidates == "all" else quantize_rows(rows)

        @cache
        def get_candidate_indices(parent: int | None) -> list[Ints]:
            """Return the candidate rows of each split for `parent`, or for any if `None`."""
            if parent == UNKNOWN:
                return []
            return [
                (start + np.flatnonzero((row_parents == parent) | (parent is None))).astype(
                    np.int32
                )
                for start, row_parents in zip(starts, parents, strict=False)
            ]

        def get_parent(c: int) -> int | None:
            return None if class_parents is None else int(class_parents[c])

        def count_candidate_rows(classes: list[int]) -> int:
            return sum(
                len(candidate_indices)
                for p in set(map(get_parent, classes))
                for candidate_indices in get_candidate_indices(p)
            )

        def select_members(c: int, runs: Ints, reference_indices: Ints) -> Ints:
            split_candidates = get_candidate_indices(get_parent(c))
            if not any(map(len, split_candidates)):
                return reference_indices
            if self.candidates == "all":
                neighbours = self._search_all(
                    rows, reference_indices, np.concatenate(split_candidates)
                )
            else:
                samples = [
                    draw_without_replacement(
                        derive_key(seed, "candidates", c, i),
                        runs,
                        candidate_indices,
                        min(self.candidates, len(candidate_indices)),
                    )
                    for i, candidate_indices in enumerate(split_candidates)
                ]
                candidates = np.hstack(samples)
                count = min(self.neighbours, candidates.shape[1])
                assert quantized is not None
                neighbours = select_nearest_candidates(
                    _sum_references(rows, reference_indices), rows, *quantized, candidates, count
                )
            return np.hstack([reference_indices, neighbours])

        is_random = self.candidates != "all"
        return Prototypes(
            rows,
            select_members,
            is_random,
            max_added_rows=self.neighbours,
            count_candidate_rows=count_candidate_rows,
        )

    def _search_all(self, rows: Floats, reference_indices: Ints, candidate_indices: Ints) -> Ints:
        # Runs with equal references, which is common at 1 shot, share one search.
        distinct, inverse = np.unique(reference_indices, axis=0, return_inverse=True)
        is_contiguous = candidate_indices[-1] - candidate_indices[0] + 1 == len(candidate_indices)
        pool = (
            rows[candidate_indices[0] : candidate_indices[-1] + 1]
            if is_contiguous
            else rows[candidate_indices]
        )
        _, pool_indices = search_nearest(_sum_references(rows, distinct), pool, self.neighbours)
        neighbours: Ints = candidate_indices[pool_indices][inverse]
        return neighbours


@dataclass(frozen=True)
class NNExtAny(NNExt):
    """NN-Ext with candidates from any parent."""

    name = "nn-ext-any"
    uses_reference_parents = False


def _sum_references(rows: Floats, reference_indices: Ints) -> Floats:
    sums = np.empty((len(reference_indices), rows.shape[1]), np.float32)
    sum_members(rows, np.ascontiguousarray(reference_indices), sums)
    return sums
