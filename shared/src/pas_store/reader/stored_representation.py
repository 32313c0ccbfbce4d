"""`StoredRepresentation`: reads the embeddings and the model of one representation."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pas_store.locations.local import LocalLocation
from pas_store.locations.location import Location
from pas_store.representation import Floats, Guesses, Overlap, Provenance, Visibility
from pas_store.sealed import SealedGroup
from pas_store.taxonomy import UNKNOWN, Labels
from pas_store.utils.errors import (
    DamagedStoreError,
    PasError,
)
from pas_store.utils.files import has_valid_checksums

if TYPE_CHECKING:
    from pas_store.reader.store import Store


class StoredRepresentation:
    """One representation in a store, as returned by `store[name]`.

    Its rows are in the order of the store's ids and labels.

    Args:
        store: The store that contains it.
        name: Its name in the store.
        location: The directory of its zarr group.

    Attributes:
        store: The store that contains it.
        name: Its name in the store.
        digest: The SHA-256 of its attributes, which include every array's checksum.
        provenance: How it was produced.
        splits: The names of the splits that it has embeddings for.
        width: The embedding dimension.
        model_digest: Identifies the network, its weights and its preprocessing, or `None`.
        model_location: Its model file in any kind of store, which may be absent, or `None`.
        model_path: The path of its model file, or `None`, as in a `.zip` or at a URL.
        rank: The rank that served as the coarse label, or `None` for the labels as stored.
        saw_withheld: Whether training used the withheld fine labels.
        classifier: The name of the classifier that it was trained for, or `None`.
        shots: The shot count that it was trained for, or `None`.
    """

    def __init__(self, store: "Store", name: str, location: Location) -> None:
        self.store, self.name = store, name
        self._group = SealedGroup(location, "with --replace")
        attributes = self._group.attributes
        if attributes["store_digest"] != store.digest:
            raise self._group.create_damage_error("it was written for another store")
        self.digest = self._group.digest
        self.provenance = Provenance(**attributes["provenance"])
        self.splits: list[str] = attributes["splits"]
        self.width: int = attributes["width"]
        self.model_digest: str | None = attributes["model_digest"]
        self.rank: str | None = attributes["rank"]
        self.saw_withheld: bool = attributes["saw_withheld"]
        self.classifier: str | None = attributes["classifier"]
        self.shots: int | None = attributes["shots"]
        self.model_location = model = (
            store._group.location.models_directory / Path(model_file).name
            if (model_file := attributes["model_file"])
            else None
        )
        self.model_path = model.path if isinstance(model, LocalLocation) else None

    def check(self) -> None:
        """Read every array, and raise `DamagedStoreError` on a checksum mismatch."""
        self._group.check()

    def open_model_file(self) -> IO[bytes] | None:
        """Verify the model file's checksums and open it, or return `None` if it is absent."""
        if self.model_location is None or not self.model_location.is_file():
            return None
        with suppress(ValueError):  # Raised for a corrupt zip entry.
            if has_valid_checksums(file := self.model_location.open_file()):
                file.seek(0)
                return file
            file.close()
        raise DamagedStoreError(
            f"{self.model_location} is damaged. Restore it from a backup, or recreate {self.name} "
            "with --replace."
        )

    def embeddings(self, split: str) -> Floats:
        """Read the unit-length embeddings of a split.

        Args:
            split: The name of one of this representation's `splits`.

        Returns:
            A float32 array of shape (rows, width).
        """
        return self._read_column(split, "embedding")

    def blocks(self, split: str, raw: bool = False) -> Iterator[Floats]:
        """Read the embeddings of a split chunk by chunk. The hash is verified after the last.

        Args:
            split: The name of one of this representation's `splits`.
            raw: Whether to restore each row's original length.

        Yields:
            float32 arrays of shape (rows, width), with at most 4,096 rows each.
        """
        self._check_has_split(split)
        norms, start = self.read_norms(split) if raw else None, 0
        for block in self._group.read_blocks(f"{split}/embedding"):
            yield block if norms is None else block * norms[start : start + len(block), None]
            start += len(block)

    def raw(self, split: str) -> Floats:
        """Read the embeddings of a split, scaled to their original lengths.

        Args:
            split: The name of one of this representation's `splits`.

        Returns:
            A float32 array of shape (rows, width).
        """
        features = self.embeddings(split)
        features *= self.read_norms(split)[:, None]
        return features

    def read_norms(self, split: str) -> Floats:
        """Read the original length of each embedding of a split.

        Args:
            split: The name of one of this representation's `splits`.

        Returns:
            A float32 array of shape (rows,).
        """
        return self._read_column(split, "norm")

    def visibility(self, split: str) -> Visibility:
        """Read which images and labels of a split training was allowed to use.

        Args:
            split: The name of one of this representation's `splits`.

        Returns:
            The stored masks, or all-true masks if none are stored.
        """
        self._check_has_split(split)
        if f"{split}/visible_image" not in self._group.arrays:
            return Visibility(*np.ones((3, self.store.splits[split]), np.bool_))
        return Visibility(
            *(self._read_column(split, f"visible_{key}") for key in Visibility.__match_args__)
        )

    def visible_labels(self, split: str) -> tuple[Labels, Labels]:
        """Read the labels of a split as they were available to training.

        Args:
            split: The name of one of this representation's `splits`.

        Returns:
            The fine labels, and the coarse labels at `rank`. A masked label is `UNKNOWN`.
        """
        visible = self.visibility(split)
        coarse = self.store.taxonomy.map_to_rank(self.store.coarse(split), self.rank)
        return (
            np.where(visible.image & visible.fine, self.store.fine(split), UNKNOWN),
            np.where(visible.image & visible.coarse, coarse, UNKNOWN),
        )

    def guesses(self, split: str = "coarse") -> Guesses | None:
        """Read the teacher's predicted classes for a split.

        Args:
            split: The name of the split.

        Returns:
            The predictions, or `None` if none are stored, as when there was no teacher.
        """
        if f"{split}/guess_filtered" not in self._group.arrays:
            return None
        return Guesses(
            *(self._read_column(split, f"guess_{key}") for key in Guesses.__match_args__)
        )

    def read_overlap(self, split: str) -> Overlap | None:
        """Read which rows of a split were trained on, or are copies of other rows.

        Args:
            split: "reference" or "query".

        Returns:
            The overlap, or `None` if the writer detected none.
        """
        if f"{split}/in_training" not in self._group.arrays:
            return None
        return Overlap(*(self._read_column(split, key) for key in Overlap.__match_args__))

    def head(self) -> dict[str, NDArray[Any]]:
        """Read the arrays of the learned head, by name."""
        keys = (key for key in self._group.arrays if key.startswith("head/"))
        return {key.removeprefix("head/"): self._group.read(key) for key in keys}

    def head_classes(self) -> Labels | None:
        """Read the label of each output of the head, or `None` if it has no fixed classes."""
        return self._group.read("head_classes") if "head_classes" in self._group.arrays else None

    def _check_has_split(self, split: str) -> None:
        if split not in self.splits:
            raise PasError(
                f"Representation {self.name!r} has no {split} split, only: "
                f"{', '.join(self.splits)}. Choose another with --representation."
            )

    def _read_column(self, split: str, column: str) -> NDArray[Any]:
        self._check_has_split(split)
        return self._group.read(f"{split}/{column}")
