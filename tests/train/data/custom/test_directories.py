"""How directory trees are interpreted as labels and parts."""

import shutil
from collections import Counter
from pathlib import Path

import pytest

from pas_store import PasError
from pas_train import Source
from pas_train.data.source_images import load_source_images
from pas_train.data.source_split import load_source_split
from pas_train.runtime.progress import Progress
from synthetic_images import MIXED_DEPTH_DIRECTORIES, load_labels, write_noise_images

CLASSES = ["p/a", "p/b", "q/c", "q/d"]
QUIET = Progress(quiet=True)


def load_split(data="d", **options):
    return load_source_split(Source(data, **options), 8, Progress())


def load_class_names(data="d", **options):
    return {
        "/".join(path)
        for path in load_source_images(Source(data, **options), 8, Progress()).classes
    }


def get_ids(split, *names):
    return [image for name in names for image in split.layout.splits[name].id]


def count_classes(split, name):
    return Counter("/".join(split.images.classes[row]) for row in split.rows.get(name, ()))


def load_images(data, benchmark=None):
    return load_source_images(Source(data, benchmark), 8, QUIET)


def get_contents(images):
    return dict(
        zip(images.ids, zip(images.classes, images.decoded.fingerprints, strict=True), strict=True)
    )


@pytest.mark.parametrize(
    "templates",
    [
        ("Training/{}", "Testing/{}"),
        ("train_set/{}", "Validation/{}"),
        ("seg_train/{}", "seg_test/{}"),
        ("my-data/train2019/{}", "my-data/val2019/{}"),
        ("images/train/{}", "images/test/{}"),
        ("train/images/{}", "test/images/{}"),
        ("train/{}/images", "test/{}/images"),
        ("{}/train", "{}/test"),
    ],
)
def test_parts_and_containers_are_not_labels_and_test_images_are_the_queries(templates):
    write_noise_images(
        "d",
        *(template.format(class_name) for template in templates for class_name in CLASSES),
        count=5,
    )
    assert load_class_names() == set(CLASSES)
    split, prefixes = load_split(), tuple(templates[1].format(class_name) for class_name in CLASSES)
    assert [image.startswith(prefixes) for image in get_ids(split, "query")] == [True] * 10
    assert not any(
        image.startswith(prefixes) for image in get_ids(split, "base", "coarse", "reference")
    )
    assert len(get_ids(load_split(deploy=True), "base")) == 20
    assert len(get_ids(load_split(deploy=True, train_on_test=True), "base")) == 40


def test_classes_that_end_in_train_are_not_parts():
    write_noise_images("d", "steam_train", "freight_train")
    assert load_class_names() == {"steam_train", "freight_train"}


@pytest.mark.parametrize(
    ("directories", "message"),
    [
        (["train/a", "later/a"], "could all be parts of a data set, or all be labels"),
        (["a/images", "a/masks"], "'images' beside 'masks'"),
        (["train/f/rose", "test/f/Rose"], "'rose', and another has 'Rose'"),
        (["f/sweet_pea", "f/sweet pea"], "'sweet_pea', and another has 'sweet pea'"),
    ],
)
def test_ambiguous_tree_is_rejected(directories, message):
    with pytest.raises(PasError, match=message):
        load_class_names(write_noise_images("d", *directories))


def test_cyclic_symlinks_are_rejected():
    write_noise_images("d", "a", "b")
    Path("d/a/to_b").symlink_to("../b")
    Path("d/b/to_a").symlink_to("../a")
    with pytest.raises(PasError, match="links to a directory that contains it"):
        load_class_names()


def test_class_directory_in_the_coarse_split_is_withheld_and_never_a_coarse_label():
    write_noise_images("d", "base/p/a", "reference/p/b", "query/p/b", "coarse/p/b", "coarse/p/2021")
    layout = load_split(write_noise_images("d", "coarse/b")).layout
    coarse, paths = layout.splits["coarse"], layout.taxonomy.path
    assert list(map(paths, coarse.coarse)) == [(), ("p",), ("p",)]
    assert list(map(paths, layout.withheld)) == [(), (), ("p", "b")]


def test_placeholder_directory_is_no_class_unless_requested():
    write_noise_images("d", "no_label", "bee/a", "bee/Unlabeled", "bee/bee")
    assert load_class_names() == {"", "bee/a", "bee/"}
    assert load_class_names(unknown_labels="") == {"no_label", "bee/a", "bee/Unlabeled", "bee/bee"}


def test_every_file_is_loaded_or_reported(capsys):
    write_noise_images("d", "a", "b", ".cache", count=2)
    Path("d/a/1.png").rename("d/a/download")
    Path("d/a/IMG_1.NEF").write_bytes(b"II*\0")
    Path("d/b/README").write_text("text")
    Path("d/b/moved").symlink_to("absent")
    assert load_source_images(Source("d"), 8, Progress()).ids == [
        "a/0.png",
        "a/download",
        "b/0.png",
        "b/1.png",
    ]
    stderr = capsys.readouterr().err
    assert all(name in stderr for name in ("a/IMG_1.NEF", "b/README", "b/moved", ".cache"))


def test_directories_of_mixed_depth_give_fine_and_coarse_labels():
    actual = load_labels(write_noise_images("d", *MIXED_DEPTH_DIRECTORIES))
    assert list(actual.values()) == [
        "",
        "animal/",
        "animal/bird/",
        "animal/bird/robin",
        "animal/bird/wren",
        "animal/cat",
        "rock",
    ]
    images = load_source_images(Source("d", coarse_depth=1), 8, Progress())
    assert images.classes[1:4] == [("animal", ""), ("animal", ""), ("animal", "bird/robin")]


def test_parts_are_pooled_and_class_with_different_parents_is_rejected():
    write_noise_images("d", "train/a/x", "Test/a/x", "train/b/x", "val/b/x", "Test/a")
    assert Counter(load_labels("d").values()) == {"a/x": 2, "b/x": 2, "a/": 1}
    write_noise_images("d", "train/a/y", "val/b/y")
    with pytest.raises(PasError, match="Class 'y' is under 'a' in train but under 'b' in val"):
        load_labels("d")


def test_train_may_be_a_class_but_other_directory_beside_parts_is_rejected():
    assert set(load_labels(write_noise_images("d", "train", "bus")).values()) == {"train", "bus"}
    with pytest.raises(PasError, match="has 'bus' beside 'test', 'train'"):
        load_labels(write_noise_images("d", "test"))


@pytest.mark.parametrize(
    ("base", "novel", "options"),
    [
        ("d/base", "d/novel", {}),
        ("d/train", "d/test", {"train_on_test": True}),
        ("d", "n", {"novel_data": "n"}),
        ("d", "d/held", {"novel_data": "d/held"}),
    ],
)
def test_explicit_base_and_novel_classes_are_kept(base, novel, options):
    write_noise_images(base, "a/1", "b/1", count=5)
    write_noise_images(novel, "a/2", "a/3", "c/1", count=5)
    split = load_split("d", **options)
    assert count_classes(split, "base") == {"a/1": 3, "b/1": 3}
    assert count_classes(split, "query") == {"a/2": 1, "a/3": 1, "c/1": 1}
    assert len(count_classes(split, "coarse")) == 2
    assert count_classes(load_split("d", deploy=True, **options), "base").total() == 25


def test_class_that_is_both_base_and_novel_is_rejected():
    with pytest.raises(PasError, match="Class 'a/1' is both base and novel"):
        load_split(write_noise_images("d", "base/a/1", "novel/a/1"))


def test_class_table_and_coarse_data_label_class_directories():
    write_noise_images("d", "robin", "1e5", "007", "coarse/Bird/2021", "coarse/fish", "coarse")
    Path("t.csv").write_text("Class;Parent\nRobin;bird\n1e5;bird\n007;\nabsent;x\n")
    actual = load_labels("d", class_table="t.csv", coarse_data="d/coarse")
    assert sorted(actual.values()) == ["", "007", "bird/", "bird/1e5", "bird/robin", "fish/"]
    write_noise_images("d", "7")
    with pytest.raises(PasError, match=r"t\.csv does not list the class '7'"):
        load_labels("d", class_table="t.csv", coarse_data="d/coarse")


def test_coarse_directory_matches_nested_parent_by_name():
    write_noise_images("d", "animal/bird/robin", "animal/x/1", "plant/x/1")
    assert (
        load_labels("d", coarse_data=write_noise_images("c", "bird"))["coarse:bird/0.png"]
        == "animal/bird/"
    )
    with pytest.raises(PasError, match="could be 'animal/x', 'plant/x'"):
        load_labels("d", coarse_data=write_noise_images("c", "x"))


def test_symlink_to_ancestor_is_rejected():
    Path(write_noise_images("d", "p/1"), "p/again").symlink_to("..")
    with pytest.raises(PasError, match="again links to a directory that contains it"):
        load_labels("d")


def test_hidden_and_non_image_files_are_ignored(image_directory):
    shutil.copytree(image_directory, "copy")
    for ignored_file in (
        ".DS_Store",
        "p0/Thumbs.db",
        "p0/c0/._0.png",
        "p0/.ipynb_checkpoints/1.png",
    ):
        Path("copy", ignored_file).parent.mkdir(exist_ok=True)
        Path("copy", ignored_file).touch()
    assert get_contents(load_images("copy")) == get_contents(load_images(image_directory))
