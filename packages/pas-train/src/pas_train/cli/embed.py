"""`pas-train embed`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import pas_train
from pas_train.cli import options
from pas_train.cli.hints import print_next_step


@options.add_source_options
def run_embed(
    model: options.Model,
    features: Annotated[Path, Option(help="The store to create or add to.")],
    references: Annotated[
        Path | None, Option(help="A few examples of each class, as <class>/<image>.")
    ] = None,
    queries: Annotated[Path | None, Option(help="A directory of images to be classified.")] = None,
    model_store: Annotated[
        Path, Option(help="The store in which --model is named.")
    ] = options.DEFAULT_STORE,
    backbone: options.CustomBackbone = None,
    weights: options.Weights = None,
    image_size: options.ImageSize = None,
    name: options.Name = None,
    replace: options.Replace = False,
    device: options.Device = "auto",
    bf16: Annotated[
        bool | None, Option(help="Compute in bfloat16: on where it is fast and accurate.")
    ] = None,
    **source: Any,
) -> None:
    """Store the embeddings of any images under a trained or a pretrained model."""
    stored_name = pas_train.embed(
        model,
        features,
        references=references,
        queries=queries,
        model_store=model_store,
        backbone=backbone,
        weights=weights,
        image_size=image_size,
        name=name,
        replace=replace,
        device=device,
        bf16=bf16,
        **source,
    )
    print_next_step(features, stored_name, is_predicting=bool(references))
