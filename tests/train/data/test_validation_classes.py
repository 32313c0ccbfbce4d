"""Validation classes: drawn, taken from val, and read from an explicit split."""

import csv
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pas_train
from pas_store import PasError, Store
from pas_train.data.leakage import TrainingRecord, separate_trained_classes
from pas_train.data.split import Fractions, draw_split
from pas_train.data.summary import format_summary
from synthetic_images import create_images, load_split, write_noise_images
from train_fixtures import embed_images

IMAGES = create_images(parents=4, count=5)
DISJOINT_CLASSES = ["train/a", "train/b", "val/c", "val/d", "test/e", "test/f"]


def get_class_sets(layout):
    return {
        name: {"/".join(layout.taxonomy.path(label)) for label in labels}
        for name, labels in layout.class_sets.items()
    }


def collect_classes(split, *names):
    return {split.images.classes[row] for name in names for row in split.rows.get(name, ())}


@pytest.mark.parametrize("seed", range(3))
def test_validation_classes_replace_base_classes_and_move_no_other_image(seed):
    original = draw_split(IMAGES, seed)
    split = draw_split(IMAGES, seed, None, Fractions(validation=0.5))
    classes = split.validation_classes
    assert len(classes) == 4
    assert classes < collect_classes(original, "base")
    assert not classes & collect_classes(split, "base", "coarse")
    assert {path[0] for path in collect_classes(split, "base")} == {"p0", "p1", "p2", "p3"}
    for name, rows in original.rows.items():
        actual, expected = (
            [row for row in indices if IMAGES.classes[row] not in classes]
            for indices in (split.rows[name], rows)
        )
        assert actual == expected
    class_sets = get_class_sets(split.layout)
    del class_sets["validation"]
    assert class_sets == get_class_sets(original.layout)
    assert draw_split(IMAGES, seed, None, Fractions(validation=0.25)).validation_classes < classes
    assert "4 base, 4 validation, 8 novel-seen, 4 novel-unseen." in format_summary(split)


def test_validation_classes_need_no_sibling():
    split = draw_split(replace(IMAGES, requires_siblings=True), 0, None, Fractions(validation=0.5))
    assert len(split.validation_classes) == 4


@pytest.mark.parametrize(
    ("images", "fraction", "message"),
    [
        (IMAGES, 0.2, "0.2 selects 1 of 8 classes. Pass from 2/8 to 4/8"),
        (IMAGES, 0.75, "0.75 selects 6 of 8 classes"),
        (IMAGES, 0, "must be above 0"),
        (create_images(parents=4, children=2, count=3), 0.5, "can spare 0 of 4"),
    ],
)
def test_fraction_that_does_not_fit_is_rejected(images, fraction, message):
    with pytest.raises(PasError, match=message):
        draw_split(images, 0, None, Fractions(validation=fraction))


def test_upper_bound_trains_on_no_validation_class_and_exported_split_reuses_it(
    fit, trained_names, image_directory
):
    stored = fit("upper-bound", validation_fraction="1/3", epochs=1)
    labels = stored.store.class_sets["validation"]
    assert len(labels) == 2
    assert len(stored.head_classes()) == 4 + 6
    assert not np.isin(stored.head_classes(), labels).any()
    pas_train.export_split("split.csv", data=image_directory, validation_fraction="1/3")
    fit("upper-bound", split="split.csv", epochs=1)
    assert trained_names == ["upper-bound"]


def test_exported_split_is_read_as_a_split_a_table_and_directories(image_directory):
    expected = load_split(image_directory, validation_fraction=0.5)
    pas_train.export_split("split.csv", data=image_directory, validation_fraction=0.5)
    for row in csv.DictReader(Path("split.csv").read_text("utf-8-sig").splitlines()):
        (target := Path("tree", row["split"], row["id"])).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(image_directory / row["id"], target)
    for actual in (
        load_split(image_directory, split="split.csv"),
        load_split("split.csv", path_column="id", image_root=image_directory),
        load_split("tree"),
    ):
        assert get_class_sets(actual.layout) == get_class_sets(expected.layout)


def test_class_roles_may_list_validation_classes():
    write_noise_images("d", *(f"p/{name}" for name in "abcd"), count=5)
    Path("roles").mkdir()
    for role, name in zip(
        ("base", "novel_seen", "novel_unseen", "validation"), "abcd", strict=True
    ):
        Path("roles", f"{role}.csv").write_text(f"id,parent\n{name},p\n")
    assert load_split("d", split="roles").validation_classes == {("p", "d")}
    with pytest.raises(PasError, match=r"no effect, as roles has validation\.csv"):
        load_split("d", split="roles", validation_fraction=0.5)


def test_val_becomes_validation_classes_only_on_request(capsys):
    write_noise_images("d", *DISJOINT_CLASSES, count=5)
    assert get_class_sets(load_split("d").layout) == {"novel": {*"cdef"}}
    assert "pass --val-as-validation" in capsys.readouterr().err
    expected = {"novel": {*"ef"}, "validation": {*"cd"}}
    split = load_split("d", val_as_validation=True)
    assert get_class_sets(split.layout) == expected
    assert collect_classes(split, "base") == {("a",), ("b",)}
    Path("d/test").rename("novel")
    split = load_split("d", novel_data="novel", val_as_validation=True)
    assert split.validation_classes == {("c",), ("d",)}


def test_test_images_are_the_queries_of_drawn_validation_classes():
    directories = [f"{part}/{name}" for part in ("train", "test") for name in "abcdef"]
    options = {"novel_fraction": "1/3", "validation_fraction": 0.5}
    split = load_split(write_noise_images("d", *directories, count=3), **options)
    assert len(split.validation_classes) == 2
    assert [i.split("/")[0] for i in split.layout.splits["query"].id] == ["test"] * 12


@pytest.mark.parametrize(
    ("directories", "options", "message"),
    [
        (["train/a", "val/a"], {}, "other parts also have 'a'"),
        (["train/a", "test/b"], {}, "no labelled image is in a directory or split named val"),
        (DISJOINT_CLASSES, {"deploy": True}, "--deploy holds out none"),
        (DISJOINT_CLASSES, {"validation_fraction": 0.5}, "conflicts with --val-as-validation"),
        (["base/a", "reference/b", "query/b", "val/c"], {}, "--val-as-validation has no effect"),
        (
            ["base/a", "reference/b", "query/b"],
            {"val_as_validation": False, "validation_fraction": 0.5},
            "--validation-fraction has no effect",
        ),
    ],
)
def test_invalid_request_is_rejected(directories, options, message):
    write_noise_images("d", *directories)
    with pytest.raises(PasError, match=message):
        pas_train.export_split(data="d", **{"val_as_validation": True} | options)


def test_store_that_reports_the_validation_classes_is_not_reused(fit):
    fit("baseline", data=write_noise_images("d", *DISJOINT_CLASSES, count=10), epochs=1)
    with pytest.raises(PasError, match="reports their validation classes as novel"):
        fit("baseline", data="d", epochs=1, val_as_validation=True)
    assert "validation" not in Store("store.zarr").class_sets


def test_class_that_the_model_was_trained_on_is_not_a_validation_class():
    split = draw_split(IMAGES, 0, None, Fractions(validation=0.25))
    trained_class, other_class = split.validation_classes
    record = replace(TrainingRecord.create_empty(), classes=frozenset([trained_class]))
    actual = separate_trained_classes(split, record)
    assert actual.validation_classes == {other_class}
    assert get_class_sets(actual.layout)["base"] == {"/".join(trained_class)}


def test_embed_draws_validation_classes_when_every_class_is_novel(timm_directory):
    data = write_noise_images("d", *"abcde", count=4)
    store = embed_images(timm_directory, data=data, validation_fraction=0.4).store
    assert store.splits == {"reference": 10, "query": 10}
    assert {name: len(labels) for name, labels in store.class_sets.items()} == {
        "novel": 3,
        "validation": 2,
    }
