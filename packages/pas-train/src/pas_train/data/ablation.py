"""The paper's ablations, which hide images or labels from training. The split seed seeds them."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from pas_store.layout import Layout
from pas_store.partitioning import group_by, shuffle_by_hash
from pas_store.representation import Visibility
from pas_store.taxonomy import UNKNOWN
from pas_store.utils.errors import PasError, create_unknown_name_error
from pas_store.utils.parsing import parse_fraction
from pas_train.data.split import to_exact_fraction

TRAINING_SPLITS = ("base", "coarse")


@dataclass(frozen=True)
class Ablation:
    """The images and labels to hide from training. The default hides nothing.

    A fraction may also be given as text, such as "1/3".

    Attributes:
        base_classes: The fraction of each parent's base classes, rounded up, that keep their fine
            labels, in (0, 1]. The other classes' images become coarse images (Table 5).
        unlabelled_parents: The fraction of the parents that lose their base images and their coarse
            labels, in [0, 1) (Table 6).
        coarse_labels: The fraction of the coarse split that keeps its coarse label, in [0, 1]
            (supplement, Figure 1).
        rank: The taxonomy rank that serves as the coarse label instead of the parent, such as
            "order" (Figure 3).
    """

    base_classes: float = 1
    unlabelled_parents: float = 0
    coarse_labels: float = 1
    rank: str | None = None

    def __post_init__(self) -> None:
        for name in ("base_classes", "unlabelled_parents", "coarse_labels"):
            option = f"--{name.replace('_', '-')}"
            object.__setattr__(self, name, parse_fraction(option, getattr(self, name)))
        for name, is_valid, limits in [
            ("base_classes", 0 < self.base_classes <= 1, "above 0 and at most 1"),
            ("unlabelled_parents", 0 <= self.unlabelled_parents < 1, "at least 0 and below 1"),
            ("coarse_labels", 0 <= self.coarse_labels <= 1, "from 0 to 1"),
        ]:
            if not is_valid:
                option, value = f"--{name.replace('_', '-')}", getattr(self, name)
                raise PasError(f"{option} takes a fraction {limits}, not {value:g}.")

    @property
    def settings(self) -> dict[str, Any]:
        """The fields that differ from their defaults, for the provenance."""
        defaults = asdict(Ablation())
        non_default = {key: value for key, value in asdict(self).items() if value != defaults[key]}
        return {key: value if key == "rank" else float(value) for key, value in non_default.items()}

    @property
    def suffix(self) -> str:
        """The suffix of a representation's name, such as `-base0.33` or `-order`."""
        return "".join(
            f"-{value}" if key == "rank" else f"-{key.split('_')[0]}{value:.2g}"
            for key, value in self.settings.items()
        )

    def resolve_rank(self, ranks: tuple[str, ...]) -> Self:
        """Validate `rank`, and replace the parents' rank, which changes nothing, with `None`.

        Args:
            ranks: The taxonomy's ranks, from the root down to the classes.

        Returns:
            The equivalent ablation.
        """
        if self.rank is not None and self.rank not in ranks[:-1]:
            raise create_unknown_name_error("coarse rank", self.rank, ranks[:-1])
        return replace(self, rank=None) if (self.rank,) == ranks[-2:-1] else self

    def drop_coarse_label_settings(self) -> Self:
        """Reset `coarse_labels` and `rank`, for a method that uses no coarse labels."""
        return replace(self, coarse_labels=1, rank=None)

    def draw_visibility(self, layout: Layout, seed: int) -> dict[str, Visibility]:
        """Draw which images and labels training may use.

        With equal seeds, a smaller fraction selects a subset of what a larger one selects.

        Args:
            layout: The rows and labels. It must have a base split.
            seed: The split seed.

        Returns:
            The masks of the base split and, if there is one, of the coarse split.
        """
        base, paths = layout.splits["base"], layout.taxonomy.paths

        def shuffle_labels(labels: Iterable[int], purpose: str) -> list[int]:
            return shuffle_by_hash(
                set(labels), lambda label: "/".join(paths[label]), f"{purpose}{seed}"
            )

        parents = shuffle_labels(base.coarse[base.coarse != UNKNOWN].tolist(), "parents")
        hidden_parent_count = min(
            round(to_exact_fraction(self.unlabelled_parents) * len(parents)), len(parents) - 1
        )
        sibling_groups = group_by(
            shuffle_labels(base.fine.tolist(), "classes"), lambda label: paths[label][:-1]
        )
        labelled_classes = [
            label
            for children in sibling_groups.values()
            for label in children[: math.ceil(to_exact_fraction(self.base_classes) * len(children))]
        ]
        is_visible = ~np.isin(base.coarse, parents[:hidden_parent_count])
        masks = {
            "base": Visibility(
                is_visible, is_visible & np.isin(base.fine, labelled_classes), is_visible
            )
        }
        if coarse := layout.splits.get("coarse"):
            rows = shuffle_by_hash(
                range(len(coarse.id)), coarse.id.tolist().__getitem__, f"labels{seed}"
            )
            has_coarse_label = ~np.isin(coarse.coarse, parents[:hidden_parent_count])
            label_count = round(to_exact_fraction(self.coarse_labels) * len(rows))
            has_coarse_label[rows[label_count:]] = False
            masks["coarse"] = Visibility(
                np.ones_like(has_coarse_label), np.zeros_like(has_coarse_label), has_coarse_label
            )
        return masks
