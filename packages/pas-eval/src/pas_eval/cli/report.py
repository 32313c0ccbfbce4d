"""The commands that write reports from a store or from saved records."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import pas_eval
from pas_eval.cli import options as o
from pas_eval.cli.output import check_out_option, print_output
from pas_eval.cli.page_options import Images
from pas_store.utils.errors import report_errors

app = typer.Typer()


@app.command("report", cls=o.Command)
@report_errors()
def write_report(
    records: Annotated[
        list[Path] | None, Argument(help="Saved records to report instead of a store.")
    ] = None,
    features: Annotated[
        str | None, Option(metavar="STORE", help="The store. Default: store.zarr.")
    ] = None,
    representation: o.Representations = None,
    pool: o.PoolStore = None,
    seed: o.Seed = 0,
    runs: Annotated[
        int | None,
        Option(help="The number of tasks to draw. Default: 1,000, and 10,000 for 5-way."),
    ] = None,
    device: o.SearchDevice = "auto",
    images: Images = None,
    out: Annotated[Path, Option(help="The page to write.")] = Path("report.html"),
    plots: Annotated[
        Path | None, Option(metavar="DIR", help="Also save each plot in this directory, as PDF.")
    ] = None,
    replace: o.Replace = False,
) -> None:
    """Write one HTML page: the findings, the table of methods, confused classes and plots."""
    pas_eval.write_report(
        features,
        out,
        records=records or (),
        representations=representation,
        pool=pool,
        seed=seed,
        runs=runs,
        images=images or (),
        plots=plots,
        replace=replace,
    )
    print(f"Wrote {out}" + (f", and its plots to {plots}." if plots else "."), file=sys.stderr)


@app.command("paper", cls=o.Command)
@report_errors()
def print_paper_tables(
    features: o.Features = o.DEFAULT_STORE,
    out: Annotated[Path | None, Option(help="Also write the tables to this .md file.")] = None,
    replace: o.Replace = False,
) -> None:
    """Print the paper's Tables 2 to 4 and its NN-Ext table, with the published values."""
    check_out_option(out, (".md",), replace)
    print_output(None, pas_eval.paper_tables(features, out, replace=replace))
