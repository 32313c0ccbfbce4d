"""Drawing class roles and splits."""

import shutil
from collections import Counter
from dataclasses import replace

import pytest
from PIL import Image

from pas_store import PasError
from pas_store.images.decode import DecodedImages
from pas_train import Source
from pas_train.data.source_split import load_source_split
from pas_train.data.split import draw_roles, draw_split
from pas_train.runtime.progress import Progress
from synthetic_images import create_images, write_noise_images


def get_ids_by_split(split):
    return {name: rows.id.tolist() for name, rows in split.layout.splits.items()}


def load_split(data="d", **options):
    return load_source_split(Source(data, **options), 8, Progress())


def count_classes(split, name):
    return Counter("/".join(split.images.classes[row]) for row in split.rows.get(name, ()))


def get_ids(split, *names):
    return [image for name in names for image in split.layout.splits[name].id]


def test_default_roles_and_fractions_match_paper():
    layout = draw_split(create_images(count=20), 0).layout
    assert {name: len(members) for name, members in layout.class_sets.items()} == {
        "novel": 9,
        "novel-seen": 6,
        "novel-unseen": 3,
    }
    sizes = {name: Counter(rows.fine.tolist()) for name, rows in layout.splits.items()}
    assert list(sizes["base"].values()) == [12] * 6
    assert list(sizes["reference"].values()) == list(sizes["query"].values()) == [4] * 9
    assert Counter(layout.withheld) == dict.fromkeys(layout.class_sets["novel-seen"], 12)


@pytest.mark.parametrize(("children", "counts"), [(1, [1, 0, 0]), (2, [1, 1, 0]), (7, [3, 2, 2])])
def test_every_parent_keeps_a_base_class(children, counts):
    roles = Counter(draw_roles([("p", str(child)) for child in range(children)], 0.6, 0).values())
    assert [roles[role] for role in ("base", "novel-seen", "novel-unseen")] == counts


def test_split_depends_on_seed_and_not_on_row_order():
    images = create_images()
    reversed_images = replace(
        images,
        ids=images.ids[::-1],
        classes=images.classes[::-1],
        decoded=DecodedImages.from_pixels(images.decoded.pixels[::-1]),
    )
    first, second = draw_split(images, 0), draw_split(reversed_images, 0)
    assert (
        get_ids_by_split(first)
        == get_ids_by_split(second)
        != get_ids_by_split(draw_split(images, 1))
    )
    assert first.digest == second.digest
    for name, ids in get_ids_by_split(first).items():
        assert [images.ids[row] for row in first.rows[name]] == ids


@pytest.mark.parametrize("seed", range(5))
def test_copies_of_an_image_stay_in_one_split(seed):
    images = create_images(count=20)
    pixels = images.decoded.pixels
    pixels[1::2] = pixels[::2]
    pixels[::20] = 0  # One image that every class has.
    split = draw_split(replace(images, decoded=DecodedImages.from_pixels(pixels)), seed)
    pixels_by_split = {
        name: {image.tobytes() for image in pixels[rows]} for name, rows in split.rows.items()
    }
    assert not (pixels_by_split["base"] | pixels_by_split["coarse"]) & (
        pixels_by_split["reference"] | pixels_by_split["query"]
    )
    assert not pixels_by_split["reference"] & pixels_by_split["query"]
    assert len(split.rows["query"]) == 9 * 4


def test_too_few_images_or_classes_are_rejected():
    with pytest.raises(PasError, match="requires 2 classes with 3 images each"):
        draw_split(create_images(count=2), 0)
    with pytest.raises(PasError, match="No parent has enough classes"):
        draw_split(create_images(children=1), 0)


def test_study_fractions_set_split_sizes():
    write_noise_images("d", *(f"p/{child}" for child in range(8)), count=10)
    write_noise_images("d", "p/rare", count=2)
    fractions = {"novel": 0.5, "seen": 0.25, "reference": 0.1, "query": 0.3}
    split = load_split(
        "d", **{f"{name}_fraction": fraction for name, fraction in fractions.items()}
    )
    sizes = {name: sorted(count_classes(split, name).values()) for name in split.rows}
    assert sizes == {"base": [2, 6, 6, 6, 6], "coarse": [6], "reference": [1] * 4, "query": [3] * 4}


@pytest.mark.parametrize("seed", range(3))
def test_copy_of_coarse_image_is_never_reference_or_query(seed):
    write_noise_images("d", "p/1", "p/2", count=10)
    for name in ("1/0", "1/1", "1/2", "2/0", "2/1", "2/2"):
        shutil.copy(f"d/p/{name}.png", f"d/p/{name.replace('/', '-')}.png")
    split = load_split("d", deploy=False, split_seed=seed)
    fingerprints = {
        split_name: {split.images.decoded.fingerprints[row] for row in rows}
        for split_name, rows in split.rows.items()
    }
    assert not fingerprints["coarse"] & (fingerprints["reference"] | fingerprints["query"])
    assert list(split.layout.class_sets) == ["novel"]


def test_novel_classes_of_a_test_directory_give_no_coarse_images():
    write_noise_images("d", "train/p/a", "train/q/c", "test/p/b", "test/q/d", count=5)
    assert list(load_split().rows) == ["base", "reference", "query"]


def test_copy_of_a_test_image_is_not_trained_on():
    write_noise_images("d", "train/a", "train/b", "test/a", count=3, side=32)
    Image.open("d/test/a/0.png").resize((48, 48)).save("d/train/a/copy.jpg")
    assert len(get_ids(load_split(deploy=True), "base")) == 6
