"""The command that sorts coarse images into clusters."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import pas_eval
from pas_eval.cli import options as o
from pas_eval.cli.output import check_out_option, print_output
from pas_eval.cli.page_options import Html, Images, open_page_inputs
from pas_eval.cli.prediction import Representation
from pas_store.utils.errors import report_errors
from pas_store.utils.files import write_file_atomically

app = typer.Typer()


@app.command("discover", cls=o.Command)
@report_errors()
def discover_classes(
    features: o.Features = o.DEFAULT_STORE,
    representation: Representation = None,
    out: Annotated[Path | None, Option(help="The .csv file of each image's cluster.")] = None,
    html: Html = None,
    images: Images = None,
    seed: Annotated[int, Option(help="The random seed of the samples and of k-means.")] = 0,
    threads: o.Threads = None,
    replace: o.Replace = False,
    as_json: o.AsJson = False,
) -> None:
    """Sort each parent's coarse images into clusters, and estimate their number."""
    from pas_eval.report.cluster_table import build_cluster_table

    if out or not html:
        check_out_option(out, (".csv",), replace)
    store, locator = open_page_inputs(features, html, images, replace)
    discovery = pas_eval.discover_classes(store, representation, seed=seed, threads=threads)
    if out:
        discovery.save(out, replace=replace)
        print(f"Wrote the clusters of {len(discovery.ids):,} images to {out}.", file=sys.stderr)
    if html and locator:
        from pas_eval.report.curation_pages import render_cluster_page

        page = render_cluster_page(discovery.clusters, discovery.notes, locator)
        write_file_atomically(html, page)
        print(f"Wrote {html}.", file=sys.stderr)
    print_output(discovery.describe() if as_json else None, [build_cluster_table(discovery)])
