"""The class set "validation": its members, its checks, and joining a store that has it."""

from dataclasses import replace

import numpy as np
import pytest

from pas_store import Layout, PasError, Store, add_representation
from pas_store.layout import separate_base_classes
from support import build_layout_and_representation, create_arrays

UNSEEN_CLASSES = [("p0", "p0c3"), ("p1", "p1c3")]


def build_layout(validation_classes):
    arrays = create_arrays(parents=3)
    paths = list(zip(arrays["coarse"].tolist(), arrays["fine"].tolist(), strict=True))
    return Layout.from_paths(
        arrays["id"].tolist(),
        arrays["split"].tolist(),
        paths,
        validation_classes=validation_classes,
    )[0]


def add_layout(name, layout):
    representation = build_layout_and_representation(create_arrays(parents=3))[1]
    return add_representation("s.zarr", layout, name, representation)


def test_validation_classes_are_in_no_novel_set():
    add_layout("x", build_layout(UNSEEN_CLASSES[::-1] * 2))
    store = Store("s.zarr")
    seen = ["p0c1", "p0c2", "p1c1", "p1c2", "p2c1", "p2c2"]
    assert {
        name: [store.taxonomy.names[label] for label in labels]
        for name, labels in store.class_sets.items()
    } == {
        "novel": [*seen, "p2c3"],
        "novel-seen": seen,
        "novel-unseen": ["p2c3"],
        "validation": ["p0c3", "p1c3"],
    }


def test_layout_without_validation_classes_has_no_such_set():
    assert list(build_layout([]).class_sets) == ["novel", "novel-seen", "novel-unseen"]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        (("p0", "p0c0"), "'p0c0' has base rows"),
        (("p0", "p0c1"), "'p0c1' has coarse rows"),
        (("p0c3",), "not the class of any reference or query row"),
        (("p0",), "not the class of any reference or query row"),
    ],
)
def test_invalid_validation_class_is_rejected(path, message):
    with pytest.raises(PasError, match=message):
        build_layout([path])


def test_novel_class_of_a_store_cannot_become_a_validation_class():
    add_layout("x", build_layout([]))
    with pytest.raises(PasError, match="'p0c3' is novel, not a validation class"):
        add_layout("y", build_layout(UNSEEN_CLASSES))


def test_store_keeps_its_validation_classes_and_rejects_a_model_trained_on_them():
    add_layout("x", layout := build_layout(UNSEEN_CLASSES))
    store = add_layout("y", replace(layout, class_sets={})).store
    assert np.array_equal(store.class_sets["validation"], layout.class_sets["validation"])
    with pytest.raises(PasError, match="'p0c3' is a validation class, but this model was trained"):
        add_layout("z", separate_base_classes(layout, layout.class_sets["validation"]))
