"""Validates and identifies a data set's images, for commands that decode them again on demand."""

import time
from collections.abc import Sequence
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from pas_store.images.decode import DecodedImages, Original
from pas_store.images.identity import ImageIdentities
from pas_store.images.inspection import IMAGE_RECORD, inspect_originals
from pas_store.utils.record_cache import RecordCache
from pas_train.data.cache_directory import DECODER_VERSION, get_cache_directory
from pas_train.data.parallel import map_images
from pas_train.runtime.distributed import DistributedContext
from pas_train.runtime.progress import Progress

_SAVE_INTERVAL_SECONDS = 5


def inspect_images(
    originals: Sequence[Original], progress: Progress, distributed: DistributedContext
) -> tuple[DecodedImages, dict[int, str]]:
    """Return the readable images, with no pixels, and an error by unreadable row.

    Each process reads only its own part of `originals`, and every one gets the whole result.
    """
    step, records = distributed.world_size, np.empty(len(originals), IMAGE_RECORD)
    local_result, errors = (
        _inspect_part(originals[distributed.batch_slice], progress),
        dict[int, str](),
    )
    for rank, (part, part_errors) in enumerate(distributed.gather_to_all_processes(local_result)):
        records[rank::step] = part
        errors |= {rank + step * index: error for index, error in part_errors.items()}
    if errors:
        records = np.delete(records, list(errors))
        originals = [original for row, original in enumerate(originals) if row not in errors]
    identities = ImageIdentities(records["hash"], records["signature"])
    no_pixels = np.empty((len(records), 0, 0, 3), np.uint8)
    images = DecodedImages(no_pixels, records["fingerprint"].tolist(), identities, originals)
    return images, dict(sorted(errors.items()))


def _inspect_part(
    originals: Sequence[Original], progress: Progress
) -> tuple[NDArray[np.void], dict[int, str]]:
    records, errors = np.empty(len(originals), IMAGE_RECORD), dict[int, str]()
    path = get_cache_directory() / "signatures" / f"v{DECODER_VERSION}.sqlite"
    unsaved: list[tuple[bytes, bytes]] = []
    with closing(RecordCache(path)) as cache:
        cache.write([])  # Create or repair the file before the workers read it.
        save_time = time.monotonic()
        for start, result in map_images(inspect_originals, originals, path, progress):
            batch, decoded_rows, batch_errors = result
            records[start : start + len(batch)] = batch
            errors |= {start + index: error for index, error in batch_errors.items()}
            unsaved += [
                (record["hash"].tobytes(), record.tobytes()) for record in batch[decoded_rows]
            ]
            if time.monotonic() > save_time + _SAVE_INTERVAL_SECONDS:
                cache.write(unsaved)
                unsaved, save_time = [], time.monotonic()
        cache.write(unsaved)
    return records, errors
