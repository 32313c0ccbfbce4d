"""A backbone with its preprocessing: uint8 images in, features out."""

import hashlib
from collections.abc import Sequence
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate
from torch.nn.modules.batchnorm import _NormBase

from pas_store.images.framing import Framing
from pas_store.plugins.errors import ResultError, wrap_plugin_errors
from pas_store.sealed import compute_digest
from pas_store.utils.errors import PasError, get_registry_entry
from pas_train.data.leakage import TrainingRecord
from pas_train.models.backbone_spec import BackboneSpec
from pas_train.models.backbones import BACKBONES

TIMM_PREFIX = "timm/"

type FeatureMode = Literal["signed", "rectified", "maps"]
"""The mean of the last feature maps, the same after a ReLU, or those rectified maps flattened."""


class Encoder(nn.Module):
    """Maps (batch, side, side, channels) images, from 0 to 255, to (batch, width) features.

    `backbone` is a name in `BACKBONES`; `timm/` and an architecture, which takes the `arguments`;
    or the name of `custom_spec`. Pixels are scaled to [0, 1], and then by any `mean` and `std`.
    """

    def __init__(
        self,
        backbone: str,
        framing: Framing,
        mean: Sequence[float] = (),
        std: Sequence[float] = (),
        arguments: dict[str, Any] | None = None,
        output: FeatureMode = "signed",
        custom_spec: BackboneSpec | None = None,
        mirror_views: bool = False,
        view_scales: Sequence[float] = (1,),
    ) -> None:
        super().__init__()
        self.framing, self.feature_mode, self.freezes_statistics = framing, output, False
        self.training_record, self._is_channels_last = TrainingRecord.create_empty(), True
        self.architecture: dict[str, Any] = {
            "backbone": backbone,
            "framing": framing.encode(),
            "mean": list(mean),
            "std": list(std),
            "arguments": arguments or {},
            "output": output,
        }
        self.mean = nn.Buffer(torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.std = nn.Buffer(torch.tensor(std).view(-1, 1, 1), persistent=False)
        if custom_spec:
            self.architecture["arguments"] = {"source_digest": custom_spec.source_digest}
            with wrap_plugin_errors(backbone, lambda: "it was being built"):
                self.backbone = custom_spec.build_custom_network(framing.channels)
                self.width = self._measure_custom_width()
        elif backbone.startswith(TIMM_PREFIX):
            import timm

            name, options = backbone.removeprefix(TIMM_PREFIX), self.architecture["arguments"]
            self.backbone = timm.create_model(name, num_classes=0, **options)
            self._set_channels_last(True)
            self.width = self._measure_width()
        else:
            self.backbone = get_registry_entry("backbone", backbone, BACKBONES)(framing.channels)
            self._set_channels_last(True)
            try:
                self.width = self._measure_width()
            except RuntimeError as error:
                raise PasError(
                    f"--image-size {framing.size} is too small for {backbone}. Use at least 16."
                ) from error
        self.add_views(mirror_views, view_scales)
        self.train()

    def add_views(self, is_mirrored: bool, scales: Sequence[float]) -> None:
        """In evaluation mode, average the features over both orientations, and over `scales`."""
        if is_mirrored:
            self.architecture["mirror_views"] = True
        if list(scales) != [1] and self.feature_mode != "maps":  # The maps' width depends on it.
            self.architecture["view_scales"] = list(scales)

    def forward(self, images: Tensor) -> Tensor:
        start, size = max(0, self.framing.compute_margin(images.shape[1])), self.framing.size
        centre = images[:, start : start + size, start : start + size]
        if self.training:
            return self._encode_view(centre, 1)
        views = [centre, centre.flip(2)] if "mirror_views" in self.architecture else [centre]
        scales = self.architecture.get("view_scales", [1])
        first, *others = (self._encode_view(view, scale) for view in views for scale in scales)
        return sum(others, first) / (1 + len(others)) if others else first

    def _encode_view(self, images: Tensor, scale: float) -> Tensor:
        # The permutation copies nothing: it is channels-last, the fast layout on CPU and GPU.
        planes = images.permute(0, 3, 1, 2) / 255
        if scale != 1:
            planes = interpolate(planes, round(scale * self.framing.size), mode="bilinear")
        planes = planes if self._is_channels_last else planes.contiguous()
        maps: Tensor = self.backbone((planes - self.mean) / self.std if len(self.mean) else planes)
        maps = maps if self.feature_mode == "signed" else maps.relu()
        if maps.ndim != 4:
            return maps
        return (
            maps.permute(0, 2, 3, 1).flatten(1)
            if self.feature_mode == "maps"
            else maps.mean((2, 3))
        )

    def train(self, mode: bool = True) -> Self:
        """With `freezes_statistics`, every kind of batch norm stays in evaluation mode."""
        for layer in super().train(mode).modules():
            if self.freezes_statistics and isinstance(layer, _NormBase):
                layer.eval()
        return self

    def compute_digest(self) -> str:
        """Equal for two encoders whose architecture, preprocessing and weights are equal."""
        return compute_digest({"architecture": self.architecture, "weights": hash_weights(self)})

    @torch.no_grad()
    def _measure_width(self) -> int:
        size, channels = self.framing.size, self.framing.channels
        features: Tensor = self.eval()(torch.zeros(1, size, size, channels))
        if features.ndim != 2 or len(features) != 1:
            raise ResultError(
                f"shape {tuple(features.shape)}, not (batch, width) or (batch, channels, height, "
                "width), for a batch of 1"
            )
        return features.shape[1]

    def _set_channels_last(self, is_enabled: bool) -> None:
        self._is_channels_last = is_enabled
        layout = torch.channels_last if is_enabled else torch.contiguous_format
        self.to(memory_format=layout)

    def _measure_custom_width(self) -> int:
        """Use channels-last only if the network runs so: `Tensor.view` needs the default layout."""
        self._is_channels_last = False
        width = self._measure_width()  # This also initialises lazy modules.
        try:
            self._set_channels_last(True)
            self._measure_width()
        except RuntimeError:
            self._set_channels_last(False)
        return width


def hash_weights(module: nn.Module) -> dict[str, str]:
    """The SHA-256 of each tensor in the state of `module`."""
    return {
        name: hashlib.sha256(value.cpu().numpy().tobytes()).hexdigest()
        for name, value in module.state_dict().items()
    }
