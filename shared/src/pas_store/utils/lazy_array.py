"""An array that is read one slice of rows at a time."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class LazyArray:
    """A float32 array whose rows are computed on demand, so that it is never all in memory."""

    shape: tuple[int, int]
    read_rows: Callable[[slice], NDArray[np.float32]]
    dtype = np.dtype(np.float32)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> NDArray[np.float32]:
        return self.read_rows(rows)
