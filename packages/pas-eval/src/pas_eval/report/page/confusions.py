"""The most confused pairs of classes, with example images."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pas_eval.data.classes import Classes
from pas_eval.data.evaluation_data import EvaluationData, FeatureReader
from pas_eval.data.masked_rows import read_masked_rows
from pas_eval.evaluation.results import Evaluation, Result
from pas_eval.report import tables
from pas_eval.report.captions import describe_class_sets, format_task_size
from pas_eval.report.page.content import ConfusedClass, ConfusedPair, Section
from pas_eval.report.page.selection import select_headline_tasks
from pas_eval.report.table import Table
from pas_eval.scoring.span import compute_unit_prototypes
from pas_store.representation import Floats

PAIR_COUNT = 6
EXAMPLE_COUNT = 4
_WORST_CLASS_COUNT = 8


def select_breakdown_result(evaluation: Evaluation, name: str) -> Result:
    """Select the result of `name` on the last headline task that has a breakdown."""
    results = [r for r in evaluation if r.breakdown and r.representation == name]
    return evaluation.get(name, *select_headline_tasks(results)[-1])


def build_confusion_section(title: str, evaluation: Evaluation, result: Result) -> Section:
    """Build the section of the confusions in `result`, one of `evaluation`, without examples."""
    classes = evaluation.protocol.classes
    pairs = find_confused_pairs(result, classes)
    class_count, query_count = (
        len(classes.sets[result.classes]),
        classes.count_queries(result.classes),
    )
    size = format_task_size(
        class_count, query_count, evaluation.protocol.compute_chance(result.classes)
    )
    method = f"{result.representation} with {result.classifier}"
    task = f"the all-way {result.shots}-shot task on {result.classes} ({size})"
    text = f"The most frequent errors of {method} in {task}, as means over the runs."
    section = Section(
        title, [text if pairs else f"{method} makes no error in {task}."], pairs=pairs
    )
    if any(other.breakdown and other.breakdown.parents for other in evaluation):
        section.details["Errors within and across parents"] = [tables.build_error_table(evaluation)]
    section.details["The hardest classes of each method"] = [
        _build_worst_class_table(evaluation, group[0]) for group in evaluation.seed_groups
    ]
    return section


def find_confused_pairs(result: Result, classes: Classes) -> list[ConfusedPair]:
    """Rank the pairs of classes by the larger of their two error rates, which comes first."""
    assert result.breakdown is not None
    rates = {
        (score.name, other_name): rate
        for score in result.breakdown.classes
        for other_name, rate in score.confused_with.items()
    }

    def describe_class(name: str, other_name: str) -> ConfusedClass:
        c = classes.names.index(name)
        rate = rates.get((name, other_name))
        return ConfusedClass(name, classes.parents[c], classes.queries[c], rate)

    pairs: dict[frozenset[str], tuple[str, str]] = {}
    for names in sorted(rates, key=lambda names: -rates[names]):
        pairs.setdefault(frozenset(names), names)
    return [
        (describe_class(a, b), describe_class(b, a)) for a, b in list(pairs.values())[:PAIR_COUNT]
    ]


def add_examples(
    pairs: Sequence[ConfusedPair], data: EvaluationData, reader: FeatureReader
) -> list[ConfusedPair]:
    """Give each class its queries that most favour the other's prototype of all references."""
    indices = {side.name: data.names.index(side.name) for pair in pairs for side in pair}
    masks = {split: np.isin(data.labels[split], list(indices.values())) for split in data.labels}
    labels = {split: data.labels[split][mask] for split, mask in masks.items()}
    rows = {split: read_masked_rows(reader, split, mask) for split, mask in masks.items()}
    ids = data.read_ids("query")[masks["query"]]

    def compute_prototype(name: str) -> Floats:
        members = np.flatnonzero(labels["reference"] == indices[name]).astype(np.int32)
        prototype: Floats = compute_unit_prototypes(rows["reference"], members[None])[0]
        return prototype

    def select_examples(side: ConfusedClass, other: ConfusedClass) -> ConfusedClass:
        is_member = labels["query"] == indices[side.name]
        direction = compute_prototype(side.name) - compute_prototype(other.name)
        order = np.argsort(rows["query"][is_member] @ direction, kind="stable")[:EXAMPLE_COUNT]
        return replace(side, example_ids=tuple(map(str, ids[is_member][order])))

    return [(select_examples(a, b), select_examples(b, a)) for a, b in pairs]


def _build_worst_class_table(evaluation: Evaluation, name: str) -> Table:
    result = select_breakdown_result(evaluation, name)
    table = tables.build_worst_class_table(result, _WORST_CLASS_COUNT)
    return replace(table, notes=describe_class_sets(evaluation, [result.classes]))
