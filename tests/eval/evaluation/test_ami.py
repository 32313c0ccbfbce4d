"""`ami`."""

import json

import numpy as np
import pytest
from sklearn.metrics import adjusted_mutual_info_score

from pas_eval import ami_of
from pas_store import Guesses, PasError
from support import add_test_representation


def test_ami_compares_pseudo_labels_with_withheld_labels(store, cli):
    true_labels = store.withheld()
    add_test_representation("store.zarr", "no-teacher")
    add_test_representation(
        "store.zarr",
        "pas",
        guesses={"coarse": Guesses(np.zeros_like(true_labels), true_labels - 1)},
    )
    parents_alone = adjusted_mutual_info_score(true_labels, store.coarse("coarse"))
    assert json.loads(cli("ami", "--json")) == [
        {"representation": "pas", "before_filtering": 0, "after_filtering": 1}
        | {"parents_alone": pytest.approx(parents_alone), "class_count": 8, "image_count": 48}
    ]
    assert "had no teacher" in cli("ami", "--representation", "no-teacher", fails=True)


@pytest.mark.parametrize(
    ("row_count", "class_count", "concentration"),
    [(5, 3, 1), (60, 40, 1), (3000, 40, 0.2), (20_000, 3, 0.5)],
)
def test_ami_of_matches_scikit_learn(row_count, class_count, concentration):
    rng = np.random.default_rng(0)
    true_labels, random_labels = (
        rng.choice(class_count, row_count, p=rng.dirichlet(np.full(class_count, concentration)))
        for _ in range(2)
    )
    guesses = np.where(rng.random(row_count) < 0.5, true_labels, random_labels) - 1
    expected = adjusted_mutual_info_score(true_labels, guesses)
    assert ami_of(true_labels.astype(str), guesses) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("true_labels", "guesses", "expected"),
    [([], [], 1), ([1, 1], [2, 2], 1), ([0, 1, 2], [2, 0, 1], 1), ([0, 0, 0], [0, 1, 1], 0)],
)
def test_ami_of_degenerate_partitions(true_labels, guesses, expected):
    assert ami_of(true_labels, guesses) == expected


@pytest.mark.parametrize(
    ("true_labels", "guesses", "message"),
    [([0, 1], [0], "equal length"), ([[0]], [[0]], "1-D"), ([0, 1], [0, np.nan], "NaN")],
)
def test_ami_of_rejects_invalid_labels(true_labels, guesses, message):
    with pytest.raises(PasError, match=message):
        ami_of(true_labels, guesses)
