from dataclasses import replace

import pytest

from pas_store import PasError
from pas_store.images.framing import Framing
from pas_train import RECIPES
from pas_train.models.encoder import Encoder
from synthetic_images import TINY_RECIPE


@pytest.mark.parametrize(
    "change",
    [
        {"learning_rate": -0.1},
        {"learning_rate": float("nan")},
        {"learning_rate": "0.1"},
        {"momentum": 1},
        {"weight_decay": -1},
        {"backbone_rate": float("inf")},
        {"head_scale": 0},
        {"anchor": -3},
        {"epochs": 2.5},
        {"coarse_passes": -1},
        {"frozen": "no"},
    ],
    ids=str,
)
def test_invalid_recipe_value_is_rejected_by_name(change):
    with pytest.raises(PasError, match=f"^{next(iter(change))} must be"):
        replace(TINY_RECIPE, **change)


def test_episodic_schedules_and_widths_match_paper():
    paper = RECIPES["paper"]
    rates = [
        paper.apply_schedule(paper.metaoptnet).compute_learning_rate(epoch, 1)
        for epoch in (0, 19, 20, 39, 40, 50)
    ]
    assert rates == pytest.approx([0.1, 0.1, 0.006, 0.006, 0.0012, 0.00024])
    rates = [
        paper.apply_schedule(paper.feat).compute_learning_rate(step, 100)
        for step in (0, 3999, 4000, 19_999)
    ]
    assert rates == pytest.approx([2e-3, 2e-3, 1e-3, 2e-3 / 16])
    widths = [Encoder("resnet18", Framing(s, s), output="maps").width for s in (32, 84)]
    assert widths == [8192, 61_952]


def test_paper_metaoptnet_halves_episodes_for_large_images():
    batches = [
        RECIPES["paper"].adjust_for_image_size(side).metaoptnet.episodes for side in (32, 84)
    ]
    assert (batches, RECIPES["small"].adjust_for_image_size(84)) == ([8, 4], RECIPES["small"])


def test_learning_rate_schedule_matches_paper():
    rates = [
        RECIPES["paper"].compute_learning_rate(step, 10)
        for step in (0, 9, 999, 1000, 1999, 2000, 2999)
    ]
    assert rates == pytest.approx([0.01, 0.1, 0.1, 0.01, 0.01, 0.001, 0.001])
    assert [
        RECIPES["small"].compute_learning_rate(step, 10) for step in (10, 105)
    ] == pytest.approx([0.1, 0.05])
