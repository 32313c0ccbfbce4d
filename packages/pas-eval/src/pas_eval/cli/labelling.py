"""The commands that choose images to label, and measure what that gains."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import pas_eval
from pas_eval.cli import options as o
from pas_eval.cli.output import check_out_option, print_output
from pas_eval.cli.page_options import Html, Images, open_page_inputs
from pas_store.utils.errors import report_errors
from pas_store.utils.files import BYTE_ORDER_MARK, check_output, write_file_atomically

app = typer.Typer()

Representation = Annotated[
    str | None, Option(help="The representation. Default: the frozen one, or else PAS's.")
]


@app.command("suggest", cls=o.Command)
@report_errors()
def suggest_samples(
    features: o.Features = o.DEFAULT_STORE,
    label_budget: Annotated[int, Option(help="The number of images to choose.")] = 40,
    annotations: o.Annotations = None,
    representation: Representation = None,
    out: Annotated[Path | None, Option(help="The .csv table to fill in. Default: stdout.")] = None,
    html: Html = None,
    images: Images = None,
    seed: Annotated[int, Option(help="The seed of the sample of a very large parent.")] = 0,
    threads: o.Threads = None,
    replace: o.Replace = False,
) -> None:
    """Choose the coarse images whose labels would teach most, as a table or a page."""
    if out:
        check_output(out, (".csv",), replace, annotations or ())
    elif not html:
        check_out_option(None, (), replace)
    store, locator = open_page_inputs(features, html, images, replace)
    suggestions = pas_eval.suggest_samples(
        store,
        label_budget,
        annotations=annotations,
        representation=representation,
        seed=seed,
        threads=threads,
    )
    if html and locator:
        from pas_eval.report.curation_pages import render_annotation_page

        parts = suggestions.requests, suggestions.annotations, suggestions.classes_by_parent
        write_file_atomically(html, render_annotation_page(*parts, locator))
    if out:
        suggestions.save(out, replace=replace)
    if not (outputs := " and ".join(str(path) for path in (out, html) if path)):
        sys.stdout.write(suggestions.format_csv().removeprefix(BYTE_ORDER_MARK))
        return
    print(
        f"Wrote {len(suggestions):,} images to label, chosen with {suggestions.representation}, to "
        f"{outputs}.\nThen run: pas-eval enroll --features {features} "
        "--annotations annotations.csv",
        file=sys.stderr,
    )


@app.command("curve", cls=o.Command)
@report_errors()
def simulate_labelling(
    features: o.Features = o.DEFAULT_STORE,
    budgets: Annotated[
        str | None, Option(help="Numbers of labels, such as 40,80. Default: 1 to 20 a class.")
    ] = None,
    representation: Representation = None,
    runs: Annotated[int, Option(help="Random selections for each budget.")] = 10,
    seed: Annotated[int, Option(help="The seed of the random selections.")] = 0,
    threads: o.Threads = None,
    as_json: o.AsJson = False,
    out: Annotated[Path | None, Option(help="The plot to write: .svg, .pdf or .png.")] = None,
    replace: o.Replace = False,
) -> None:
    """Accuracy against labels spent, chosen and random, with withheld labels as the expert."""
    from pas_eval.report.label_curve import PLOT_SUFFIXES, build_curve_table, plot_curve

    check_out_option(out, PLOT_SUFFIXES, replace)
    points = pas_eval.simulate_labelling(
        features, budgets, representation=representation, runs=runs, seed=seed, threads=threads
    )
    if out:
        write_file_atomically(out, plot_curve(points, out.suffix))
    print_output(list(map(asdict, points)) if as_json else None, [build_curve_table(points)])
