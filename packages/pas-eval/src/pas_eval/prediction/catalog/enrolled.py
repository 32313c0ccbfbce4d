"""The embeddings that a catalog is fitted to. It keeps them, so that its classes can change."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pas_store.representation import Floats
from pas_store.taxonomy import UNKNOWN, ClassPath, Labels

PARTS = ("base", "novel", "coarse", "validation")


@dataclass(frozen=True)
class LabelledRows:
    """Unit-length `rows`, whose `labels` index the sorted `paths`. Every path has a row."""

    paths: tuple[ClassPath, ...]
    rows: Floats
    labels: Labels

    @classmethod
    def from_paths(cls, rows: Floats, row_paths: list[ClassPath]) -> Self:
        """Sort `rows` by their entries in `row_paths`."""
        label_by_path = {path: label for label, path in enumerate(sorted(set(row_paths)))}
        labels = np.fromiter(map(label_by_path.__getitem__, row_paths), np.int32)
        order = np.argsort(labels, kind="stable")
        return cls(tuple(label_by_path), rows[order], labels[order])

    @classmethod
    def create_empty(cls, width: int) -> Self:
        """Create one with no rows."""
        return cls.from_paths(np.empty((0, width), np.float32), [])

    @property
    def row_paths(self) -> list[ClassPath]:
        """The path of each row."""
        return list(map(self.paths.__getitem__, self.labels.tolist()))

    def __len__(self) -> int:
        return len(self.rows)

    def __add__(self, other: Self) -> Self:
        rows = np.concatenate([self.rows, other.rows])
        return self.from_paths(rows, self.row_paths + other.row_paths)

    def select_rows(self, keep_mask: NDArray[np.bool_]) -> Self:
        """Keep the rows in `keep_mask`, and the paths that still have one."""
        used_labels, labels = np.unique(self.labels[keep_mask], return_inverse=True)
        paths = tuple(self.paths[label] for label in used_labels)
        return type(self)(paths, self.rows[keep_mask], labels.astype(np.int32))

    def find_rows(self, paths: set[ClassPath]) -> NDArray[np.bool_]:
        """The mask of the rows that have one of `paths`."""
        return np.array([path in paths for path in self.paths], bool)[self.labels]


@dataclass(frozen=True)
class EnrolledImages:
    """No class is in both `base` and `novel`. The paths of `coarse` are parents."""

    base: LabelledRows
    novel: LabelledRows
    coarse: LabelledRows
    validation: LabelledRows
    """Its paths are names to match with the classes. One that matches none is an unknown class."""
    novel_only: bool
    is_trained_on_base: bool
    """Whether the model has seen the labels of `base`, which makes those rows easier."""

    @property
    def classes(self) -> tuple[ClassPath, ...]:
        """The sorted classes that a prediction can be."""
        return tuple(sorted(self.novel.paths + self.base.paths * (not self.novel_only)))

    @cached_property
    def labelled(self) -> LabelledRows:
        """The rows of `classes`."""
        return self.novel if self.novel_only else self.base + self.novel

    def remove_classes(self, paths: set[ClassPath]) -> Self:
        """Return a copy with no labelled row of `paths`."""
        base, novel = (part.select_rows(~part.find_rows(paths)) for part in (self.base, self.novel))
        return replace(self, base=base, novel=novel)


def list_parents(classes: tuple[ClassPath, ...]) -> list[ClassPath]:
    """Return the sorted parents of `classes`, which `Scorer.parents` indexes."""
    return sorted({path[:-1] for path in classes} - {()})


def find_paths(paths: Sequence[ClassPath], known_paths: Sequence[ClassPath]) -> Labels:
    """Return the index in `known_paths` of each of `paths`, or -1."""
    index_by_path = {path: index for index, path in enumerate(known_paths)}
    return np.fromiter((index_by_path.get(path, UNKNOWN) for path in paths), np.int32)
