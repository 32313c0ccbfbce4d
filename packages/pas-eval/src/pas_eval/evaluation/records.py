"""Records: evaluations as JSON, with all that is needed to pair, replay and report them."""

import json
import os
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np

from pas_eval.classifiers import CLASSIFIERS
from pas_eval.data.classes import Classes
from pas_eval.data.evaluation_data import Origin
from pas_eval.evaluation.compare import Comparison, compute_differences
from pas_eval.evaluation.results import Evaluation, EvaluationSet, Result, Search, Trial
from pas_eval.protocols.all_way import AllWay
from pas_eval.protocols.n_way import NWay
from pas_eval.protocols.with_base import AllWayWithBase
from pas_eval.scoring.breakdown import Breakdown
from pas_eval.scoring.scores import Scores
from pas_store.utils.errors import PasError
from pas_store.utils.files import StrPath, redact_paths
from pas_store.utils.urls import is_url

FORMAT = "pas-record"
VERSION = 1

type EvaluationOutput = Evaluation | EvaluationSet | Comparison

_PROTOCOLS: dict[str, type[AllWay | NWay]] = {p.name: p for p in (AllWay, AllWayWithBase, NWay)}


def encode_record(output: EvaluationOutput, directory: Path) -> dict[str, Any]:
    """Convert `output` to JSON-compatible values for a file in `directory`."""
    record: dict[str, Any] = {"format": FORMAT, "version": VERSION}
    if isinstance(output, Evaluation):
        return record | _encode_evaluation(output, directory)
    if isinstance(output, EvaluationSet):
        parts = [_encode_evaluation(evaluation, directory) for evaluation in output.evaluations]
        return record | {"evaluations": parts}
    return record | {
        "differences": output.records(),
        "a": _encode_evaluation(output.a, directory),
        "b": _encode_evaluation(output.b, directory),
    }


def load(path: StrPath) -> EvaluationOutput:
    """Load a record that `save` or `--out FILE.json` wrote.

    Args:
        path: The `.json` file.

    Returns:
        The saved evaluation, set of evaluations or comparison.
    """
    directory = Path(path).parent
    try:
        record = json.loads(Path(path).read_bytes())
        if record["format"] != FORMAT:
            raise ValueError(f"its format is {record['format']!r}")
        if record["version"] > VERSION:
            raise ValueError(f"its version is {record['version']}: upgrade PAS")
        if "evaluations" in record:
            return EvaluationSet([_decode_evaluation(e, directory) for e in record["evaluations"]])
        if "differences" not in record:
            return _decode_evaluation(record, directory)
        a = _decode_evaluation(record["a"], directory)
        b = _decode_evaluation(record["b"], directory)
        return Comparison(compute_differences(a, list(a.origins), b, list(b.origins)), a, b)
    except (ValueError, LookupError, TypeError) as error:
        raise PasError(
            f"{path} is not a valid record ({type(error).__name__}: {error}). Write one with --out "
            "FILE.json."
        ) from error


def _encode_evaluation(evaluation: Evaluation, directory: Path) -> dict[str, Any]:
    settings = asdict(evaluation.protocol)
    classes = settings.pop("classes")
    return {
        "protocol": {"name": evaluation.protocol.name, **settings},
        "classifiers": evaluation.classifiers,
        "store": _encode_store(evaluation.store, directory),
        **({"pool": _encode_store(evaluation.pool, directory)} if evaluation.pool else {}),
        "representations": [redact_paths(asdict(origin)) for origin in evaluation.origins.values()],
        "versions": evaluation.versions,
        "seconds": evaluation.seconds,
        "classes": classes,
        "results": [
            record | {"scores": _encode_scores(result.scores)}
            for record, result in zip(evaluation.records(), evaluation, strict=True)
        ],
    }


def _encode_store(store: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Redact absolute paths. Store the path from `directory` unless it would reveal one."""
    if "path" not in store:
        return store
    if is_url(store["path"]):
        return dict(redact_paths(store))
    path, encoded = Path(store["path"]).resolve(), redact_paths(store)
    common = next((p for p in path.parents if directory.resolve().is_relative_to(p)), None)
    if common and common.parent != common and common not in Path.home().parents:
        encoded["path_from_record"] = os.path.relpath(path, directory.resolve())
    return dict(encoded)


def _encode_scores(scores: Scores) -> dict[str, Any]:
    return {
        "runs": (100 * scores.runs[:, 0]).tolist(),
        "runs_by_half": (100 * scores.runs[:, 1:]).tolist(),
        "query_hits": scores.hits.tolist(),
        "query_asked": scores.attempts.tolist(),
        "half_references": None if scores.halves is None else (100 * scores.halves).tolist(),
    }


def _decode_store(store: dict[str, Any], directory: Path) -> dict[str, Any]:
    relative_path = store.pop("path_from_record", None)
    if relative_path and (directory / relative_path).exists():
        store["path"] = str(directory / relative_path)
    return store


def _decode_evaluation(record: dict[str, Any], directory: Path) -> Evaluation:
    sets = {name: tuple(members) for name, members in record["classes"].pop("sets").items()}
    classes = Classes(**_convert_lists_to_tuples(record["classes"]), sets=sets)
    settings = _convert_lists_to_tuples(record["protocol"])
    protocol = _PROTOCOLS[settings.pop("name")](classes, **settings)
    return Evaluation(
        protocol,
        record["classifiers"],
        {origin["name"]: Origin(**origin) for origin in record["representations"]},
        [_decode_result(result) for result in record["results"]],
        _decode_store(record["store"], directory),
        record["versions"],
        record["seconds"],
        _decode_store(record.get("pool", {}), directory),
        {
            result["representation"]: _decode_search(result["search"])
            for result in record["results"]
            if "search" in result
        },
    )


def _decode_search(record: dict[str, Any]) -> Search:
    trials = [Trial(**trial) for trial in record.pop("trials")]
    return Search(**record, trials=trials)


def _decode_result(record: dict[str, Any]) -> Result:
    stored_scores, halves = record["scores"], record["scores"]["half_references"]
    record["scores"] = Scores(
        np.column_stack([stored_scores["runs"], stored_scores["runs_by_half"]]) / 100,
        np.array(stored_scores["query_hits"], np.float64),
        np.array(stored_scores["query_asked"], np.int64),
        None if halves is None else np.array(halves) / 100,
        record["mean"] / 100 if record["exact"] else None,
    )
    record["breakdown"] = record.get("breakdown") and Breakdown.from_record(record["breakdown"])
    if "uses_pool" not in record and record["classifier"] in CLASSIFIERS:  # Release 0.1.0.
        record["uses_pool"] = CLASSIFIERS[record["classifier"]].uses_pool
    return Result(
        **{field.name: record[field.name] for field in fields(Result) if field.name in record}
    )


def _convert_lists_to_tuples(values: dict[str, Any]) -> dict[str, Any]:
    return {
        key: tuple(value) if isinstance(value, list) else value for key, value in values.items()
    }
