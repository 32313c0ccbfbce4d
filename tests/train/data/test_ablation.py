"""The labels and images that each ablation hides, and training under ablations."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

from pas_store import UNKNOWN, PasError, Store
from pas_train import Ablation
from pas_train.data.split import draw_split
from pas_train.methods import METHODS
from pas_train.sampling.training_set import TrainingSet
from synthetic_images import TINY_RECIPE, create_images


@pytest.fixture(scope="module")
def training_set():
    """Five parents in two orders, each with 6 base classes of 6 images and 5 seen classes."""
    images = create_images(parents=5, children=15)
    classes = [(f"order{int(parent[1]) % 2}", parent, name) for parent, name in images.classes]
    deep_images = replace(images, classes=classes, ranks=("order", "genus", "species"))
    split = draw_split(deep_images, 0)
    return TrainingSet.from_layout(split.layout, split.rows)


def build_labels(training_set, ablation):
    return training_set.build_labels(
        ablation.draw_visibility(training_set.layout, 0), ablation.rank, reveals_withheld=False
    )


def test_base_classes_fraction_turns_other_classes_into_coarse_images(training_set):
    labels = build_labels(training_set, Ablation(base_classes=1 / 3))
    assert list(Counter(labels.class_parents[:, 0].tolist()).values()) == [2] * 5
    assert (len(labels.fine_rows), len(labels.coarse_rows)) == (5 * 2 * 6, 5 * (4 + 5) * 6)
    assert (labels.parents != UNKNOWN).all()


def test_unlabelled_parents_lose_base_images_and_coarse_labels(training_set):
    labels, unablated_labels = (
        build_labels(training_set, Ablation(unlabelled_parents=fraction)) for fraction in (1 / 5, 0)
    )
    assert len(unablated_labels.parents[labels.parents == UNKNOWN].unique()) == 1
    assert (len(labels.classes), len(labels.fine_rows)) == (4 * 6, 4 * 6 * 6)
    coarse_row_counts = {
        name: len(METHODS[name].build_samplers(labels, TINY_RECIPE)[1].rows)
        for name in ("pas", "repr-multi")
    }
    assert coarse_row_counts == {"pas": 5 * 5 * 6, "repr-multi": 4 * 5 * 6}


def test_smaller_coarse_labels_fraction_selects_a_subset(training_set):
    tenth, half = (
        build_labels(training_set, Ablation(coarse_labels=fraction)) for fraction in (0.1, 0.5)
    )
    known_masks = [labels.parents[labels.coarse_rows] != UNKNOWN for labels in (tenth, half)]
    assert [int(mask.sum()) for mask in known_masks] == [15, 75]
    assert known_masks[1][known_masks[0]].all()
    assert (tenth.parents[tenth.fine_rows] != UNKNOWN).all()


def test_rank_replaces_parents_with_ancestors(training_set):
    labels, names = (
        build_labels(training_set, Ablation(rank="order")),
        training_set.layout.taxonomy.names,
    )
    for parents in (labels.parents, labels.class_parents[:, 0]):
        assert {names[parent] for parent in parents} == {"order0", "order1"}
    assert torch.equal(
        labels.class_parents[:, 0][labels.fine[labels.fine_rows]], labels.parents[labels.fine_rows]
    )
    ranks = training_set.layout.taxonomy.ranks
    assert Ablation(rank="genus").resolve_rank(ranks) == Ablation()
    with pytest.raises(PasError, match=r"Choose from: order, genus\."):
        Ablation(rank="species").resolve_rank(ranks)


def test_ablations_share_one_store_and_reuse_teachers(fit, trained_names):
    fit()
    fewer_classes = fit(ablation=Ablation(base_classes=1 / 3), seed=1)
    half = fit(ablation=Ablation(coarse_labels=0.5))
    fit(ablation=Ablation(unlabelled_parents=1 / 3))
    multi_student = fit(teacher="repr-multi")
    assert trained_names == [
        *("baseline", "pas", "baseline-base0.33-seed1", "pas-base0.33-seed1", "pas-coarse0.5"),
        *("baseline-unlabelled0.33", "pas-unlabelled0.33", "repr-multi", "pas-from-repr-multi"),
    ]
    store = Store("store.zarr")
    assert len({store[name].model_digest for name in trained_names}) == len(trained_names)
    assert fewer_classes.provenance.settings["ablation"] == {"base_classes": 1 / 3}
    assert multi_student.provenance.settings["teacher"] == "repr-multi"
    is_hidden = fewer_classes.visible_labels("base")[0] == UNKNOWN
    assert is_hidden.mean() == (half.visible_labels("coarse")[1] == UNKNOWN).mean() == 0.5
    np.testing.assert_equal(fewer_classes.guesses("base").filtered != UNKNOWN, is_hidden)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_trains_with_all_ablations_combined(method, fit):
    stored = fit(
        method, ablation=Ablation(0.5, 1 / 3, 0 if METHODS[method].supervision == "coarse" else 1)
    )
    assert stored.visibility("base").image.mean() == pytest.approx(2 / 3)
    expected = {"repr-coarse": 2, "upper-bound": 2 * 2 + 3 * 2}.get(method, 2)
    if method not in ("feat", "metaoptnet"):
        assert len(stored.head_classes()) == len(stored.head()["weight"]) == expected
