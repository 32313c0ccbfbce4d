import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import pas_train
from pas_train.data import source_split
from pas_train.methods import METHODS


@pytest.mark.parametrize("method", METHODS)
def test_stored_embeddings_equal_model_outputs(method, fit, image_directory):
    stored = fit(method)
    assert stored.splits == ["base", "coarse", "reference", "query"]
    assert (stored.provenance.method, stored.provenance.settings["recipe"]["epochs"]) == (method, 2)
    model = pas_train.load_model(stored.model_path)
    assert model.compute_digest() == stored.model_digest
    for split in stored.splits:
        pixels = np.stack(
            [np.asarray(Image.open(image_directory / image)) for image in stored.store.ids(split)]
        )
        np.testing.assert_allclose(
            model(torch.from_numpy(pixels)).detach(), stored.raw(split), atol=1e-4
        )


def test_small_data_set_gets_min_steps_unless_epochs_are_explicit(fit):
    for requested, expected in ((None, 250), (3, 3)):
        stored = fit("baseline", recipe="small", image_size=8, name=str(expected), epochs=requested)
        assert len(stored.provenance.details["loss_by_epoch"]) == expected


def test_seed_determines_weights_and_not_the_split(fit):
    state = torch.get_rng_state()
    first, repeated, other = fit(), fit(features="b.zarr"), fit(seed=1)
    assert first.model_digest == repeated.model_digest != other.model_digest
    assert other.store.representations == ["baseline", "baseline-seed1", "pas", "pas-seed1"]
    assert first.provenance.settings == other.provenance.settings
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("method", METHODS)
def test_references_and_queries_do_not_affect_weights(method, fit, image_directory):
    stored, copy = fit(method), shutil.copytree(image_directory, Path("copy"))
    rng = np.random.default_rng(0)
    for image in [*stored.store.ids("reference"), *stored.store.ids("query")]:
        Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8)).save(copy / image)
    assert fit(method, data=copy, features="b.zarr").model_digest == stored.model_digest


@pytest.mark.parametrize("method", METHODS)
def test_permuting_withheld_labels_changes_only_upper_bound(method, fit, monkeypatch):
    before, draw_split = fit(method).model_digest, source_split.draw_split

    def draw_permuted_split(*arguments):
        split = draw_split(*arguments)
        np.random.default_rng(0).shuffle(split.layout.withheld)
        return split

    monkeypatch.setattr(source_split, "draw_split", draw_permuted_split)
    stored = fit(method, features="b.zarr")
    assert (stored.model_digest != before) == stored.saw_withheld == (method == "upper-bound")
