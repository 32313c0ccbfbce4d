"""The options that several commands share, and the parsing of --classifier and --param."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option
from typer.core import TyperCommand

from pas_eval.kernels.device import Device, set_device
from pas_store.utils.errors import report_errors
from pas_store.utils.process import RejectRepeatedOptions

if TYPE_CHECKING:
    from pas_eval.classifiers.classifier import Classifier

DEFAULT_STORE = "store.zarr"


@report_errors()
def _apply_device(device: Device) -> Device:
    set_device(device)
    return device


# A store is a `str`, because `Path` would collapse each "//" of a URL.
Features = Annotated[
    str, Option("--features", metavar="STORE", help="The store: a directory, a .zip or a URL.")
]
PoolStore = Annotated[
    str | None,
    Option(
        "--pool",
        metavar="STORE",
        help="The store with the base and coarse splits or the trained head. Default: --features.",
    ),
]
WithBase = Annotated[
    bool,
    Option("--with-base", help="All-way: base classes compete. Scores base, novel and harmonic."),
]
Representations = Annotated[
    list[str] | None,
    Option("--representation", help="Score only this one. Repeat it, or list several with commas."),
]
ClassifierName = Annotated[
    str | None,
    Option(
        "--classifier",
        help="A name from `pas-eval classifiers`, FILE.py:NAME or module:NAME (sklearn.svm:SVC).",
    ),
]
ClassifierNames = Annotated[
    list[str] | None,
    Option(
        "--classifier",
        help="A name from `pas-eval classifiers`, FILE.py:NAME or module:NAME (sklearn.svm:SVC). "
        "Repeat it for one table of several.",
    ),
]
Parameters = Annotated[
    list[str] | None,
    Option("--param", help="KEY=VALUE, for each classifier with that setting. Repeat it."),
]
Imbalance = Annotated[
    float | None,
    Option(help="N-way: distribute the queries by a Dirichlet of this concentration (2)."),
]
ShotList = Annotated[str | None, Option("--shots", help="References per class, such as 1,5,all.")]
Runs = Annotated[int, Option(help="The number of tasks to draw.")]
Seed = Annotated[int, Option(help="The random seed of the tasks.")]
MaxParents = Annotated[
    str | None,
    Option(
        help="N-way: maximum parents per task, or 'none'. Default: 3; standard benchmarks: none."
    ),
]
Queries = Annotated[
    str | None,
    Option(help="N-way: queries per class, or 'all'. Default: all; standard benchmarks: 15."),
]
OnePool = Annotated[
    bool | None,
    Option(
        "--one-pool/--no-one-pool",
        help="N-way: draw references and queries from the same rows, as standard benchmarks do.",
        show_default=False,
    ),
]
ClassSet = Annotated[
    str | None,
    Option("--classes", help="The class set: novel, novel-seen, novel-unseen or validation."),
]
OptionalWays = Annotated[int | None, Option("--ways", help="Use n-way tasks instead of all-way.")]
OptionalRuns = Annotated[
    int | None, Option("--runs", help="Tasks to draw: 1,000, or 10,000 with --ways.")
]
Threads = Annotated[
    int | None, Option(help="Thread count. Default: one per core. Results do not depend on it.")
]
SearchDevice = Annotated[
    Device,
    Option("--device", callback=_apply_device, help="Where FAISS searches for neighbours."),
]
"""Takes effect when it is parsed, so a command only declares it."""
AsJson = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]
Out = Annotated[
    Path | None, Option(help="Save the complete record (.json) or the table (.csv, .md, .tex).")
]
ColumnName = Annotated[
    str | None, Option(rich_help_panel="Columns (a name, or a position from 1 with no header)")
]
Annotations = Annotated[
    list[Path] | None, Option(help="A table of id and class for coarse images. Repeat it.")
]
Replace = Annotated[bool, Option("--replace", help="Overwrite an existing output.")]


class Command(RejectRepeatedOptions, TyperCommand):
    """A command that rejects repeated single-value options."""


def resolve_classifiers(
    specs: Sequence[Any], parameters: list[str] | None
) -> "list[Classifier | None]":
    """Create the classifiers `specs`, each with the --param values that it has a setting for."""
    from pas_eval.plugins.loader import apply_shared_settings
    from pas_store.plugins.loader import parse_assignments

    return apply_shared_settings(specs, parse_assignments("--param", parameters or ()))
