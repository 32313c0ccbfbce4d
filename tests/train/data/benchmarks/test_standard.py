"""The standard benchmarks: their published splits, their options, and their file layouts."""

import csv
import pickle
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pas_train
from pas_store import PasError
from pas_train import Source
from pas_train.data.benchmarks import cifar_few_shot, cub, mini_imagenet, tiered, tiered_classes
from pas_train.data.source_split import load_source_split
from pas_train.data.summary import format_summary
from pas_train.runtime.progress import Progress
from synthetic_images import write_noise_images
from train.data.benchmarks.benchmark_support import ROLES, get_roles
from train_fixtures import embed_images

BIRDS = [f"{number:03}.Bird" for number in range(1, 9)]


def load_split(benchmark, data, **options):
    return load_source_split(Source(data, benchmark, **options), None, Progress(quiet=True))


@pytest.fixture
def small_cub(monkeypatch):
    """Write 8 classes of 5 images, beside their masks. Return the source options."""
    monkeypatch.setattr(cub, "IMAGE_COUNT", 40)
    write_noise_images("birds/CUB_200_2011/images", *BIRDS, count=5)
    write_noise_images("birds/CUB_200_2011/segmentations", BIRDS[0], count=6)
    return {"benchmark": "cub", "data": "birds"}


@pytest.fixture
def mini_pixels(monkeypatch):
    """Reduce miniImageNet to one class of each role, and return the 2 images of each."""
    wnids = ["n01532829", "n01855672", "n01930112"]
    roles = {wnid: mini_imagenet.ROLE_BY_CLASS[wnid] for wnid in wnids}
    monkeypatch.setattr(mini_imagenet, "ROLE_BY_CLASS", roles)
    monkeypatch.setattr(mini_imagenet, "IMAGES_PER_CLASS", 2)
    pixels = np.random.default_rng(0).integers(0, 256, (3, 2, 84, 84, 3), np.uint8)
    return dict(zip(wnids, pixels, strict=True))


@pytest.mark.parametrize("name", ["cifar-fs", "fc100", "mini-imagenet"])
def test_class_roles_match_published_table(name, real_data):
    with (real_data / "class-splits" / f"{name}.csv").open() as file:
        expected = {row["class"]: row["role"] for row in csv.DictReader(file)}
    assert cifar_few_shot.ROLE_BY_CLASS.get(name, mini_imagenet.ROLE_BY_CLASS) == expected


def test_tiered_roles_match_published_tables(real_data):
    for part, role in zip(("train", "val", "test"), ROLES, strict=True):
        parents = tiered.read_class_table(real_data / "tiered-imagenet" / f"{part}.csv")
        assert {tiered_classes.ROLE_BY_PARENT[parent] for parent in parents.values()} == {role}


def test_tiered_has_published_class_counts_and_rejects_a_partial_copy(monkeypatch):
    parents = tiered.build_class_table()
    roles = Counter(tiered_classes.ROLE_BY_PARENT[parent] for parent in parents.values())
    assert roles == {"base": 351, "validation": 97, "novel": 160}
    expected = {"n01530575": "base", "n02099267": "validation", "n03314780": "novel"}
    monkeypatch.setattr(tiered, "build_class_table", lambda: {c: parents[c] for c in expected})
    write_noise_images("ilsvrc/train", *expected, "n77777777", count=2)
    with pytest.raises(PasError, match="has 6 of the benchmark's images, not 779,165"):
        load_split("tiered-imagenet", "ilsvrc")
    monkeypatch.setattr(tiered, "IMAGE_COUNT", 6)
    assert get_roles(load_split("tiered-imagenet", "ilsvrc")) == expected


@pytest.mark.parametrize(
    "pattern", ["{}/{}.png", "test/{}/{}.png", "images/{}/{}.png", "images/{}0000000{}.png"]
)
def test_mini_imagenet_is_equal_from_image_files_and_pickles(pattern, mini_pixels):
    Path("pickles").mkdir()
    for protocol, (wnid, pixels) in enumerate(mini_pixels.items(), 3):
        content = {"image_data": pixels[::-1].copy(), "class_dict": {wnid: [1, 0]}}
        Path(f"pickles/mini-imagenet-cache-{wnid}.pkl").write_bytes(pickle.dumps(content, protocol))
        for index, image in enumerate(pixels):
            (path := Path("files", pattern.format(wnid, index))).parent.mkdir(0o777, True, True)
            Image.fromarray(image).save(path)
    actual, expected = (load_split("mini-imagenet", data) for data in ("files", "pickles"))
    assert np.array_equal(actual.images.decoded.pixels, expected.images.decoded.pixels)
    assert get_roles(actual) == get_roles(expected) == dict(zip(mini_pixels, ROLES, strict=True))


def test_invalid_mini_imagenet_is_rejected(mini_pixels):
    with pytest.raises(PasError, match=r"no images of n01532829\. --data must have"):
        load_split("mini-imagenet", ".")
    with pytest.raises(PasError, match="has 3 images of 'n01532829', not 2"):
        load_split("mini-imagenet", write_noise_images("ilsvrc", *mini_pixels, count=3))
    for content in (b"<html>", pickle.dumps({"image_data": np.zeros((1, 8, 8, 3))})):
        Path("mini-imagenet-cache-val.pkl").write_bytes(content)
        with pytest.raises(PasError, match=r"val\.pkl is not a valid miniImageNet file"):
            load_split("mini-imagenet", ".")


def test_cub_uses_every_image_in_every_layout(small_cub):
    split = load_split(**small_cub)
    assert get_roles(split) == dict(
        zip(BIRDS, ["base", "validation", "base", "novel"] * 2, strict=True)
    )
    assert {name: len(rows) for name, rows in split.rows.items()} == {
        "base": 20,
        "reference": 8,
        "query": 12,
    }
    assert load_split("cub", "birds/CUB_200_2011").digest == split.digest
    Path("birds/CUB_200_2011/images").rename("train")
    with pytest.raises(PasError, match="has 6 of the benchmark's images, not 40"):
        load_split(**small_cub)
    assert load_split("cub", "train").digest == split.digest
    with pytest.raises(PasError, match="is not in a CUB class's directory"):
        load_split("cub", write_noise_images("other", "Bird"))


def test_exported_split_has_the_standard_protocol_until_it_is_edited(small_cub):
    pas_train.export_split("split.csv", **small_cub)
    assert load_split(**small_cub, split="split.csv").layout.source["protocol"] == "standard"
    Path("edited.csv").write_bytes(Path("split.csv").read_bytes().replace(b"validation-", b""))
    assert "protocol" not in load_split(**small_cub, split="edited.csv").layout.source


@pytest.mark.parametrize(
    "option", ["split_seed", "novel_fraction", "query_fraction", "validation_fraction"]
)
def test_option_without_effect_is_rejected(option, small_cub):
    with pytest.raises(PasError, match=f"--{option.replace('_', '-')} has no effect"):
        pas_train.export_split(**small_cub, **{option: 1 if option == "split_seed" else 0.5})


def test_copies_stay_in_the_published_split_and_are_counted_in_one_line(small_cub):
    images = Path("birds/CUB_200_2011/images")
    shutil.copy(images / BIRDS[0] / "0.png", images / BIRDS[3] / "0.png")
    assert format_summary(load_split(**small_cub)).splitlines()[1:] == [
        "Images that have a copy with another label, as published: 1.",
        "Study. Classes: 4 base, 2 validation, 2 novel.",
        "Images: 20 base, 8 reference, 12 query. That allows up to 2 shots.",
    ]


def test_standard_benchmark_is_never_downloaded():
    with pytest.raises(PasError, match="--data must contain all of CIFAR-100"):
        Source(benchmark="cifar-fs")


def test_default_method_is_rejected_with_the_method_to_train(small_cub, fit):
    with pytest.raises(PasError, match="--method baseline"):
        fit(**small_cub)


def test_fit_and_embed_share_the_published_split(small_cub, fit, timm_directory):
    fit("baseline", **small_cub, epochs=1)
    store = embed_images(timm_directory, "store.zarr", **small_cub).store
    assert store.source == {"name": "cub", "protocol": "standard"}
    assert len(store.representations) == 2
