import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from network_audit import NetworkAudit
from onnx_support import compute_expected_embeddings, create_onnx_model
from pas_eval.prediction import image_encoder
from pas_eval.prediction.image_encoder import ImageEncoder, export_stored_model, read_model_digest
from pas_store import Store
from pas_store.utils.errors import PasError
from support import add_test_representation

MODEL = create_onnx_model("abc123", 12)
EMBEDDING_SCRIPT = """
import sys
from pathlib import Path
from pas_eval.prediction.image_encoder import ImageEncoder

assert not {"openvino", "PIL"} & set(sys.modules)
((embeddings, errors),) = ImageEncoder(Path("model.onnx").read_bytes()).embed_files(["0.png"])
assert (embeddings.shape, errors) == ((1, 12), {})
assert not {"torch", "onnx", "openvino_telemetry"} & set(sys.modules)
"""


def write_images(count):
    pixels = np.random.default_rng(1).integers(0, 256, (count, 8, 8, 3), np.uint8)
    for index, image in enumerate(pixels):
        Image.fromarray(image).save(f"{index}.png")
    return [f"{index}.png" for index in range(count)], pixels


def modify_model(modify):
    modify(model := onnx.load_from_string(MODEL))
    return model.SerializeToString()


def run_script(source, audit):
    write_images(1)
    Path("model.onnx").write_bytes(MODEL)
    subprocess.run([sys.executable, "-c", source], env=audit.environment, check=True)


@pytest.mark.parametrize("threads", [None, 1, 3])
def test_embed_files_yields_batches_in_order_with_errors_by_index(threads, monkeypatch):
    monkeypatch.setattr(image_encoder, "_FILES_PER_BATCH", 2)
    paths, pixels = write_images(7)
    Path(paths[2]).unlink()
    for index in (3, 5):
        Path(paths[index]).write_text("text")
    encoder = ImageEncoder(MODEL, threads)
    batches, errors = zip(*encoder.embed_files(paths), strict=True)
    assert (encoder.digest, encoder.width) == ("abc123", 12)
    assert [(b.shape, b.dtype) for b in batches] == [((n, 12), np.float32) for n in (2, 0, 1, 1)]
    message = "it is not an image in a supported format"
    assert errors == ({}, {2: "No such file or directory", 3: message}, {5: message}, {})
    expected = compute_expected_embeddings(pixels[[0, 1, 4, 6]], 12)
    np.testing.assert_allclose(np.concatenate(batches), expected, atol=1e-6)


def test_embedding_does_not_depend_on_other_files():
    paths, encoder = write_images(9)[0], ImageEncoder(MODEL)
    ((together, _),), ((alone, _),) = encoder.embed_files(paths), encoder.embed_files(paths[4:5])
    np.testing.assert_allclose(alone[0], together[4], atol=1e-7)
    assert list(encoder.embed_files([])) == []


def test_non_finite_embedding_is_an_error_for_its_file():
    nan = onnx.numpy_helper.from_array(np.array(np.nan, np.float32), "mean")
    encoder = ImageEncoder(modify_model(lambda model: model.graph.initializer[0].CopyFrom(nan)))
    ((embeddings, errors),) = encoder.embed_files(write_images(1)[0])
    assert (len(embeddings), errors) == (0, {0: "its embedding is all zeros or not finite"})


def test_read_model_digest_needs_no_openvino(monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    assert read_model_digest(MODEL) == "abc123"


@pytest.mark.parametrize("read", [ImageEncoder, read_model_digest])
def test_content_that_is_not_a_pas_export_is_rejected(read):
    no_metadata = modify_model(lambda model: model.ClearField("metadata_props"))
    invalid_json = MODEL.replace(b'{"version"', b'["version"')
    for content in (b"", b"PK\3\4", b"\xff" * 99, MODEL[:-1], no_metadata, invalid_json):
        with pytest.raises(PasError, match="not a complete ONNX file with PAS metadata"):
            read(content)
    with pytest.raises(PasError, match=r"format version 2, .* Upgrade PAS"):
        read(MODEL.replace(b'"version": 1', b'"version": 2'))


def test_unsupported_operator_is_rejected():
    with pytest.raises(PasError, match=r"OpenVINO cannot load the ONNX model .*Unknown"):
        ImageEncoder(MODEL.replace(b"Flatten", b"Unknown"))


def test_invalid_thread_count_is_rejected():
    with pytest.raises(PasError, match="threads must be between 1 and 1,024, not 0"):
        ImageEncoder(MODEL, 0)


@pytest.mark.parametrize("module", ["openvino", "PIL"])
def test_missing_library_names_the_extra(module, monkeypatch):
    monkeypatch.delitem(sys.modules, "pas_store.images.decode", raising=False)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(PasError, match=rf"module {module}, .* pas-eval\[images\]"):
        ImageEncoder(MODEL)


def test_embedding_opens_no_socket_and_writes_nothing_in_home_directory():
    run_script(EMBEDDING_SCRIPT, audit := NetworkAudit())
    assert audit.read_events() == []
    assert list(audit.home_directory.iterdir()) == []


def test_audit_detects_telemetry_of_plain_openvino_import_in_child_process():
    source = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'import openvino'])"
    run_script(source, audit := NetworkAudit())
    assert "urllib.Request" in audit.read_events()


def test_later_openvino_import_has_its_converter():
    source = """
import openvino
assert openvino.convert_model("model.onnx").output().any_name == "embeddings"
assert openvino.tools.ovc.convert_model is openvino.convert_model
assert not hasattr(openvino, "other")
"""
    run_script(EMBEDDING_SCRIPT + source, NetworkAudit())


def test_export_stored_model_is_silent_for_imported_embeddings(caplog):
    add_test_representation("store.zarr")
    assert export_stored_model(Store("store.zarr")["x"]) is None
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("spec", "reason"), [(None, "pas-train is not installed."), (object(), "x.pt, is absent.")]
)
def test_export_stored_model_warns_with_reason_and_fix(spec, reason, caplog, monkeypatch):
    add_test_representation("store.zarr", model_file="x.pt")
    stored = Store("store.zarr")["x"]
    monkeypatch.setattr(importlib.util, "find_spec", {"pas_train": spec}.get)
    assert export_stored_model(stored) is None
    (message,) = caplog.messages
    assert reason in message
    assert "`pas-train export --out model.onnx`, then `enroll --model model.onnx`" in message
