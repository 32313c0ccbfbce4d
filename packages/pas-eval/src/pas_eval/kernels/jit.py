"""The decorators that compile kernels with numba."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numba


def compile_kernel[Function: Callable[..., Any]](
    function: Function, fastmath: set[str] | bool = False
) -> Function:
    """Compile `function` on first use, and cache it on disk if a directory is writable."""
    compiled = numba.njit(nogil=True, error_model="numpy", fastmath=fastmath)(function)
    with suppress(RuntimeError):
        compiled.enable_caching()
    return cast(Function, compiled)


def compile_reduction_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` with reassociated sums, which lets a dot product use SIMD."""
    return compile_kernel(function, {"reassoc", "contract"})
