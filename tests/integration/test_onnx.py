import logging
import os
import shutil
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
import timm
import torch
from onnx.reference import ReferenceEvaluator
from torch import nn

import pas_train
from network_audit import NetworkAudit
from pas_eval.prediction.image_encoder import ImageEncoder, export_stored_model
from pas_store import Store
from pas_store.images.decode import decode_images
from pas_store.images.framing import Framing
from pas_store.utils.errors import PasError
from pas_train.models import onnx_export
from pas_train.models.encoder import Encoder
from train_fixtures import ADAPTER_RECIPE, embed_images

BACKBONE_SOURCE = """
from torch import nn

class Network(nn.Conv2d):
    def __init__(self, channels):
        super().__init__(channels, 6, 3)

    def forward(self, images):
        return super().forward(images)
"""


def embed_files(content, files):
    ((embeddings, errors),) = ImageEncoder(content).embed_files(list(map(str, files)))
    assert errors == {}
    return embeddings


def test_adapter_in_zip_store_exports_offline_and_matches_embed(
    fit, timm_directory, photo_files, monkeypatch, caplog
):
    stored = fit("baseline", backbone=timm_directory, recipe=ADAPTER_RECIPE)
    expected = embed_images("baseline").embeddings("query")
    Path("archive").mkdir()
    for name in ("store.zarr", "store.zarr.models"):
        shutil.move(name, "archive")
    zipped = Store(shutil.make_archive("store", "zip", "archive"))["baseline"]
    audit = NetworkAudit()
    monkeypatch.setattr(subprocess, "run", partial(subprocess.run, env=audit.environment))
    content = export_stored_model(zipped)
    assert (audit.read_events(), caplog.messages) == ([], [])
    np.testing.assert_allclose(embed_files(content, photo_files), expected, atol=1e-4)
    encoder = ImageEncoder(content)
    assert (encoder.digest, encoder.width) == (stored.model_digest, stored.width)
    for directory in (Path(module.__file__).parent for module in (pas_train, timm, torch)):
        assert os.fsencode(directory) not in content


def test_grey_builtin_backbone_takes_any_batch_size(photo_files):
    model = Encoder("conv4", framing := Framing(16, 19, channels=1), view_scales=[1, 1.25]).eval()
    content = onnx_export.serialize_onnx_model(model)
    pixels, _ = decode_images(list(map(str, photo_files[:3])), framing)
    expected = nn.functional.normalize(model(torch.from_numpy(pixels))).detach()
    (actual,) = ReferenceEvaluator(onnx.load_from_string(content)).run(None, {"images": pixels})
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    np.testing.assert_allclose(embed_files(content, photo_files[:3]), expected, atol=1e-5)
    assert logging.root.manager.disable == logging.NOTSET


def test_custom_backbone_exports_quietly_and_only_with_its_source(fit, photo_files, caplog, capfd):
    Path("network.py").write_text(BACKBONE_SOURCE)
    stored = fit("baseline", backbone=(backbone := "network.py:Network"))
    assert export_stored_model(stored) is None
    (message,) = caplog.messages
    assert "not exported: it has the backbone" in message
    assert "--backbone FILE.py:Network. To classify" in message
    capfd.readouterr()
    pas_train.export_model("baseline", "model.onnx", backbone=backbone)
    assert capfd.readouterr() == ("", "")
    expected = embed_images("baseline", queries="photos", backbone=backbone).embeddings("query")
    content = Path("model.onnx").read_bytes()
    np.testing.assert_allclose(embed_files(content, photo_files), expected, atol=1e-5)
    assert b"network.py" not in content


@pytest.mark.parametrize(
    "transform",
    [lambda x: x if x.sum() > 0 else -x, lambda x: torch.stack([image * 2 for image in x])],
    ids=["branch_on_value", "loop_over_batch"],
)
def test_backbone_that_cannot_be_converted_gets_one_error(transform, capfd):
    model = Encoder("conv4", Framing.create_square(16))
    model.backbone = nn.Identity()
    model.backbone.forward = transform
    with pytest.raises(PasError, match="must not loop over the batch or branch"):
        onnx_export.serialize_onnx_model(model)
    assert capfd.readouterr() == ("", "")


def test_model_over_size_limit_is_rejected(timm_directory, monkeypatch):
    monkeypatch.setattr(onnx_export, "MAX_BYTES", 1000)
    with pytest.raises(PasError, match="ONNX file holds at most 2 GB"):
        pas_train.export_model(timm_directory, "model.onnx")
    assert not Path("model.onnx").exists()
