"""Turns the options of a protocol into episodes, and scores classifiers on them."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pas_eval.classifiers.classifier import Classifier
from pas_eval.classifiers.prototype import Prototype
from pas_eval.data import DataSource, PoolSource, open_evaluation_data
from pas_eval.data.base_classes import BASE
from pas_eval.data.evaluation_data import EvaluationData, FeatureReader
from pas_eval.evaluation.intervals import compute_run_interval, compute_score_interval
from pas_eval.evaluation.results import Evaluation, Result
from pas_eval.kernels.parallel import Executor, create_executor
from pas_eval.plugins.loader import AnyClassifier, classifier_of
from pas_eval.protocols.all_way import AllWay
from pas_eval.protocols.n_way import NWay
from pas_eval.protocols.protocol import Protocol, ShotCounts
from pas_eval.protocols.with_base import AllWayWithBase
from pas_eval.scoring.all_way import score_all_way
from pas_eval.scoring.n_way import score_n_way
from pas_eval.scoring.pool_usage import check_pool_is_used
from pas_eval.scoring.prepared_classifier import prepare_classifier
from pas_store.copies import count_leaked_queries
from pas_store.layout import VALIDATION, has_standard_protocol
from pas_store.utils.errors import PasError, get_registry_entry
from pas_store.utils.parsing import parse_integers
from pas_store.versions import get_versions

ALL_WAY_RUNS, N_WAY_RUNS = 1000, 10_000
_STANDARD_QUERIES = 15

_log = logging.getLogger("pas_eval")


@dataclass(frozen=True)
class Evaluator:
    """Representations and episodes. Every classifier that it scores gets the same episodes."""

    data: EvaluationData
    protocol: AllWay | NWay
    image_intervals: bool = True
    threads: int | None = None
    exact: bool = False
    breakdown: bool = False

    def resolve_classifiers(self, classifier: AnyClassifier | None) -> list[Classifier]:
        """Return a classifier for each representation. In n-way, the default is its own head."""
        readers, shots = self.data.representations, self.protocol.shots
        if classifier is None and isinstance(self.protocol, NWay):
            return [classifier_of(reader.origin.classifier or "prototype") for reader in readers]
        resolved = classifier_of("prototype" if classifier is None else classifier)
        if self.exact and (1 not in shots or not isinstance(resolved, Prototype)):
            raise PasError(
                "--exact requires the prototype classifier and 1 among --shots, not "
                f"{resolved.name} with --shots {','.join(map(str, shots))}."
            )
        return [resolved] * len(readers)

    def check_pool_is_used(self, *classifier_lists: Sequence[Classifier]) -> None:
        """Reject a --pool that is not read. Each list has a classifier per representation."""
        if self.data.pool_description and not isinstance(self.protocol, AllWayWithBase):
            check_pool_is_used(
                [classifier for classifiers in classifier_lists for classifier in classifiers],
                [reader.origin for reader in self.data.representations] * len(classifier_lists),
            )

    def evaluate(self, classifiers: Sequence[Classifier]) -> Evaluation:
        """Score each representation with its entry in `classifiers`."""
        start, entries = time.perf_counter(), self.plan_entries(classifiers)
        with create_executor(self.threads) as executor:
            results = [result for entry in entries for result in self._score(*entry, executor)]
        return Evaluation(
            self.protocol,
            {f.origin.name: {"name": c.name, "settings": c.settings} for f, c, _ in entries},
            {features.origin.name: features.origin for features, *_ in entries},
            results,
            self.data.description,
            get_versions("numba"),
            time.perf_counter() - start,
            self.data.pool_description,
        )

    def plan_entries(
        self, classifiers: Sequence[Classifier]
    ) -> list[tuple[FeatureReader, Classifier, AllWay | NWay]]:
        """Pair representations with protocols, and log a notice for the tasks that one skips.

        A head trained for one shot count gets only that.
        """
        entries, skip_notices = [], []
        for features, classifier in zip(self.data.representations, classifiers, strict=True):
            origin, leaks = features.origin, _count_leaks(self.data, features, self.protocol)
            held_out_sets = _select_held_out_sets(self.protocol, leaks)
            if len(held_out_sets) < len(leaks):
                skipped_sets = " or ".join(name for name in leaks if name not in held_out_sets)
                skip_notices.append(
                    f"{origin.name} has no {skipped_sets} score, because it was trained on "
                    f"{leaks[BASE]['trained_queries']:,} of the "
                    f"{self.protocol.classes.count_queries(BASE):,} base queries. To get one, "
                    "embed other images of the base classes into a new store with `pas-train "
                    "embed --queries`."
                )
            if not held_out_sets:
                continue
            trained_shots = origin.shots if classifier.name == origin.classifier else None
            if shots := tuple(k for k in self.protocol.shots if trained_shots in (None, k)):
                entries.append((features, classifier, replace(self.protocol, shots=shots)))
            else:
                skip_notices.append(
                    f"{origin.name} was trained for --shots {trained_shots}, and is scored only "
                    "there."
                )
        if not entries:
            raise PasError(skip_notices[0])
        for notice in skip_notices:
            _log.warning(notice)
        return entries

    def _score(
        self,
        features: FeatureReader,
        classifier: Classifier,
        protocol: AllWay | NWay,
        executor: Executor,
    ) -> list[Result]:
        prepared, queries = prepare_classifier(
            classifier, self.data, features, protocol.one_pool, protocol.seed, executor
        )
        if isinstance(protocol, AllWay):
            scores_by_task, breakdowns = score_all_way(
                protocol,
                prepared,
                queries,
                executor,
                halves=self.image_intervals,
                exact=self.exact,
                breakdown=self.breakdown,
            )
        else:
            scores_by_task, breakdowns = score_n_way(protocol, prepared, queries, executor), {}
        del prepared, queries
        leaks = _count_leaks(self.data, features, protocol)
        tasks = [
            (name, k) for name in _select_held_out_sets(protocol, leaks) for k in protocol.shots
        ]
        return [
            Result(
                features.origin.name,
                classifier.name,
                task[0],
                task[1],
                runs=len(scores.runs),
                mean=100 * scores.mean,
                ci95=compute_run_interval(scores, protocol.is_all_shot(task[1])),
                **compute_score_interval(protocol, task, [scores_by_task], self.image_intervals),
                **leaks[task[0]],
                saw_withheld=features.saw_withheld,
                uses_pool=classifier.uses_pool,
                exact=scores.exact is not None,
                uses_reference_parents=classifier.uses_reference_parents,
                transductive=classifier.transductive,
                breakdown=breakdowns.get(task),
                scores=scores,
            )
            for task in tasks
            if (scores := scores_by_task.get(task))
        ]


def create_evaluator(
    features: DataSource,
    representations: str | Sequence[str] | None,
    *,
    pool: PoolSource = None,
    shots: ShotCounts = None,
    runs: int | None = None,
    seed: int = 0,
    classes: str | None = None,
    with_base: bool = False,
    exact: bool = False,
    breakdown: bool = False,
    ways: int | None = None,
    max_parents: int | str | None = "auto",
    queries: int | str | None = None,
    imbalance: float | None = None,
    one_pool: bool | None = None,
    image_intervals: bool = True,
    threads: int | None = None,
) -> Evaluator:
    """Create the evaluator for the arguments of `n_way` if `ways` is set, or else of `all_way`."""
    if ways is None and (max_parents not in ("auto", None) or queries or imbalance or one_pool):
        raise PasError("--max-parents, --queries, --imbalance and --one-pool need --ways.")
    for option, is_set in (("with-base", with_base), ("exact", exact), ("breakdown", breakdown)):
        if is_set and ways is not None:
            raise PasError(f"--{option} scores all-way tasks, so it excludes --ways.")
    if with_base and exact:
        raise PasError("--exact requires one reference per class, so it excludes --with-base.")
    if with_base and classes:
        raise PasError(f"--with-base has its own class sets. Remove --classes {classes}.")
    data = open_evaluation_data(features, representations, pool, with_base, classes == VALIDATION)
    if runs is None:
        runs = ALL_WAY_RUNS if ways is None else N_WAY_RUNS
    protocol: AllWay | NWay
    if ways is not None:
        options = _resolve_n_way_options(data, max_parents, queries, one_pool)
        protocol = NWay.create(
            data.build_classes(options["one_pool"]),
            shots,
            runs,
            seed,
            class_set=classes or next(iter(data.sets)),
            ways=ways,
            imbalance=imbalance,
            **options,
        )
    elif with_base:
        protocol = AllWayWithBase.create(data.build_classes(one_pool=False), shots, runs, seed)
        protocol = replace(protocol, holdout_fraction=data.holdout_fraction)
    else:
        if classes:
            data = replace(
                data, sets={classes: get_registry_entry("class set", classes, data.sets)}
            )
        protocol = AllWay.create(data.build_classes(one_pool=False), shots, runs, seed)
    return Evaluator(data, protocol, image_intervals, threads, exact, breakdown)


def _resolve_n_way_options(
    data: EvaluationData,
    max_parents: int | str | None,
    queries: int | str | None,
    one_pool: bool | None,
) -> dict[str, Any]:
    """Parse these options, and apply the defaults of the standard protocol if `data` names it."""
    if max_parents not in ("auto", None):
        max_parents = _parse_integer("--max-parents", max_parents, "none")
    is_standard = has_standard_protocol(data.description.get("source", {}))
    if queries is not None:
        queries = _parse_integer("--queries", queries, "all")
    elif is_standard:
        queries = _STANDARD_QUERIES
    return {
        "max_parents": None if is_standard and max_parents == "auto" else max_parents,
        "queries": queries,
        "one_pool": is_standard and queries is not None if one_pool is None else one_pool,
    }


def _parse_integer(option: str, value: object, keyword: str) -> Any:
    """Return the integer that `value` is or spells, or `None` if it is `keyword`."""
    if len(values := parse_integers(option, value, keyword)) != 1:
        raise PasError(f"{option} takes one integer or {keyword!r}, not {value!r}.")
    return None if values[0] == keyword else values[0]


def _select_held_out_sets(protocol: Protocol, leaks: dict[str, Any]) -> list[str]:
    """Select the class sets whose score includes no base query that the model was trained on."""
    is_base_leaked = BASE in leaks and leaks[BASE]["trained_queries"] > 0
    return [
        name for name in leaks if not (is_base_leaked and BASE in protocol.get_component_sets(name))
    ]


def _count_leaks(
    data: EvaluationData, features: FeatureReader, protocol: Protocol
) -> dict[str, Any]:
    """Return, per scored set, the `Result` fields that count queries that are not held out."""
    overlap, counts, sets = features.read_overlap(), {}, protocol.classes.sets
    for name in [protocol.class_set] if isinstance(protocol, NWay) else sets:
        is_scored = {split: np.isin(labels, sets[name]) for split, labels in data.labels.items()}
        trained_count, copied_count = count_leaked_queries(overlap, is_scored, protocol.one_pool)
        counts[name] = {"trained_queries": trained_count, "copied_queries": copied_count}
    return counts
