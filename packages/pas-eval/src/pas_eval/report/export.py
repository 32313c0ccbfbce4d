"""Saves results to files, atomically. An existing file is replaced only on request."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pas_eval.evaluation.records import EvaluationOutput as EvaluationOutput
from pas_eval.evaluation.records import encode_record
from pas_eval.evaluation.results import format_settings
from pas_eval.report.tables import build_tables
from pas_store.utils.files import (
    StrPath,
    check_output,
    format_spreadsheet_csv,
    write_file_atomically,
)


def _flatten_record(record: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield a row for the result, then one for each parent and class of its breakdown."""
    seeds, breakdown = record.pop("seeds", {}), record.pop("breakdown", {})
    if "settings" in record:
        record["settings"] = format_settings(record["settings"])
    if search := record.pop("search", None):
        record["tuned_on"] = search["source"]
    parents, classes = breakdown.pop("parents", []), breakdown.pop("classes", [])
    yield record | {f"seeds_{key}": seeds[key] for key in ("mean", "sd") if seeds} | breakdown
    keys = "representation", "classifier", "settings", "classes", "shots"
    task = {key: record.get(key) for key in keys}
    for score in parents:
        siblings = score["among_siblings"]
        yield task | {
            "parent": score["name"],
            "mean": score["accuracy"],
            "among_siblings": siblings,
        }
    for score in classes:
        yield task | {"parent": score["parent"], "class": score["name"], "mean": score["accuracy"]}


FORMATS: dict[str, Callable[[EvaluationOutput, Path], str]] = {
    ".json": lambda output, directory: json.dumps(encode_record(output, directory)) + "\n",
    ".csv": lambda output, _: format_spreadsheet_csv(
        [r for record in output.records() for r in _flatten_record(record)]
    ),
    ".md": lambda output, _: "\n\n".join(table.markdown() for table in build_tables(output)) + "\n",
    ".tex": lambda output, _: "\n\n".join(table.latex() for table in build_tables(output)) + "\n",
}


def save(found: EvaluationOutput, path: StrPath, *, replace: bool = False) -> None:
    """Write an evaluation or a comparison to a file, atomically.

    Args:
        found: The `Evaluation`, `EvaluationSet` or `Comparison`.
        path: The file. Its suffix selects the complete record (`.json`) or the table (`.csv`,
            `.md`, `.tex`).
        replace: Overwrite an existing file.
    """
    check_output(path, FORMATS, replace)
    write_file_atomically(path, FORMATS[Path(path).suffix.lower()](found, Path(path).parent))
