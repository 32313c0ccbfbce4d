"""`embed`: from any images and a trained model to a stored representation."""

import dataclasses
from typing import Any

from pas_store.utils.errors import PasError
from pas_store.utils.files import StrPath
from pas_store.writer import check_representation_name
from pas_train.data.examples import load_coarse_images, load_references_and_queries
from pas_train.data.leakage import separate_trained_classes
from pas_train.data.source import FRACTION_FIELDS, Source
from pas_train.data.source_images import load_source_images
from pas_train.data.source_split import check_split_options, split_images
from pas_train.data.split import SplitImages
from pas_train.data.summary import format_summary
from pas_train.embedding.storing import TargetStore, store_embeddings
from pas_train.models.backbone_spec import AnyBackbone
from pas_train.models.pretrained import derive_representation_name, find_stored_model, open_model
from pas_train.runtime.distributed import init_distributed
from pas_train.runtime.progress import Progress

_ALL_NOVEL_FRACTIONS: dict[str, Any] = dict(zip(FRACTION_FIELDS, (1, 0, 0.5, 0.5), strict=True))
_READING_OPTIONS = ("skip_unreadable", "unknown_labels")


def embed(
    model: StrPath,
    features: StrPath,
    *,
    references: StrPath | None = None,
    queries: StrPath | None = None,
    model_store: StrPath = "store.zarr",
    backbone: AnyBackbone | None = None,
    weights: StrPath | None = None,
    image_size: int | None = None,
    name: str | None = None,
    replace: bool = False,
    device: str = "auto",
    bf16: bool | None = None,
    quiet: bool = False,
    **source: Any,
) -> str:
    """Add the embeddings of some images to a store.

    Args:
        model: A representation in `model_store`, a model file, or a pretrained backbone.
        features: The store to create or add to.
        references: A directory with a few examples of each class, in class directories.
        queries: A directory of images to classify.
        model_store: The store in which `model` is named.
        backbone: If `model` was trained with your own backbone, that `FILE.py:CLASS` or class.
        weights: A file of weights for a timm model, instead of its own.
        image_size: The side that a pretrained network sees, instead of its own.
        name: The representation's name, instead of the model's.
        replace: Overwrite a different representation of that name.
        device: As for `fit`.
        bf16: Whether to compute in bfloat16. The default is true if the device has the
            instructions. It is used only if a sample of the images agrees with float32.
        quiet: Print no notices or progress.
        **source: The fields of `Source`. Without `references` and `queries`, they select and
            split the images as for `fit`. `coarse_data` may also be the only images.

    Returns:
        The representation's name in the store.
    """
    has_only_parents = source.get("coarse_data") and not (
        source.get("data") or source.get("benchmark") or references or queries
    )
    coarse_directory = source.pop("coarse_data") if has_only_parents else None
    has_directories = bool(references or queries or coarse_directory)
    image_source = _select_reading_options(source) if has_directories else Source(**source)
    if not (image_source.data or image_source.benchmark):
        raise PasError(
            "Name the images with --data, with --coarse-data, or with --references and --queries."
        )
    check_representation_name(target_name := name or derive_representation_name(model, image_size))
    with init_distributed(device) as distributed:
        progress = Progress(quiet or not distributed.is_main_process)
        (target := TargetStore(features, distributed, progress)).check_writable()
        network = open_model(model, weights, image_size, model_store, backbone)
        if coarse_directory:
            split = load_coarse_images(coarse_directory, image_source, progress, distributed)
        elif has_directories:
            split = load_references_and_queries(
                references, queries, image_source, progress, distributed
            )
        else:
            split = _load_split(image_source, target)
        split = separate_trained_classes(split, network.training_record)
        progress.log(format_summary(split))
        return store_embeddings(
            network,
            split,
            target,
            target_name,
            on_conflict="replace" if replace else "raise",
            bf16=bf16,
            accepts_any_name=name is None,
            trained_as=find_stored_model(model, model_store),
        )


def _select_reading_options(options: dict[str, Any]) -> Source:
    """The fields of `Source` that apply to --references and --queries. Rejects the others."""
    others = {key: value for key, value in options.items() if key not in _READING_OPTIONS}
    if explicit := Source(**others).list_explicit_fields(others):
        option = explicit[0].replace("_", "-")
        raise PasError(f"The images are in directories that are used whole. Remove --{option}.")
    return Source(".", **{key: options[key] for key in options.keys() - others.keys()})


def _load_split(source: Source, target: TargetStore) -> SplitImages:
    """Classes with no parents leave nothing for PAS to train on, so by default all are novel."""
    images, resolved = load_source_images(source, None, target.progress, target.distributed), source
    is_flat = all(len(path) == 1 and path[0] for path in images.classes)
    if (
        is_flat
        and not (images.parts or source.has_standard_split)
        and not source.list_explicit_fields([*FRACTION_FIELDS, "deploy"])
    ):
        resolved = dataclasses.replace(source, **_ALL_NOVEL_FRACTIONS)
    split = split_images(resolved, images, target.progress, target.accepts_layout)
    check_split_options(source, split)
    return split
