"""The commands that score, compare and replay few-shot tasks."""

import dataclasses
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import pas_eval
from pas_eval.cli import options as o
from pas_eval.cli.output import create_result_writer, print_output
from pas_store.utils.errors import report_errors

if TYPE_CHECKING:
    from pas_eval.evaluation.records import EvaluationOutput

app = typer.Typer()


def _evaluate_classifiers(
    specs: list[str] | None, parameters: list[str] | None, *arguments: Any, **protocol: Any
) -> "EvaluationOutput":
    """Score the --classifier values `specs`. For one or none, return its `Evaluation` alone."""
    classifiers = o.resolve_classifiers(specs or [None], parameters)
    output = pas_eval.evaluate_classifiers(classifiers, *arguments, **protocol)
    return output if len(classifiers) > 1 else output.evaluations[0]


@app.command("all-way", cls=o.Command)
@report_errors()
def evaluate_all_way(
    features: o.Features = o.DEFAULT_STORE,
    representation: o.Representations = None,
    classifier: o.ClassifierNames = None,
    pool: o.PoolStore = None,
    shots: o.ShotList = None,
    runs: o.Runs = 1000,
    seed: o.Seed = 0,
    classes: o.ClassSet = None,
    with_base: o.WithBase = False,
    exact: Annotated[
        bool, Option("--exact", help="Compute the 1-shot mean over every possible run.")
    ] = False,
    breakdown: Annotated[
        bool, Option("--breakdown", help="Add scores by class, by parent and by kind of error.")
    ] = False,
    param: o.Parameters = None,
    threads: o.Threads = None,
    device: o.SearchDevice = "auto",
    as_json: o.AsJson = False,
    out: o.Out = None,
    replace: o.Replace = False,
) -> None:
    """Accuracy among all the novel classes at 1, 5 and all shots: the paper's Table 2."""
    write_results = create_result_writer(as_json, out, replace)
    write_results(
        _evaluate_classifiers(
            classifier,
            param,
            features,
            representation,
            pool=pool,
            shots=shots,
            runs=runs,
            seed=seed,
            classes=classes,
            with_base=with_base,
            exact=exact,
            breakdown=breakdown,
            threads=threads,
        )
    )


@app.command("n-way", cls=o.Command)
@report_errors()
def evaluate_n_way(
    features: o.Features = o.DEFAULT_STORE,
    representation: o.Representations = None,
    classifier: o.ClassifierNames = None,
    pool: o.PoolStore = None,
    shots: o.ShotList = None,
    runs: o.Runs = 10_000,
    seed: o.Seed = 0,
    ways: Annotated[int, Option(help="Classes in a task.")] = 5,
    max_parents: o.MaxParents = None,
    queries: o.Queries = None,
    imbalance: o.Imbalance = None,
    one_pool: o.OnePool = None,
    classes: o.ClassSet = None,
    param: o.Parameters = None,
    threads: o.Threads = None,
    device: o.SearchDevice = "auto",
    as_json: o.AsJson = False,
    out: o.Out = None,
    replace: o.Replace = False,
) -> None:
    """Accuracy on tasks of a few classes at 1 and 5 shots: the paper's Table 3."""
    write_results = create_result_writer(as_json, out, replace)
    write_results(
        _evaluate_classifiers(
            classifier,
            param,
            features,
            representation,
            pool=pool,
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


@app.command("compare", cls=o.Command)
@report_errors()
def compare_sides(
    a: Annotated[str, Argument(help="NAME, NAME:CLASSIFIER, or seeds as NAME,NAME,…")],
    b: Annotated[str, Argument(help="The same, for the other side.")],
    features: o.Features = o.DEFAULT_STORE,
    pool: o.PoolStore = None,
    all_seeds: Annotated[
        bool, Option("--all-seeds", help="Add to each side its other training seeds.")
    ] = False,
    shots: o.ShotList = None,
    runs: o.OptionalRuns = None,
    seed: o.Seed = 0,
    with_base: o.WithBase = False,
    ways: o.OptionalWays = None,
    max_parents: o.MaxParents = None,
    queries: o.Queries = None,
    imbalance: o.Imbalance = None,
    one_pool: o.OnePool = None,
    classes: o.ClassSet = None,
    param: o.Parameters = None,
    threads: o.Threads = None,
    device: o.SearchDevice = "auto",
    as_json: o.AsJson = False,
    out: o.Out = None,
    replace: o.Replace = False,
) -> None:
    """The paired difference A − B on identical episodes, with its interval and a verdict."""
    from pas_eval.evaluation.compare import list_representations, parse_side
    from pas_store.reader import Store

    protocol: dict[str, Any] = {"shots": shots, "seed": seed, "threads": threads, "runs": runs}
    protocol |= {"ways": ways, "max_parents": max_parents, "queries": queries, "classes": classes}
    protocol |= {"one_pool": one_pool, "imbalance": imbalance, "with_base": with_base}
    protocol = {key: value for key, value in protocol.items() if value is not None}
    store = Store(features)
    names = list_representations(store, a, b)
    sides = [parse_side(text, names) for text in (a, b)]
    classifiers = o.resolve_classifiers([side.classifier for side in sides], param)
    side_a, side_b = (
        dataclasses.replace(side, classifier=c) for side, c in zip(sides, classifiers, strict=True)
    )
    write_results = create_result_writer(as_json, out, replace)
    write_results(
        pas_eval.compare(side_a, side_b, store, pool=pool, all_seeds=all_seeds, **protocol)
    )


@app.command("ami", cls=o.Command)
@report_errors()
def compute_ami(
    features: o.Features = o.DEFAULT_STORE,
    representation: o.Representations = None,
    as_json: o.AsJson = False,
) -> None:
    """The AMI of the teacher's pseudo-labels, before and after filtering: the paper's Table 4."""
    from pas_eval.report.tables import build_agreement_table

    agreements = pas_eval.ami(features, representation)
    print_output(
        list(map(asdict, agreements)) if as_json else None, [build_agreement_table(agreements)]
    )


@app.command("classifiers", cls=o.Command)
def list_classifiers() -> None:
    """List the built-in classifiers and their settings."""
    from pas_eval.report.tables import build_classifier_table

    print_output(None, [build_classifier_table()])


@app.command("replay", cls=o.Command)
@report_errors()
def replay_episode(
    record: Annotated[Path, Argument(help="A record saved with --out FILE.json.")],
    run: Annotated[int, Option(help="The run index, from 0.")] = 0,
    features: Annotated[
        str | None, Option(metavar="STORE", help="The store, if it has moved or is at a URL.")
    ] = None,
    pool: Annotated[
        str | None, Option(metavar="STORE", help="The pool store, if it has moved or is at a URL.")
    ] = None,
    representation: Annotated[str | None, Option(help="Default: the record's first.")] = None,
    classes: Annotated[
        str | None, Option(help="The class set. Default: the record's first.")
    ] = None,
    shots: Annotated[
        str | None, Option(help="The shot count. Default: the record's first.")
    ] = None,
    side: Annotated[str, Option(help="The side of a comparison: a or b.")] = "a",
    classifier: Annotated[
        str | None, Option(help="The plug-in that the record used, or one of its classifiers.")
    ] = None,
    param: o.Parameters = None,
    device: o.SearchDevice = "auto",
    as_json: o.AsJson = False,
) -> None:
    """Print one episode of a saved record: its reference ids and each query's prediction."""
    from pas_eval.report.tables import build_episode_tables

    episode = pas_eval.replay(
        record,
        run,
        features,
        representation=representation,
        classes=classes,
        shots=shots,
        side=side,
        pool=pool,
        classifier=o.resolve_classifiers([classifier], param)[0],
    )
    print_output(asdict(episode) if as_json else None, build_episode_tables(episode))
