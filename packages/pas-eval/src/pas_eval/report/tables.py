"""The tables of evaluations, comparisons, agreements and episodes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain

from pas_eval.classifiers import CLASSIFIERS
from pas_eval.evaluation.ami import Agreement
from pas_eval.evaluation.compare import Comparison, Difference, format_group_name
from pas_eval.evaluation.records import EvaluationOutput
from pas_eval.evaluation.replay import Episode
from pas_eval.evaluation.results import Evaluation, Result
from pas_eval.report.captions import (
    PARENTS_ALONE_NOTE,
    SEARCH_SOURCES,
    TRANSDUCTIVE_LABELS,
    describe_class_sets,
    describe_classifiers,
    describe_leaks,
    describe_measure,
    describe_protocol,
    format_task_size,
)
from pas_eval.report.score_table import build_score_table
from pas_eval.report.table import Table
from pas_eval.scoring.breakdown import Breakdown, ClassScore

_DRAWS_NOTE = "± draws: the paper's 95% interval. It covers only the draw of the runs."
_IMAGES_NOTE = "± images: the 95% interval that also covers the images being a sample."
_LEAK_LABELS = {"trained_queries": "trained on", "copied_queries": "copies of references"}


def build_tables(output: EvaluationOutput) -> list[Table]:
    """Build all tables that a command prints for `output`."""
    if isinstance(output, Comparison):
        return [build_difference_table(output.differences, output.a, output.b)]
    if isinstance(output, Evaluation):
        if output.searches:
            return [*build_search_tables(output), build_score_table(output)]
        return [build_accuracy_table(output), *_build_all_breakdown_tables(output)]
    tables: list[Table] = [build_score_table(output)]
    for evaluation in output.evaluations:
        classifier = evaluation.format_classifier(evaluation.get().representation)
        tables += [
            replace(table, title=f"{table.title}, {classifier}")
            for table in _build_all_breakdown_tables(evaluation)
        ]
    return tables


def build_search_tables(evaluation: Evaluation) -> list[Table]:
    """Build a table of the settings that were tried, for each group of seeds that was tuned."""
    tables = []
    for group in evaluation.seed_groups:
        if search := evaluation.searches.get(group[0]):
            keys = list(search.trials[0].settings)
            rows = [
                [*map(str, t.settings.values()), *map(_format_number, (*t.means, t.mean))]
                for t in search.trials
            ]
            title = (
                f"Settings of {evaluation.get(group[0]).classifier} for {format_group_name(group)}"
                f": accuracy (%) {SEARCH_SOURCES[search.source]}, {search.runs:,} runs"
            )
            notes = [f"{format_task_size(search.class_count, search.query_count, search.chance)}."]
            headings = [*keys, *(f"{shots}-shot" for shots in search.shots), "mean"]
            tables.append(
                Table(
                    title,
                    headings,
                    rows,
                    notes,
                    text_columns=tuple(range(len(keys))),
                    bold_cells=frozenset({(search.best_index, len(headings) - 1)}),
                    bold_note="the selected settings. Their score here is optimistic.",
                )
            )
    return tables


def build_accuracy_table(evaluation: Evaluation) -> Table:
    """Build the paper's Table 2 or 3: a row per representation, with its intervals below."""
    rows = []
    has_image_intervals = any(
        result.ci95_images or result.ci95_images_high for result in evaluation
    )
    classifier_labels = {
        name: _format_classifier_label(evaluation.get(name)) for name in evaluation.origins
    }
    has_one_classifier = len(set(classifier_labels.values())) == 1
    for group in evaluation.seed_groups:
        for name in group:
            results = _list_results_by_task(evaluation, name)
            title = name if has_one_classifier else f"{name}:{evaluation.get(name).classifier}"
            rows += [_build_row(title, results, "mean"), _build_row("  ± draws", results, "ci95")]
            if has_image_intervals:
                rows.append(["  ± images", *map(_format_image_interval, results)])
            for field, label in _LEAK_LABELS.items():
                if any(getattr(result, field, 0) for result in results):
                    counts = (_format_query_count(evaluation, r, field) for r in results)
                    rows.append([f"  {label}", *counts])
        if len(group) > 1:
            summaries = [evaluation.summarize_seeds(group, r.task) if r else None for r in results]
            rows += [
                _build_row(format_group_name(group), summaries, "mean"),
                _build_row("  sd of seeds", summaries, "sd"),
            ]
    notes = [
        _DRAWS_NOTE,
        *[_IMAGES_NOTE] * has_image_intervals,
        *describe_classifiers(evaluation),
        *describe_leaks(evaluation),
    ]
    if any(result.exact for result in evaluation):
        notes.append("The 1-shot means are exact: they are over every possible run.")
    classifiers = ", ".join(dict.fromkeys(classifier_labels.values()))
    title = f"{describe_measure(evaluation)}, {classifiers}"
    return _build_task_table(evaluation, title, rows, notes)


def build_difference_table(
    differences: Sequence[Difference], a: Evaluation, b: Evaluation
) -> Table:
    """Build the table of one comparison, with a row per task."""
    first = differences[0]
    verdicts = {"a is better": f"{first.a} is better", "b is better": f"{first.b} is better"}
    rows = [
        [
            d.classes,
            str(d.shots),
            *map(_format_number, (d.mean_a, d.mean_b)),
            f"{d.difference:+z.2f}",
            *map(_format_number, (d.ci95, d.ci95_images, d.margin)),
            verdicts.get(d.verdict, d.verdict),
        ]
        for d in differences
    ]
    notes = [
        *describe_class_sets(a, [d.classes for d in differences]),
        _DRAWS_NOTE,
        _IMAGES_NOTE,
        "± images covers the training seeds too, if either side has several.",
        "margin: what A − B must exceed for at most a 5% chance of any false verdict.",
        f"Classifiers: {', '.join(dict.fromkeys(map(_format_classifier_label, [*a, *b])))}.",
        *dict.fromkeys(
            describe_classifiers(a)
            + describe_classifiers(b)
            + describe_leaks(a)
            + describe_leaks(b)
        ),
    ]
    headings = ["classes", "shots", "A", "B", "A − B", "± draws", "± images", "margin", "verdict"]
    title = f"A = {first.a} against B = {first.b}, paired, {describe_protocol(a)}"
    return Table(title, headings, rows, notes, text_columns=(0, 8))


def build_error_table(evaluation: Evaluation) -> Table:
    """Build the table of errors inside and across parents, and of accuracy among siblings."""
    evaluation, rows = _select_breakdowns(evaluation), []
    for name in evaluation.origins:
        results = _list_results_by_task(evaluation, name)
        parts = [result.breakdown if result else None for result in results]
        rows += [
            _build_row(name, results, "mean"),
            _build_row("  wrong sibling", parts, "errors_inside_parent"),
            _build_row("  wrong parent", parts, "errors_across_parents"),
            _build_row("  among siblings", parts, "among_siblings"),
        ]
    notes = [
        "Accuracy, wrong sibling and wrong parent add up to 100.",
        "Among siblings: the accuracy when a query's parent is given.",
    ]
    return _build_task_table(evaluation, "Kinds of error (%)", rows, notes)


def build_worst_class_table(result: Result, count: int) -> Table:
    """Build the table of the `count` least accurate classes and their confusions."""

    def format_confusions(score: ClassScore) -> str:
        return ", ".join(f"{name} {percent:.1f}%" for name, percent in score.confused_with.items())

    worst_classes = sorted(_get_breakdown(result).classes, key=lambda score: score.accuracy)[:count]
    return Table(
        f"The hardest {result.classes} classes for {result.representation} at {result.shots}-shot",
        ["class", "parent", "accuracy", "taken for"],
        [
            [s.name, s.parent or "", _format_number(s.accuracy), format_confusions(s)]
            for s in worst_classes
        ],
        text_columns=(0, 1, 3),
    )


def build_agreement_table(agreements: Sequence[Agreement]) -> Table:
    """Build the paper's Table 4."""
    return Table(
        "Adjusted mutual information of the teacher's guesses and the withheld classes",
        [
            "representation",
            "before filtering",
            "after filtering",
            "parents alone",
            "classes",
            "images",
        ],
        [
            [
                a.representation,
                *(f"{v:z.4f}" for v in (a.before_filtering, a.after_filtering, a.parents_alone)),
                *(f"{count:,}" for count in (a.class_count, a.image_count)),
            ]
            for a in agreements
        ],
        [PARENTS_ALONE_NOTE],
    )


def build_classifier_table() -> Table:
    """Build the table of built-in classifiers."""
    rows = [
        [
            name,
            TRANSDUCTIVE_LABELS[classifier_type.transductive],
            "yes" * classifier_type.uses_reference_parents,
            " ".join(f"{key}={value}" for key, value in classifier_type().settings.items()),
        ]
        for name, classifier_type in CLASSIFIERS.items()
    ]
    headings = ["name", "kind", "needs parents", "settings"]
    return Table("Classifiers", headings, rows, text_columns=(0, 1, 2, 3))


def build_episode_tables(episode: Episode) -> list[Table]:
    """Build the tables of an episode's references and predictions."""
    references = [[name, image_id] for name, ids in episode.references.items() for image_id in ids]
    task = f"{episode.representation}, {episode.classes}, {episode.shots}-shot, run {episode.run}"
    return [
        Table(f"References: {task}", ["class", "id"], references, text_columns=(0, 1)),
        Table(
            f"Queries: {task}",
            ["id", "class", "prediction"],
            [[query.id, query.truth, query.prediction] for query in episode.queries],
            [f"Accuracy, as the protocol counts it: {episode.accuracy:.2f}%"],
            text_columns=(0, 1, 2),
        ),
    ]


def _select_breakdowns(evaluation: Evaluation) -> Evaluation:
    """Return `evaluation` without the results that have no breakdown, such as a harmonic mean."""
    return replace(evaluation, results=[result for result in evaluation if result.breakdown])


def _list_results_by_task(evaluation: Evaluation, name: str) -> list[Result | None]:
    """List the result of `name` on each of `evaluation.tasks`, or `None` if it has none."""
    results = {result.task: result for result in evaluation if result.representation == name}
    return [results.get(task) for task in evaluation.tasks]


def _build_row(title: str, values: Iterable[object], field: str) -> list[str]:
    """Format attribute `field` of each of `values`, which may be `None`."""
    return [title, *(_format_number(getattr(value, field, None)) for value in values)]


def _format_image_interval(result: Result | None) -> str:
    if result and result.ci95_images is None and result.ci95_images_high:
        return f"{result.ci95_images_low:.1f}–{result.ci95_images_high:.1f}"
    return _format_number(result.ci95_images if result else None)


def _format_query_count(evaluation: Evaluation, result: Result | None, field: str) -> str:
    if result is None:
        return "-"
    return f"{getattr(result, field)}/{evaluation.protocol.classes.count_queries(result.classes)}"


def _build_all_breakdown_tables(evaluation: Evaluation) -> list[Table]:
    if not (evaluation := _select_breakdowns(evaluation)).results:
        return []
    tables = (_build_breakdown_tables(evaluation, name) for name in evaluation.origins)
    return [build_error_table(evaluation), *chain(*tables)]


def _build_breakdown_tables(evaluation: Evaluation, name: str) -> list[Table]:
    evaluation = replace(evaluation, results=[r for r in evaluation if r.representation == name])
    parts = [_get_breakdown(evaluation.get(name, *task)) for task in evaluation.tasks]
    parents = [{score.name: score for score in part.parents} for part in parts]
    classes = [{score.name: score.accuracy for score in part.classes} for part in parts]
    parent_rows = []
    for parent in sorted(set().union(*parents)):
        scores = [column.get(parent) for column in parents]
        parent_rows.append(_build_row(parent, scores, "accuracy"))
        parent_rows.append(_build_row("  among siblings", scores, "among_siblings"))
    class_rows = [
        [c, *(_format_number(column.get(c)) for column in classes)]
        for c in sorted(set().union(*classes))
    ]
    return [
        _build_task_table(evaluation, f"Accuracy (%) of {name} by {kind}", rows, [])
        for kind, rows in (("parent", parent_rows), ("class", class_rows))
        if rows
    ]


def _build_task_table(
    evaluation: Evaluation, title: str, rows: list[list[str]], notes: list[str]
) -> Table:
    sets, shots = zip(*evaluation.tasks, strict=True)
    notes = [*describe_class_sets(evaluation, sets), *notes]
    return Table(title, ["shots", *map(str, shots)], rows, notes, ["", *sets])


def _format_classifier_label(result: Result) -> str:
    return f"{result.classifier} ({TRANSDUCTIVE_LABELS[result.transductive]})"


def _get_breakdown(result: Result) -> Breakdown:
    assert result.breakdown is not None
    return result.breakdown


def _format_number(value: float | None) -> str:
    return "-" if value is None else f"{value:z.2f}"
