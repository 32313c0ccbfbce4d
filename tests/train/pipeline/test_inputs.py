from dataclasses import replace

import numpy as np
import pytest
import torch

import pas_train
from pas_store import PasError
from pas_train.engine.trainer import Trainer
from pas_train.methods import TABLE_2
from pas_train.models.pretrained import open_model
from support import add_test_representation
from train_fixtures import ADAPTER_RECIPE, embed_images


def test_fine_tuning_changes_weights_slightly_and_keeps_statistics(timm_directory, fit):
    student = fit(backbone=timm_directory, recipe=None, epochs=2)
    assert student.provenance.settings["recipe"]["optimiser"] == "adamw"
    before, after = (
        open_model(timm_directory).state_dict(),
        pas_train.load_model(student.model_path).state_dict(),
    )
    changes = {name: (after[name] - before[name]).abs().max() for name in before}
    assert 0 < changes["backbone.conv1.0.weight"] < 1e-3
    assert changes["backbone.bn1.running_mean"] == 0


def test_freeze_embeds_once_for_all_methods(timm_directory, fit, image_directory, decoded_counts):
    fit("all", backbone=timm_directory, freeze=True, recipe=None, epochs=2)
    stored = fit(backbone=timm_directory, freeze=True, recipe=None, epochs=2, seed=1)
    assert {"tiny", *(method.name for method in TABLE_2)} < set(stored.store.representations)
    repeated = embed_images("pas-seed1", data=image_directory)
    assert sum(decoded_counts) == sum(stored.store.splits.values())
    assert repeated.model_digest == stored.model_digest != stored.store["tiny"].model_digest
    np.testing.assert_allclose(repeated.embeddings("query"), stored.embeddings("query"), atol=1e-5)
    from_stored = fit(data=None, backbone="stored:tiny", recipe=None, epochs=2, seed=1, name="x")
    assert from_stored.model_digest == stored.model_digest


def test_adapter_on_imported_embeddings_needs_no_images(fit, photo_files):
    add_test_representation("store.zarr", "raw")
    stored = fit(data=None, backbone="stored:raw", recipe=ADAPTER_RECIPE)
    adapter = pas_train.load_model(stored.model_path)
    actual = adapter(torch.from_numpy(stored.store["raw"].raw("query"))).detach()
    np.testing.assert_allclose(actual, stored.raw("query"), atol=1e-5)
    for name, message in [("pas", "cannot take images"), ("raw", "was made elsewhere")]:
        with pytest.raises(PasError, match=message):
            embed_images(name)


def test_anchor_keeps_adapter_near_frozen_features(fit):
    raw, cosines = add_test_representation("store.zarr", "raw").embeddings("query"), []
    for anchor in (0, ADAPTER_RECIPE.anchor):
        recipe = replace(ADAPTER_RECIPE, anchor=anchor, epochs=30)
        stored = fit("baseline", data=None, backbone="stored:raw", recipe=recipe, replace=True)
        cosines.append((stored.embeddings("query") * raw).sum(1).mean())
    assert 1 - cosines[1] < (1 - cosines[0]) / 2


def test_adapter_on_upper_bound_inherits_saw_withheld(fit):
    fit("upper-bound")
    assert fit(
        "baseline", data=None, backbone="stored:upper-bound", recipe=ADAPTER_RECIPE
    ).saw_withheld


def test_adapter_with_dropout_resumes_to_same_weights(fit, monkeypatch):
    def train_adapter(features):
        return fit(
            "baseline", data=None, backbone="stored:raw", recipe=ADAPTER_RECIPE, features=features
        )

    for features in ("a.zarr", "b.zarr"):
        add_test_representation(features, "raw")
    expected, run_epoch = train_adapter("a.zarr").model_digest, Trainer.run_epoch
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "run_epoch", lambda t, a: 1 / 0 if t.log else run_epoch(t, a))
        with pytest.raises(ZeroDivisionError):
            train_adapter("b.zarr")
    assert train_adapter("b.zarr").model_digest == expected
