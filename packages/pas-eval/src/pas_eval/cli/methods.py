"""The commands that tune a classifier, and put several methods in one table."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import pas_eval
from pas_eval.cli import options as o
from pas_eval.cli.output import check_out_option, create_result_writer, print_output
from pas_store.utils.errors import report_errors

app = typer.Typer()


@app.command("tune", cls=o.Command)
@report_errors()
def tune_classifier(
    classifier: Annotated[
        str, Option(help="A name from `pas-eval classifiers`, FILE.py:NAME or module:NAME.")
    ],
    param: Annotated[
        list[str], Option(help="The values to try, as KEY=A,B,C. Repeat it for a grid.")
    ],
    features: o.Features = o.DEFAULT_STORE,
    representation: o.Representations = None,
    pool: o.PoolStore = None,
    shots: o.ShotList = None,
    runs: o.OptionalRuns = None,
    search_runs: Annotated[
        int | None, Option(help="Tasks to draw for each setting. Default: a fifth of --runs.")
    ] = None,
    seed: o.Seed = 0,
    ways: o.OptionalWays = None,
    max_parents: o.MaxParents = None,
    queries: o.Queries = None,
    imbalance: o.Imbalance = None,
    one_pool: o.OnePool = None,
    classes: Annotated[str | None, Option(help="The one class set to report.")] = None,
    threads: o.Threads = None,
    device: o.SearchDevice = "auto",
    as_json: o.AsJson = False,
    out: o.Out = None,
    replace: o.Replace = False,
) -> None:
    """Choose a classifier's settings on the validation classes, then score the novel ones once."""
    from pas_store.plugins.loader import parse_assignments

    write_results = create_result_writer(as_json, out, replace)
    write_results(
        pas_eval.tune_classifier(
            classifier,
            parse_assignments("--param", param),
            features,
            representation,
            pool=pool,
            search_runs=search_runs,
            shots=shots,
            runs=runs,
            seed=seed,
            ways=ways,
            max_parents=max_parents or "auto",
            queries=queries,
            imbalance=imbalance,
            one_pool=one_pool,
            classes=classes,
            threads=threads,
        )
    )


@app.command("table", cls=o.Command)
@report_errors()
def print_score_table(
    records: Annotated[
        list[Path], Argument(help="Records of all-way, n-way, tune or compare, on the same tasks.")
    ],
    output_format: Annotated[
        Literal["text", "markdown", "latex", "html", "json"],
        Option("--format", help="The format to print."),
    ] = "text",
    out: Annotated[
        Path | None, Option(help="Also save the table (.tex, .md, .html or .csv).")
    ] = None,
    replace: o.Replace = False,
) -> None:
    """Join saved records into one table: a row for each method, with its seeds averaged."""
    from pas_eval.report.score_table import TABLE_FORMATS

    check_out_option(out, TABLE_FORMATS, replace)
    table = pas_eval.build_score_table(records)
    if out:
        table.save(out, replace=replace)
    if output_format == "json":
        print_output(table.records(), [])
    else:
        typer.echo(getattr(table, output_format)())
