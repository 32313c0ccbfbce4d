import shutil
from pathlib import Path

import pytest
from PIL import Image

from pas_store import PasError, Store
from pas_train.methods import TABLE_2


def test_identical_teacher_is_reused_without_its_model_file(fit, trained_names):
    expected = fit(features="b.zarr").model_digest
    fit("baseline", name="mine")
    shutil.rmtree("store.zarr.models")
    trained_names.clear()
    assert fit().model_digest == fit().model_digest == expected
    assert (trained_names, Store("store.zarr").representations) == (["pas"], ["mine", "pas"])


def test_different_model_is_rejected_before_training_unless_replaced(fit, trained_names):
    teacher = fit("baseline").digest
    trained_names.clear()
    for settings in ({"epochs": 1}, {"split_seed": 1}):
        with pytest.raises(PasError, match="--features"):
            fit(**settings)
    assert trained_names == []
    store = fit(epochs=1, name="short", replace=True).store
    assert store.representations == ["baseline", "short", "short-baseline"]
    assert store["baseline"].digest == teacher
    assert fit("pas,baseline", epochs=3, replace=True).digest != teacher
    assert store.representations == ["baseline", "pas", "short", "short-baseline"]
    assert len(list(Path("store.zarr.models").glob("*.pt"))) == 4


def test_replace_keeps_every_teacher_that_was_not_named(fit):
    store = fit().store
    teachers = {"baseline": store["baseline"].digest}
    for epochs, name in ((1, "pas-baseline"), (3, "pas-baseline-2")):
        assert fit(epochs=epochs, replace=True).provenance.details["teacher"] == name
        teachers[name] = store[name].digest
    assert {name: store[name].digest for name in store if name != "pas"} == teachers
    assert all(store[name].model_path.exists() for name in store)


def test_changed_pixels_change_teacher_identity(fit, image_directory):
    image = fit("baseline").store.ids("base")[0]
    Image.new("RGB", (8, 8)).save(shutil.copytree(image_directory, Path("copy")) / image)
    with pytest.raises(PasError, match="different representation named 'baseline'"):
        fit(data="copy")


def test_all_trains_teacher_once_and_skips_stored_models(fit, trained_names):
    fit("repr-multi")
    fit("all")
    fit("all")
    assert trained_names == [
        "repr-multi",
        "baseline",
        "repr-coarse",
        "self-training",
        "pas",
        "upper-bound",
    ]
    assert Store("store.zarr").representations == sorted(method.name for method in TABLE_2)


def test_stored_model_without_pool_does_not_serve_a_request_for_one(fit, trained_names):
    fit("metaoptnet", pool=False)
    assert "base" not in fit("metaoptnet").splits
    with pytest.raises(PasError, match="was stored with --no-pool"):
        fit("metaoptnet", pool=True)
    assert "base" in fit("metaoptnet", replace=True).splits
    fit("metaoptnet", pool=False)
    assert trained_names == ["metaoptnet"] * 2
