"""Builds the report of saved records. Those with the same episodes share one table."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from pas_eval.evaluation.compare import Comparison
from pas_eval.evaluation.records import EvaluationOutput, load
from pas_eval.evaluation.results import Evaluation
from pas_eval.report import tables
from pas_eval.report.page import findings
from pas_eval.report.page.confusions import build_confusion_section, select_breakdown_result
from pas_eval.report.page.content import Report, Section
from pas_eval.report.page.result_sections import build_result_section, compare_with_control
from pas_eval.report.page.selection import select_best_method
from pas_eval.report.score_table import ResultSource, build_score_table
from pas_store.utils.errors import PasError


@dataclass(frozen=True)
class _Record:
    title: str
    output: EvaluationOutput

    @property
    def evaluations(self) -> list[Evaluation]:
        if isinstance(self.output, Comparison):
            return [self.output.a, self.output.b]
        return [self.output] if isinstance(self.output, Evaluation) else self.output.evaluations

    def list_comparisons(self) -> list[Comparison]:
        if isinstance(self.output, Comparison):
            return [self.output]
        return [c for evaluation in self.evaluations for c in compare_with_control(evaluation)]


def build_record_report(sources: Sequence[ResultSource]) -> Report:
    """Build the report of `sources`: results, or paths of their records."""
    records = [
        _Record(Path(s).name, load(s)) if isinstance(s, str | PathLike) else _Record("Results", s)
        for s in sources
    ]
    report = Report()
    for group in _group_records(records):
        title = ", ".join(dict.fromkeys(record.title for record in group))
        section_count = len(report.sections)
        with report.omit_on_error(f"The table of methods of {title}"):
            _add_records(report, title, group)
        if len(report.sections) == section_count:  # For example, two plug-ins have one name.
            report.sections.append(Section(title, tables=tables.build_tables(group[0].output)))
        for record in group:
            report.add_source(record.evaluations[0])
    report.warnings = list(dict.fromkeys(report.warnings))
    return report


def _group_records(records: Sequence[_Record]) -> list[list[_Record]]:
    """Add each record to the first group with which it can form one table."""
    groups: list[list[_Record]] = []
    for record in records:
        # Without a store's digest, nothing shows that two records have the same images.
        for group in groups if record.evaluations[0].store else ():
            with suppress(PasError):
                build_score_table([other.output for other in (*group, record)])
                group.append(record)
                break
        else:
            groups.append([record])
    return groups


def _add_records(report: Report, title: str, records: Sequence[_Record]) -> None:
    evaluations = [evaluation for record in records for evaluation in record.evaluations]
    table = build_score_table(evaluations)
    comparisons = [comparison for record in records for comparison in record.list_comparisons()]
    report.sections.append(build_result_section(title, table, evaluations, comparisons))
    report.findings += findings.describe_scores(table.scores, evaluations[0])
    if len(evaluations) == 1:  # A comparison has 2, and `describe_scores` gives its verdict.
        report.findings += findings.describe_comparisons(comparisons)
    report.warnings += findings.list_warnings(table.scores, evaluations)
    for evaluation in (e for e in evaluations if any(result.breakdown for result in e)):
        name = select_best_method(build_score_table(evaluation).scores).representation
        result = select_breakdown_result(evaluation, name)
        section_title = f"Confused classes: {name} with {result.classifier}"
        section = build_confusion_section(section_title, evaluation, result)
        if section.pairs:
            section.paragraphs.append("Records have no images. For examples, report on the store.")
        report.sections.append(section)
