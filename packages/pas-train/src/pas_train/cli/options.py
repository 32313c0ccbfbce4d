"""The options that several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand

from pas_store.utils.process import RejectRepeatedOptions

DEFAULT_STORE = Path("store.zarr")

Replace = Annotated[bool, Option("--replace", help="Overwrite what has the name.")]
Name = Annotated[str | None, Option(help="The representation's name, not the default.")]
Model = Annotated[
    str, Option(help="A stored representation, a model file, dinov2-small or timm/NAME.")
]
Weights = Annotated[Path | None, Option(help="A file of weights for a timm model, not its own.")]
CustomBackbone = Annotated[
    str | None, Option(help="FILE.py:CLASS again, if the model has your own backbone.")
]
ImageSize = Annotated[int | None, Option(help="The side that the network sees, not its own.")]


class Command(RejectRepeatedOptions, TyperCommand):
    """The class of every command."""


def create_panel_option(panel: str, text: str, *names: str) -> Any:
    """An option that the help shows under the heading `panel`."""
    return Option(*names, help=text, rich_help_panel=panel)


def _define_path_option(text: str) -> Any:
    return Annotated[Path | None, create_panel_option("Data", text)], None


def _define_column_option(text: str) -> Any:
    panel = "Columns of a table (a name, or a position from 1 where there is no header)"
    return Annotated[str | None, create_panel_option(panel, text)], None


def _define_fraction_option(text: str) -> Any:
    return Annotated[str | None, create_panel_option("Split", text)], None


_SOURCE_OPTIONS = {
    "data": _define_path_option(
        "Your images as <parent>/<class>/<image>, a table of them, or a benchmark's."
    ),
    "benchmark": (
        Annotated[
            str | None,
            create_panel_option(
                "Data",
                "cifar100-cl, inat2019-cl, tiered-imagenet-cl; cifar-fs, fc100, mini-imagenet, "
                "tiered-imagenet or cub.",
            ),
        ],
        None,
    ),
    "class_table": _define_path_option(
        "Each class's parent, for class directories or for tiered-imagenet-cl."
    ),
    "coarse_data": _define_path_option(
        "More images, with only a coarse label, as <parent>/<image>."
    ),
    "novel_data": _define_path_option(
        "The novel classes. Those of --data are then the base classes."
    ),
    "image_root": _define_path_option("Where a table's paths start, not at the table's directory."),
    "coarse_depth": (
        Annotated[
            int | None,
            create_panel_option("Data", "Which directories are the parents: 1 for the top."),
        ],
        None,
    ),
    "skip_unreadable": (
        Annotated[
            bool, create_panel_option("Data", "Leave out unreadable images.", "--skip-unreadable")
        ],
        False,
    ),
    "path_column": _define_column_option("The images' paths."),
    "fine_column": _define_column_option("Their classes."),
    "coarse_column": _define_column_option("Their parents."),
    "split_column": _define_column_option("Their splits."),
    "deploy": (
        Annotated[
            bool | None,
            create_panel_option(
                "Split",
                "Train on everything, or hold out classes: the default if all have fine labels.",
                "--deploy/--study",
            ),
        ],
        None,
    ),
    "split": (
        Annotated[
            Path | None,
            create_panel_option("Split", "A table of id and split, or base.csv's directory."),
        ],
        None,
    ),
    "split_seed": (
        Annotated[int, create_panel_option("Split", "Seeds the split of classes and images.")],
        0,
    ),
    "novel_fraction": _define_fraction_option(
        "The fraction of each parent's classes that are novel (0.6)."
    ),
    "seen_fraction": _define_fraction_option(
        "The fraction of those that give coarse images (0.5)."
    ),
    "reference_fraction": _define_fraction_option(
        "The fraction of a class's images that are references (0.2)."
    ),
    "query_fraction": _define_fraction_option("The fraction that are queries (0.2)."),
    "validation_fraction": _define_fraction_option(
        "The fraction of the base classes to set aside as validation classes (none)."
    ),
    "val_as_validation": (
        Annotated[
            bool,
            create_panel_option(
                "Split", "Make the classes of val/ validation classes.", "--val-as-validation"
            ),
        ],
        False,
    ),
    "train_on_test": (
        Annotated[
            bool,
            create_panel_option("Split", "Pool val/ and test/ with train/.", "--train-on-test"),
        ],
        False,
    ),
    "unknown_labels": (
        Annotated[
            str | None,
            create_panel_option(
                "Data", "The only labels that mean unknown, not NA, -1 and the like."
            ),
        ],
        None,
    ),
}


def add_source_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command an option for each field of `Source`, in place of its `**source`."""

    @wraps(command)
    def call_command(**arguments: Any) -> None:
        command(**arguments)

    *own_parameters, _ = inspect.signature(command).parameters.values()
    parameters = own_parameters + [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
        )
        for name, (annotation, default) in _SOURCE_OPTIONS.items()
    ]
    vars(call_command)["__signature__"] = inspect.Signature(parameters)
    call_command.__annotations__ = {
        parameter.name: parameter.annotation for parameter in parameters
    }
    return call_command
