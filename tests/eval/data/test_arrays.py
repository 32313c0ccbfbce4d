"""`Arrays` as an alternative to a store."""

import numpy as np
import pytest

import pas_eval
from pas_eval import Arrays
from pas_eval.classifiers.nn_ext import NNExt
from pas_eval.data import open_evaluation_data
from pas_store import PasError
from support import create_arrays, select_rows


def test_arrays_and_store_give_equal_records(store):
    arrays = create_arrays()
    arrays = select_rows(arrays, np.argsort(arrays["id"]))
    arrays_by_split = {name: select_rows(arrays, arrays["split"] == name) for name in store.splits}
    in_memory = pas_eval.Arrays(
        *(
            arrays_by_split[split][column]
            for split in ("reference", "query")
            for column in ("embedding", "fine")
        ),
        parents=dict(zip(arrays["fine"], arrays["coarse"], strict=True)),
        pools=[
            (arrays_by_split[split]["embedding"], arrays_by_split[split]["coarse"])
            for split in ("base", "coarse")
        ],
        name="good",
    )
    actual, expected = (
        pas_eval.n_way(s, "good", classifier=NNExt(3), runs=99) for s in (in_memory, store)
    )
    assert actual.records() == expected.records()


@pytest.mark.parametrize("classifier", ["nn-ext", "calibrated-parent"])
@pytest.mark.parametrize(
    ("missing", "label_type"), [(np.nan, float), (np.nan, str), (-1, int), ("", str), (None, float)]
)
def test_arrays_accept_all_missing_value_forms(missing, label_type, classifier):
    arrays = create_arrays(noise=2)
    arrays_by_split = {
        name: select_rows(arrays, arrays["split"] == name) for name in set(arrays["split"])
    }
    index_by_name = {
        name: n for n, name in enumerate(np.unique([*arrays["fine"], *arrays["coarse"]]))
    }

    def compute_records(missing, label_type):
        def encode_labels(names):
            return [
                missing if name in ("p0", "p1", "") else label_type(index_by_name[name])
                for name in names
            ]

        base, coarse = arrays_by_split["base"], arrays_by_split["coarse"]
        parents = dict(zip(arrays["fine"], encode_labels(arrays["coarse"]), strict=True))
        in_memory = pas_eval.Arrays(
            *(
                arrays_by_split[split][c]
                for split in ("reference", "query")
                for c in ("embedding", "fine")
            ),
            parents={
                c: int(p) if label_type is float and p and p > 0 else p for c, p in parents.items()
            },
            pools=[
                (base["embedding"], encode_labels(base["coarse"]), encode_labels(base["fine"])),
                (
                    coarse["embedding"],
                    encode_labels(coarse["coarse"]),
                    encode_labels([""] * len(coarse["id"])),
                ),
            ],
        )
        return pas_eval.all_way(in_memory, classifier=classifier, shots=1, runs=20).records()

    assert compute_records(missing, label_type) == compute_records(None, str)


def test_arrays_accept_pool_objects(store):
    data = open_evaluation_data(store, "good")
    (features,) = data.representations
    arrays = pas_eval.Arrays(
        *(x for s in ("reference", "query") for x in (store["good"].raw(s), data.labels[s])),
        parents=dict(enumerate(features.class_parents)),
        pools=list(features.iter_pools(False)),
    )
    actual, expected = (
        pas_eval.all_way(s, name, classifier=NNExt("all"), shots="all").get().mean
        for s, name in ((arrays, None), (store, "good"))
    )
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (Arrays(np.eye(2), "ab", np.eye(2), [0, 1]), "Each reference needs one label"),
        (Arrays(np.eye(2), [0, 1], np.eye(2), [0, np.nan]), "Each query needs one label"),
        (Arrays(np.eye(2), ["a", np.nan], np.eye(2), ["a"] * 2), "Each reference needs one label"),
        (Arrays(np.eye(2), ["a", "b"], np.eye(2), ["a", None]), "Each query needs one label"),
        (Arrays(np.eye(2), [0, 1], np.eye(2), [0, 1], {"0": "p"}), r"such as '0'\) is a label"),
        (Arrays(np.eye(2), [0, 1], np.eye(3), [0, 1, 1]), "differ in width"),
        (Arrays(np.eye(2), [0, 1], np.eye(2), [0, 2]), "Class '2' has 0 references"),
        (Arrays(np.eye(2), [0, 1], [[1, 1], [0, 0]], [0, 1]), "Row 1 of the query split"),
        (Arrays(np.eye(2), [0, 1]), "no queries"),
    ],
)
def test_invalid_arrays_are_rejected(arrays, message):
    with pytest.raises(PasError, match=message):
        pas_eval.all_way(arrays)
