"""The commands that enroll classes in a catalog, and predict the classes of images."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import pas_eval
from pas_eval.cli import options as o
from pas_eval.cli.output import check_out_option, print_output
from pas_store.utils.errors import PasError, report_errors

app = typer.Typer()

_DEFAULT_CATALOG = Path("catalog.pas")

Representation = Annotated[str | None, Option(help="The representation, if several match.")]


def _create_store_option(help_text: str) -> Any:
    return Option(metavar="STORE", help=help_text)


@app.command("enroll", cls=o.Command)
@report_errors()
def enroll_classes(
    features: Annotated[
        str | None, _create_store_option("The base and coarse images. Default: store.zarr, if any.")
    ] = None,
    references: Annotated[
        str | None, _create_store_option("The examples. Default: those of --features.")
    ] = None,
    annotations: o.Annotations = None,
    out: Annotated[
        Path | None, Option(help="The .pas file to write. Default: --catalog, or catalog.pas.")
    ] = None,
    catalog: Annotated[
        Path | None, Option(help="A catalog to edit: --references adds classes to it.")
    ] = None,
    remove: Annotated[
        list[str] | None, Option(help="A class to remove from --catalog. Repeat it.")
    ] = None,
    representation: Representation = None,
    novel_only: Annotated[bool, Option("--novel-only", help="Never predict a base class.")] = False,
    validation: Annotated[
        str | None, _create_store_option("Labelled later photos, to calibrate the confidence on.")
    ] = None,
    model: Annotated[
        Path | None, Option(help="The model as .onnx. Default: exported from --features.")
    ] = None,
    replace: Annotated[
        bool, Option("--replace", help="Overwrite --out, or classes that --catalog already has.")
    ] = False,
    as_json: o.AsJson = False,
) -> None:
    """Create or edit a catalog: one file that names photos as base or novel classes."""
    from pas_eval.report.catalog_tables import build_catalog_summary

    if catalog is None:
        out = out or _DEFAULT_CATALOG
        if features is None and (references is None or Path(o.DEFAULT_STORE).exists()):
            features = o.DEFAULT_STORE
    description = pas_eval.enroll_classes(
        features,
        references,
        out,
        annotations=annotations,
        catalog=catalog,
        remove=remove or (),
        representation=representation,
        novel_only=novel_only,
        validation=validation,
        model=model,
        replace=replace,
    ).describe()
    summary = build_catalog_summary(str(out or catalog), description)
    print_output(description if as_json else None, [summary])


@app.command("predict", cls=o.Command)
@report_errors()
def predict_classes(
    photos: Annotated[
        list[Path] | None, Argument(help="With --catalog: image files, and directories of them.")
    ] = None,
    catalog: Annotated[Path | None, Option(help="A .pas file from `pas-eval enroll`.")] = None,
    features: Annotated[
        str | None, _create_store_option("Without --catalog: the references. Default: store.zarr.")
    ] = None,
    queries: Annotated[
        str | None, _create_store_option("The store of the queries. Default: --features.")
    ] = None,
    representation: Representation = None,
    classifier: o.ClassifierName = None,
    param: o.Parameters = None,
    pool: Annotated[
        str | None, _create_store_option("The base and coarse splits. Default: --features.")
    ] = None,
    known_parents: Annotated[
        bool, Option("--known-parents", help="Only the classes of each photo's parent compete.")
    ] = False,
    min_confidence: Annotated[
        float, Option(help="The confidence from which a class or a parent is the answer.")
    ] = 0.7,
    runners_up: Annotated[int, Option(help="Further classes to list per query.")] = 2,
    skip_unreadable: Annotated[
        bool, Option("--skip-unreadable", help="Leave out the files that cannot be decoded.")
    ] = False,
    threads: o.Threads = None,
    device: o.SearchDevice = "auto",
    out: Annotated[Path | None, Option(help="The .csv file to write. Default: stdout.")] = None,
    replace: o.Replace = False,
) -> None:
    """Predict each photo's class, parent, runners-up and confidence, as CSV."""
    check_out_option(out, (".csv",), replace)
    options: dict[str, Any] = {"queries": queries, "runners_up": runners_up, "threads": threads}
    options["min_confidence"] = min_confidence
    if catalog:
        unused = {"features": features, "representation": representation, "pool": pool}
        for name, value in (unused | {"classifier": classifier, "param": param}).items():
            if value:
                raise PasError(f"--{name} has no effect with --catalog. Remove it.")
        predictions = pas_eval.Catalog(catalog).predict(
            photos or (), known_parents=known_parents, skip_unreadable=skip_unreadable, **options
        )
    elif photos or known_parents or skip_unreadable:
        raise PasError(
            "Image files, --known-parents and --skip-unreadable require --catalog. Create one with "
            "`pas-eval enroll`."
        )
    else:
        predictions = pas_eval.predict(
            features or o.DEFAULT_STORE,
            representation=representation,
            classifier=o.resolve_classifiers([classifier or "prototype"], param)[0],
            pool=pool,
            **options,
        )
    if out:
        predictions.save(out, replace=replace)
        print(f"Wrote {len(predictions):,} predictions to {out}.", file=sys.stderr)
    else:
        sys.stdout.writelines(predictions.iter_csv())
