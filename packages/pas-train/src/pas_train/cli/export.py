"""`pas-train export`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

import pas_train
from pas_train.cli import options


def run_export(
    model: options.Model,
    out: Annotated[Path, Option(help="The file to write: .pt2 or .onnx.")] = Path("model.pt2"),
    features: Annotated[
        Path, Option(help="The store in which --model is named.")
    ] = options.DEFAULT_STORE,
    backbone: options.CustomBackbone = None,
    weights: options.Weights = None,
    image_size: options.ImageSize = None,
    replace: options.Replace = False,
) -> None:
    """Write a model with its preprocessing as a torch.export program or as ONNX."""
    pas_train.export_model(
        model,
        out,
        features=features,
        backbone=backbone,
        weights=weights,
        image_size=image_size,
        replace=replace,
    )
    print(f"Wrote {out}.", file=sys.stderr)
