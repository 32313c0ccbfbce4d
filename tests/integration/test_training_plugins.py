"""The plug-ins of docs/plugins.md, as typed, through training and evaluation."""

import importlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import pas_eval
import pas_train
from commands import Command
from pas_store import PasError, Store
from support import extract_code_blocks, extract_documented_commands
from train_fixtures import embed_images, run_torchrun

METHOD, BACKBONE = "custom_method.py:SelfLabeling", "custom_backbone.py:TwoLayers"


@pytest.fixture(autouse=True)
def _write_plugin_files(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for source in extract_code_blocks("plugins.md", "python")[:2]:
        Path(source.split()[1]).write_text(source)
    yield
    sys.modules.pop("imported_constants", None)


def edit_file(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def test_documented_commands_and_program_run(image_directory):
    assert Path("custom_method.py").read_text().count("\n") < 25
    data = f" --data {image_directory} --epochs 2"
    for block in extract_documented_commands("plugins.md"):
        for line in block:
            stdout = Command(line + data * (" fit " in line)).get_output()
            assert ("self-labeling" in stdout) == (" compare " in line)
    settings = Store("store.zarr")["self-labeling"].provenance.settings
    assert settings["method_settings"] == {"coarse_weight": 0.5}
    program = torch.export.load("model.pt2").module()
    assert program(torch.zeros(2, 40, 50, 3, dtype=torch.uint8)).shape == (2, 64)

    source = extract_code_blocks("plugins.md", "python")[2]
    source = source.replace("set=", f"data={str(image_directory)!r}, epochs=2, set=")
    subprocess.run([sys.executable, "-c", source], check=True)
    from_python = Store("python.zarr")["self-labeling"].provenance.settings
    assert from_python["source"] == settings["source"]
    assert from_python["recipe"]["learning_rate"] == 0.05


def test_documented_method_resumes_to_same_weights_and_is_scored(fit, epoch_counter):
    expected = fit(METHOD, epochs=4, features="uninterrupted.zarr")
    epoch_counter.count, epoch_counter.interrupted = 0, (3,)
    with pytest.raises(KeyboardInterrupt):
        fit(METHOD, epochs=4)
    resumed = fit(METHOD, epochs=4)
    assert (resumed.model_digest, epoch_counter.count) == (expected.model_digest, 5)
    result = pas_eval.all_way("store.zarr", shots=1).get("self-labeling", "novel", 1)
    assert result.mean > 2 * 100 / 9
    assert not result.saw_withheld


def test_method_that_reads_withheld_labels_is_marked_in_scores(fit):
    edit_file("custom_method.py", '"coarse"', '"withheld"')
    edit_file("custom_method.py", "base, coarse):", "base):\n        coarse = base")
    fit(["baseline", METHOD])
    results = json.loads(Command("pas-eval all-way --shots 1 --json").get_output())
    actual = {row["representation"]: row["saw_withheld"] for row in results}
    assert actual == {"baseline": False, "self-labeling": True}
    for line in ("all-way", "n-way --ways 2", "compare self-labeling baseline"):
        assert "withheld" in Command(f"pas-eval {line} --shots 1").get_output()


def test_plugins_under_torchrun_match_one_process(image_directory):
    # Dropout in the loss must draw the same mask in every process, and `unused` has no gradient.
    edit_file("custom_method.py", "self.head(coarse.features)", "self.head(drop(coarse.features))")
    edit_file("custom_method.py", "import cross_entropy", "import cross_entropy, dropout as drop")
    unused = "\n        self.unused = nn.Linear(2, 2)\n"
    Path("custom_backbone.py").write_text(
        Path("custom_backbone.py").read_text().rstrip()
        + unused
        + "\n    def forward(self, x):\n        return self[3](self[2](self[1](self[0](x))))\n"
    )
    arguments = ["fit", "--method", METHOD, "--backbone", BACKBONE, "--epochs", "3"]
    arguments += ["--data", str(image_directory), "--set", "learning_rate=0.01"]
    result = run_torchrun("-m", "pas_train", *arguments)
    assert result.returncode == 0, result.stderr
    Command(f"pas-train {' '.join(arguments)} --features one.zarr").get_output()
    actual, expected = (Store(name)["self-labeling"] for name in ("store.zarr", "one.zarr"))
    assert actual.provenance.details["processes"] == 2
    np.testing.assert_allclose(actual.embeddings("query"), expected.embeddings("query"), atol=1e-3)
    np.testing.assert_allclose(actual.head()["weight"], expected.head()["weight"], atol=1e-4)


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("custom_method.py", "2 * logits", "3 * logits"),
        ("custom_backbone.py", "nn.ReLU()", "nn.GELU()"),
        ("imported_constants.py", "1", "2"),
    ],
)
def test_edited_source_is_neither_reused_nor_resumed(file, old, new, fit, epoch_counter):
    Path("imported_constants.py").write_text("SCALE = 1\n")
    edit_file("custom_method.py", "from dataclasses", "import imported_constants\nfrom dataclasses")
    fit(METHOD, backbone=BACKBONE), fit(METHOD, backbone=BACKBONE)
    assert epoch_counter.count == 2
    epoch_counter.interrupted = (4,)
    with pytest.raises(KeyboardInterrupt):
        fit(METHOD, backbone=BACKBONE, features="interrupted.zarr")
    edit_file(file, old, new)
    if file == "imported_constants.py":
        with pytest.raises(PasError, match="edited after it was imported"):
            fit(METHOD, backbone=BACKBONE)
        importlib.reload(sys.modules["imported_constants"])
    with pytest.raises(PasError, match="different representation named 'self-labeling'"):
        fit(METHOD, backbone=BACKBONE)
    fit(METHOD, backbone=BACKBONE, features="interrupted.zarr")
    assert epoch_counter.count == 6


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        (
            "custom_method.py",
            "coarse.features",
            "coarse.typo",
            r"AttributeError.*method.py, line 19",
        ),
        ("custom_method.py", "import dataclass", "import typo", r"ImportError.*method.py, line 2"),
        ("custom_method.py", "class Self", "class class Self", r"SyntaxError.*line 9"),
        ("custom_method.py", "return base_loss +", "return logits +", "not a scalar tensor"),
        ("custom_method.py", "return base_loss +", "base_loss +", "returned None"),
        (
            "custom_method.py",
            "SelfLabeling(Method)",
            "SelfLabeling",
            "subclass of pas_train.Method",
        ),
        ("custom_method.py", 'supervision = "coarse"', 'name = "pas"', "a built-in name"),
        ("custom_method.py", '"coarse"', '"course"', "no supervision 'course'"),
        ("custom_method.py", '"coarse"', '"fine"', "missing 1 required positional argument"),
        ("custom_backbone.py", "nn.ReLU", "nn.Typo", r"Typo.*backbone.py, line 8"),
        ("custom_backbone.py", "3, 2)\n", "3, 2), nn.Flatten(0)\n", r"shape \(64,\)"),
    ],
)
def test_plugin_error_names_cause_and_stores_nothing(file, old, new, expected, fit):
    edit_file(file, old, new)
    with pytest.raises(PasError, match=expected):
        fit(METHOD, backbone=BACKBONE)
    assert not Path("store.zarr").exists()


def test_custom_backbone_loads_only_with_its_named_source(fit, image_directory):
    stored = fit("baseline", backbone=BACKBONE)
    with pytest.raises(PasError, match=r"runs no code.*--backbone FILE\.py:TwoLayers"):
        pas_train.load_model(stored.model_path)
    actual = embed_images("baseline", data=image_directory, backbone=BACKBONE)
    np.testing.assert_allclose(actual.embeddings("query"), stored.embeddings("query"), atol=1e-5)
    assert fit("pas", data=None, backbone="stored:baseline", recipe=None, epochs=1, name="a").width
    edit_file("custom_backbone.py", "nn.ReLU()", "nn.GELU()")
    with pytest.raises(PasError, match="is not the source"):
        pas_train.load_model(stored.model_path, BACKBONE)
