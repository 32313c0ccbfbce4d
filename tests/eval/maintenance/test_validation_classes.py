"""Validation classes in the commands that maintain a store, and in those that predict."""

import numpy as np
import pytest

import pas_eval
from pas_store import PasError, Store
from support import create_arrays, select_rows

VALIDATION_NAMES = ["p0c3", "p1c3"]


def import_arrays(path="s.zarr", names=VALIDATION_NAMES, arrays=None):
    """Import `arrays`, with the classes `names` as validation classes."""
    arrays = arrays or create_arrays()
    splits = np.where(np.isin(arrays["fine"], names), "validation-", "") + arrays["split"]
    np.savez("x.npz", **arrays | {"split": splits})
    return pas_eval.import_embeddings("x.npz", path, model_digest="m").store


def get_names(store, class_set):
    return [store.taxonomy.names[label] for label in store.class_sets[class_set]]


def test_import_reads_validation_split_values():
    store = import_arrays()
    assert get_names(store, "validation") == VALIDATION_NAMES
    assert pas_eval.info(store)["class_sets"] == {
        "novel": 10,
        "novel-seen": 8,
        "novel-unseen": 2,
        "validation": 2,
    }
    assert [finding.damage for finding in pas_eval.verify(store)] == [None, None]


def test_import_draws_validation_classes(cli):
    arrays = create_arrays()
    np.savez("given.npz", **arrays)
    assert "has no effect" in cli("import", "given.npz", "--validation-fraction", 0.25, fails=True)
    np.savez("x.npz", embedding=arrays["embedding"], fine=arrays["fine"])
    cli("import", "x.npz", "--validation-fraction", "1/4")
    assert pas_eval.info()["class_sets"] == {"novel": 12, "validation": 4}
    plain_store = pas_eval.import_embeddings("x.npz", "plain.zarr").store
    assert np.array_equal(plain_store.ids("query"), Store("store.zarr").ids("query"))


@pytest.mark.parametrize(
    ("fine", "message"),
    [(["a", "a"], "'1' is in the reference split, but 'a' is a"), (["", "a"], "no fine label")],
)
def test_import_rejects_inconsistent_validation_rows(fine, message):
    np.savez("x.npz", embedding=np.eye(2), fine=fine, split=["validation-query", "reference"])
    with pytest.raises(PasError, match=message):
        pas_eval.import_embeddings("x.npz")


def test_merge_keeps_validation_classes_even_if_another_store_has_them_as_novel(caplog):
    stores = [import_arrays(), import_arrays("other.zarr", ["p0c3", "p2c3"])]
    merged = pas_eval.merge_stores(stores, "merged.zarr").store
    assert get_names(merged, "validation") == ["p0c3", "p1c3", "p2c3"]
    assert get_names(merged, "novel-unseen") == ["p3c3"]
    assert "no reported score includes them: 'p1c3', 'p2c3'" in caplog.text


def test_merge_rejects_coarse_rows_of_a_validation_class():
    arrays = create_arrays()
    without_coarse = select_rows(arrays, arrays["split"] != "coarse")
    stores = [import_arrays(names=["p0c1"], arrays=without_coarse), import_arrays("other.zarr", [])]
    with pytest.raises(PasError, match="have coarse rows in another: 'p0c1'"):
        pas_eval.merge_stores(stores, "merged.zarr")


def test_predict_and_enroll_name_validation_classes_with_a_notice(caplog):
    store = import_arrays()
    assert set(VALIDATION_NAMES) < set(pas_eval.predict(store).names)
    assert set(VALIDATION_NAMES) < set(pas_eval.enroll_classes(store).names)
    assert caplog.text.count("including its 2 validation classes") == 2


def test_label_curve_scores_no_validation_class():
    points = pas_eval.simulate_labelling(import_arrays(), 8, runs=1)
    assert {point.classes for point in points} == {8}
