"""The options of `Source`, and training on custom data."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import pas_train
from pas_store import PasError, Store
from pas_train import Ablation, Source
from pas_train.data import cache, source_split
from pas_train.engine import trainer
from pas_train.methods.pseudo_labels import filter_by_parent
from pas_train.sampling.training_set import TrainingSet
from synthetic_images import (
    MIXED_DEPTH_DIRECTORIES,
    TINY_RECIPE,
    create_images,
    load_labels,
    load_split,
    write_noise_images,
)

CLASSES = ["p/a", "p/b", "q/c", "q/d"]


@pytest.mark.parametrize(
    "options",
    [
        {"split": "split.csv", "split_seed": 1},
        {"split": "split.csv", "query_fraction": 0.3},
        {"deploy": True, "split_seed": 1},
        {"query_fraction": "1/3"},
        {"data": "d/train", "train_on_test": True},
        {"data": "d/train/p", "novel_data": "d/train/q", "novel_fraction": 0.5},
    ],
)
def test_split_option_without_effect_is_rejected(options):
    write_noise_images(
        "d",
        *(f"{part}/{class_name}" for part in ("train", "test") for class_name in CLASSES),
        count=5,
    )
    pas_train.export_split("split.csv", data="d")
    with pytest.raises(PasError, match="has no effect"):
        pas_train.export_split("out.csv", **{"data": "d"} | options)
    with pytest.raises(PasError, match="has no effect"):
        pas_train.fit("baseline", **{"data": "d"} | options)


def test_split_does_not_overwrite_its_input():
    pas_train.export_split("split.csv", data=write_noise_images("d", *CLASSES, count=5))
    with pytest.raises(PasError, match="is an input"):
        pas_train.export_split("split.csv", data="d", split="split.csv", replace=True)


def test_coarse_label_allows_all_descendant_classes():
    split = load_split(write_noise_images("d", *MIXED_DEPTH_DIRECTORIES))
    data = TrainingSet.from_layout(split.layout, split.rows)
    training_labels = data.build_labels(Ablation().draw_visibility(split.layout, 0), None, False)
    rows = training_labels.coarse_rows
    targets = filter_by_parent(
        torch.zeros(3, 4), training_labels.parents[rows], training_labels.class_parents
    )
    allowed_classes = {
        split.layout.taxonomy.path(parent): (target > 0).tolist()
        for parent, target in zip(training_labels.parents[rows].tolist(), targets, strict=True)
    }
    assert allowed_classes == {  # robin, wren, cat, rock
        (): [True] * 4,
        ("animal",): [True, True, True, False],
        ("animal", "bird"): [True, True, False, False],
    }


def test_irregular_tree_trains_with_every_compatible_method(fit):
    write_noise_images("d", *MIXED_DEPTH_DIRECTORIES, "plant", "plant/oak", count=3)
    store = fit("all", data="d").store
    assert store.representations == [
        "baseline",
        "pas",
        "repr-coarse",
        "repr-multi",
        "self-training",
    ]
    assert (store.splits, store.withheld()) == ({"base": 15, "coarse": 12}, None)
    assert fit(data="d", ablation=Ablation(rank="level1")).name == "pas-level1"


def test_incompatible_data_is_rejected_before_training(fit, trained_names):
    for method, options, message in [
        ("pas", {"deploy": True}, "no coarse images"),
        ("upper-bound", {"deploy": True}, "needs withheld fine labels"),
        (
            "pas",
            {"data": write_noise_images("flat", *"abcde", count=5)},
            "No image has a coarse label",
        ),
        ("baseline", {"data": write_noise_images("loose", "", count=5)}, "nothing to train on"),
    ]:
        with pytest.raises(PasError, match=message):
            fit(method, **options)
    assert trained_names == []


@pytest.mark.parametrize(("epochs", "pass_count"), [(1, 1), (7, 2), (None, 7)])
def test_coarse_images_get_one_pass_every_four_epochs(epochs, pass_count, monkeypatch):
    monkeypatch.setattr("pas_train.config.recipe._MIN_STEP_COUNT", 25)
    images = create_images(parents=2, children=3, count=10)
    rows = np.arange(2060) % 60
    images = replace(
        images,
        ids=list(map(str, range(len(rows)))),
        classes=images.classes + [(f"p{i % 2}", "") for i in range(2000)],
        decoded=type(images.decoded).from_pixels(images.decoded.pixels[rows]),
    )
    monkeypatch.setattr(source_split, "load_source_images", lambda *_: images)
    batches = []
    loss = torch.zeros((), requires_grad=True)
    monkeypatch.setattr(
        trainer.ModelWithLoss, "forward", lambda *arguments: batches.append(arguments[3]) or loss
    )
    pas_train.fit(data=".", epochs=epochs, quiet=True)
    assert {len(batch) for batch in batches} == {60, 60 + 64}
    counts = torch.cat(batches).bincount()
    assert len(counts) == 2060
    assert counts.min() >= pass_count


def test_unreadable_images_are_skipped_only_with_skip_unreadable(capsys, monkeypatch):
    expected = load_labels(write_noise_images("d", "p/1", "p/2", count=2))
    Path("d/p/1/bad.jpg").touch()
    Path("d/p/2/phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    Image.new("F", (8, 8)).save("d/p/2/float.tif")
    with pytest.raises(PasError, match=r"(?s)3 of the 7.*--skip-unreadable.*bad.*float.*phone"):
        load_labels("d")
    monkeypatch.setattr(
        cache, "_write_cache", None
    )  # The cache is valid and must not be rewritten.
    assert load_labels("d", skip_unreadable=True) == expected
    assert "bad.jpg" in capsys.readouterr().err


def test_flip_is_disabled_by_default(fit):
    recipe = replace(TINY_RECIPE, epochs=1)
    for name, flip in (("plain", None), ("mirrored", True)):
        fit("baseline", recipe=recipe, name=name, flip=flip)
    store = Store("store.zarr")
    assert [store[name].provenance.settings["augmentation"]["flip"] for name in store] == [
        True,
        False,
    ]
    assert store["plain"].model_digest != store["mirrored"].model_digest


def test_cli_has_an_option_for_each_source_field():
    from pas_train.cli.options import _SOURCE_OPTIONS

    assert {name: default for name, (_, default) in _SOURCE_OPTIONS.items()} == vars(Source())
