"""Prints and saves a command's results."""

import json
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

import pas_eval
from pas_store.utils.errors import PasError
from pas_store.utils.files import check_output

if TYPE_CHECKING:
    from pas_eval.report.export import EvaluationOutput
    from pas_eval.report.table import Table


def check_out_option(out: Path | None, suffixes: Collection[str], replace: bool) -> None:
    """Validate an optional --out before any computation."""
    if out:
        check_output(out, suffixes, replace)
    elif replace:
        raise PasError("--replace has no effect without --out. Remove it.")


def create_result_writer(
    as_json: bool, out: Path | None, replace: bool
) -> "Callable[[EvaluationOutput], None]":
    """Validate --out before any computation, and return a function that outputs results."""
    from pas_eval.report.export import FORMATS
    from pas_eval.report.tables import build_tables

    check_out_option(out, FORMATS, replace)

    def write_results(output: "EvaluationOutput") -> None:
        if out:
            pas_eval.save(output, out, replace=replace)
        print_output(output.records() if as_json else None, build_tables(output))

    return write_results


def print_output(values: Any, tables: "Iterable[Table]") -> None:
    """Print `values` as JSON, or `tables` if `values` is `None`."""
    text = "\n\n".join(t.text() for t in tables) if values is None else json.dumps(values, indent=2)
    typer.echo(text)
