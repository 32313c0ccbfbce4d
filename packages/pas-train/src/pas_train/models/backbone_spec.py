"""Parses `--backbone` once, into an untrained, a pretrained or a stored backbone."""

import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from torch import nn

from pas_store.plugins.digest import compute_source_digest
from pas_store.plugins.errors import ResultError
from pas_store.plugins.loader import import_plugin, is_plugin_spec
from pas_store.utils.errors import PasError
from pas_store.utils.files import StrPath
from pas_train.models.backbones import BACKBONES

CUSTOM_PREFIX = "custom/"
STORED_PREFIX = "stored:"

type AnyBackbone = StrPath | Callable[..., nn.Module]
"""What `--backbone` takes, or the class that `FILE.py:CLASS` would name."""


@dataclass(frozen=True)
class BackboneSpec:
    """A user's own backbone is of kind "scratch", and has a `factory` and a `source_digest`."""

    name: str
    """As a recipe and a model file store it."""
    kind: Literal["scratch", "pretrained", "stored"]
    factory: Callable[..., nn.Module] | None = None
    source_digest: str | None = None

    def build_custom_network(self, channels: int) -> nn.Module:
        """Call `factory`, with the images' `channels` if its first parameter can be that."""
        assert self.factory is not None
        parameters = list(inspect.signature(self.factory).parameters.values())
        takes_channels = any(
            p.name in ("channels", "in_channels")
            or (p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
            for p in parameters[:1]
        )
        network = self.factory(*[channels] * takes_channels)
        if not isinstance(network, nn.Module):
            raise ResultError(f"{type(network).__name__}, not a torch.nn.Module,")
        return network


def parse_backbone(backbone: AnyBackbone) -> BackboneSpec:
    """The spec of `backbone`. For a user's own, this imports its file."""
    if isinstance(backbone, str | os.PathLike):
        name = os.fspath(backbone)
        if name in BACKBONES:
            return BackboneSpec(name, "scratch")
        if name.startswith(STORED_PREFIX):
            return BackboneSpec(name, "stored")
        if not is_plugin_spec(name):
            return BackboneSpec(name, "pretrained")
        backbone = import_plugin(name)
    if isinstance(backbone, nn.Module) or not callable(backbone):
        raise PasError(
            "--backbone must be a class or a function that returns a torch.nn.Module, not an "
            f"instance of {type(backbone).__name__}."
        )
    name = CUSTOM_PREFIX + getattr(backbone, "__name__", type(backbone).__name__)
    return BackboneSpec(name, "scratch", backbone, compute_source_digest(backbone))


def is_scratch_backbone(name: str) -> bool:
    """Whether the `BackboneSpec` of this `name` starts from random weights."""
    return name in BACKBONES or name.startswith(CUSTOM_PREFIX)
