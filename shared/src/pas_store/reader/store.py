"""`Store`: opens a store, reads its labels and finds its representations."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pas_store.layout import Layout, Split, Strings
from pas_store.locations import open_location, parse_store_path
from pas_store.locations.local import LocalLocation
from pas_store.locations.location import Location
from pas_store.reader.stored_representation import StoredRepresentation
from pas_store.representation import Provenance
from pas_store.schema import FORMAT, REPLACED, REPRESENTATIONS, VERSION, is_valid_name
from pas_store.sealed import SealedGroup, read_unchecked_attributes
from pas_store.taxonomy import Labels, Taxonomy
from pas_store.utils.errors import (
    DamagedStoreError,
    PasError,
    create_unknown_name_error,
    format_name_list,
)
from pas_store.utils.files import StrPath
from pas_store.utils.urls import Url


def get_models_directory(store: StrPath) -> Path:
    """Return the directory of the model files of `store`, which is a sibling of the store."""
    return LocalLocation(Path(store)).models_directory.path


def get_staging_directory(store: StrPath) -> Path:
    """Return the directory in which a writer stages a representation and the one it replaces."""
    path = Path(store).resolve()
    return path.with_name(f".{path.name}.staging")


class Store:
    """An existing store, opened for reading.

    `store[name]` returns a `StoredRepresentation`, and iteration yields the names.

    Args:
        path: The store's directory, a `.zip` of it, or the `s3://`, `gs://`, `https://` or
            `http://` URL of either.

    Attributes:
        path: A `Path`, or a URL whose `str` omits any credentials.
        digest: The SHA-256 of the root attributes, which include every root array's checksum.
        source: Free-form values that describe the data, such as `name` and `split_seed`.
        splits: The row count of each split, by name.
        class_sets: The labels of each class set that is scored, by name.

    Raises:
        PasError: If `path` is not a store, or has a newer format version.
        DamagedStoreError: If the store's attributes do not match their digest.
        OSError: If a request fails, here or in a later read.
    """

    def __init__(self, path: StrPath) -> None:
        self.path = parse_store_path(path)
        self._group = SealedGroup(_open_root(self.path), "in a new store")
        attributes = self._group.attributes
        self.digest = self._group.digest
        self.source: dict[str, Any] = attributes["source"]
        self.splits: dict[str, int] = {
            name: self._group.arrays[f"splits/{name}/id"]["shape"][0]
            for name in attributes["splits"]
        }
        self.class_sets: dict[str, Labels] = {
            entry["name"]: np.array(entry["classes"], np.int32)
            for entry in attributes["class_sets"]
        }

    @cached_property
    def taxonomy(self) -> Taxonomy:
        """The tree that the labels index, which is empty in a store without labels."""
        if "taxonomy/name" not in self._group.arrays:
            return Taxonomy()
        names, parents = self._group.read("taxonomy/name"), self._group.read("taxonomy/parent")
        return Taxonomy.from_links(names, parents, self._group.attributes["ranks"])

    def ids(self, split: str) -> Strings:
        """Read the row ids of a split. Ids often contain the class, so use them only in reports.

        Args:
            split: The name of one of the store's `splits`.

        Returns:
            One string per row, in sorted order.
        """
        return self._read_column(split, "id")

    def fine(self, split: str) -> Labels:
        """Read the fine labels of a split.

        Args:
            split: The name of one of the store's `splits`.

        Returns:
            Each row's index into `taxonomy`, or `UNKNOWN`, as for all of the `coarse` split.
        """
        return self._read_column(split, "fine")

    def coarse(self, split: str) -> Labels:
        """Read the coarse labels of a split.

        Args:
            split: The name of one of the store's `splits`.

        Returns:
            Each row's index into `taxonomy`, or `UNKNOWN`.
        """
        return self._read_column(split, "coarse")

    def withheld(self) -> Labels | None:
        """Read the `coarse` split's true fine labels, or `None`. Only for Upper Bound and AMI."""
        return self._group.read("withheld/fine") if "withheld/fine" in self._group.arrays else None

    def layout(self) -> Layout:
        """Read the store's `Layout`, as needed to add a representation derived from another."""
        splits = {
            name: Split(self.ids(name), self.fine(name), self.coarse(name)) for name in self.splits
        }
        return Layout(self.taxonomy, splits, self.class_sets, self.withheld(), self.source)

    @property
    def representations(self) -> list[str]:
        """The sorted names of the representations that are currently in the store."""
        return self.list_representations()

    def list_representations(self, candidates: Iterable[str] = ()) -> list[str]:
        """List the representations, also on a server that does not list directories.

        Args:
            candidates: The names to look for on such a server. They are ignored otherwise.

        Returns:
            The sorted names.
        """
        if names := sorted(self._find_representations(candidates := list(candidates))):
            return names
        if self._list_representation_directories() is not None:
            return []
        raise PasError(
            f"The server of {self.path} does not list its representations"
            + (f", and has none named {format_name_list(candidates)}" if candidates else "")
            + ". Name one with --representation, allow directory listing, or serve a .zip."
        )

    def check(self) -> None:
        """Read every array of the root group, and raise `DamagedStoreError` on a mismatch."""
        self._group.check(REPRESENTATIONS)

    def find_undamaged(
        self, name: str, matches: Callable[[Provenance], bool]
    ) -> StoredRepresentation | None:
        """Find a stored representation that can be reused.

        Args:
            name: The representation's name.
            matches: A predicate on its `Provenance`.

        Returns:
            The representation, or `None` if it is absent, does not match or is damaged.
        """
        with suppress(DamagedStoreError):
            if name in self and matches((stored := self[name]).provenance):
                stored.check()
                return stored
        return None

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __iter__(self) -> Iterator[str]:
        return iter(self.representations)

    def __getitem__(self, name: str) -> StoredRepresentation:
        if name not in (directories := self._find_representations([name])):
            raise create_unknown_name_error(
                f"representation in {self.path} named", name, self.list_representations([name])
            )
        return StoredRepresentation(self, name, directories[name])

    def _find_representations(self, candidates: Iterable[str]) -> dict[str, Location]:
        if (directories := self._list_representation_directories()) is not None:
            return directories
        root = self._group.location / REPRESENTATIONS
        return {
            name: root / name
            for name in candidates
            if is_valid_name(name) and (root / name / "zarr.json").is_file()
        }

    def _list_representation_directories(self) -> dict[str, Location] | None:
        root = self._group.location / REPRESENTATIONS
        try:
            if (names := root.list_directories()) is None:
                return None
        except (FileNotFoundError, NotADirectoryError):
            cause = f"its {REPRESENTATIONS} directory is missing"
            raise self._group.create_damage_error(cause) from None
        directories = {name: root / name for name in names if not name.startswith(".")}
        if isinstance(root, LocalLocation):
            # Between a writer's two renames, or after a crash there, the old one is in staging.
            with suppress(OSError):
                replaced = LocalLocation(get_staging_directory(self.path) / REPLACED)
                for name in replaced.list_directories():
                    directories.setdefault(name, replaced / name)
        return directories

    def _read_column(self, split: str, column: str) -> NDArray[Any]:
        if split not in self.splits:
            raise PasError(
                f"{self.path} has no {split} split, only: {', '.join(self.splits)}. Pass a store "
                "with that split as --features."
            )
        return self._group.read(f"splits/{split}/{column}")


def open_store(features: StrPath | Store) -> Store:
    """Open the store at the path or URL `features`, or return `features` if it is a `Store`."""
    return features if isinstance(features, Store) else Store(features)


def _open_root(path: Path | Url) -> Location:
    """Return the root directory of the store at `path`, whose format must be supported."""
    if isinstance(path, Path) and not path.exists():
        raise PasError(
            f"There is no store at {path}. Pass an existing store as --features, or create one "
            "with `pas-train fit` or `pas-eval import`."
        )
    attributes = read_unchecked_attributes(root := open_location(path)) or {}
    if (
        attributes.get("format") != FORMAT
        and read_unchecked_attributes(root / REPRESENTATIONS) is None
    ):
        raise PasError(f"{path} is not a PAS store. Pass another path as --features.")
    if isinstance(version := attributes.get("version"), int) and version > VERSION:
        raise PasError(
            f"{path} has format version {version}, and this release reads version {VERSION}. "
            "Upgrade PAS to open it."
        )
    return root
