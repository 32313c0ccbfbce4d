"""Breaks down an all-way score by class, parent and error type. All values are in percent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pas_eval.data.classes import Classes
from pas_eval.kernels.sampling import Ints
from pas_eval.scoring.scores import Doubles
from pas_store.layout import Rows

_MAX_CONFUSIONS = 3


@dataclass(frozen=True)
class ClassScore:
    """One class's accuracy, and the percentage of its queries in its most frequent confusions."""

    name: str
    parent: str | None
    accuracy: float
    confused_with: dict[str, float]


@dataclass(frozen=True)
class ParentScore:
    """The mean accuracy of a parent's children: among all classes, and among siblings only."""

    name: str
    children: int
    accuracy: float
    among_siblings: float | None


@dataclass(frozen=True)
class Breakdown:
    """The two error rates and the accuracy sum to 100. The rates are `None` without parents."""

    classes: list[ClassScore]
    parents: list[ParentScore]
    among_siblings: float | None
    """Per-class accuracy when a query's parent is given, over the classes that have a sibling."""
    errors_inside_parent: float | None
    errors_across_parents: float | None

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        """Invert `dataclasses.asdict`."""
        classes = [ClassScore(**entry) for entry in record["classes"]]
        parents = [ParentScore(**entry) for entry in record["parents"]]
        return cls(**{**record, "classes": classes, "parents": parents})


def compute_breakdown(
    classes: Classes,
    class_set: str,
    competitors: tuple[int, ...],
    confusion: Sequence[tuple[Rows, Rows, Ints]],
    among_siblings: Doubles,
) -> Breakdown:
    """Aggregate chunks of (true class, prediction, count) and per-query sibling hit rates."""
    true_labels, predictions, counts = (
        np.concatenate(column) for column in zip(*confusion, strict=True)
    )
    order = np.argsort(true_labels, kind="stable")
    starts = np.searchsorted(true_labels[order], np.arange(len(classes) + 1))
    sibling_groups, members = classes.group_siblings(competitors), set(classes.sets[class_set])
    sibling_accuracies = 100 * classes.compute_class_means(among_siblings)

    class_scores, parent_scores, sibling_errors = [], [], []
    for sibling_group in sibling_groups:
        parent = classes.parents[sibling_group[0]]
        scored_classes = [c for c in sibling_group if classes.queries[c] and c in members]
        for c in scored_classes:
            indices = order[starts[c] : starts[c + 1]]
            percentages = (
                100
                * np.bincount(predictions[indices], counts[indices], len(classes))
                / counts[indices].sum()
            )
            accuracy, percentages[c] = float(percentages[c]), 0
            top_confusions = np.argsort(-percentages, kind="stable")[:_MAX_CONFUSIONS]
            confusions = {
                classes.names[a]: float(percentages[a]) for a in top_confusions if percentages[a]
            }
            class_scores.append(ClassScore(classes.names[c], parent, accuracy, confusions))
            sibling_errors.append(percentages[sibling_group].sum())
        if parent is not None and scored_classes:
            mean = float(
                np.mean([score.accuracy for score in class_scores[-len(scored_classes) :]])
            )
            parent_scores.append(
                ParentScore(
                    parent,
                    len(sibling_group),
                    mean,
                    _compute_nan_mean(sibling_accuracies[scored_classes]),
                )
            )
    if not parent_scores:
        return Breakdown(class_scores, [], None, None, None)
    errors = 100 - float(np.mean([score.accuracy for score in class_scores]))
    errors_inside = float(np.mean(sibling_errors))
    return Breakdown(
        class_scores,
        parent_scores,
        _compute_nan_mean(sibling_accuracies),
        errors_inside,
        errors - errors_inside,
    )


def _compute_nan_mean(values: Doubles) -> float | None:
    valid_values = values[~np.isnan(values)]
    return float(valid_values.mean()) if len(valid_values) else None
