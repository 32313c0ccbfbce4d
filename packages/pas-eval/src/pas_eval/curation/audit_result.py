"""The result of `audit_labels`, and its CSV and JSON forms."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, astuple, dataclass, field, fields
from itertools import batched, chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pas_eval.curation.results import LabelIssue, NearCopy
from pas_store.layout import Strings
from pas_store.utils.files import (
    StrPath,
    escape_csv_formula,
    format_csv,
    save_csv_chunks,
)

KINDS = ("coarse", "fine")
_ROWS_PER_CHUNK = 1 << 14


@dataclass(frozen=True)
class LabelAudit:
    """The result of `audit_labels`. Its arrays have every audited label, the most doubtful first.

    Attributes:
        representation: The name of the representation that was used.
        ids: The image ids.
        labels: The current labels.
        suggested_labels: The most likely other labels.
        scores: The estimated probability that each label is wrong.
        kinds: "coarse" or "fine".
        issues: The first `top` of those rows, with their most similar images.
        copies: The near copies across splits, the most similar first.
        trained_ids: The references and queries that the store records as trained on.
        unaudited_count: The number of labels that could not be scored.
    """

    representation: str
    ids: Strings = field(repr=False)
    labels: Strings = field(repr=False)
    suggested_labels: Strings = field(repr=False)
    scores: NDArray[np.float64] = field(repr=False)
    kinds: Strings = field(repr=False)
    issues: tuple[LabelIssue, ...] = field(repr=False)
    copies: tuple[NearCopy, ...] = field(repr=False)
    trained_ids: tuple[str, ...] = field(repr=False)
    unaudited_count: int

    def __len__(self) -> int:
        return len(self.ids)

    def describe(self) -> dict[str, Any]:
        """Return the values that `pas-eval audit --json` prints."""
        masks = {kind: self.kinds == kind for kind in KINDS}
        is_probably_wrong = self.scores > 0.5
        return {
            "representation": self.representation,
            "audited": {kind: int(mask.sum()) for kind, mask in masks.items()},
            "probably_wrong": {k: int(is_probably_wrong[mask].sum()) for k, mask in masks.items()},
            "unaudited": self.unaudited_count,
            "issues": list(map(asdict, self.issues)),
            "copies": list(map(asdict, self.copies)),
            "trained_ids": list(self.trained_ids),
        }

    def save(self, path: StrPath, *, replace: bool = False) -> None:
        """Write every audited label as CSV, atomically.

        Args:
            path: The `.csv` file.
            replace: Overwrite an existing file.
        """
        scores = (f"{score:.4f}" for score in self.scores)
        rows = zip(self.ids, self.labels, self.suggested_labels, scores, self.kinds, strict=True)
        _write_csv(path, ["id", "label", "suggested_label", "score", "kind"], rows, replace)

    def save_copies(self, path: StrPath, *, replace: bool = False) -> None:
        """Write the near copies as CSV, atomically.

        Args:
            path: The `.csv` file.
            replace: Overwrite an existing file.
        """
        header = [column.name for column in fields(NearCopy)]
        _write_csv(path, header, map(astuple, self.copies), replace)


def _write_csv(
    path: StrPath, header: Sequence[str], rows: Iterable[Sequence[Any]], replace: bool
) -> None:
    escaped_rows = (map(escape_csv_formula, row) for row in chain([header], rows))
    chunks = map(format_csv, batched(escaped_rows, _ROWS_PER_CHUNK))
    save_csv_chunks(path, chunks, replace)
