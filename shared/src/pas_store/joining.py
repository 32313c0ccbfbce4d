"""Joins the rows of a new representation to the existing rows of a store."""

from dataclasses import replace

import numpy as np

from pas_store.layout import VALIDATION, Layout, Strings
from pas_store.reader import Store
from pas_store.representation import Guesses, Representation
from pas_store.taxonomy import UNKNOWN, Labels, map_labels
from pas_store.utils.errors import PasError

_NOT_IN_STORE = -2
_CLASS_SET_CONFLICTS = (  # The store's class set, the new layout's, and the message.
    ("novel", "base", "novel, but this model was trained on that class"),
    (VALIDATION, "base", "a validation class, but this model was trained on that class"),
    ("novel", VALIDATION, "novel, not a validation class"),
)


def check_same_rows(store: Store, layout: Layout) -> None:
    """Raise `PasError` unless each split of `layout` has the same ids and labels as in `store`."""
    if difference := find_layout_difference(store, layout):
        raise PasError(
            f"{store.path} holds other data or another split: {difference}. Pass the path of a new "
            "store as --features."
        )


def convert_to_store_labels(
    store: Store, layout: Layout, representation: Representation
) -> Representation:
    """Map the labels of `representation` to the taxonomy of `store`, which may be larger."""
    label_map = store.taxonomy.labels(layout.taxonomy.paths)
    classes = representation.head_classes
    return replace(
        representation,
        head_classes=None if classes is None else map_labels(classes, label_map),
        guesses={
            split: Guesses(
                map_labels(guess.unfiltered, label_map), map_labels(guess.filtered, label_map)
            )
            for split, guess in representation.guesses.items()
        },
    )


def find_layout_difference(store: Store, layout: Layout) -> str | None:
    """Return the reason why `layout` is incompatible with `store`, or `None` if it is not."""
    label_map = store.taxonomy.labels(layout.taxonomy.paths)
    label_map[label_map == UNKNOWN] = _NOT_IN_STORE

    def describe_label_mismatch(
        ids: Strings, stored_labels: Labels, new_labels: Labels
    ) -> str | None:
        if not len(rows := np.flatnonzero(stored_labels != map_labels(new_labels, label_map))):
            return None
        stored_path = "/".join(store.taxonomy.path(stored_labels[rows[0]])) or "unknown"
        new_path = "/".join(layout.taxonomy.path(new_labels[rows[0]])) or "unknown"
        return f"it labels row {ids[rows[0]]!r} as {stored_path!r}, not {new_path!r}"

    for name, split in layout.splits.items():
        if name not in store.splits:
            return f"it has no {name} split"
        ids = store.ids(name)
        if not np.array_equal(ids, split.id):
            if extra_ids := set(split.id) - set(ids):
                return f"its {name} split lacks row {min(extra_ids)!r}"
            return f"its {name} split also has row {min(set(ids) - set(split.id))!r}"
        columns = [(store.fine(name), split.fine), (store.coarse(name), split.coarse)]
        if name == "coarse" and layout.withheld is not None:
            withheld = store.withheld()
            columns.append((split.fine if withheld is None else withheld, layout.withheld))
        for stored_labels, new_labels in columns:
            if difference := describe_label_mismatch(ids, stored_labels, new_labels):
                return difference
    for stored_set, new_set, conflict in _CLASS_SET_CONFLICTS:
        new_labels = map_labels(layout.class_sets.get(new_set, np.empty(0, np.int32)), label_map)
        if len(labels := np.intersect1d(new_labels, store.class_sets.get(stored_set, []))):
            return f"its class {store.taxonomy.names[labels[0]]!r} is {conflict}"
    return None
