"""Random draws that depend only on a key and the run index.

Each run has its own SplitMix64 sequence. Any run can therefore be reproduced alone, on any thread,
and increasing the run count or the shot count does not change the earlier draws.
"""

import hashlib

import numpy as np
from numpy.typing import NDArray

from pas_eval.kernels.jit import compile_kernel

type Ints = NDArray[np.int32]

_STEP = np.uint64(0x9E3779B97F4A7C15)


def derive_key(*purpose: int | str) -> np.uint64:
    """Hash `purpose`, such as (seed, "references", class), to a 64-bit key."""
    text = "/".join(map(str, purpose))
    return np.uint64(int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]))


@compile_kernel
def _mix_bits(x: np.uint64) -> np.uint64:
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@compile_kernel
def _generate_uniform(state: np.uint64, position: int) -> float:
    """Return the value in [0, 1) at `position` of the sequence that starts at `state`."""
    return float(_mix_bits(state + np.uint64(position + 1) * _STEP) >> np.uint64(11)) * 2.0**-53


@compile_kernel
def _sample_in_place(candidate_indices: Ints, size: int, state: np.uint64, out: Ints) -> None:
    """Fill `out` from `candidate_indices[:size]` by a Fisher-Yates shuffle, then undo it."""
    for i in range(len(out)):
        j = i + int(_generate_uniform(state, i) * (size - i))
        candidate_indices[i], candidate_indices[j] = candidate_indices[j], candidate_indices[i]
        out[i] = j
    for i in range(len(out) - 1, -1, -1):
        j, out[i] = out[i], candidate_indices[i]
        candidate_indices[i], candidate_indices[j] = candidate_indices[j], candidate_indices[i]


@compile_kernel
def draw_without_replacement(
    key: np.uint64, runs: Ints, candidate_indices: Ints, count: int
) -> Ints:
    """Draw (runs, count) entries of `candidate_indices`, without replacement within a run."""
    candidate_indices = candidate_indices.copy()
    out = np.empty((len(runs), count), np.int32)
    for i in range(len(runs)):
        _sample_in_place(
            candidate_indices,
            len(candidate_indices),
            _mix_bits(key + np.uint64(runs[i]) * _STEP),
            out[i],
        )
    return out


@compile_kernel
def draw_from_parents(
    key: np.uint64, runs: Ints, children: Ints, starts: Ints, probabilities: NDArray[np.float64]
) -> Ints:
    """Draw (runs, ways) classes: a set of parents with enough children, then some children.

    Parent p has `children[starts[p]:starts[p + 1]]`. `probabilities[p, m, n]` is the probability
    that m parents drawn from p onward have at least n children; its shape gives the parent limit
    and the ways. Including each parent with the conditional probability is uniform over the sets,
    and needs no rejection sampling.
    """
    parent_count, ways = len(starts) - 1, probabilities.shape[2] - 1
    out = np.empty((len(runs), ways), np.int32)
    candidates = np.empty(len(children), np.int32)
    for i in range(len(runs)):
        state = _mix_bits(key + np.uint64(runs[i]) * _STEP)
        remaining_parents, size = probabilities.shape[1] - 1, 0
        for p in range(parent_count):
            if remaining_parents == 0:
                break
            missing_count = max(ways - size, 0)
            missing_after = max(missing_count - (starts[p + 1] - starts[p]), 0)
            include_probability = (
                remaining_parents
                / (parent_count - p)
                * probabilities[p + 1, remaining_parents - 1, missing_after]
            )
            if (
                _generate_uniform(state, ways + p)
                * probabilities[p, remaining_parents, missing_count]
                < include_probability
            ):
                remaining_parents -= 1
                for child in range(starts[p], starts[p + 1]):
                    candidates[size] = children[child]
                    size += 1
        _sample_in_place(candidates, size, state, out[i])
    return out


@compile_kernel
def draw_uniforms(key: np.uint64, runs: Ints, count: int) -> NDArray[np.float64]:
    """Draw (runs, count) values in [0, 1)."""
    out = np.empty((len(runs), count))
    for i, position in np.ndindex(out.shape):
        out[i, position] = _generate_uniform(_mix_bits(key + np.uint64(runs[i]) * _STEP), position)
    return out
