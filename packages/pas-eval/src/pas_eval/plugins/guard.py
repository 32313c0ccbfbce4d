"""Validates a plug-in's results, and protects shared arrays from its writes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pas_store.plugins.errors import ResultError


def validate_numeric_result(
    result: object, shape: tuple[int, int | None], axes: str
) -> NDArray[Any]:
    """Return `result` as a numeric array of `shape`, in which `None` is any size above 0."""
    array = np.asarray(result)
    if array.dtype.kind not in "fiub":
        raise ResultError(f"{type(result).__name__}, not an array of numbers,")
    if array.ndim != 2 or not array.size or array.shape != (shape[0], shape[1] or array.shape[1]):
        raise ResultError(f"shape {array.shape}, not ({axes}) = ({shape[0]}, {shape[1] or 'any'}),")
    return array


def validate_finite_result(
    result: object, shape: tuple[int, int | None], axes: str
) -> NDArray[np.float32]:
    """Like `validate_numeric_result`, but convert to float32 and reject NaN and infinity."""
    with np.errstate(over="ignore"):
        array = np.array(validate_numeric_result(result, shape, axes), np.float32, order="C")
    if not np.isfinite(array).all():
        raise ResultError("NaN or an infinite value")
    return array


def create_readonly_view(array: NDArray[Any]) -> NDArray[Any]:
    """Return a read-only view of `array` whose `writeable` flag cannot be set."""
    return np.frombuffer(array.data.toreadonly(), array.dtype).reshape(array.shape)


class CopyOnFailureCaller:
    """Calls a function on read-only arrays until it first raises, and on copies from then on."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._needs_copies = function, False

    def __call__(self, *arrays: NDArray[Any], **named_arrays: NDArray[Any]) -> Any:
        if not self._needs_copies:
            try:
                return self._function(*arrays, **named_arrays)
            except Exception:
                self._needs_copies = True
        return self._function(
            *map(np.array, arrays), **{k: v.copy() for k, v in named_arrays.items()}
        )
