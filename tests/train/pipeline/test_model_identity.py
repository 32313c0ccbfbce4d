"""What identifies a stored model never changes. The digests were recorded at format version 1."""

import json
from dataclasses import dataclass, replace

import pytest

from pas_store.images.framing import Framing
from pas_store.sealed import compute_digest
from pas_train import RECIPES, Ablation, Episodic, Recipe, Source
from pas_train.data.split import draw_split
from pas_train.data.transforms import ResizedCrop, Shift, Unchanged
from pas_train.models.encoder import Encoder
from pas_train.pipeline.model_identity import encode_augmentation, encode_recipe
from pas_train.pipeline.plan import Plan
from pas_train.pipeline.resolve import FitOptions, resolve_config
from synthetic_images import create_images

JOB_DIGESTS = {
    "paper": {
        "baseline": "3d09d378",
        "repr-coarse": "0ef1dd58",
        "self-training": "e7294a9e",
        "repr-multi": "d0ca58ce",
        "pas": "87f53834",
        "upper-bound": "4514f4ca",
        "pas-plus": "74b046a9",
        "metaoptnet": "c1236066",
        "feat": "a106aedd",
    },
    "small": {
        "baseline": "c0e9c140",
        "repr-coarse": "a96d856e",
        "self-training": "ff97bf1e",
        "repr-multi": "5925ad8a",
        "pas": "0626d298",
        "upper-bound": "8d7c1a84",
        "pas-plus": "a8b2eb31",
        "metaoptnet": "02104068",
        "feat": "eeb091c6",
    },
    "finetune": {
        "baseline": "c0a126e1",
        "repr-coarse": "21b8c8bd",
        "self-training": "1f98c248",
        "repr-multi": "03abebd5",
        "pas": "d054c749",
        "upper-bound": "183ddca1",
        "pas-plus": "68ca6e83",
    },
    "adapter": {
        "baseline": "4c946c17",
        "repr-coarse": "e03b46be",
        "self-training": "199cfe13",
        "repr-multi": "134d1dfc",
        "pas": "1c345e71",
        "upper-bound": "2caead05",
        "pas-plus": "25c0779b",
    },
}

FORMAT_1_VALUES = {
    "small": {"metaoptnet": Episodic(24, 100, 2, 10, 6, 0.1, "sixths")},
    "finetune": {"epochs": 10, "coarse_batch": 16, "backbone_rate": 3e-3}
    | {"relative_rate": False, "label_smoothing": 0, "skips_teacher": False},
}
"""The values with which the changelog says that those models are reused."""


@pytest.mark.parametrize(
    ("recipe", "method"), [(r, m) for r, digests in JOB_DIGESTS.items() for m in digests]
)
def test_job_names_and_settings_are_pinned(recipe, method):
    options = FitOptions(method, replace(RECIPES[recipe], **FORMAT_1_VALUES.get(recipe, {})))
    config = resolve_config(options, Source("."))
    (plan := Plan(replace(config, shots=[1]))).add_methods(config.methods)
    actual = compute_digest([[job.name, job.settings] for job in plan.jobs])
    assert actual[:8] == JOB_DIGESTS[recipe][method]


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
def test_settings_are_equal_after_storage(recipe):
    assert json.loads(json.dumps(encode_recipe(recipe))) == encode_recipe(recipe)


def test_augmentation_settings_are_pinned():
    assert list(map(encode_augmentation, [Shift(32), ResizedCrop(84), Unchanged()])) == [
        {"kind": "Shift", "size": 32, "flip": False},
        {"kind": "ResizedCrop", "size": 84, "flip": True, "smallest": 0.08},
        {"kind": "Unchanged"},
    ]


def test_new_field_is_stored_only_if_it_differs_from_its_default():
    @dataclass(frozen=True)
    class LaterRecipe(Recipe):
        smoothing: float = 0

    @dataclass(frozen=True)
    class LaterFraming(Framing):
        padding: int = 0

    expected, values = encode_recipe(RECIPES["small"]), vars(RECIPES["small"])
    assert encode_recipe(LaterRecipe(**values)) == expected
    assert encode_recipe(LaterRecipe(**values, smoothing=0.1)) == expected | {"smoothing": 0.1}
    assert LaterFraming(8, 8).encode() == Framing(8, 8).encode()
    assert LaterFraming(8, 8, padding=1).encode()["padding"] == 1


@pytest.mark.parametrize(
    ("backbone", "expected"), [("conv5", "b7875a6d"), ("resnet18", "f9ca6565")]
)
def test_architecture_and_state_dict_keys_are_pinned(backbone, expected):
    encoder = Encoder(backbone, Framing(8, 8))
    assert compute_digest([encoder.architecture, list(encoder.state_dict())])[:8] == expected


def test_ablation_draws_are_pinned():
    masks = Ablation(0.5, 1 / 3, 0.5).draw_visibility(draw_split(create_images(), 0).layout, 0)
    actual = compute_digest(
        [mask.tolist() for split in masks.values() for mask in vars(split).values()]
    )
    assert actual[:8] == "2dd5a693"
