"""Reads the pickle files in which benchmarks are distributed, without running their code."""

import pickle
from pathlib import Path
from typing import Any

PICKLE_ERRORS = (
    pickle.UnpicklingError,
    AttributeError,
    EOFError,
    LookupError,
    TypeError,
    ValueError,
)
"""What reading a damaged file, or one with other contents, may raise."""

_NUMPY_NAMES = ("_reconstruct", "_frombuffer", "ndarray", "dtype")


class _ArrayUnpickler(pickle.Unpickler):
    """Constructs only NumPy arrays, so that a file cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] != "numpy" or name not in _NUMPY_NAMES:
            raise pickle.UnpicklingError(f"it references {module}.{name}")
        return super().find_class(module.replace("numpy.core", "numpy._core"), name)


def load_pickle(path: Path) -> Any:
    """Read plain values and NumPy arrays, as Python 2 or 3 wrote them."""
    with path.open("rb") as file:
        return _ArrayUnpickler(file, encoding="latin1").load()
