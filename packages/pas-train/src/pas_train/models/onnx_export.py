"""A model as one self-contained ONNX file, which runs without torch."""

import io
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr

import torch
from torch import Tensor, nn
from torch.export import Dim
from torch.nn.functional import normalize

from pas_store.utils.errors import PasError
from pas_train.models.adapter import Model

METADATA_KEY = "pas"
"""Its value is JSON, which `pas_eval.prediction.onnx_metadata` reads."""

VERSION = 1
MAX_BYTES = 2 * 10**9  # Protobuf's limit is 2 GiB, which must also hold the graph.
_OPSET_VERSION = 23  # The first with an Attention operator, which shrinks a transformer's graph.


class _NormalizedModel(nn.Module):
    """From (batch, resize, resize, channels) uint8 images to unit-length embeddings."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return normalize(self.model(images.float()).float())


def serialize_onnx_model(model: Model) -> bytes:
    """Convert `model` to ONNX, with its digest, framing and width in the metadata."""
    from onnxscript import ir

    from pas_train.models.onnx_folding import fold_linear_scales

    framing = model.framing
    assert framing is not None
    _check_size(sum(tensor.nbytes for tensor in model.state_dict().values()))
    metadata = {
        "version": VERSION,
        "digest": model.compute_digest(),
        "framing": framing.encode(),
        "width": model.width,
    }
    example = torch.zeros(2, framing.resize, framing.resize, framing.channels, dtype=torch.uint8)
    try:
        with _silence_exporter():
            program = torch.onnx.export(
                _NormalizedModel(model).eval().requires_grad_(False),
                (example,),
                input_names=["images"],
                output_names=["embeddings"],
                dynamic_shapes=({0: Dim("batch")},),
                opset_version=_OPSET_VERSION,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = error.__cause__ or error
        summary = f"{type(cause).__name__}: {cause}".splitlines()[0][:300]
        raise _create_conversion_error(summary) from error
    assert program is not None
    shape = program.model.graph.inputs[0].shape
    if shape is None or shape.is_static():  # The exporter fixes the batch size without an error.
        raise _create_conversion_error("it depends on the batch size")
    fold_linear_scales(program.model)
    # The nodes' metadata has stack traces, with the absolute paths of the source files.
    ir.passes.common.ClearMetadataAndDocStringPass()(program.model)
    program.model.metadata_props[METADATA_KEY] = json.dumps(metadata)
    content: bytes = program.model_proto.SerializeToString()
    return content


def _create_conversion_error(reason: str) -> PasError:
    return PasError(
        f"torch cannot convert the model to ONNX ({reason}). Its forward method must not loop over "
        "the batch or branch on the values of a tensor."
    )


def _check_size(byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise PasError(
            f"The model's weights take {byte_count / 1e9:.1f} GB, but a self-contained ONNX file "
            "holds at most 2 GB. Use a smaller backbone, or export it as a .pt2 file."
        )


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """Suppress the exporter's warnings, log records and dumps of partial graphs."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(previous_level)
