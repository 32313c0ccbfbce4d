"""Selects the cheapest set of rows to multiply with the queries to score many prototypes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pas_eval.classifiers.classifier import Prototypes
from pas_eval.kernels.lanes import LANES
from pas_eval.kernels.nearest_prototype import count_panels
from pas_eval.kernels.sampling import Ints
from pas_eval.kernels.sums import PADDING, sum_members
from pas_store.representation import Floats

# The cost of adding one similarity in the kernel, in BLAS multiply-adds.
_ADDITION_COST = 4


@dataclass(frozen=True)
class Span:
    """Rows, and for each shot count the (runs, classes, k) members that sum to its prototypes."""

    rows: Floats
    members: list[Ints]
    scales: list[Floats]
    biases: Sequence[Floats | None] = ()
    """(runs, classes). A score is the member sum's dot product with the query × scale + bias."""

    @classmethod
    def from_members(
        cls, prototypes: Prototypes, members: Sequence[Ints], scales: Sequence[Floats] | None = None
    ) -> Self:
        """Build the span of `members`. `scales` are their inverse norms, if already computed."""
        span = cls._from_cosine_members(prototypes.rows, members, scales)
        if not prototypes.is_euclidean:
            return replace(span, biases=[None] * len(members))
        inverse_counts = [
            1 / (member_indices != PADDING).sum(2, np.float32) for member_indices in members
        ]
        biases = [
            np.divide(inverse_count, scale, np.zeros_like(inverse_count), where=scale > 0) ** 2 / -2
            for inverse_count, scale in zip(inverse_counts, span.scales, strict=True)
        ]
        return replace(span, scales=inverse_counts, biases=biases)

    @classmethod
    def from_weights(cls, weights: Floats, biases: Floats) -> Self:
        """Build a span from (shot counts, runs, classes, width) `weights` and their `biases`."""
        indices = np.arange(biases.size, dtype=np.int32).reshape(*biases.shape, 1)
        rows = weights.reshape(biases.size, -1)
        return cls(rows, list(indices), list(np.ones_like(biases)), list(biases))

    @property
    def kernel_arguments(self) -> Iterator[tuple[Ints, Floats, Floats | None]]:
        """The members, scale and bias of `update_running_argmax` for each shot count."""
        return zip(self.members, self.scales, self.biases, strict=True)

    @classmethod
    def _from_cosine_members(
        cls, rows: Floats, members: Sequence[Ints], scales: Sequence[Floats] | None
    ) -> Self:
        """Keep the rows that `members` index, or sum the prototypes now if that is cheaper."""
        width = rows.shape[1]
        is_used = np.zeros(len(rows) + 1, np.bool_)
        for member_indices in members:
            is_used[member_indices] = True
        used_indices = np.flatnonzero(is_used[:-1])
        prototype_count = sum(
            member_indices.shape[0] * member_indices.shape[1] for member_indices in members
        )
        addition_count = sum(member_indices.size for member_indices in members) - prototype_count
        if prototype_count * width <= len(used_indices) * width + _ADDITION_COST * addition_count:
            return cls._from_summed_members(rows, members, prototype_count)

        scales = scales or [
            compute_inverse_norms(rows, member_indices) for member_indices in members
        ]
        # A few unused rows cost less than a copy.
        if used_indices[-1] - used_indices[0] < 1.25 * len(used_indices):
            used_indices = np.arange(used_indices[0], used_indices[-1] + 1)
            used_rows = rows[used_indices[0] : used_indices[-1] + 1]
        else:
            used_rows = rows[used_indices]
        new_indices = np.full(len(rows) + 1, PADDING, np.int32)
        new_indices[used_indices] = np.arange(len(used_indices))
        return cls(
            used_rows, [new_indices[member_indices] for member_indices in members], list(scales)
        )

    @classmethod
    def _from_summed_members(cls, rows: Floats, members: Sequence[Ints], count: int) -> Self:
        sums = np.empty((count, rows.shape[1]), np.float32)
        indices, scales, start = [], [], 0
        for member_indices in members:
            stop = start + member_indices.shape[0] * member_indices.shape[1]
            scale = sum_members(
                rows, member_indices.reshape(-1, member_indices.shape[2]), sums[start:stop]
            )
            scales.append(scale.reshape(member_indices.shape[:2]))
            indices.append(
                np.arange(start, stop, dtype=np.int32).reshape(*member_indices.shape[:2], 1)
            )
            start = stop
        return cls(sums, indices, scales)

    def compute_similarity(self, queries: Floats) -> Floats:
        """Return the dot product of each row with each query, padded to a multiple of `LANES`."""
        similarity = np.empty((len(self.rows), count_panels(len(queries)) * LANES), np.float32)
        np.matmul(self.rows, queries.T, out=similarity[:, : len(queries)])
        similarity[:, len(queries) :] = 0
        return similarity


def compute_inverse_norms(rows: Floats, members: Ints) -> Floats:
    """Return 1 / the norm of the sum of each (..., k) list of unit-norm `members`."""
    if members.shape[-1] == 1:
        return np.ones(members.shape[:-1], np.float32)
    scratch = np.empty((1, rows.shape[1]), np.float32)
    scale = sum_members(rows, members.reshape(-1, members.shape[-1]), scratch)
    return scale.reshape(members.shape[:-1])


def compute_unit_prototypes(rows: Floats, members: Ints) -> Floats:
    """Return the normalized sum of each (..., k) list of `members`, with shape (..., width)."""
    flat_members = members.reshape(-1, members.shape[-1])
    sums = np.empty((len(flat_members), rows.shape[1]), np.float32)
    sums *= sum_members(rows, flat_members, sums)[:, None]
    return sums.reshape(*members.shape[:-1], -1)


def stack_members(members: Sequence[Ints]) -> Ints:
    """Stack the (runs, k) `members` of several classes as (runs, classes, max k), padded."""
    max_count = max(member_indices.shape[1] for member_indices in members)
    padded = np.full((len(members[0]), len(members), max_count), PADDING, np.int32)
    for c, member_indices in enumerate(members):
        padded[:, c, : member_indices.shape[1]] = member_indices
    return padded
