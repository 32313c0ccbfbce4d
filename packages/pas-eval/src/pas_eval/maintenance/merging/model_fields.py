"""Merges the fields of a representation that describe its model and its training."""

from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from pas_eval.data.stored import is_trained_on_store
from pas_store.reader import StoredRepresentation
from pas_store.representation import Provenance, Representation
from pas_store.taxonomy import Taxonomy, map_labels
from pas_store.utils.errors import PasError
from pas_store.versions import get_versions


def merge_model_fields(
    inputs: Sequence[StoredRepresentation], taxonomy: Taxonomy
) -> Representation:
    """Return a representation with no rows. An input that lacks a field takes another's value."""

    def read_head_classes(stored: StoredRepresentation) -> Any:
        labels, label_map = stored.head_classes(), taxonomy.labels(stored.store.taxonomy.paths)
        return None if labels is None else map_labels(labels, label_map)

    _find_common_value(inputs, "rank", _get_rank_depth)
    return Representation(
        {},
        _build_provenance(inputs),
        inputs[0].model_digest,
        rank=next((stored.rank for stored in inputs if stored.rank), None),
        saw_withheld=any(stored.saw_withheld for stored in inputs),
        head=_find_common_value(inputs, "head", lambda stored: stored.head() or None) or {},
        head_classes=_find_common_value(inputs, "head_classes", read_head_classes),
        classifier=_find_common_value(inputs, "classifier", lambda stored: stored.classifier),
        shots=_find_common_value(inputs, "shots", lambda stored: stored.shots),
    )


def _get_rank_depth(stored: StoredRepresentation) -> int | None:
    """Return the depth of `rank`, 0 for a pool with its labels as stored, or `None` if no pool."""
    if stored.rank is not None:
        return stored.store.taxonomy.ranks.index(stored.rank) + 1
    return None if {"base", "coarse"}.isdisjoint(stored.splits) else 0


def _find_common_value[T](
    inputs: Sequence[StoredRepresentation],
    field_name: str,
    read_value: Callable[[StoredRepresentation], T | None],
) -> T | None:
    values = [(stored, value) for stored in inputs if (value := read_value(stored)) is not None]
    for stored, value in values[1:]:
        if not _is_equal(value, values[0][1]):
            raise PasError(
                f"{values[0][0].store.path} and {stored.store.path} cannot be merged, because "
                f"their representations differ in `{field_name}`. Merge only one of them with the "
                "other stores."
            )
    return values[0][1] if values else None


def _is_equal(first: Any, second: Any) -> bool:
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(_is_equal(first[k], second[k]) for k in first)
    return np.array_equal(first, second)


def _build_provenance(inputs: Sequence[StoredRepresentation]) -> Provenance:
    details: dict[str, Any] = {
        "inputs": [
            {
                "store": PurePath(str(stored.store.path)).name,
                "representation": stored.name,
                "digest": stored.digest,
                "method": stored.provenance.method,
                "is_trained": is_trained_on_store(stored.provenance),
            }
            for stored in inputs
        ]
    }
    # Tells pas-train that the model file lists its training images.
    if any(stored.provenance.details.get("records_images") for stored in inputs):
        details["records_images"] = True
    return Provenance("merge", versions=get_versions(), details=details)
