"""An in-memory representation, which `add_representation` writes to a store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pas_store.layout import Rows, Strings
from pas_store.taxonomy import Labels
from pas_store.utils.errors import PasError
from pas_store.utils.lazy_array import LazyArray

type Floats = NDArray[np.float32]

_VALUES_PER_BLOCK = 1 << 18


@dataclass(frozen=True)
class Embeddings:
    """Embeddings as unit-length rows and their original lengths.

    Attributes:
        unit: The normalized rows, float32 of shape (rows, width).
        norm: The original L2 norm of each row, float32 of shape (rows,).
    """

    unit: Floats
    norm: Floats

    @classmethod
    def from_raw(
        cls, features: ArrayLike, what: str, ids: Sequence[str] | Strings | None = None
    ) -> Self:
        """Normalize raw features.

        Args:
            features: Numbers of shape (rows, width).
            what: A description of `features` for error messages, such as a file name.
            ids: Each row's id, for error messages.

        Returns:
            The normalized rows and their norms.

        Raises:
            PasError: If the shape or dtype is invalid, or a row is all zeros or not finite.
        """
        raw = np.asarray(features)
        if raw.ndim != 2 or raw.shape[1] == 0 or raw.dtype.kind not in "fiu":
            raise PasError(
                f"The embeddings of {what} must be numbers of shape (rows, width), "
                f"not {raw.dtype} of shape {raw.shape}."
            )
        unit = np.empty(raw.shape, np.float32)
        return cls(unit, _compute_valid_norms(raw, what, ids, unit))

    def take(self, rows: Rows) -> Self:
        """Select rows.

        Args:
            rows: The row indices, in the order of the result.

        Returns:
            A copy that contains those rows.
        """
        return type(self)(self.unit[rows], self.norm[rows])


@dataclass(frozen=True)
class LazyEmbeddings:
    """Like `Embeddings`, but the rows are read and normalized one chunk at a time when written."""

    unit: LazyArray
    norm: Floats

    @classmethod
    def from_raw(cls, features: LazyArray, what: str, ids: Strings) -> Self:
        """Validate `features` as `Embeddings.from_raw` does."""
        unit = LazyArray(
            features.shape, lambda rows: Embeddings.from_raw(features[rows], what).unit
        )
        return cls(unit, _compute_valid_norms(features, what, ids))


def _compute_valid_norms(
    raw: NDArray[Any] | LazyArray,
    what: str,
    ids: Sequence[str] | Strings | None,
    unit: Floats | None = None,
) -> Floats:
    """Return each row's norm, which must be finite and not 0. Fill `unit` if there is one."""
    norm, block_rows = np.empty(len(raw), np.float32), max(1, _VALUES_PER_BLOCK // raw.shape[1])
    with np.errstate(all="ignore"):
        for start in range(0, len(raw), block_rows):
            rows = slice(start, start + block_rows)
            block = raw[rows].astype(np.float64)
            norm[rows] = block_norms = np.sqrt(np.einsum("ij,ij->i", block, block))
            if unit is not None:
                np.divide(block, block_norms[:, None], out=unit[rows])
    if len(invalid_rows := np.flatnonzero(~np.isfinite(norm) | (norm == 0))):
        row, other_count = invalid_rows[0], len(invalid_rows) - 1
        id_text = "" if ids is None else f" (id {ids[row]!r})"
        reason = "is all zeros" if norm[row] == 0 else "holds NaN or an infinite value"
        others_text = f", and {other_count:,} more rows are invalid" if other_count else ""
        raise PasError(
            f"Row {row}{id_text} of {what} {reason}{others_text}. Such an embedding cannot be "
            "normalized: embed the image again or remove its row."
        )
    return norm


@dataclass(frozen=True)
class Provenance:
    """How a representation was produced.

    Two representations with equal `method` and `settings` differ only in their training `seed`.

    Attributes:
        method: The name of the method, such as "pas".
        seed: The training seed, or `None`.
        settings: The JSON values that determine the result, other than the seed.
        versions: The version of each library that was used, by name.
        details: Free-form JSON values.
    """

    method: str
    seed: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Visibility:
    """Boolean masks over the rows of a split: what training was allowed to use.

    Attributes:
        image: Whether the image was available.
        fine: Whether its fine label was available.
        coarse: Whether its coarse label was available.
    """

    image: NDArray[np.bool_]
    fine: NDArray[np.bool_]
    coarse: NDArray[np.bool_]


@dataclass(frozen=True)
class Guesses:
    """The teacher's top-1 class for each row of a split, or `UNKNOWN`.

    Attributes:
        unfiltered: The prediction among all of the teacher's classes.
        filtered: The prediction after filtering the classes by the row's parent.
    """

    unfiltered: Labels
    filtered: Labels


@dataclass(frozen=True)
class Overlap:
    """For each row of the reference or query split, how it overlaps with other data.

    Attributes:
        in_training: Whether the model was trained on the image, or on a copy of it.
        copy_group: An id shared by references and queries that are copies of one image, or -1.
    """

    in_training: NDArray[np.bool_]
    copy_group: NDArray[np.int32]


@dataclass(frozen=True)
class Representation:
    """The embeddings of some splits, in the layout's row order, and their metadata.

    Attributes:
        embeddings: The embeddings of each split, by name. All have the same width.
        provenance: How the representation was produced.
        model_digest: Identifies the network, its weights and its preprocessing. Embeddings from
            different stores are comparable only if it is equal.
        model_file: The name of the model file in the store's models directory.
        rank: The rank that served as the coarse label, or `None` for the labels as stored.
        saw_withheld: Whether training used the withheld fine labels.
        visibility: By split, what training was allowed to use. Defaults to everything.
        guesses: By split, the teacher's predicted classes.
        head: The arrays of a learned head, by name, such as `weight` and `scale`.
        head_classes: The label of each output of the head.
        classifier: The name of the classifier that the model was trained for.
        shots: The shot count that the model was trained for.
        overlap: By split, the references and queries that were trained on or are copies.
    """

    embeddings: Mapping[str, Embeddings | LazyEmbeddings]
    provenance: Provenance
    model_digest: str | None = None
    model_file: str | None = None
    rank: str | None = None
    saw_withheld: bool = False
    visibility: Mapping[str, Visibility] = field(default_factory=dict)
    guesses: Mapping[str, Guesses] = field(default_factory=dict)
    head: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    head_classes: Labels | None = None
    classifier: str | None = None
    shots: int | None = None
    overlap: Mapping[str, Overlap] = field(default_factory=dict)
