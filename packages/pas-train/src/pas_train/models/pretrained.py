"""Models that are trained already: timm's, DINOv2, local weights, and those of a store."""

import json
import re
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import torch

from pas_store.images.framing import Framing
from pas_store.reader import Store, StoredRepresentation
from pas_store.utils.errors import DamagedStoreError, PasError, check_range
from pas_store.utils.files import StrPath
from pas_train.models.adapter import Model
from pas_train.models.backbone_spec import AnyBackbone
from pas_train.models.encoder import TIMM_PREFIX, Encoder
from pas_train.models.files import load_model
from pas_train.models.weights import read_state_dict, require_complete_load

_MAX_IMAGE_SIZE = 1024

_DINOV2 = re.compile(r"(facebook/)?dinov2(-(small|base|large|giant))?")
# Its authors evaluate at this size. timm's default is the 518 of its last training steps.
_DINOV2_INPUT = {"input_size": (3, 224, 224), "crop_pct": 0.875}


def open_model(
    name: StrPath,
    weights: StrPath | None = None,
    size: int | None = None,
    store: StrPath | None = None,
    backbone: AnyBackbone | None = None,
) -> Model:
    """A model that takes images: a representation's in `store`, a model file, or a pretrained one.

    `weights` and `size` replace a pretrained model's own. `backbone` is as for `load_model`.
    """
    name = str(name)
    stored_names = Store(store).representations if store and Path(store).exists() else []
    if store and name in stored_names:
        path = _get_model_path(store, name)
    elif not (path := Path(name)).is_file():
        if not (path.is_dir() or name.startswith(TIMM_PREFIX) or _DINOV2.fullmatch(name)):
            stored_option = f"a representation in {store} ({', '.join(stored_names) or 'none'}), "
            raise PasError(
                f"There is no model {name!r}. Name {stored_option * bool(store)}a model file, "
                "dinov2-small, or a timm model such as timm/resnet18.a1_in1k."
            )
        if backbone is not None:
            raise PasError(f"--backbone has no effect on {name}, a timm model. Remove it.")
        return _load_timm_model(name, weights, size)
    if weights is not None or size is not None:
        raise PasError(f"{name} has its weights and its size. Remove --weights and --image-size.")
    if (model := load_model(path, backbone)).framing is None:
        raise PasError(f"{name} is an adapter for stored embeddings, and cannot take images.")
    if stored := find_stored_model(name, store):  # Release 0.1.0 recorded no classes in the file.
        model.training_record = model.training_record.add_stored_classes(stored)
    return model


def find_stored_model(name: StrPath, store: StrPath | None = None) -> StoredRepresentation | None:
    """The representation that was trained as the model `name`: in `store`, or beside its file."""
    candidates, path = [], Path(name).resolve()
    with suppress(DamagedStoreError):
        if store is not None and Path(store).exists() and str(name) in Store(store):
            candidates = [Store(store)[str(name)]]
        elif path.parent.suffix == ".models" and path.parent.with_suffix("").is_dir():
            owner = Store(path.parent.with_suffix(""))
            candidates = [owner[other] for other in owner if owner[other].model_path == path]
    trained = (c for c in candidates if c.provenance.method != "embed" and "base" in c.splits)
    return next(trained, None)


def derive_representation_name(name: StrPath, size: int | None = None) -> str:
    """The default name of the representation of the model `name`, at image `size`."""
    stem = re.sub(r"\.pt$", "", Path(name).name)
    return (re.sub(r"[^A-Za-z0-9._+-]+", "-", stem).strip("._+-")[:90] or "model") + (
        f"-{size}px" if size else ""
    )


def _get_model_path(store: StrPath, name: str) -> Path:
    if (path := (stored := Store(store)[name]).model_path) is None:
        if stored.model_location:
            raise PasError(
                f"Extract or download {store} with its models directory, to use {name!r}."
            )
        raise PasError(f"{name!r} in {store} was made elsewhere, so it cannot embed images.")
    if not path.exists():
        raise PasError(
            f"{name!r} in {store} has lost its model file, {path}, so it cannot embed images. Put "
            "the models directory beside the store, or train it again with --replace."
        )
    return path


def _load_timm_model(name: str, weights: StrPath | None, size: int | None) -> Encoder:
    import timm

    if size is not None:
        check_range("--image-size", size, 8, _MAX_IMAGE_SIZE)
    if weights is not None and not Path(weights).is_file():
        raise PasError(f"--weights {weights} does not exist.")
    source, overlay, arguments = name.removeprefix(TIMM_PREFIX), dict[str, Any](), dict[str, Any]()
    file = None if weights is None else Path(weights)
    try:
        if Path(name).is_dir():
            config = json.loads(Path(name, "config.json").read_bytes())
            source, arguments = config["architecture"], config.get("model_args", {})
            overlay = config["pretrained_cfg"]
            files = [Path(name, "model.safetensors"), Path(name, "pytorch_model.bin")]
            file = file or next(filter(Path.exists, files), files[0])
        elif match := _DINOV2.fullmatch(name):
            source, overlay = f"vit_{match[3] or 'small'}_patch14_dinov2.lvd142m", {**_DINOV2_INPUT}
        source = timm.models.get_deprecated_models().get(source) or source
        if not timm.is_model(source):
            raise PasError(f"timm has no model {source!r}. timm.list_pretrained() lists them.")
        default_config = timm.get_pretrained_cfg(source)
        config = (default_config.to_dict() if default_config else {}) | overlay
        framing = _build_framing(name, config, size)
        arguments |= {"img_size": framing.size} if config.get("fixed_input_size") else {}
        with torch.random.fork_rng(devices=[]), ExitStack() as stack:
            architecture = TIMM_PREFIX + source.partition(".")[0]
            encoder = Encoder(architecture, framing, config["mean"], config["std"], arguments)
            if file and file.suffix == ".npz":  # JAX weights, which timm reads key by key.
                overlay |= {"file": str(file), "custom_load": True}
            elif file:
                head = config.get("classifier") or ()
                head_names = [head] if isinstance(head, str) else head
                expected_keys = encoder.backbone.state_dict()
                overlay |= {"state_dict": read_state_dict(file, expected_keys, head_names)}
                stack.enter_context(require_complete_load(file, head_names))
            network = timm.create_model(
                source, True, pretrained_cfg_overlay=overlay, num_classes=0, **arguments
            )
    except PasError:
        raise
    except Exception as error:  # timm, torch and the hub's client have no common error class.
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        hint = (
            "Check that it is a complete state dictionary of that architecture."
            if file
            else "If the download was interrupted, run the command again. With no network, name a "
            "directory that has timm's config.json and model.safetensors, or pass --weights."
        )
        raise PasError(
            f"{weights or name} cannot be loaded as {source} ({cause}). {hint}"
        ) from error
    encoder.backbone.load_state_dict(network.state_dict())
    return encoder.eval()


def _build_framing(name: str, config: dict[str, Any], size: int | None) -> Framing:
    _, height, width = config["input_size"]
    crop_fraction, mode = config.get("crop_pct") or 0.875, config.get("crop_mode") or "center"
    if height != width or crop_fraction > 1 or mode not in ("center", "squash"):
        raise PasError(f"{name} takes padded or non-square images, which PAS does not support.")
    size = size or height
    return Framing(size, int(size / crop_fraction), 3, config["interpolation"], mode == "squash")
