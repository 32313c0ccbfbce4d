"""Adds a representation to a store atomically.

zarr writes single files atomically, but not groups. So a group is written to a staging directory
and then renamed, under a lock that serializes writers. Readers take no lock.
"""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path

import zarr
from filelock import FileLock

from pas_store.joining import check_same_rows, convert_to_store_labels
from pas_store.layout import Layout
from pas_store.locations import parse_writable_path
from pas_store.reader import Store, StoredRepresentation, get_staging_directory
from pas_store.representation import Representation
from pas_store.schema import (
    REPLACED,
    REPRESENTATIONS,
    encode_layout,
    encode_representation,
    is_valid_name,
)
from pas_store.sealed import write_sealed_group
from pas_store.utils.errors import DamagedStoreError, PasError, wrap_write_errors
from pas_store.utils.files import StrPath, check_outside_stores, check_writable


def check_representation_name(name: str) -> None:
    """Raise `PasError` unless `name` is a safe directory name on every operating system."""
    if not is_valid_name(name):
        raise PasError(
            f"{name!r} cannot name a representation. Use up to 100 letters (A to Z), digits and "
            "the characters . _ + -, starting with a letter or digit."
        )


def create_name_conflict_error(store: Store, name: str) -> PasError:
    """Create the error for a `name` that is in use, or return its `DamagedStoreError`."""
    try:
        store[name].check()
    except DamagedStoreError as error:
        return error
    return PasError(
        f"{store.path} already has a different representation named {name!r}. Choose another name "
        "with --name, another store with --features, or overwrite it with --replace."
    )


def find_unused_name(name: str, used_names: Collection[str]) -> str:
    """Return the first of `name`, `name-2`, `name-3`, … that is not in `used_names`."""
    candidates = chain([name], (f"{name}-{number}" for number in count(2)))
    return next(candidate for candidate in candidates if candidate not in used_names)


def open_store_for_writing(path: StrPath, layout: Layout | None = None) -> Store | None:
    """Open the store at `path`, or return `None` if one can be created there.

    Raises `PasError` if `layout` is incompatible with the store. Call this before a long
    computation, so that an unusable `path` is reported early.
    """
    with _lock_staging_directory(path := parse_writable_path(path)):
        return _open_existing_store(path, layout)


def add_representation(
    path: StrPath,
    layout: Layout,
    name: str,
    representation: Representation,
    *,
    replace: bool = False,
) -> StoredRepresentation:
    """Add a representation to a store atomically, creating the store if it does not exist.

    Args:
        path: The store's local directory.
        layout: The rows and labels. In an existing store, each of its splits must have the store's
            ids and labels.
        name: The representation's name: up to 100 ASCII letters, digits and `._+-`, starting with a
            letter or digit and not ending in a dot.
        representation: The embeddings and their metadata, in the row order of `layout`.
        replace: Whether to overwrite a representation named `name`, and delete its model file if
            the new one has another.

    Returns:
        The representation as stored.

    Raises:
        PasError: If `name` is invalid or in use, or `layout` does not match `representation` or the
            store.
    """
    path = parse_writable_path(path)
    check_representation_name(name)
    _check_shapes(layout, representation)
    with _lock_staging_directory(path) as staging_directory:
        staged_path = staging_directory / "new"
        if (store := _open_existing_store(path, layout)) is None:
            write_sealed_group(staged_path, *encode_layout(layout))
            zarr.create_group(staged_path / REPRESENTATIONS, zarr_format=3)
            encoded = encode_representation(representation, Store(staged_path).digest)
            write_sealed_group(staged_path / REPRESENTATIONS / name, *encoded)
            target = path.resolve()
        else:
            target = path / REPRESENTATIONS / name
            if target.exists() and not replace:
                raise create_name_conflict_error(store, name)
            relabelled = convert_to_store_labels(store, layout, representation)
            write_sealed_group(staged_path, *encode_representation(relabelled, store.digest))
        _sync_directory(staged_path)
        old_model_path = None
        if store is not None and target.exists():
            with suppress(DamagedStoreError):
                old_model_path = store[name].model_path
            shutil.copymode(target, staged_path)
            target.rename(staging_directory / REPLACED / name)
        staged_path.rename(target)
        stored = Store(path)[name]
        if old_model_path and old_model_path != stored.model_path:
            old_model_path.unlink(missing_ok=True)
        return stored


def _open_existing_store(path: Path, layout: Layout | None) -> Store | None:
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return None
    store = Store(path)
    check_writable(path / REPRESENTATIONS)
    if layout is not None:
        check_same_rows(store, layout)
    return store


@contextmanager
def _lock_staging_directory(store: Path) -> Iterator[Path]:
    """Acquire the writer lock, and yield an empty directory on the file system of `store`."""
    store = store.resolve()
    if store == Path.cwd():
        raise PasError(
            f"The current directory ({store}) cannot be a store. Pass a path such as --features "
            "store.zarr."
        )
    check_outside_stores(store)
    staging_directory = get_staging_directory(store)

    def clear_staging() -> None:
        # Restore a representation left here by a writer that crashed between its two renames.
        for replaced_path in staging_directory.glob(f"{REPLACED}/*"):
            original_path = store / REPRESENTATIONS / replaced_path.name
            if original_path.parent.exists() and not original_path.exists():
                replaced_path.rename(original_path)
        shutil.rmtree(staging_directory, ignore_errors=True)

    with wrap_write_errors(f"in {store.parent}", "pass another store path as --features"):
        store.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(store.with_name(f".{store.name}.lock")):
            clear_staging()
            (staging_directory / REPLACED).mkdir(parents=True)
            try:
                yield staging_directory
            finally:
                clear_staging()


def _sync_directory(directory: Path) -> None:
    """Sync the files in `directory` to disk, so that a power failure cannot lose them."""
    for file in directory.rglob("*"):
        if file.is_file():
            with file.open("rb+") as handle:
                os.fsync(handle)


def _check_shapes(layout: Layout, representation: Representation) -> None:
    widths = {embeddings.unit.shape[1] for embeddings in representation.embeddings.values()}
    if len(widths) != 1:
        raise PasError(
            "`representation.embeddings` must have at least one split, and the same width in "
            f"every split, but its widths are {sorted(widths)}."
        )
    for field in ("embeddings", "visibility", "guesses", "overlap"):
        for split, columns in getattr(representation, field).items():
            expected_row_count = len(layout.splits[split].id) if split in layout.splits else 0
            for column in vars(columns).values():
                if len(column) != expected_row_count:
                    raise PasError(
                        f"Split {split!r} has {expected_row_count:,} rows in `layout`, but "
                        f"{len(column):,} in `representation.{field}`."
                    )
