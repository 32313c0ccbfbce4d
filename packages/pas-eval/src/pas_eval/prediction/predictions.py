"""The result of a prediction, and its CSV form."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pas_store.layout import Strings
from pas_store.representation import Floats
from pas_store.taxonomy import Labels
from pas_store.utils.errors import PasError, check_range
from pas_store.utils.files import (
    StrPath,
    escape_csv_formula,
    format_csv,
    save_csv_chunks,
)

DEFAULT_MIN_CONFIDENCE = 0.7
_MAX_RUNNERS_UP = 100
_ROWS_PER_CHUNK = 1 << 14
_LEVELS = np.array(["unknown", "parent", "class"], object)


def check_prediction_options(runners_up: int, min_confidence: float) -> None:
    """Raise `PasError` for a value that is out of range."""
    check_range("runners-up", runners_up, 0, _MAX_RUNNERS_UP)
    if not 0 <= min_confidence <= 1:
        raise PasError(f"--min-confidence must be from 0 to 1, not {min_confidence}.")


@dataclass(frozen=True)
class Predictions:
    """The result of `predict` or `Catalog.predict`, with a row for each query.

    Attributes:
        paths: The query ids.
        names: The class names.
        classes: (queries, 1 + runners-up) indices into `names`. Column 0 is the prediction, and -1
            is a runner-up that got no vote or did not compete.
        confidence: The probability that each entry of `classes` is correct.
        score: (queries,) the classifier's score for its prediction: by default, a cosine.
        calibrated: Whether there were enough references to calibrate `confidence`.
        parent_names: The parent of each of `names`, or "".
        parent_confidence: (queries,) the probability that the prediction's parent is correct, if
            it has one.
        min_confidence: The threshold of `levels`.
    """

    paths: Strings = field(repr=False)
    names: tuple[str, ...] = field(repr=False)
    classes: Labels
    confidence: Floats
    score: Floats
    calibrated: bool
    parent_names: tuple[str, ...] = field(repr=False)
    parent_confidence: Floats
    min_confidence: float

    def __len__(self) -> int:
        return len(self.paths)

    @property
    def levels(self) -> Strings:
        """For each query "class", "parent" if only that reaches `min_confidence`, or "unknown"."""
        has_parent = np.array(self.parent_names, object)[self.classes[:, 0]] != ""
        is_parent_certain = has_parent & (self.parent_confidence >= self.min_confidence)
        return _LEVELS[np.where(self.confidence[:, 0] >= self.min_confidence, 2, is_parent_certain)]

    def remove_rows(self, rows: list[int]) -> "Predictions":
        """Return a copy without some queries.

        Args:
            rows: Their indices.
        """
        fields: dict[str, Any] = {
            name: np.delete(value, rows, 0) if isinstance(value, np.ndarray) else value
            for name, value in vars(self).items()
        }
        return Predictions(**fields)

    def iter_csv(self) -> Iterator[str]:
        """Yield the predictions as chunks of CSV text."""
        ranks = range(1, self.classes.shape[1])
        header = ["path", "class", "confidence"]
        header += [f"runner_up_{n}{suffix}" for n in ranks for suffix in ("", "_confidence")]
        header += ["score", "calibrated", "parent", "parent_confidence", "prediction_level"]
        yield format_csv([header])
        names, parent_names = (
            np.array([*map(escape_csv_formula, values), ""], object)
            for values in (self.names, self.parent_names)
        )
        levels = self.levels
        for start in range(0, len(self), _ROWS_PER_CHUNK):
            chunk = slice(start, start + _ROWS_PER_CHUNK)
            columns = [list(map(escape_csv_formula, self.paths[chunk].tolist()))]
            for classes, probabilities in zip(
                self.classes[chunk].T, self.confidence[chunk].T, strict=True
            ):
                columns += [names[classes].tolist(), _round_values(probabilities, classes < 0)]
            parents = parent_names[self.classes[chunk, 0]]
            columns += [
                _round_values(self.score[chunk]),
                ["yes" if self.calibrated else "no"] * len(parents),
                parents.tolist(),
                _round_values(self.parent_confidence[chunk], parents == ""),
                levels[chunk].tolist(),
            ]
            yield format_csv(zip(*columns, strict=True))

    def save(self, path: StrPath, *, replace: bool = False) -> None:
        """Write the predictions as CSV, atomically.

        Args:
            path: The `.csv` file.
            replace: Overwrite an existing file.
        """
        save_csv_chunks(path, self.iter_csv(), replace)


def _round_values(values: Floats, is_blank: NDArray[np.bool_] | bool = False) -> list[float | None]:
    rounded: list[float | None] = np.where(
        is_blank, np.array(None), values.astype("f8").round(4)
    ).tolist()
    return rounded
