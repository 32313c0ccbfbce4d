"""Applies a protocol to other classes, with its settings limited to what those allow."""

from collections.abc import Sequence

from pas_eval.data.classes import Classes
from pas_eval.protocols.all_way import AllWay
from pas_eval.protocols.n_way import NWay
from pas_eval.protocols.protocol import Shots
from pas_store.utils.errors import PasError


def scale_protocol(template: AllWay | NWay, folds: Sequence[Classes]) -> list[AllWay | NWay]:
    """Return a protocol like `template` for each of `folds`, which have one class set each.

    All of them get the same shot counts, ways and queries.
    """
    sets = [next(iter(fold.sets.items())) for fold in folds]
    members = [(fold, c) for fold, (_, classes) in zip(folds, sets, strict=True) for c in classes]
    max_shots = min(fold.references[c] for fold, c in members)
    if (class_count := min(len(classes) for _, classes in sets)) < 2:
        raise PasError(
            f"Class set {sets[0][0]!r} has 1 class, but a task needs 2. Add classes to it."
        )
    if isinstance(template, AllWay):
        shots = _limit_shots(template.shots, max_shots)
        return [AllWay.create(fold, shots, template.runs, template.seed) for fold in folds]

    ways, queries = min(template.ways, class_count), template.queries
    if queries is not None:
        query_factor = ways if template.imbalance else 1
        max_queries = min(fold.queries[c] for fold, c in members)
        if template.one_pool:
            max_queries -= min(max(map(int, template.shots)), max_shots // 2)
        queries = max(min(queries, max_queries // query_factor), 1)
        max_shots -= queries * query_factor * template.one_pool
    return [
        NWay.create(
            fold,
            _limit_shots(template.shots, max_shots),
            template.runs,
            template.seed,
            class_set=name,
            ways=ways,
            max_parents=_limit_parents(fold.group_siblings(classes), template.max_parents, ways),
            queries=queries,
            one_pool=template.one_pool,
            imbalance=template.imbalance,
        )
        for fold, (name, classes) in zip(folds, sets, strict=True)
    ]


def _limit_shots(shots: Sequence[Shots], max_shots: int) -> list[Shots]:
    return [k if k == "all" else min(k, max_shots) for k in shots]


def _limit_parents(sibling_groups: list[list[int]], limit: int | None, ways: int) -> int | None:
    """Return `limit`, or `None` if it is unmet by every task or is met by all."""
    sizes = sorted(map(len, sibling_groups), reverse=True)
    return limit if limit and sizes[0] > 1 and sum(sizes[:limit]) >= ways else None
