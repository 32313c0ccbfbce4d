"""`pas-train fit`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import pas_train
from pas_train.cli import options
from pas_train.cli.hints import print_next_step

_create_ablation_option = partial(
    options.create_panel_option, "Ablations (a fraction is written 0.5 or 1/2)"
)


@options.add_source_options
def run_fit(
    method: Annotated[
        str,
        Option(
            help="pas, baseline, repr-coarse, self-training, repr-multi, upper-bound, or all of "
            "those; pas-plus, feat, metaoptnet; or FILE.py:CLASS. Join several with commas."
        ),
    ] = "pas",
    recipe: Annotated[
        str | None, Option(help="fast, accurate, paper, small, finetune, adapter or FILE.toml.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=VALUE",
            help="A field of the recipe, or method.KEY for a method's setting. Repeatable.",
        ),
    ] = None,
    backbone: Annotated[
        str | None,
        Option(
            help="conv4, conv5, resnet6, resnet7, resnet12, resnet18, FILE.py:CLASS, dinov2-small, "
            "timm/NAME, a model file or stored:NAME."
        ),
    ] = None,
    freeze: Annotated[
        bool, Option("--freeze", help="Embed once, and train an adapter on the features.")
    ] = False,
    weights: options.Weights = None,
    image_size: options.ImageSize = None,
    flip: Annotated[bool | None, Option(help="Mirror images: off for your own.")] = None,
    epochs: Annotated[int | None, Option(help="Epochs, not the recipe's.")] = None,
    spare_rows: Annotated[
        str | None, Option(help="pas-plus's clusters for each parent, not 2,3,5.")
    ] = None,
    student_batch: Annotated[
        int | None,
        Option(help="Fine images in a student's batch, not its default."),
    ] = None,
    shots: Annotated[str | None, Option(help="feat has a model for each count: 1,5.")] = None,
    pool: Annotated[
        bool | None, Option(help="Store feat's and metaoptnet's base and coarse splits too: on.")
    ] = None,
    features: Annotated[
        Path, Option(help="The store to create or add to.")
    ] = options.DEFAULT_STORE,
    name: options.Name = None,
    seed: Annotated[int, Option(help="Seeds training. It never changes the split.")] = 0,
    replace: options.Replace = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print a summary of the data, and stop.")
    ] = False,
    validate_every: Annotated[
        int | None, Option(metavar="EPOCHS", help="Log the accuracy on the validation classes.")
    ] = None,
    device: options.Device = "auto",
    bf16: Annotated[
        bool | None, Option(help="Compute in bfloat16: on where that is faster.")
    ] = None,
    compile: Annotated[bool | None, Option(help="torch.compile: on for a long GPU run.")] = None,
    base_classes: Annotated[
        str, _create_ablation_option("The fraction of base classes with fine labels.")
    ] = "1",
    unlabelled_parents: Annotated[
        str, _create_ablation_option("The fraction of parents with no labels.")
    ] = "0",
    coarse_labels: Annotated[
        str, _create_ablation_option("The fraction of coarse images with a label.")
    ] = "1",
    rank: Annotated[
        str | None, _create_ablation_option("A coarser rank to use as the coarse label.")
    ] = None,
    teacher: Annotated[
        str | None, _create_ablation_option("repr-multi, pas or pas-plus, not baseline.")
    ] = None,
    **source: Any,
) -> None:
    """Train a representation, after its teacher if it has one, and store both. Resumable."""
    ablation: list[Any] = [base_classes, unlabelled_parents, coarse_labels, rank]
    names = pas_train.fit(
        method,
        recipe=recipe,
        set=assignments,
        backbone=backbone,
        weights=weights,
        freeze=freeze,
        image_size=image_size,
        flip=flip,
        epochs=epochs,
        ablation=pas_train.Ablation(*ablation),
        teacher=teacher,
        shots=shots,
        pool=pool,
        spare_rows=spare_rows,
        student_batch=student_batch,
        features=features,
        name=name,
        seed=seed,
        replace=replace,
        validate_every=validate_every,
        device=device,
        bf16=bf16,
        compile=compile,
        dry_run=dry_run,
        **source,
    )
    if names:
        print_next_step(features, names[-1])
