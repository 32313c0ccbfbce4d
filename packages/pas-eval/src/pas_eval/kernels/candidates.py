"""Selects the rows that are most similar to a prototype among its own random candidates.

Random rows of a large pool are cache misses, so the time is that of reading them. An int8 copy, a
quarter of the size, bounds each similarity. Only the candidates whose upper bound reaches the top
are read in float32, so the result is exact.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from pas_eval.kernels.jit import compile_kernel, compile_reduction_kernel
from pas_eval.kernels.lanes import intrinsic
from pas_eval.kernels.sampling import Ints
from pas_store.representation import Floats

_CACHE_LINE_BYTES = 64
_PREFETCH_DISTANCE = 8
_ROUNDING_ERROR = np.float32(1e-4)
"""Exceeds the rounding error of a float32 dot product of unit-norm rows."""


class QuantizedRows(NamedTuple):
    """Row i is `codes[i] * factors[i, 0]`, with an error whose norm is below `factors[i, 1]`."""

    codes: NDArray[np.int8]
    factors: Floats


def quantize_rows(rows: Floats) -> QuantizedRows:
    """Quantize unit-norm `rows` to int8."""
    buffer = np.empty(rows.size + _CACHE_LINE_BYTES, np.int8)
    aligned = buffer[-buffer.ctypes.data % _CACHE_LINE_BYTES :][: rows.size]
    quantized = QuantizedRows(aligned.reshape(rows.shape), np.empty((len(rows), 2), np.float32))
    _fill_codes(rows, *quantized)
    return quantized


@compile_reduction_kernel
def _fill_codes(rows: Floats, codes: NDArray[np.int8], factors: Floats) -> None:
    for i in range(len(rows)):
        row, max_bits = rows[i], np.int32(1)
        # Magnitudes have the order of their bits, and only an integer maximum is vectorized.
        bits = row.view(np.int32)
        for d in range(len(row)):
            max_bits = max(max_bits, np.int32(bits[d] & 0x7FFFFFFF))
        scale = max(np.int32(max_bits).view(np.float32) / np.float32(127), _ROUNDING_ERROR)
        inverse_scale, squared_error = np.float32(1) / scale, np.float32(0)
        for d in range(len(row)):
            code = np.rint(row[d] * inverse_scale)
            codes[i, d] = np.int32(code)
            squared_error += (row[d] - code * scale) ** 2
        factors[i, 0], factors[i, 1] = scale, np.sqrt(squared_error) + _ROUNDING_ERROR


@compile_kernel
def select_nearest_candidates(
    prototypes: Floats,
    rows: Floats,
    codes: NDArray[np.int8],
    factors: Floats,
    candidates: Ints,
    count: int,
) -> Ints:
    """Return each prototype's `count` most similar `candidates`, in descending order.

    `codes` and `factors` are those of `quantize_rows(rows)`. Of equally similar candidates, the
    first is selected. `count` must not exceed the number of candidates.
    """
    out = np.empty((len(prototypes), count), np.int32)
    similarities = np.empty(candidates.shape[1] + 3, np.float32)
    lower_bounds = np.empty(candidates.shape[1], np.float32)
    upper_bounds = np.empty_like(lower_bounds)
    remaining = np.empty(candidates.shape[1], np.int32)
    for p in range(len(prototypes)):
        prototype, candidate_indices = prototypes[p], candidates[p]
        norm = _compute_norm(prototype)
        _compute_similarities(prototype, codes, candidate_indices, similarities)
        for i, row in enumerate(candidate_indices):
            estimate, max_error = similarities[i] * factors[row, 0], norm * factors[row, 1]
            lower_bounds[i], upper_bounds[i] = estimate - max_error, estimate + max_error
        threshold, remaining_count = _find_threshold(lower_bounds, count), 0
        for i, row in enumerate(candidate_indices):
            remaining[remaining_count] = row
            remaining_count += upper_bounds[i] >= threshold
        _compute_similarities(prototype, rows, remaining[:remaining_count], similarities)
        for i in range(remaining_count):
            rank = _count_at_least(similarities[:i], similarities[i])
            for similarity in similarities[i + 1 : remaining_count]:
                rank += similarity > similarities[i]
            if rank < count:
                out[p, rank] = remaining[i]
    return out


@compile_reduction_kernel
def _compute_norm(row: Floats) -> np.float32:
    squared_norm = np.float32(0)
    for d in range(len(row)):
        squared_norm += row[d] * row[d]
    return np.float32(np.sqrt(squared_norm))


@compile_kernel
def _find_threshold(values: Floats, count: int) -> np.float32:
    """Return a value that at least `count` of `values` reach, and few more, by bisection."""
    low = high = values[0]
    for value in values:
        low, high = min(low, value), max(high, value)
    for _ in range(8):
        middle = np.float32((low + high) / 2)
        low, high = (middle, high) if _count_at_least(values, middle) >= count else (low, middle)
    return np.float32(low)


@compile_kernel
def _count_at_least(values: Floats, threshold: np.float32) -> int:
    count = np.int32(0)
    for i in range(len(values)):
        count = np.int32(count + np.int32(values[i] >= threshold))
    return int(count)


@compile_reduction_kernel
def _compute_similarities(
    prototype: Floats, rows: NDArray[Any], indices: Ints, out: Floats
) -> None:
    """Write `rows[indices] @ prototype` to `out`, which needs 3 more entries than `indices`."""
    last, prefetched_count = len(indices) - 1, 0
    # Unrolled by 4, so that the memory loads overlap.
    for i in range(0, len(indices), 4):
        while prefetched_count < min(i + _PREFETCH_DISTANCE, len(indices)):
            address = np.int64(rows.ctypes.data) + indices[prefetched_count] * rows.strides[0]
            for offset in range(-(address % _CACHE_LINE_BYTES), rows.strides[0], _CACHE_LINE_BYTES):
                _prefetch_address(address + offset)
            prefetched_count += 1
        a, b = rows[indices[i]], rows[indices[min(i + 1, last)]]
        c, e = rows[indices[min(i + 2, last)]], rows[indices[min(i + 3, last)]]
        dot_a = dot_b = dot_c = dot_e = np.float32(0)
        for d in range(len(prototype)):
            dot_a += prototype[d] * np.float32(a[d])
            dot_b += prototype[d] * np.float32(b[d])
            dot_c += prototype[d] * np.float32(c[d])
            dot_e += prototype[d] * np.float32(e[d])
        out[i], out[i + 1], out[i + 2], out[i + 3] = dot_a, dot_b, dot_c, dot_e


@intrinsic
def _prefetch_address(typing: Any, address: Any) -> Any:
    """Start to load the cache line at `address`. An invalid address has no effect."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, integer = cgutils.voidptr_t, ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [pointer, integer, integer, integer])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], function_type)
        # The constants select a read, all cache levels and the data cache.
        builder.call(function, [builder.inttoptr(arguments[0], pointer), *map(integer, (0, 3, 1))])

    return types.void(types.int64), generate_code
