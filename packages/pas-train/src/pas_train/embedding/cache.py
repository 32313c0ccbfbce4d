"""One model's features on disk. Each is computed once, and they are never all in memory."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pas_store.layout import Rows
from pas_store.representation import Floats
from pas_store.utils.errors import PasError
from pas_store.utils.lazy_array import LazyArray
from pas_store.utils.record_cache import RecordCache
from pas_train.data.cache_directory import DECODER_VERSION, get_cache_directory
from pas_train.embedding.inference import Inference
from pas_train.runtime.distributed import DistributedContext
from pas_train.runtime.progress import ProgressCallback

_SAVE_INTERVAL_SECONDS = 10
_BLOCK_BYTES = 16 << 20
_FLOAT = np.dtype("<f4")

type Record = tuple[bytes, bytes]
"""A key, and a value: the features, and then one byte that is 1 if bfloat16 computed them."""


def get_embedding_cache_path(model_digest: str) -> Path:
    """Return the cache of a model whose keys are the hashes of image files."""
    return get_cache_directory() / "embeddings" / f"{model_digest[:32]}-v{DECODER_VERSION}.sqlite"


@dataclass
class FeatureCache:
    """The features of an input are under its row of `keys`. Only rank 0 opens `records`.

    `bf16` is as for `Inference.select_bf16`. With `False`, features from bfloat16 count as missing.
    """

    records: RecordCache
    keys: NDArray[Any]
    inference: Inference
    distributed: DistributedContext
    bf16: bool | None
    has_bf16_features: bool = False
    """On rank 0, whether bfloat16 computed any features that were found or added."""

    def find_missing_rows(self, rows: Rows) -> Rows:
        """On every process, one of `rows` for each key whose features must be computed."""

        def scan_records() -> Rows:
            keys = self.keys[rows].view(f"V{self.keys[0].nbytes}").ravel()
            distinct_rows = rows[np.sort(np.unique(keys, return_index=True)[1])]
            block_rows = min(1 + _BLOCK_BYTES // (4 * self.inference.model.width), 4096)
            blocks = np.array_split(distinct_rows, 1 + len(distinct_rows) // block_rows)
            return distinct_rows[[value is None for x in blocks for value in self._read_values(x)]]

        return self.distributed.run_on_main_process(scan_records)

    def add_rows(self, missing_rows: Rows, all_rows: Rows, report: ProgressCallback) -> None:
        """Compute and save `missing_rows`, and again any of `all_rows` that damage discards."""
        reset_count = self.records.reset_count
        self._compute_rows(missing_rows, report)
        if self.distributed.run_on_main_process(lambda: self.records.reset_count > reset_count):
            self._compute_rows(self.find_missing_rows(all_rows), lambda count: None)

    def get_features(self, rows: Rows) -> LazyArray:
        """The raw features of `rows`, which must have been added."""
        width = self.inference.model.width

        def read_rows(indices: slice) -> Floats:
            values = [value for value in self._read_values(rows[indices]) if value]
            if len(values) < len(rows[indices]):
                raise PasError(f"{self.records.path} changed while in use. Run the command again.")
            table = np.frombuffer(b"".join(values), [("features", _FLOAT, (width,)), ("bf16", "?")])
            return table["features"].astype(np.float32)

        return LazyArray((len(rows), width), read_rows)

    def close(self) -> None:
        """Close the file."""
        self.records.close()

    def _read_values(self, rows: Rows) -> list[bytes | None]:
        values = self.records.read([key.tobytes() for key in self.keys[rows]])
        if self.bf16 is False:
            return [None if value and value[-1] else value for value in values]
        self.has_bf16_features |= any(value and value[-1] for value in values)
        return values

    def _compute_rows(self, rows: Rows, report: ProgressCallback) -> None:
        """Each process embeds its part of `rows`. Rank 0 saves all parts at intervals."""
        distributed = self.distributed
        local_rows = np.array_split(rows, distributed.world_size)[distributed.rank]

        def generate_records() -> Generator[list[Record]]:
            bf16 = self.inference.select_bf16(local_rows, self.bf16)
            for batch, features in self.inference.generate_batches(local_rows, bf16):
                report(len(batch) * distributed.world_size)
                yield [
                    (key.tobytes(), row.tobytes() + bytes([bf16]))
                    for key, row in zip(self.keys[batch], features.astype(_FLOAT), strict=True)
                ]

        with closing(generate_records()) as batches:
            has_records = True
            while has_records:
                parts = distributed.gather_to_main_process(_collect_records(batches))
                has_records = distributed.run_on_main_process(partial(self._save_parts, parts))

    def _save_parts(self, parts: list[tuple[list[Record], PasError | None]]) -> bool:
        """Save the records of every process, raise any error, and return whether there were any."""
        self.records.write(records := [record for part, _ in parts for record in part])
        self.has_bf16_features |= any(value[-1] for _, value in records)
        for _, error in parts:
            if error:
                raise error
        return bool(records)


def _collect_records(batches: Iterator[list[Record]]) -> tuple[list[Record], PasError | None]:
    """The records of `batches` up to the next save, and the error that ended them, if any."""
    records, deadline = list[Record](), time.monotonic() + _SAVE_INTERVAL_SECONDS
    try:
        for batch in batches:
            records += batch
            if time.monotonic() > deadline or len(records) * len(batch[0][1]) > _BLOCK_BYTES:
                break
    except PasError as error:
        return records, error
    return records, None
