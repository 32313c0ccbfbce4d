import csv
from pathlib import Path

import pytest

import pas_eval
from pas_store import PasError


def test_validation_score_is_logged_and_changes_no_weight(fit):
    options = {"epochs": 3, "validation_fraction": 0.5}
    stored = fit("baseline", validate_every=2, **options)
    assert stored.model_digest == fit("baseline", features="b.zarr", **options).model_digest
    (epoch, accuracy), (last_epoch, last_accuracy) = stored.provenance.details[
        "validation_by_epoch"
    ]
    with Path("store.zarr.models", stored.provenance.details["run"], "log.csv").open() as file:
        actual = [row["validation_accuracy"] for row in csv.DictReader(file)]
    assert (epoch, last_epoch, actual) == (2, 3, ["", str(accuracy), str(last_accuracy)])
    (expected,) = pas_eval.all_way(stored.store, classes="validation", shots="all")
    assert last_accuracy == pytest.approx(expected.mean)  # No class has over 5 references.


def test_data_without_validation_classes_is_rejected_before_training(fit, trained_names):
    with pytest.raises(PasError, match="needs at least 2 validation classes, and the data has 0"):
        fit(validate_every=1)
    assert not trained_names
