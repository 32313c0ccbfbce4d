"""Decodes images once, in parallel, into a file that training memory-maps.

A cache holds the pixels of one source at one framing, and a cache key for each image. An image
whose key is unchanged is never decoded again.
"""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from filelock import FileLock

from pas_store.images.decode import DecodedImages, Original, Pixels, decode_and_identify
from pas_store.images.framing import Framing
from pas_store.images.identity import HASH_BYTES, ImageIdentities
from pas_store.images.inspection import IMAGE_RECORD
from pas_store.utils.errors import PasError, wrap_write_errors
from pas_train.data.cache_directory import DECODER_VERSION, get_cache_directory
from pas_train.data.parallel import MAX_FILES_PER_TASK, map_images
from pas_train.runtime.progress import Progress

_INDEX_ENTRY = np.dtype([("cache_key", np.void, HASH_BYTES), *IMAGE_RECORD.descr])


def decode_files(root: Path, files: Sequence[str], side: int, progress: Progress) -> DecodedImages:
    """Decode `files`, relative to `root`, at `side` pixels. Raise if any is unreadable."""
    paths = [f"{root.absolute()}/{file}" for file in files]
    return decode_all_images(
        str(root.resolve()), paths, paths, Framing.create_square(side), progress
    )


def decode_all_images(
    source: str,
    names: Sequence[str],
    originals: Sequence[Original],
    framing: Framing,
    progress: Progress,
) -> DecodedImages:
    """Decode `originals`, and raise a `PasError` that lists the `names` of any unreadable ones."""
    decoded, errors = decode_with_cache(source, originals, framing, progress)
    if errors:
        raise PasError(
            f"These images cannot be read. Fix or remove them:{format_decode_errors(names, errors)}"
        )
    return decoded


def format_decode_errors(names: Sequence[str], errors: Mapping[int, str]) -> str:
    """Format one line for each row in `errors`, with its entry in `names`."""
    return "".join(f"\n  {names[row]}: {error}" for row, error in errors.items())


def decode_with_cache(
    source: str, originals: Sequence[Original], framing: Framing, progress: Progress
) -> tuple[DecodedImages, dict[int, str]]:
    """Return the readable images and an error by unreadable row. `source` selects the cache."""
    cache_keys = list(map(_compute_cache_key, originals))
    source_digest = hashlib.sha256(repr((DECODER_VERSION, source, framing)).encode()).hexdigest()
    directory = get_cache_directory() / "images" / source_digest[:16]
    with _lock_cache(directory):
        cached_keys, cached_images = _read_cache(directory, framing)
        cached_row_by_key = {cache_key: row for row, cache_key in enumerate(cached_keys)}
        changed_rows = [
            row for row, cache_key in enumerate(cache_keys) if cache_key not in cached_row_by_key
        ]
        errors: dict[int, str] = {}
        new_images = (
            _decode_in_parallel(originals, changed_rows, framing, errors, progress)
            if changed_rows
            else iter(())
        )
        if len(changed_rows) <= MAX_FILES_PER_TASK:  # These may be only the known unreadable files.
            new_images = iter(list(new_images))

        def generate_entries() -> Iterator[tuple[bytes, DecodedImages, int]]:
            for row, cache_key in enumerate(cache_keys):
                images, index = (
                    (cached_images, cached_row_by_key[cache_key])
                    if cache_key in cached_row_by_key
                    else next(new_images)
                )
                if row not in errors:
                    yield cache_key, images, index
            next(new_images, None)

        readable_keys = [key for row, key in enumerate(cache_keys) if row not in errors]
        if readable_keys != cached_keys:
            _write_cache(directory, generate_entries())
            cached_images = _read_cache(directory, framing)[1]
    readable_originals = [original for row, original in enumerate(originals) if row not in errors]
    return replace(cached_images, originals=readable_originals), errors


@contextmanager
def _lock_cache(directory: Path) -> Iterator[None]:
    with wrap_write_errors(
        f"the cache of images in {get_cache_directory()}", "set PAS_CACHE to another directory"
    ):
        directory.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(directory.with_suffix(".lock")):
            yield


def _compute_cache_key(original: Original) -> bytes:
    if not isinstance(original, str):
        return hashlib.sha256(bytes(original)).digest()
    try:
        status = os.stat(original)  # noqa: PTH116 (twice as fast as pathlib, for a million files)
        state = original, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    except (OSError, ValueError):  # Decoding reports the error.
        state = original, 0, 0, 0
    return hashlib.sha256(repr(state).encode()).digest()


def _write_cache(directory: Path, entries: Iterable[tuple[bytes, DecodedImages, int]]) -> None:
    staging_directory = directory.with_suffix(".staged")
    shutil.rmtree(staging_directory, ignore_errors=True)
    staging_directory.mkdir()
    try:
        # Do not memory-map for writing: on a full disk, that kills the process with no message.
        with (
            (staging_directory / "pixels").open("wb") as pixel_file,
            (staging_directory / "index").open("wb") as index_file,
        ):
            for cache_key, images, row in entries:
                pixel_file.write(images.pixels[row].data)
                index_file.write(cache_key + images.fingerprints[row])
                index_file.write(images.identities.hashes[row].data)
                index_file.write(images.identities.signatures[row].data)
            pixel_file.flush()
            os.fsync(pixel_file)
        shutil.rmtree(directory, ignore_errors=True)
        staging_directory.rename(directory)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def _read_cache(directory: Path, framing: Framing) -> tuple[list[bytes], DecodedImages]:
    """Read the keys and images in `directory`. An absent or truncated cache reads as empty."""
    shape = framing.resize, framing.resize, framing.channels
    pixels: Pixels
    try:
        index = np.frombuffer((directory / "index").read_bytes(), _INDEX_ENTRY)
        pixels = np.asarray(
            np.memmap(directory / "pixels", np.uint8, "r", shape=(len(index), *shape))
        )
    except (FileNotFoundError, ValueError):
        index, pixels = np.empty(0, _INDEX_ENTRY), np.empty((0, *shape), np.uint8)
    identities = ImageIdentities(index["hash"], index["signature"])
    images = DecodedImages(pixels, index["fingerprint"].tolist(), identities)
    return index["cache_key"].tolist(), images


def _decode_in_parallel(
    originals: Sequence[Original],
    rows: list[int],
    framing: Framing,
    errors: dict[int, str],
    progress: Progress,
) -> Iterator[tuple[DecodedImages, int]]:
    """Yield (batch, index in the batch) for each of `rows`. Record failures in `errors`."""
    selected = [originals[row] for row in rows]
    for start, (batch, batch_errors) in map_images(
        decode_and_identify, selected, framing, progress
    ):
        errors |= {rows[start + index]: error for index, error in batch_errors.items()}
        yield from ((batch, index) for index in range(len(batch.pixels)))
