"""Scores a store or arrays once on each protocol, and builds the report from those results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pas_eval.data import DataSource, PoolSource, open_evaluation_data
from pas_eval.data.evaluation_data import FeatureReader
from pas_eval.evaluation.ami import ami
from pas_eval.evaluation.evaluate import all_way, n_way
from pas_eval.evaluation.method_scores import MethodScore, compute_method_scores
from pas_eval.evaluation.results import Evaluation
from pas_eval.report import tables
from pas_eval.report.page import findings
from pas_eval.report.page.confusions import (
    add_examples,
    build_confusion_section,
    select_breakdown_result,
)
from pas_eval.report.page.content import Report, Section
from pas_eval.report.page.embedding_map import build_map_section
from pas_eval.report.page.result_sections import (
    build_result_section,
    compare_with_control,
    describe_plotted_methods,
    format_protocol_name,
)
from pas_eval.report.page.selection import (
    select_best_method,
    select_control_group,
    select_plotted_scores,
    select_tasks,
)
from pas_eval.report.page.training_curves import build_training_section
from pas_eval.report.score_table import build_score_table
from pas_eval.report.thumbnails import ImageLocator
from pas_store.layout import has_standard_protocol
from pas_store.reader import Store
from pas_store.utils.errors import DamagedStoreError, PasError
from pas_store.utils.files import StrPath

_CURVE_SHOTS = (1, 2, 5, 10, 20)
_EXTENSIONS = ("nn-ext", "nn-ext-any")
_LARGE_TASK_PAIR_COUNT, _LARGE_TASK_EXTENSION_RUNS = 500_000, 100


@dataclass(frozen=True)
class _ProtocolScores:
    evaluation: Evaluation
    scores: list[MethodScore]


class StoreReportBuilder:
    """Builds the report of `features`, which is an open store or arrays."""

    def __init__(
        self,
        features: DataSource,
        names: str | Sequence[str] | None,
        pool: PoolSource,
        images: Sequence[StrPath],
        options: dict[str, Any],
    ) -> None:
        """`options` has the `seed` of all protocols and, unless it is their default, `runs`."""
        self._features, self._pool, self._options = features, pool, options
        self._store = features if isinstance(features, Store) else None
        if images and self._store is None:
            raise PasError("images requires a store as features, since Arrays have no image ids.")
        self._locator = None if self._store is None else ImageLocator(self._store, images)
        self._expects_images = bool(images)
        self._data = open_evaluation_data(features, names, pool)
        self._readers = {reader.origin.name: reader for reader in self._data.representations}
        self._report = Report()

    def build_report(self) -> Report:
        """Score the data. Only the headline protocol must be possible."""
        report, all_way_scores = self._report, None
        if self._store is not None and has_standard_protocol(self._store.source):
            headline = self._add_five_way(is_headline=True)
            with report.omit_on_error("All-way"):
                all_way_scores = self._add_all_way(is_headline=False)
        else:
            headline = all_way_scores = self._add_all_way(is_headline=True)
            with report.omit_on_error("5-way"):
                self._add_five_way(is_headline=False)
        if all_way_scores:
            self._add_confusions(all_way_scores)
        with report.omit_on_error("Map of the embeddings"):
            self._add_map(headline)
        if self._store is not None:
            with report.omit_on_error("Training curves"):
                self._add_training(self._store, headline)
        if all_way_scores:
            with report.omit_on_error("Extending the references"):
                self._add_extensions(all_way_scores.evaluation)
        if self._store is not None:
            with report.omit_on_error("Pseudo-labels"):
                self._add_pseudo_labels(self._store)
        report.add_source(headline.evaluation)
        return report

    def _add_all_way(self, is_headline: bool) -> _ProtocolScores:
        """Score the shot counts of the table and of the plots in one pass over the queries."""
        classes = self._data.build_classes(one_pool=False)
        max_shots = min(classes.references[c] for members in classes.sets.values() for c in members)
        table_shots = 1, min(5, max(max_shots, 1)), "all"
        shots = sorted({*(k for k in _CURVE_SHOTS if k <= max_shots), *table_shots[:2]})
        curves = all_way(
            self._features,
            list(self._readers),
            shots=[*shots, "all"],
            breakdown=True,
            **self._options,
        )
        evaluation = select_tasks(curves, [t for t in curves.tasks if t[1] in table_shots])
        return self._add_results(evaluation, is_headline, compute_method_scores([curves]))

    def _add_five_way(self, is_headline: bool) -> _ProtocolScores:
        evaluation = n_way(self._features, list(self._readers), **self._options)
        return self._add_results(evaluation, is_headline)

    def _add_results(
        self, evaluation: Evaluation, is_headline: bool, curve_scores: Sequence[MethodScore] = ()
    ) -> _ProtocolScores:
        report, title = self._report, format_protocol_name(evaluation).capitalize()
        table, comparisons = build_score_table(evaluation), compare_with_control(evaluation)
        report.sections.append(
            build_result_section(title, table, [evaluation], comparisons, curve_scores)
        )
        if is_headline:
            report.findings += findings.describe_scores(table.scores, evaluation)
            report.findings += findings.describe_comparisons(comparisons)
            report.warnings += findings.list_warnings(table.scores, [evaluation])
        return _ProtocolScores(evaluation, table.scores)

    def _add_confusions(self, results: _ProtocolScores) -> None:
        name, report = select_best_method(results.scores).representation, self._report
        result = select_breakdown_result(results.evaluation, name)
        section = build_confusion_section("Confused classes", results.evaluation, result)
        report.sections.append(section)
        report.findings += findings.describe_errors(result, section.pairs)
        if not section.pairs:
            return
        section.pairs = add_examples(section.pairs, self._data, self._readers[name])
        section.paragraphs.append(
            "The examples are the queries of each class that most resemble the other class."
        )
        if self._locator is None:
            return
        ids = [key for pair in section.pairs for side in pair for key in side.example_ids]
        if self._expects_images or self._locator.find_files(ids):
            report.image_uris = self._locator.encode_images((), ids)
        if not report.image_uris.keys() >= set(ids):
            section.paragraphs.append(
                "An image whose file was not found is shown by its id. Pass the directory that the "
                "ids are relative to as --images DIR."
            )

    def _add_map(self, headline: _ProtocolScores) -> None:
        best, evaluation = select_best_method(headline.scores), headline.evaluation
        names = dict.fromkeys([best.representation, select_control_group(evaluation)[0]])
        readers, protocol = [self._readers[name] for name in names], evaluation.protocol
        self._report.sections.append(
            build_map_section(self._data, protocol.classes, best.classes, readers, protocol.seed)
        )

    def _add_training(self, store: Store, headline: _ProtocolScores) -> None:
        groups, control = headline.evaluation.seed_groups, select_control_group(headline.evaluation)
        names = {s.representation for s in select_plotted_scores(headline.scores, control[0])}
        plotted_groups = [group for group in groups if group[0] in names]
        section = build_training_section(store, groups, plotted_groups)
        if len(plotted_groups) < len(groups):
            section.plot_notes.append(describe_plotted_methods(control[0]))
        self._report.sections.append(section)

    def _add_extensions(self, unextended: Evaluation) -> None:
        if not (names := [name for name, reader in self._readers.items() if _has_pool(reader)]):
            raise PasError("There is no base or coarse split to take neighbours from.")
        task, protocol = (unextended.tasks[0][0], 1), unextended.protocol
        class_count = len(protocol.classes.sets[task[0]])
        runs = limit_extension_runs(
            protocol.runs, class_count, protocol.classes.count_queries(task[0])
        )
        options: dict[str, Any] = {"runs": runs, "shots": 1} | self._options
        if options["runs"] != protocol.runs:  # The rows of a table share their runs.
            unextended = all_way(self._features, list(self._readers), **options)
        options["pool"] = self._pool
        evaluations = []
        for classifier in _EXTENSIONS:
            with self._report.omit_on_error(classifier):
                evaluations.append(all_way(self._features, names, classifier=classifier, **options))
        if not evaluations:
            return
        self._report.add_source(evaluations[0])
        table = build_score_table([select_tasks(e, [task]) for e in (unextended, *evaluations)])
        text = (
            "NN-Ext adds to each reference its nearest base and coarse images: nn-ext from the "
            "class's parent, and nn-ext-any from any parent."
        )
        details = {"Each class set and seed": list(map(tables.build_accuracy_table, evaluations))}
        self._report.sections.append(
            Section("Extending the references", [text], [table], details=details)
        )

    def _add_pseudo_labels(self, store: Store) -> None:
        if not (agreements := [a for a in ami(store) if a.representation in self._readers]):
            raise PasError("No selected representation had a teacher.")
        table = tables.build_agreement_table(agreements)
        self._report.sections.append(Section("Pseudo-labels", tables=[table]))


def limit_extension_runs(runs: int, class_count: int, query_count: int) -> int:
    """Fewer `runs` on a large task, since each multiplies every prototype with every query."""
    is_large = class_count * query_count > _LARGE_TASK_PAIR_COUNT
    return min(runs, _LARGE_TASK_EXTENSION_RUNS) if is_large else runs


def _has_pool(features: FeatureReader) -> bool:
    try:
        return next(features.iter_pools(False), None) is not None
    except DamagedStoreError:
        raise
    except PasError:
        return False
