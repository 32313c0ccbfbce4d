import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnxscript import ir

from pas_train.models.onnx_folding import fold_linear_scales

# Two layers share their constants. The third has a scale for each row, which cannot be folded.
SOURCE = """
<ir_version: 10, opset_import: ["": 23]>
layers (float[2, 2] x) => (float[2, 2] y)
<float[2, 2] weight = {1, 2, 3, 4}, float[2] bias = {5, 6}, float[2] scale = {2, -3},
 float[2, 1] row_scale = {7, 8}>
{
    a = MatMul(x, weight)
    b = Add(a, bias)
    c = Mul(b, scale)
    d = MatMul(c, weight)
    e = Add(d, bias)
    f = Mul(e, scale)
    g = MatMul(f, weight)
    h = Add(g, bias)
    y = Mul(h, row_scale)
}
"""


def test_fold_linear_scales_removes_column_scales_and_preserves_output():
    original = onnx.parser.parse_model(SOURCE)
    inputs = {"x": np.array([[1, -2], [3, 5]], np.float32)}
    expected = ReferenceEvaluator(original).run(None, inputs)
    fold_linear_scales(model := ir.from_proto(original))
    onnx.checker.check_model(folded := ir.to_proto(model))
    assert [node.op_type for node in folded.graph.node] == ["MatMul", "Add"] * 3 + ["Mul"]
    np.testing.assert_array_equal(ReferenceEvaluator(folded).run(None, inputs), expected)
