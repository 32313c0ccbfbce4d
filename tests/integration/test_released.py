"""Every later release reads the files of an earlier one. The archives in released/ are immutable.

Each has a store, its models (except FEAT's), two evaluation records, and its images.
"""

import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pas_eval
import pas_train
from pas_store import Store
from pas_store.schema import VERSION


@pytest.fixture(params=range(1, VERSION + 1))
def store(request, _enter_temporary_directory):
    with tarfile.open(Path(__file__).with_name("released") / f"v{request.param}.tar.xz") as archive:
        archive.extractall(filter="data")
    return Store("store.zarr")


def test_released_store_is_valid(store):
    assert store.representations == ["baseline", "conv5", "feat-1shot", "pas-coarse0.5", "vit"]
    assert [part.damage for part in pas_eval.verify(store.path)] == [None] * 6
    assert store.splits == {"base": 24, "coarse": 24, "reference": 12, "query": 12}
    for split in ("base", "reference", "query"):
        directories = [image.rpartition("/")[0] for image in store.ids(split)]
        assert [store.taxonomy.names[label] for label in store.fine(split)] == directories
    student = store["pas-coarse0.5"]
    assert (student.provenance.method, student.visibility("coarse").coarse.sum()) == ("pas", 12)
    assert set(student.guesses().filtered) <= set(student.head_classes()) == set(store.fine("base"))
    assert len(store.withheld()) == 24


def test_scores_match_released_records(store):
    evaluations = {
        "all-way.json": pas_eval.all_way(store, runs=20),
        "n-way.json": pas_eval.n_way(store, "feat-1shot", ways=3, shots=1, runs=20),
    }
    for file, evaluation in evaluations.items():
        for expected, actual in zip(pas_eval.load(file), evaluation, strict=True):
            np.testing.assert_allclose(actual.scores.runs, expected.scores.runs)


@pytest.mark.parametrize("name", ["conv5", "vit", "pas-coarse0.5"])
def test_released_models_reproduce_stored_embeddings(store, name):
    pas_train.embed(name, "new.zarr", data="patterns", quiet=True)
    actual = Store("new.zarr")[name]
    assert actual.model_digest == store[name].model_digest
    np.testing.assert_allclose(actual.raw("query"), store[name].raw("query"), rtol=1e-3, atol=1e-4)


def test_released_catalog_predicts_and_can_be_edited():
    """Its 3 parents each have a base and a novel class, whose means are the axes in name order."""
    catalog = pas_eval.Catalog(Path(__file__).with_name("released") / "catalog-v1.pas")
    predictions = catalog.predict_embeddings(np.eye(8)[:6])
    assert catalog.names == ("base0", "novel0", "base1", "novel1", "base2", "novel2")
    assert predictions.classes[:, 0].tolist() == list(range(6))
    assert predictions.confidence[0, 0] == pytest.approx(0.9991, abs=1e-3)
    assert len(pas_eval.enroll_classes(catalog=catalog, remove="novel1").names) == 5


def test_fit_adds_to_released_store(store):
    (name,) = pas_train.fit("baseline", data="patterns", epochs=1, name="new", quiet=True)
    assert store[name].embeddings("query").shape == (12, 128)


def test_training_images_of_released_models_are_detected(store):
    pas_train.embed("baseline", "new.zarr", data="patterns", split_seed=1, quiet=True)
    new_store = Store("new.zarr")
    trained_classes = {store.taxonomy.path(label) for label in store.fine("base")}
    assert trained_classes >= {
        new_store.taxonomy.path(label) for label in new_store.class_sets["base"]
    }
    expected = np.isin(new_store.ids("query"), store.ids("base"))
    assert expected.any()
    np.testing.assert_equal(new_store["baseline"].read_overlap("query").in_training, expected)


def test_fit_reuses_released_models(store, capsys):
    feat = pas_train.Episodic(2, 3, 1, 1, 3, 0.01, "fifths", backbone_rate=0.1)
    recipe = replace(pas_train.RECIPES["small"], epochs=2, fine_batch=16, coarse_batch=8, feat=feat)
    digests = {name: store[name].digest for name in store}
    names = pas_train.fit("feat", data="patterns", recipe=recipe, image_size=8, shots=1)
    assert names == ["feat-1shot"]
    assert "reusing it" in capsys.readouterr().err
    assert {name: store[name].digest for name in store} == digests
