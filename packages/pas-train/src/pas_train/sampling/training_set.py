"""The training rows, and the labels that a method may read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pas_store.layout import Layout, Rows
from pas_store.representation import Visibility
from pas_store.taxonomy import UNKNOWN, Labels
from pas_store.utils.errors import PasError
from pas_train.data.ablation import TRAINING_SPLITS


@dataclass(frozen=True)
class TrainingLabels:
    """The labels that a method may read. The rows have no ids, and are shuffled.

    Attributes:
        fine: (rows,) each row's index in `classes`, or -1.
        parents: (rows,) each row's coarse label, or -1.
        usable: (rows,) whether the image may be trained on.
        classes: (classes,) the finely labelled classes, as labels of the store.
        class_parents: (classes, depth) each class's coarse label, then its ancestors, then -1.
    """

    fine: Tensor
    parents: Tensor
    usable: Tensor
    classes: Labels
    class_parents: Tensor

    @property
    def fine_rows(self) -> Tensor:
        """The rows that have a fine label."""
        return torch.where(self.fine != UNKNOWN)[0]

    @property
    def coarse_rows(self) -> Tensor:
        """The usable rows that have no fine label."""
        return torch.where(self.usable & (self.fine == UNKNOWN))[0]

    def hide_parents(self) -> Self:
        """A copy in which every coarse label is -1."""
        parents, lineages = (
            torch.full_like(t, UNKNOWN) for t in (self.parents, self.class_parents)
        )
        return replace(self, parents=parents, class_parents=lineages)


@dataclass(frozen=True)
class TrainingSet:
    """The base and coarse splits as one shuffled table."""

    layout: Layout
    splits: tuple[str, ...]
    order: Rows
    """Each row's index in the concatenation of the base and coarse splits."""
    input_rows: Rows
    """Each row's index in the model's inputs."""

    @classmethod
    def from_layout(cls, layout: Layout, input_rows: Mapping[str, Rows]) -> Self:
        """The order is the same for every method and seed."""
        if "base" not in layout.splits:
            raise PasError(
                "The base split is empty, so there is nothing to train on. A fine label is a "
                "directory of images, or a table's fine column (--fine-column)."
            )
        splits = tuple(name for name in TRAINING_SPLITS if name in layout.splits)
        rows = np.concatenate([input_rows[name] for name in splits])
        order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0)).numpy()
        return cls(layout, splits, order, rows[order])

    def join_splits(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """One column in this table's order, from a column for each split."""
        return np.concatenate([columns[name] for name in self.splits])[self.order]

    def split_column(self, column: np.ndarray) -> dict[str, np.ndarray]:
        """The inverse of `join_splits`."""
        parts = np.split(column[np.argsort(self.order)], [len(self.layout.splits["base"].id)])
        return dict(zip(self.splits, parts, strict=False))

    def build_labels(
        self, visibility: Mapping[str, Visibility], rank: str | None, reveals_withheld: bool
    ) -> TrainingLabels:
        """The labels under the `visibility` masks, with the parents at `rank`."""
        splits = {name: self.layout.splits[name] for name in self.splits}
        is_usable, shows_fine, shows_coarse = (
            self.join_splits({name: getattr(visibility[name], mask) for name in splits})
            for mask in ("image", "fine", "coarse")
        )
        fine_by_split = {name: split.fine for name, split in splits.items()}
        if reveals_withheld and self.layout.withheld is not None:
            fine_by_split["coarse"] = self.layout.withheld
        has_fine = is_usable & (shows_fine | reveals_withheld)
        fine = np.where(has_fine, self.join_splits(fine_by_split), UNKNOWN)
        coarse = self.join_splits({name: split.coarse for name, split in splits.items()})
        parents = np.where(shows_coarse, self.layout.taxonomy.map_to_rank(coarse, rank), UNKNOWN)
        classes, indices = renumber_labels(torch.from_numpy(fine))
        class_parents = np.full(len(classes), UNKNOWN, np.int32)
        class_parents[indices[indices != UNKNOWN].numpy()] = parents[fine != UNKNOWN]
        return TrainingLabels(
            indices,
            torch.from_numpy(parents).long(),
            torch.from_numpy(is_usable),
            classes,
            torch.from_numpy(self.layout.taxonomy.lineages(class_parents)).long(),
        )


def renumber_labels(labels: Tensor) -> tuple[Labels, Tensor]:
    """The distinct known `labels`, and each row's index among them or `UNKNOWN`."""
    distinct = labels[labels != UNKNOWN].unique()
    indices = torch.where(labels == UNKNOWN, UNKNOWN, torch.searchsorted(distinct, labels))
    return distinct.numpy().astype(np.int32), indices
