"""One table of several methods: a row for each, and a section for each class set."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pas_eval.evaluation.compare import Comparison
from pas_eval.evaluation.method_scores import MethodScore, compute_method_scores
from pas_eval.evaluation.records import EvaluationOutput, load
from pas_eval.evaluation.results import Evaluation, EvaluationSet
from pas_eval.report.captions import (
    describe_leaks,
    describe_measure,
    describe_settings,
    format_task_size,
)
from pas_eval.report.table import Table
from pas_store.partitioning import group_by
from pas_store.utils.errors import PasError
from pas_store.utils.files import (
    StrPath,
    check_output,
    format_spreadsheet_csv,
    write_file_atomically,
)

if TYPE_CHECKING:
    import pandas

type ResultSource = EvaluationOutput | StrPath

_MARKS: dict[str, tuple[str, Callable[[MethodScore], bool]]] = {
    "I": ("inductive", lambda score: score.transductive is False),
    "T": ("transductive", lambda score: score.transductive is True),
    "T?": ("may be transductive", lambda score: score.transductive is None),
    "P": ("uses the pool of base and coarse images", lambda score: score.uses_pool),
    "C": ("uses the references' coarse labels", lambda score: score.uses_reference_parents),
    "W": ("saw withheld labels, so it is not compared", lambda score: score.saw_withheld),
    "Q": ("was trained on some of the queries", lambda score: score.trained_queries > 0),
}
_BOLD_NOTE = "above every other method in a paired test, at 5% for the whole table."
_TEXT_HEADINGS = ["representation", "classifier", "kind"]


@dataclass(frozen=True)
class ScoreTable(Table):
    """The result of `build_score_table`. `text`, `markdown`, `latex` and `html` format it.

    Attributes:
        title: The measure and the protocol.
        headings: The heading of each column.
        rows: The text of each cell.
        notes: The meaning of the intervals and marks, and the classifiers' settings.
        groups: Unused: the columns have no groups.
        text_columns: The indices of the columns that hold no scores.
        bold_cells: The (row, column) indices of the scores with `is_best`.
        bold_note: The meaning of a bold cell.
        sections: The heading of each class set, by the index of its first row.
        scores: A `MethodScore` for each method, class set and shot count.
    """

    scores: list[MethodScore] = field(default_factory=list, repr=False)

    def __str__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        return self.html()

    def records(self) -> list[dict[str, Any]]:
        """Return `scores` as JSON-compatible dictionaries."""
        return [asdict(score) for score in self.scores]

    def to_pandas(self) -> "pandas.DataFrame":
        """Return a DataFrame with a row for each of `scores`, and a column for each field."""
        import pandas

        frame = pandas.DataFrame(self.records())
        return frame.astype({name: float for name in frame if name.startswith("ci95")})

    def save(self, path: StrPath, *, replace: bool = False) -> None:
        """Write the table to a file, atomically.

        Args:
            path: A `.tex`, `.md` or `.html` file, or a `.csv` file for `records`.
            replace: Overwrite an existing file.
        """
        check_output(path, TABLE_FORMATS, replace)
        write_file_atomically(path, TABLE_FORMATS[Path(path).suffix.lower()](self))


TABLE_FORMATS: dict[str, Callable[[ScoreTable], str]] = {
    ".tex": lambda table: table.latex() + "\n",
    ".md": lambda table: table.markdown() + "\n",
    ".html": lambda table: f'<meta charset="utf-8">\n{table.html()}\n',
    ".csv": lambda table: format_spreadsheet_csv(table.records()),
}


def build_score_table(results: ResultSource | Sequence[ResultSource]) -> ScoreTable:
    """Build one table of all the methods in `results`, with training seeds averaged.

    For example, `build_score_table([all_way(), all_way(classifier="ridge")]).html()`. The numbers
    are in `scores`, where `is_best` marks a method that a paired test puts above all the others.

    Args:
        results: One or more results of `all_way`, `n_way`, `evaluate_classifiers`,
            `tune_classifier` or `compare`, or paths of their records. They must have the same
            store, protocol, `runs` and `seed`. Their shot counts may differ.

    Returns:
        The table.
    """
    if not (evaluations := list(_iter_evaluations(results))):
        raise PasError("results is empty. Pass at least one evaluation or record.")
    scores = compute_method_scores(evaluations)
    shot_counts = sorted({s.shots for s in scores}, key=lambda k: math.inf if k == "all" else k)
    rows: list[list[str]] = []
    bold_cells, sections = set(), {}
    for class_set, set_scores in group_by(scores, lambda score: score.classes).items():
        size = set_scores[0].class_count, set_scores[0].query_count, set_scores[0].chance
        sections[len(rows)] = f"{class_set}: {format_task_size(*size)}"
        for row_scores in group_by(set_scores, lambda s: (s.representation, s.classifier)).values():
            row = [*_describe_method(row_scores[0]), *["-"] * len(shot_counts)]
            for score in row_scores:
                column = len(_TEXT_HEADINGS) + shot_counts.index(score.shots)
                row[column] = _format_score(score)
                if score.is_best:
                    bold_cells.add((len(rows), column))
            rows.append(row)
    return ScoreTable(
        describe_measure(evaluations[0]),
        [*_TEXT_HEADINGS, *(f"{shots}-shot" for shots in shot_counts)],
        rows,
        _build_notes(evaluations, scores),
        text_columns=tuple(range(len(_TEXT_HEADINGS))),
        bold_cells=frozenset(bold_cells),
        bold_note=_BOLD_NOTE * (len(rows) > len(sections)),
        sections=sections,
        scores=scores,
    )


def _iter_evaluations(results: ResultSource | Sequence[ResultSource]) -> Iterator[Evaluation]:
    if isinstance(results, str | PathLike):
        results = load(results)
    if isinstance(results, Evaluation):
        yield results
    elif isinstance(results, EvaluationSet):
        yield from results.evaluations
    elif isinstance(results, Comparison):
        yield from (results.a, results.b)
    elif isinstance(results, Sequence):
        for part in results:
            yield from _iter_evaluations(part)
    else:
        raise PasError(
            f"results must be evaluations or paths of records, not a {type(results).__name__}."
        )


def _describe_method(score: MethodScore) -> list[str]:
    seeds = f" ({score.seed_count} seeds)" * (score.seed_count > 1)
    marks = " ".join(mark for mark, (_, has_mark) in _MARKS.items() if has_mark(score))
    return [score.representation + seeds, score.classifier, marks]


def _format_score(score: MethodScore) -> str:
    if score.ci95_images is not None:
        return f"{score.mean:.2f} ± {score.ci95_images:.2f}"
    if score.ci95_images_high is not None:
        return f"{score.mean:.2f} ({score.ci95_images_low:.1f}–{score.ci95_images_high:.1f})"
    return f"{score.mean:.2f}"


def _build_notes(evaluations: list[Evaluation], scores: list[MethodScore]) -> list[str]:
    has_seeds = any(score.seed_count > 1 for score in scores)
    marks = [f"{m}: {text}" for m, (text, has_mark) in _MARKS.items() if any(map(has_mark, scores))]
    notes = [
        "±: the 95% interval over the runs and the images"
        + ", and over the training seeds where a row has several" * has_seeds
        + ".",
        "; ".join(marks) + ".",
    ]
    for describe in (describe_settings, describe_leaks):
        notes += [note for evaluation in evaluations for note in describe(evaluation)]
    return list(dict.fromkeys(notes))
