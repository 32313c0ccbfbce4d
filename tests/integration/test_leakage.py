"""A score on a model's training images or classes is never reported as held-out."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pas_eval
import pas_train
from pas_store import PasError, Store
from pas_train import Source
from pas_train.data import explicit_split
from pas_train.data.source_split import load_source_split
from pas_train.runtime.progress import Progress
from synthetic_images import write_noise_images

CLASSES = [f"p{c // 4}/c{c}" for c in range(8)]


@pytest.fixture
def images():
    return write_noise_images("d", *CLASSES, count=10, side=32)


def embed_and_score(model, **source):
    pas_train.embed(model, "new.zarr", quiet=True, **source)
    return pas_eval.all_way("new.zarr", shots=1, runs=3)


@pytest.mark.usefixtures("images")
def test_renamed_resized_training_images_are_detected_from_model_file(fit, caplog):
    shutil.move(fit("baseline", data="d", deploy=True).model_path, "shared.pt")
    shutil.rmtree("store.zarr")
    write_noise_images("other", "new0", "new1", count=10, side=32)
    for index, file in enumerate(sorted(Path("d/p0").glob("c[01]/*"))):
        (directory := Path("other", f"renamed{index // 10}")).mkdir(exist_ok=True)
        Image.open(file).resize((50, 50)).save(directory / f"{index}.jpg", quality=90)
    evaluation = embed_and_score("shared.pt", data="other")
    assert [(r.classes, r.trained_queries) for r in evaluation] == [("novel", 0)]
    assert "was trained on 10 of the 10 base queries" in caplog.text
    with pytest.raises(PasError, match="has no base score"):
        pas_eval.n_way("new.zarr", ways=2, classes="base")


@pytest.mark.usefixtures("images")
def test_trained_class_with_new_images_is_not_novel(fit):
    fit("baseline", data="d", deploy=True)
    write_noise_images("other", "C0", "c1", "x", "y", count=4)
    evaluation = embed_and_score("baseline", data="other")
    classes = evaluation.protocol.classes
    actual = {name: [classes.names[c] for c in members] for name, members in classes.sets.items()}
    assert actual == {"novel": ["x", "y"], "base": ["C0", "c1"]}
    assert {result.trained_queries for result in evaluation} == {0}


@pytest.mark.usefixtures("images")
def test_embed_rejects_store_whose_novel_classes_the_model_was_trained_on(fit):
    fit("baseline", data="d", deploy=True)
    fit("baseline", data="d", features="study.zarr")
    with pytest.raises(PasError, match="is novel, but this model was trained on that class"):
        pas_train.embed("baseline", "study.zarr", data="d", name="other", quiet=True)


@pytest.mark.usefixtures("images")
@pytest.mark.parametrize("freeze", [False, True])
def test_training_record_is_inherited_from_initial_model(freeze, fit):
    initial_model = fit("baseline", data="d", deploy=True).model_path
    options = {"backbone": initial_model, "freeze": freeze, "recipe": None, "epochs": 1}
    stored = fit("baseline", data="d", features="study.zarr", **options)
    with pytest.raises(PasError, match=r"has no base score.* trained on 8 of the 8 base queries"):
        pas_eval.all_way(stored.store, "baseline", shots=1)


@pytest.mark.usefixtures("images")
def test_given_split_trains_on_a_copy_of_a_query_only_in_an_existing_store(fit, monkeypatch):
    pas_train.export_split("split.csv", data="d", quiet=True)
    store = fit("pas", data="d", split="split.csv", features="clean.zarr").store
    shutil.copy(Path("d", store.ids("coarse")[0]), Path("d", store.ids("query")[0]))
    evaluation = pas_eval.all_way(fit("pas", data="d", split="split.csv").store, shots=1)
    assert {result.trained_queries for result in evaluation} == {0}

    options = {"data": "d", "split": "split.csv", "features": "earlier.zarr"}
    with monkeypatch.context() as patch:  # As an earlier release wrote it.
        patch.setattr(explicit_split, "_drop_leaked_copies", lambda images, splits, _: splits)
        fit("baseline", **options)
    evaluation = pas_eval.all_way(fit("pas", **options).store, shots=1)
    assert [evaluation.get(name).trained_queries for name in ("baseline", "pas")] == [0, 1]


@pytest.mark.usefixtures("images")
def test_adapter_on_stored_features_is_identified_by_its_embeddings(fit):
    fit("baseline", data="d", deploy=True)
    model = pas_train.load_model(Store("store.zarr")["baseline"].model_path)
    model.training_record = model.training_record.create_empty()  # As a pretrained model has.
    pas_train.models.files.save_model(model, Path("pretrained.pt"))
    pas_train.embed("pretrained.pt", "frozen.zarr", data="d", deploy=True, quiet=True)
    pas_train.fit("baseline", backbone="stored:pretrained", features="frozen.zarr", epochs=1)
    with pytest.raises(PasError, match=r"trained on 8 of the \d+ base queries"):
        embed_and_score("baseline", data="d", model_store="frozen.zarr")


@pytest.mark.parametrize("seed", range(3))
def test_drawn_split_keeps_resized_copies_together(seed, images):
    for file in list(images.glob("*/*/[0-4].png")):
        Image.open(file).resize((40, 40)).save(file.with_suffix(".jpg"))
    splits = load_source_split(Source("d", split_seed=seed), 8, Progress()).layout.splits.values()
    stems = [{image.rpartition(".")[0] for image in split.id} for split in splits]
    assert sum(map(len, stems)) == len(set().union(*stems))


def test_store_with_pooled_test_images_is_reused_but_training_requires_train_on_test(
    fit, trained_names
):
    write_noise_images(
        "d", *(f"{part}/{c}" for part in ("train", "test") for c in CLASSES), count=5
    )
    fit("baseline", data="d", train_on_test=True)
    fit("baseline", data="d")
    with pytest.raises(PasError, match="Pass --train-on-test"):
        fit("pas", data="d")
    assert trained_names == ["baseline"]


def test_edit_outside_centre_crop_invalidates_stored_embeddings(fit):
    model, pixels = fit("baseline").model_path, np.zeros((64, 192, 3), np.uint8)
    Path("photos").mkdir()
    Image.fromarray(pixels + 99).save("photos/0.png")
    pas_train.embed(model, "p.zarr", queries="photos", name="x")
    pixels[:, :9] = 99
    Image.fromarray(pixels + 99).save("photos/0.png")
    with pytest.raises(PasError, match="different representation named 'x'"):
        pas_train.embed(model, "p.zarr", queries="photos", name="x")


def test_study_with_too_few_queries_is_rejected_before_training(fit, trained_names):
    with pytest.raises(PasError, match="would score 4 queries"):
        fit(data=write_noise_images("d", *CLASSES, count=5))
    assert trained_names == []


@pytest.mark.usefixtures("images")
def test_embedding_the_training_images_again_gives_no_base_score(fit):
    fit("baseline", data="d")
    pas_train.embed("baseline", "new.zarr", data="d", quiet=True)
    pas_eval.merge_stores(["new.zarr", "new.zarr"], "merged.zarr")
    for path in ("new.zarr", "merged.zarr"):
        evaluation = pas_eval.all_way(path, shots=1, runs=3, with_base=True)
        assert {result.classes for result in evaluation} == {"novel"}
