"""Model files: tensors and plain values, which load without running code."""

import io
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from pas_store.images.framing import Framing
from pas_store.layout import Layout
from pas_store.reader import get_models_directory
from pas_store.representation import LazyEmbeddings, Provenance, Representation
from pas_store.utils.errors import PasError, wrap_write_errors
from pas_store.utils.files import StrPath, is_valid_archive, write_file_atomically
from pas_store.utils.lazy_array import LazyArray
from pas_store.writer import add_representation
from pas_train.data.leakage import TrainingRecord
from pas_train.models.adapter import Adapter, Model
from pas_train.models.backbone_spec import CUSTOM_PREFIX, AnyBackbone, parse_backbone
from pas_train.models.encoder import Encoder

FORMAT = "pas-model"
VERSION = 1


class MissingBackboneError(PasError):
    """A model has a user's own backbone, whose source was not named."""


def save_tensors(content: dict[str, Any], path: Path) -> None:
    """Write `content` to `path` atomically."""
    buffer = io.BytesIO()  # On a full disk, torch's own writer fails with an unclear message.
    torch.save(content, buffer)
    with wrap_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_file_atomically(path, buffer.getvalue())


def load_tensors(path: StrPath) -> dict[str, Any]:
    """The content that `save_tensors` wrote, on the CPU. Empty if `path` is any other file."""
    if not is_valid_archive(path):  # torch writes checksums, but never verifies them.
        return {}
    try:
        content = torch.load(path, "cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError):
        return {}
    return content if isinstance(content, dict) else {}


def save_model(model: Model, path: Path) -> None:
    """Write a model file."""
    content = {
        "format": FORMAT,
        "version": VERSION,
        "architecture": model.architecture,
        "weights": {name: value.cpu() for name, value in model.state_dict().items()},
        "digest": model.compute_digest(),
        "training": model.training_record.encode(),
    }
    save_tensors(content, path)


def load_model(path: StrPath, backbone: AnyBackbone | None = None) -> Model:
    """Read a model file. No code is run, except that of `backbone`.

    Args:
        path: A `.pt` file in a store's models directory, or a copy of one.
        backbone: If it was trained with your own backbone, that `FILE.py:CLASS` or class again.

    Returns:
        The torch module, on the CPU and in evaluation mode.
    """
    content = load_tensors(path)
    if content.get("format") != FORMAT:
        raise PasError(
            f"{path} is not a valid PAS model file. For another network's weights, name its "
            "architecture, such as timm/resnet18, and pass the file as --weights."
        )
    if content["version"] > VERSION:
        raise PasError(
            f"{path} has format version {content['version']}, and this release reads up to version "
            f"{VERSION}. Upgrade PAS to open it."
        )
    with torch.random.fork_rng(devices=[]):
        model = _build_model(content["architecture"], path, backbone)
    model.load_state_dict(content["weights"])
    if model.compute_digest() != content["digest"]:
        raise PasError(f"{path} is damaged: its weights do not match their digest.")
    if "training" in content:
        model.training_record = TrainingRecord.decode(content["training"])
    return model.eval()


def store_model(
    store_path: StrPath,
    layout: Layout,
    name: str,
    model: Model,
    features: Mapping[str, LazyArray],
    provenance: Provenance,
    replace: bool,
    **fields: Any,
) -> None:
    """Save `model` beside a store, then add its raw `features` with any other `fields`."""
    embeddings = {
        split: LazyEmbeddings.from_raw(rows, f"the {split} split", layout.splits[split].id)
        for split, rows in features.items()
    }
    digest = model.compute_digest()
    # With the digest in its name, a file can overwrite only a copy of itself.
    file_name = f"{name}-{digest[:12]}.pt"
    save_model(model, get_models_directory(store_path) / file_name)
    representation = Representation(embeddings, provenance, digest, file_name, **fields)
    add_representation(store_path, layout, name, representation, replace=replace)


def _build_model(
    architecture: dict[str, Any], path: StrPath, backbone: AnyBackbone | None
) -> Model:
    settings = dict(architecture)
    if "base" in settings:
        base = settings.pop("base")
        return Adapter(base=base and _build_model(base, path, backbone), **settings)
    name, spec = settings["backbone"], None if backbone is None else parse_backbone(backbone)
    if not name.startswith(CUSTOM_PREFIX):
        if spec:
            raise PasError(f"--backbone has no effect on {path}, whose backbone is {name}.")
    elif spec is None:
        raise MissingBackboneError(
            f"{path} has the backbone {name}, and a model file runs no code. With embed or export, "
            f"name its source as --backbone FILE.py:{name.removeprefix(CUSTOM_PREFIX)}."
        )
    elif spec.source_digest != settings["arguments"]["source_digest"]:
        raise PasError(
            f"--backbone {spec.name} is not the source that {path} was trained with. Restore that "
            "version of its files, or train the model again."
        )
    return Encoder(framing=Framing(**settings.pop("framing")), custom_spec=spec, **settings)
