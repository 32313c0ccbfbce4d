"""The settings that identify a stored model. `fit` reuses a model only if they are equal.

Format 1's keys are spelled out here, so that no rename changes them. Any later field is stored only
if it differs from its default, so a default must never change.
"""

from dataclasses import MISSING, fields
from typing import Any

from pas_train.config.recipe import Recipe
from pas_train.data.transforms import Augmentation, ResizedCrop, Shift, Unchanged

_RECIPE_KEYS = (
    *("backbone", "epochs", "fine_batch", "coarse_batch", "decay", "head_std", "image_size"),
    *("learning_rate", "momentum", "weight_decay", "head_scale", "optimiser", "backbone_rate"),
    *("frozen", "anchor", "coarse_passes"),
)
_EPISODIC_KEYS = (
    *("epochs", "steps", "episodes", "shots", "queries", "learning_rate", "decay"),
    *("backbone_rate", "ways"),
)
# These take effect through other fields, which a training stage has already resolved.
_INDIRECT_RECIPE_KEYS = (
    "feat",
    "metaoptnet",
    "episodes_above_32px",
    "student_batch",
    "skips_teacher",
)
_AUGMENTATIONS = {
    Shift: ("Shift", ("size", "flip")),
    ResizedCrop: ("ResizedCrop", ("size", "flip", "smallest")),
    Unchanged: ("Unchanged", ()),
}


def encode_recipe(recipe: Recipe) -> dict[str, Any]:
    """The recipe of one training stage."""
    settings = encode_fields(
        recipe, _RECIPE_KEYS, (*_INDIRECT_RECIPE_KEYS, "episodic", "spare_rows")
    )
    if recipe.spare_rows:
        settings["spare_rows"] = list(recipe.spare_rows)
    if recipe.episodic:
        settings["episodic"] = encode_fields(recipe.episodic, _EPISODIC_KEYS)
    return settings


def encode_augmentation(augmentation: Augmentation) -> dict[str, Any]:
    """Its kind and its parameters."""
    kind, keys = _AUGMENTATIONS[type(augmentation)]
    return {"kind": kind, **encode_fields(augmentation, keys)}


def encode_fields(
    value: Any, pinned_keys: tuple[str, ...] = (), excluded_keys: tuple[str, ...] = ()
) -> dict[str, Any]:
    """The `pinned_keys` of a dataclass, and each other field that differs from its default."""
    changed_keys = [
        field.name
        for field in fields(value)
        if field.default is MISSING or getattr(value, field.name) != field.default
    ]
    keys = (key for key in (*pinned_keys, *changed_keys) if key not in excluded_keys)
    values = {key: getattr(value, key) for key in keys}
    # A stored tuple is read back as a list, and must still compare equal.
    return {key: list(x) if isinstance(x, tuple) else x for key, x in values.items()}
