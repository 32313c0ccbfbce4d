"""Folds constant scales into the preceding linear layers of an ONNX graph.

DINOv2 has two in each block (LayerScale). OpenVINO would fold them each time that it compiles the
model, which is slow.
"""

from itertools import count
from typing import Any

from onnxscript import ir, rewriter
from onnxscript.rewriter import pattern


def fold_linear_scales(model: ir.Model) -> None:
    """Rewrite each `(x @ weight + bias) * scale` in `model` as one linear layer, in place."""
    # The exporter shares equal constants between layers, so their names do not identify a layer.
    names = (f"scaled_constant_{index}" for index in count())

    def build_layer(op: Any, x: Any, weight: Any, bias: Any, scale: Any) -> Any:
        products = (v.const_value.numpy() * scale.const_value.numpy() for v in (weight, bias))
        weight, bias = (op.initializer(ir.tensor(array, name=next(names))) for array in products)
        return op.Add(op.MatMul(x, weight), bias)

    rewriter.rewrite(model, [pattern.RewriteRule(_match_layer, build_layer, _is_foldable)])


def _match_layer(op: Any, x: Any, weight: Any, bias: Any, scale: Any) -> Any:
    return op.Mul(op.Add(op.MatMul(x, weight), bias), scale)


def _is_foldable(context: Any, x: Any, weight: Any, bias: Any, scale: Any) -> bool:
    if any(value.const_value is None for value in (weight, bias, scale)):
        return False
    weight_shape, bias_shape, scale_shape = (
        tuple(value.const_value.shape) for value in (weight, bias, scale)
    )
    return len(weight_shape) == 2 and weight_shape[1:] == bias_shape == scale_shape
