"""The command that audits a store's labels."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import pas_eval
from pas_eval.cli import options as o
from pas_eval.cli.output import print_output
from pas_eval.cli.page_options import Html, Images, open_page_inputs
from pas_store.utils.errors import PasError, report_errors
from pas_store.utils.files import check_output, write_file_atomically

app = typer.Typer()


@app.command("audit", cls=o.Command)
@report_errors()
def audit_labels(
    features: o.Features = o.DEFAULT_STORE,
    representation: Annotated[
        str | None, Option(help="The representation. Default: a frozen one.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="The .csv file of every label, the most doubtful first.")
    ] = None,
    copies: Annotated[
        Path | None, Option(help="The .csv file of the near copies across splits.")
    ] = None,
    html: Html = None,
    images: Images = None,
    top: Annotated[int, Option(help="The number of labels, and of copies, to show.")] = 20,
    as_json: o.AsJson = False,
    threads: o.Threads = None,
    replace: o.Replace = False,
) -> None:
    """Rank the labels that are probably wrong, and list near copies across splits."""
    from pas_eval.report.audit_tables import build_audit_tables

    _check_outputs(out, copies, html, replace)
    store, locator = open_page_inputs(features, html, images, replace)
    audit = pas_eval.audit_labels(store, representation=representation, top=top, threads=threads)
    if out:
        audit.save(out, replace=replace)
    if copies:
        audit.save_copies(copies, replace=replace)
    if html and locator:
        from pas_eval.report.curation_pages import render_audit_page

        write_file_atomically(html, render_audit_page(audit.issues, audit.copies[:top], locator))
    print_output(audit.describe() if as_json else None, build_audit_tables(audit, top))
    for path in filter(None, (out, copies, html)):
        print(f"Wrote {path}.", file=sys.stderr)


def _check_outputs(out: Path | None, copies: Path | None, html: Path | None, replace: bool) -> None:
    if replace and not (out or copies or html):
        raise PasError("--replace has no effect without --out, --copies or --html. Remove it.")
    if out and copies and out.resolve() == copies.resolve():
        raise PasError(f"--out and --copies are both {out}. Pass two different paths.")
    for option, path in (("--out", out), ("--copies", copies)):
        if path:
            check_output(path, (".csv",), replace, option=option)
