"""The commands that import into, merge, describe and verify a store."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import pas_eval
from pas_eval.cli import options as o
from pas_eval.cli.output import print_output
from pas_store.utils.errors import PasError, report_errors

if TYPE_CHECKING:
    from pas_store.reader import StoredRepresentation

app = typer.Typer()

Selection = Annotated[
    list[str] | None,
    Option("--representation", help="Only this one. Repeat it, or list several with commas."),
]


@app.command("import", cls=o.Command)
@report_errors()
def import_embeddings(
    file: Annotated[Path, Argument(help="Embeddings as .npz, .npy, .parquet or .csv.")],
    features: Annotated[
        str, Option(metavar="STORE", help="The store to create or add to.")
    ] = o.DEFAULT_STORE,
    name: Annotated[
        str | None, Option(help="The representation's name. Default: the file's stem.")
    ] = None,
    labels: Annotated[
        Path | None, Option(help="A table of labels, joined by id or by position.")
    ] = None,
    split: Annotated[
        str | None, Option(help="Put every row in one split: reference, query or base.")
    ] = None,
    split_seed: Annotated[int, Option(help="The seed of the split, if none is given.")] = 0,
    reference_fraction: Annotated[
        str, Option(help="The fraction of each class that is drawn as references.")
    ] = "0.5",
    validation_fraction: Annotated[
        str | None, Option(help="The fraction of the classes that are drawn as validation classes.")
    ] = None,
    model_digest: Annotated[
        str | None, Option(help="Any text that identifies the model and its preprocessing.")
    ] = None,
    unknown_labels: Annotated[
        str | None,
        Option(help="The only labels that mean unknown, instead of NA, -1 and the like."),
    ] = None,
    replace: o.Replace = False,
    embedding_column: o.ColumnName = None,
    id_column: o.ColumnName = None,
    fine_column: o.ColumnName = None,
    coarse_column: o.ColumnName = None,
    split_column: o.ColumnName = None,
) -> None:
    """Add external embeddings to a store, which is created if it does not exist."""
    stored = pas_eval.import_embeddings(
        file,
        features,
        name,
        labels=labels,
        split=split,
        split_seed=split_seed,
        reference_fraction=reference_fraction,
        validation_fraction=validation_fraction,
        embedding_column=embedding_column,
        id_column=id_column,
        fine_column=fine_column,
        coarse_column=coarse_column,
        split_column=split_column,
        unknown_labels=unknown_labels,
        model_digest=model_digest,
        replace=replace,
    )
    _print_added_rows(stored)


@app.command("merge", cls=o.Command)
@report_errors()
def merge_stores(
    stores: Annotated[
        list[str], Argument(help="Two or more stores: directories, .zip files or URLs.")
    ],
    out: Annotated[str, Option("--out", "--features", metavar="STORE", help="The store to write.")],
    representation: Annotated[
        list[str] | None,
        Option(help="Its name in any of the stores, if they share several models."),
    ] = None,
    name: Annotated[
        str | None, Option(help="The representation's name. Default: as in the first store.")
    ] = None,
    replace: o.Replace = False,
) -> None:
    """Join the rows of stores that one model embedded, such as each day's photos."""
    _print_added_rows(
        pas_eval.merge_stores(
            stores, out, representation=representation, name=name, replace=replace
        )
    )


@app.command("info", cls=o.Command)
@report_errors()
def describe_store(
    features: Annotated[
        str, Option("--features", "--catalog", metavar="PATH", help="A store, or a .pas catalog.")
    ] = o.DEFAULT_STORE,
    representation: Selection = None,
    as_json: o.AsJson = False,
) -> None:
    """Describe a store (its splits, classes and representations) or a catalog."""
    from pas_eval.report.catalog_tables import build_catalog_summary, build_class_table
    from pas_eval.report.store_tables import build_store_tables

    description = pas_eval.info(features, representation)
    if "estimates" in description:
        tables = [build_catalog_summary(features, description), build_class_table(description)]
    else:
        tables = build_store_tables(description)
    print_output(description if as_json else None, tables)


@app.command("verify", cls=o.Command)
@report_errors()
def verify_store(
    features: o.Features = o.DEFAULT_STORE,
    representation: Selection = None,
    as_json: o.AsJson = False,
) -> None:
    """Check the entire store and its models against their checksums, and list any damage."""
    from pas_store.reader import Store

    store = Store(features)
    findings = pas_eval.verify(store, representation)
    if as_json:
        print_output(list(map(asdict, findings)), [])
    for finding in () if as_json else findings:
        state = finding.damage or " ".join(filter(None, ["valid.", finding.note]))
        typer.echo(f"{finding.representation or 'The labels'}: {state}")
    if damaged_count := sum(finding.damage is not None for finding in findings):
        raise PasError(f"{store.path} has damage in {damaged_count} of its {len(findings)} parts.")


def _print_added_rows(stored: "StoredRepresentation") -> None:
    rows = ", ".join(f"{stored.store.splits[split]:,} {split}" for split in stored.splits)
    print(f"Added {stored.name!r} to {stored.store.path}: {rows} rows.", file=sys.stderr)
