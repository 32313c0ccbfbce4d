"""Recipe files and `--set`."""

from dataclasses import replace
from pathlib import Path

import pytest

from pas_store import PasError
from pas_train import METHODS, RECIPES, Source
from pas_train.pipeline.resolve import FitOptions, resolve_config
from support import extract_code_blocks


def resolve_options(*method, **options):
    return resolve_config(FitOptions(*method, **options), Source("."))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_documented_file_changes_its_base_recipe(encoding, newline):
    Path("r.toml").write_text(
        *extract_code_blocks("training.md", "toml"), encoding, newline=newline
    )
    config, base = resolve_options(recipe="r.toml"), RECIPES["small"]
    feat = replace(base.feat, learning_rate=0.01)
    assert config.recipe == replace(base, backbone="resnet12", epochs=40, feat=feat)
    (method,) = config.methods
    assert (method.changed_settings, method.teacher.changed_settings) == (
        {"coarse_weight": 0.5},
        {},
    )


def test_options_and_set_override_file():
    Path("r.toml").write_text("epochs = 40\nmomentum = 0.5\nweight_decay = 0")
    recipe = resolve_options(recipe=Path("r.toml"), epochs=3, set=["momentum=0.8"]).recipe
    assert (recipe.epochs, recipe.momentum, recipe.weight_decay) == (3, 0.8, 0)


def test_text_and_values_give_same_recipe():
    texts = ["learning-rate=1", "spare_rows=2,4", "decay=thirds", "student_batch=none"]
    values = {"learning_rate": 1.0, "spare_rows": [2, 4], "decay": "thirds"}
    actual, expected = (resolve_options("pas-plus", set=s).recipe for s in (texts, values))
    assert repr(actual) == repr(expected) != repr(RECIPES["small"])


@pytest.mark.parametrize(
    ("assignments", "expected"),
    [
        (["learnin_rate=1"], "no setting 'learnin_rate'.*learning_rate"),
        (["feat.typo=1"], r"no setting 'feat\.typo'"),
        (["epochs.x=1"], r"no setting 'epochs\.x'"),
        (["method.typo=1"], r"no setting 'method\.typo'.*method\.coarse_weight"),
        (["momentum=2"], "^momentum must be"),
        (["feat.ways=1"], r"^feat\.ways must be"),
        (["method.coarse_weight=-1"], r"^method\.coarse_weight must be"),
        (["epochs=2.5"], "^epochs cannot be 2.5"),
        (["epochs=true"], "^epochs cannot be True"),
        (["learning_rate=nan"], "^learning_rate"),
        (["optimiser=lion"], "^optimiser cannot be 'lion'"),
        (["epochs"], "takes KEY=VALUE"),
        (["epochs=1", "epochs=2"], "sets epochs twice"),
        (["anchor=1"], "anchor has no effect"),
    ],
    ids=str,
)
def test_invalid_assignment_is_rejected_by_name(assignments, expected):
    with pytest.raises(PasError, match=expected):
        resolve_options("pas,feat", set=assignments)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (None, "does not exist"),
        (b"epochs: 3", "not valid UTF-8 TOML.*line 1"),
        ("epochs = 3".encode("utf-16"), "not valid UTF-8 TOML"),
        (b"epoch = 3", "no setting 'epoch'"),
        (b"base = 'huge'", "no recipe 'huge'"),
        (b"base = [1]", "no recipe"),
        (b"backbone = 3", "backbone"),
    ],
)
def test_invalid_file_is_rejected(content, expected):
    if content:
        Path("r.toml").write_bytes(content)
    with pytest.raises(PasError, match=expected):
        resolve_options(recipe="r.toml")


def refit_from_run_directory(fit, stored, **options):
    file = Path("store.zarr.models", stored.provenance.details["run"], "recipe.toml")
    return fit(stored.provenance.method, recipe=file, **options)


@pytest.mark.parametrize("method", METHODS)
def test_resolved_recipe_identifies_same_model(method, fit, trained_names):
    stored = fit(method, set={"momentum": 0.8})
    trained_names.clear()
    assert refit_from_run_directory(fit, stored).digest == stored.digest
    assert trained_names == []


@pytest.mark.parametrize("kind", ["scratch", "frozen", "fine-tuned", "stored"])
def test_resolved_recipe_covers_backbone_and_method_settings(
    kind, fit, timm_directory, trained_names
):
    options = {
        "scratch": {"backbone": "conv4", "image_size": 16, "epochs": 7},
        "frozen": {"backbone": timm_directory, "freeze": True, "epochs": 1},
        "fine-tuned": {"backbone": timm_directory, "image_size": 16, "epochs": 1},
        "stored": {"backbone": "stored:x", "epochs": 1},
    }[kind]
    data = {"data": None} if kind == "stored" else {}
    if data:
        fit("baseline", name="x")
    stored = fit("pas", recipe=None, set="method.coarse_weight=2", **options, **data)
    trained_names.clear()
    assert refit_from_run_directory(fit, stored, **data).digest == stored.digest
    assert trained_names == []


@pytest.mark.parametrize(
    ("method", "key"),
    [
        ("pas", "coarse_weight"),
        ("repr-multi", "coarse_weight"),
        ("feat", "auxiliary_weight"),
        ("metaoptnet", "label_smoothing"),
    ],
)
def test_method_setting_changes_weights_and_reuses_teacher(method, key, fit, trained_names):
    options = {"shots": 1} if method == "feat" else {}
    default = fit(method, **options)
    changed = fit(method, set={f"method.{key}": 0.3}, name="changed", **options)
    assert changed.model_digest != default.model_digest
    assert trained_names.count("baseline") == (method == "pas")
