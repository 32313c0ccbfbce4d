"""Keeps the validation classes and the reported classes apart."""

from collections.abc import Collection, Mapping
from typing import Any

from pas_store.layout import VALIDATION
from pas_store.utils.errors import PasError


def select_class_sets[T: Collection[Any]](sets: Mapping[str, T], validation: bool) -> dict[str, T]:
    """Return only the validation set of `sets`, or all the others."""
    selected = {name: c for name, c in sets.items() if (name == VALIDATION) == validation}
    if validation and not selected:
        raise PasError(
            "--classes is 'validation', but the data has no validation classes. Set some aside "
            "with `pas-train fit --validation-fraction`."
        )
    validation_classes = set(sets.get(VALIDATION, ()))
    for name, members in sets.items():
        if name != VALIDATION and not validation_classes.isdisjoint(members):
            raise PasError(
                f"Class sets 'validation' and {name!r} share a class. Remove it from one of them."
            )
    return selected
