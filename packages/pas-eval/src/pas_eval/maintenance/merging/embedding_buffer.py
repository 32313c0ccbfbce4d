"""Holds the embeddings of all inputs in a temporary file, to read them in any order."""

from collections.abc import Iterable
from typing import IO

import numpy as np

from pas_store.layout import Rows
from pas_store.representation import Floats
from pas_store.utils.lazy_array import LazyArray


class EmbeddingBuffer:
    """Writes `blocks` to `file`, and reads rows of it. Unlike a memory map, it keeps none."""

    def __init__(self, file: IO[bytes], blocks: Iterable[Floats], width: int) -> None:
        self._file, self.width = file, width
        file.writelines(block.tobytes() for block in blocks)

    def read_rows(self, rows: Rows) -> Floats:
        """Read the embeddings of `rows`, with one read for each run of consecutive rows."""
        row_bytes, content = 4 * self.width, bytearray()
        starts = np.flatnonzero(np.diff(rows, prepend=-2) != 1)
        lengths = np.diff(starts, append=len(rows))
        for first_row, length in zip(rows[starts].tolist(), lengths.tolist(), strict=True):
            self._file.seek(first_row * row_bytes)
            content += self._file.read(length * row_bytes)
        return np.frombuffer(content, np.float32).reshape(len(rows), self.width)

    def select_rows(self, rows: Rows) -> LazyArray:
        """Return the embeddings of `rows`, to be read on demand."""
        return LazyArray((len(rows), self.width), lambda chunk: self.read_rows(rows[chunk]))
