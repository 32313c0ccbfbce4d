"""Builds a tiny ONNX model in the format of `pas-train export`, without torch."""

import json

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from pas_store.images.framing import Framing


def create_projection(width, side=8):
    """The (side × side × 3, width) matrix by which the model multiplies `pixels - 127.5`."""
    return np.random.default_rng(0).standard_normal((side * side * 3, width), np.float32)


def compute_expected_embeddings(pixels, width):
    """The model's output for uint8 `pixels` of shape (rows, side, side, 3), computed by NumPy."""
    pixels = np.asarray(pixels)
    features = (pixels.reshape(len(pixels), -1) - 127.5) @ create_projection(width, pixels.shape[1])
    return (features / np.linalg.norm(features, axis=1, keepdims=True)).astype(np.float32)


def create_onnx_model(digest, width, side=8):
    """The bytes of a model that normalizes a fixed random projection of RGB images."""
    graph = helper.make_graph(
        [
            helper.make_node("Cast", ["images"], ["pixels"], to=TensorProto.FLOAT),
            helper.make_node("Sub", ["pixels", "mean"], ["centred"]),
            helper.make_node("Flatten", ["centred"], ["rows"]),
            helper.make_node("MatMul", ["rows", "projection"], ["features"]),
            helper.make_node("LpNormalization", ["features"], ["embeddings"], axis=1, p=2),
        ],
        "projection",
        [helper.make_tensor_value_info("images", TensorProto.UINT8, ["batch", side, side, 3])],
        [helper.make_tensor_value_info("embeddings", TensorProto.FLOAT, ["batch", width])],
        [
            numpy_helper.from_array(np.array(127.5, np.float32), "mean"),
            numpy_helper.from_array(create_projection(width, side), "projection"),
        ],
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])
    framing = Framing.create_square(side).encode()
    metadata = {"version": 1, "digest": digest, "framing": framing, "width": width}
    helper.set_model_props(model, {"pas": json.dumps(metadata)})
    return model.SerializeToString()
