"""A model as a `torch.export` program, which needs torch alone, or as ONNX."""

import io
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.export import Dim
from torch.nn.functional import interpolate, normalize

from pas_store.utils.files import StrPath, check_output, write_file_atomically
from pas_train.models.adapter import Model
from pas_train.models.backbone_spec import AnyBackbone
from pas_train.models.onnx_export import serialize_onnx_model
from pas_train.models.pretrained import open_model

_LUMA = (0.299, 0.587, 0.114)  # Pillow's weights for converting RGB to greyscale.


class _StandaloneModel(nn.Module):
    """From (batch, height, width, 3) uint8 images of any size to unit-length embeddings."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        assert model.framing is not None
        self.model, self.framing = model, model.framing

    def forward(self, images: Tensor) -> Tensor:
        framing, pixels = self.framing, images.float()
        if framing.channels == 1:
            pixels = (pixels @ pixels.new_tensor(_LUMA)).round()[..., None]
        shorter = torch.sym_min(images.shape[1], images.shape[2])
        # One side at a time, with rounding between them, as Pillow does.
        for axis in (2, 1):
            scaled = framing.scale_length(images.shape[axis], shorter)
            sides = (pixels.shape[1], scaled) if axis == 2 else (scaled, pixels.shape[2])
            planes = interpolate(
                pixels.permute(0, 3, 1, 2), sides, mode=framing.interpolation, antialias=True
            )
            start = framing.compute_margin(scaled)
            centre = start + torch.arange(framing.size, device=images.device)
            pixels = planes.permute(0, 2, 3, 1).index_select(axis, centre).round().clamp(0, 255)
        return normalize(self.model(pixels))


def _serialize_program(model: Model) -> bytes:
    standalone = _StandaloneModel(model).eval()
    for weight in standalone.parameters():  # torch saves only contiguous tensors without a warning.
        weight.data = weight.data.contiguous()
    example = torch.zeros(2, 301, 407, 3, dtype=torch.uint8)
    program = torch.export.export(
        standalone.requires_grad_(False),
        (example,),
        dynamic_shapes=([*[Dim.DYNAMIC] * 3, Dim.STATIC],),
    )
    for module in program.graph_module.modules():
        for node in getattr(getattr(module, "graph", None), "nodes", ()):
            node.meta.pop("stack_trace", None)  # It has the absolute paths of the source files.
    torch.export.save(program, buffer := io.BytesIO())
    return buffer.getvalue()


_SERIALIZERS = {".pt2": _serialize_program, ".onnx": serialize_onnx_model}


def export_model(
    model: StrPath,
    out: StrPath = "model.pt2",
    *,
    features: StrPath = "store.zarr",
    backbone: AnyBackbone | None = None,
    weights: StrPath | None = None,
    image_size: int | None = None,
    replace: bool = False,
) -> None:
    """Write a model with its preprocessing, for `torch.export.load` or an ONNX runtime.

    A `.pt2` program maps (batch, height, width, 3) uint8 RGB images to unit-length embeddings.
    An `.onnx` model takes uint8 images that are already resized to the framing in its metadata.

    Args:
        model: A representation in `features`, a model file, or a pretrained backbone.
        out: The file to write. Its suffix selects the format: `.pt2` or `.onnx`.
        features: The store in which `model` is named.
        backbone: If `model` was trained with your own backbone, that `FILE.py:CLASS` or class.
        weights: A file of weights for a timm model, instead of its own.
        image_size: The side that a pretrained network sees, instead of its own.
        replace: Overwrite `out` if it exists.
    """
    check_output(out, _SERIALIZERS, replace, [model, weights])
    serialize = _SERIALIZERS[Path(out).suffix.lower()]
    content = serialize(open_model(model, weights, image_size, features, backbone))
    write_file_atomically(out, content)
