"""The named recipes."""

from dataclasses import replace

from pas_train.config.recipe import Episodic, Recipe

_SMALL = Recipe(
    backbone="conv5",
    epochs=20,
    fine_batch=128,
    coarse_batch=64,
    decay="cosine",
    head_std=0.1,
    image_size=32,
)
_FAST = replace(
    _SMALL,
    epochs=9,
    optimiser="muon",
    label_smoothing=0.4,
    image_scales=(0.5, 0.75, 1.0),
    mirror_views=True,
    skips_teacher=True,
)

RECIPES = {
    "paper": Recipe(
        backbone="resnet18",
        epochs=300,
        fine_batch=256,
        coarse_batch=128,
        decay="thirds",
        head_std=1.0,
        image_size=84,
        feat=Episodic(200, 100, 1, 5, 15, 2e-3, "fifths", backbone_rate=0.1),
        metaoptnet=Episodic(60, 1000, 8, 10, 6, 0.1, "sixths"),
        episodes_above_32px=4,
    ),
    "small": _SMALL,
    "fast": _FAST,
    "accurate": replace(
        _FAST,
        backbone="resnet7",
        epochs=60,
        label_smoothing=0.3,
        min_crop_area=0.6,
        colour_jitter=0.3,
        view_scales=(1.0, 1.25),
    ),
    "finetune": Recipe(
        backbone="timm/resnet18.a1_in1k",
        epochs=6,
        fine_batch=32,
        coarse_batch=32,
        decay="cosine",
        head_std=0.1,
        image_size=224,
        learning_rate=1e-2,
        weight_decay=0.05,
        optimiser="adamw",
        backbone_rate=0.2,
        relative_rate=True,
        label_smoothing=0.3,
        skips_teacher=True,
    ),
    "adapter": Recipe(
        backbone="dinov2-small",
        epochs=8,
        fine_batch=128,
        coarse_batch=64,
        decay="cosine",
        head_std=0.1,
        image_size=224,
        frozen=True,
    ),
}
