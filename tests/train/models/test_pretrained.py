import json
import shutil
from pathlib import Path

import pytest
import timm
import torch

from pas_store import PasError
from pas_train.models.pretrained import open_model


def test_local_weights_load_from_directory_or_file(timm_directory):
    weights = timm_directory / "model.safetensors"
    model = open_model(timm_directory)
    torch.save(timm.models.load_state_dict(str(weights)), "w.pth")
    for file in (weights, "w.pth"):
        other = open_model("timm/test_resnet", file, 32)
        torch.testing.assert_close(other.state_dict(), model.state_dict())
    Path("bad.safetensors").write_text("<html>")
    for arguments, message in [
        (("timm/resnet18", weights), "cannot be loaded as resnet18"),
        (("timm/test_resnet", "bad.safetensors"), "bad.safetensors cannot be loaded"),
        (("timm/resnet19",), "timm has no model 'resnet19'"),
        (("timm/resnet18.nothing",), "Invalid pretrained tag"),
        (("w.pth",), "pass the file as --weights"),
    ]:
        with pytest.raises(PasError, match=message):
            open_model(*arguments)


@pytest.mark.parametrize("prefix", ["model.", "module.backbone.", "encoder.0."])
def test_wrapped_weights_load_completely(prefix, timm_directory):
    expected = open_model(timm_directory).backbone.state_dict()
    wrapped = {prefix + key: value for key, value in expected.items()}
    torch.save({"epoch": 3, "net": wrapped | {"projection.weight": torch.ones(2)}}, "w.ckpt")
    actual = open_model("timm/test_resnet", "w.ckpt", 32).backbone.state_dict()
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: {"epoch": 3}, "holds no tensors"),
        (lambda state: {"other.weight": torch.ones(2)}, "it lacks"),
        (lambda state: {k: v for k, v in state.items() if k != "bn1.bias"}, "it lacks 'bn1.bias'"),
        (lambda state: state | {"layer4.9.weight": torch.ones(2)}, "has no 'layer4.9.weight'"),
        (lambda state: {"student": state, "teacher": state}, "holds several networks"),
        (lambda state: [1, 2], "cannot be loaded"),
    ],
)
def test_weights_that_do_not_fit_are_rejected(change, message, timm_directory):
    torch.save(change(open_model(timm_directory).backbone.state_dict()), "w.pth")
    with pytest.raises(PasError, match=message):
        open_model("timm/test_resnet", "w.pth", 32)


def test_directory_with_custom_load_in_its_config_loads(timm_directory):
    config = json.loads((shutil.copytree(timm_directory, Path("m")) / "config.json").read_text())
    config["pretrained_cfg"]["custom_load"] = True
    Path("m/config.json").write_text(json.dumps(config))
    assert open_model("m").compute_digest() == open_model(timm_directory).compute_digest()


def test_deprecated_timm_name_is_its_current_model():
    torch.save(timm.create_model("resnet18").state_dict(), "w.pth")
    names = "timm/ssl_resnet18", "timm/resnet18.fb_ssl_yfcc100m_ft_in1k"
    assert len({open_model(name, "w.pth", 32).compute_digest() for name in names}) == 1


def test_interrupted_download_gets_a_message(monkeypatch):
    class ProtocolError(Exception):
        pass

    def raise_protocol_error(*arguments, **options):
        raise ProtocolError("peer closed connection")

    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", raise_protocol_error)
    with pytest.raises(PasError, match=r"peer closed connection.*run the command again"):
        open_model("timm/test_resnet")
