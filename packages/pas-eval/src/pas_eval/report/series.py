"""Finds the series that the paper plots: representations that differ in only one ablation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pas_eval.evaluation.results import Evaluation
from pas_store.sealed import compute_digest


@dataclass(frozen=True)
class Series:
    """Groups of seeds along one axis, in order of increasing coarse supervision."""

    title: str
    axis: str
    positions: list[float]
    labels: list[str]
    groups: list[tuple[str, ...]]


def find_ablation_series(evaluation: Evaluation) -> list[Series]:
    """Return the series of the paper's Figure 3 and supplementary Figure 1 with 2+ points."""
    ranks: Sequence[str] = evaluation.store.get("ranks", ())
    series = []
    for method, points in _group_by_ablation(evaluation, "rank"):
        depths = {
            ranks.index(rank) if rank else len(ranks) - 2: group for rank, group in points.items()
        }
        order = sorted(depths)
        series.append(
            Series(
                f"{method} by the rank of the coarse labels",
                "rank",
                list(map(float, range(len(order)))),
                [ranks[depth] for depth in order],
                [depths[depth] for depth in order],
            )
        )
    for method, points in _group_by_ablation(evaluation, "coarse_labels"):
        groups_by_fraction = {
            1 if fraction is None else fraction: group for fraction, group in points.items()
        }
        order = sorted(groups_by_fraction)
        series.append(
            Series(
                f"{method} by the amount of coarse labels",
                "coarse images with a label",
                list(order),
                [f"{fraction:.0%}" for fraction in order],
                [groups_by_fraction[fraction] for fraction in order],
            )
        )
    return series


def _group_by_ablation(
    evaluation: Evaluation, key: str
) -> list[tuple[str, dict[Any, tuple[str, ...]]]]:
    """Return each method's seed groups by their value of ablation `key` (`None`: default)."""
    lines: dict[tuple[str, str], dict[Any, tuple[str, ...]]] = {}
    for group in evaluation.seed_groups:
        origin = evaluation.origins[group[0]]
        other_ablations = dict(origin.settings.get("ablation", {}))
        value = other_ablations.pop(key, None)
        settings_digest = compute_digest(origin.settings | {"ablation": other_ablations})
        lines.setdefault((str(origin.method), settings_digest), {}).setdefault(value, group)
    return [(method, points) for (method, _), points in lines.items() if len(points) > 1]
