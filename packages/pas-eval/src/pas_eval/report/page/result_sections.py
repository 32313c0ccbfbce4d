"""The section of one protocol: its table of methods, its plots and its paired differences."""

from collections.abc import Sequence

from pas_eval.evaluation.compare import Comparison, compute_differences
from pas_eval.evaluation.method_scores import MethodScore
from pas_eval.evaluation.results import Evaluation
from pas_eval.protocols.n_way import NWay
from pas_eval.report import tables
from pas_eval.report.page.content import Section
from pas_eval.report.page.selection import select_control_group, select_plotted_scores
from pas_eval.report.plots import build_series_plots, build_shot_plots
from pas_eval.report.score_table import ScoreTable
from pas_eval.report.series import find_ablation_series


def compare_with_control(evaluation: Evaluation) -> list[Comparison]:
    """Compare each method with `select_control_group`, corrected for all these comparisons."""
    groups, control = evaluation.seed_groups, select_control_group(evaluation)
    difference_lists = (
        compute_differences(evaluation, group, evaluation, control, len(groups) - 1)
        for group in groups
        if group != control
    )
    return [Comparison(part, evaluation, evaluation) for part in difference_lists if part]


def format_protocol_name(evaluation: Evaluation) -> str:
    """Return "all-way", or a name such as "5-way"."""
    protocol = evaluation.protocol
    return f"{protocol.ways}-way" if isinstance(protocol, NWay) else "all-way"


def build_result_section(
    title: str,
    table: ScoreTable,
    evaluations: Sequence[Evaluation],
    comparisons: Sequence[Comparison],
    curve_scores: Sequence[MethodScore] = (),
) -> Section:
    """Build the section of the `table` of `evaluations`.

    `curve_scores` replace the table's scores in the plots of accuracy against shots.
    """
    section, scores = Section(title, tables=[table]), curve_scores or table.scores
    if len({score.shots for score in scores}) > 2:
        control = select_control_group(evaluations[0])[0]
        plotted_scores = select_plotted_scores(scores, control)
        section.plots += build_shot_plots(plotted_scores, format_protocol_name(evaluations[0]))
        if len(plotted_scores) < len(scores):
            section.plot_notes.append(describe_plotted_methods(control))
    for evaluation in evaluations:
        for series in find_ablation_series(evaluation):
            section.plots += build_series_plots(
                series, evaluation, format_protocol_name(evaluation)
            )
    section.details = {
        "Paired differences": [
            tables.build_difference_table(c.differences, c.a, c.b) for c in comparisons
        ],
        "Each training seed, and the paper's intervals": [
            tables.build_accuracy_table(evaluation) for evaluation in evaluations
        ],
        "The settings that were tried": [
            table for evaluation in evaluations for table in tables.build_search_tables(evaluation)
        ],
    }
    return section


def describe_plotted_methods(control: str) -> str:
    """Return the note for plots from which `select_plotted_scores` has removed methods."""
    return (
        f"The plots show only {control} and the methods with the highest scores. Select others "
        "with --representation."
    )
