"""`suggest`, annotations, enrolling from them, and the curve."""

import csv
import io
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import pas_eval
from pas_eval.data.annotations import read_annotations
from pas_store import PasError, Store
from support import add_test_representation, create_arrays, select_rows

ARRAYS = create_arrays(
    width=32, noise=0.7, sizes={"base": 30, "coarse": 30, "reference": 2, "query": 20}
)
SEEN_CLASSES = set(ARRAYS["fine"][ARRAYS["split"] == "coarse"].tolist())


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return add_test_representation(tmp_path_factory.mktemp("study") / "s.zarr", arrays=ARRAYS).store


def get_class(image_id):
    return image_id.split("/")[1]


def write_annotations(path, rows, header="id,parent,class"):
    Path(path).write_text("\n".join([header, *map(",".join, rows)]), "utf-8")
    return path


def test_one_label_a_class_finds_every_class_without_withheld_labels(study, monkeypatch):
    monkeypatch.setattr(Store, "withheld", None)
    suggestions = pas_eval.suggest_samples(study, len(SEEN_CLASSES))
    assert sorted(get_class(request.id) for request in suggestions) == sorted(SEEN_CLASSES)
    for request in suggestions:
        assert (request.parent, request.likely_classes) == (
            request.id[7:9],
            (f"{request.parent}c0",),
        )
        assert {get_class(neighbour.id) for neighbour in request.neighbours} == {
            get_class(request.id)
        }
        assert request.id not in [neighbour.id for neighbour in request.neighbours]
    assert pas_eval.suggest_samples(study, len(SEEN_CLASSES), threads=1) == suggestions


def test_next_round_looks_for_missing_classes(study):
    rows = [(f"coarse/p{p}c1/{n}", f"p{p}", f"p{p}c1") for p in range(4) for n in range(2)]
    first = pas_eval.suggest_samples(study, 4, annotations=write_annotations("a.csv", rows))
    assert [get_class(request.id) for request in first] == [f"p{p}c2" for p in range(4)]
    assert first.classes_by_parent["p0"] == ["p0c0", "p0c1"]
    unclear = write_annotations("b.csv", [(request.id, request.parent, "") for request in first])
    second = pas_eval.suggest_samples(study, 4, annotations=["a.csv", unclear])
    assert [get_class(request.id) for request in second] == [f"p{p}c2" for p in range(4)]
    assert not {request.id for request in first} & {request.id for request in second}
    assert Counter(bool(annotation.label) for annotation in second.annotations) == {
        True: 8,
        False: 4,
    }


@pytest.mark.parametrize("budget", [1, 3, 239, 5000])
def test_selection_has_distinct_images_even_if_all_are_identical(budget):
    arrays = select_rows(ARRAYS, ARRAYS["split"] == "coarse")
    stored = add_test_representation("s.zarr", arrays=arrays | {"embedding": np.ones((240, 4))})
    ids = [request.id for request in pas_eval.suggest_samples(stored.store, budget)]
    assert len(set(ids)) == len(ids) == min(budget, 240)


@pytest.mark.parametrize("has_base", [False, True])
def test_filled_table_enrolls_a_catalog(cli, has_base):
    keep_mask = np.isin(ARRAYS["split"], ["coarse", "base"][: 1 + has_base])
    add_test_representation("store.zarr", arrays=select_rows(ARRAYS, keep_mask))
    rows = list(csv.DictReader(io.StringIO(cli("suggest", "--label-budget", 8))))
    assert {tuple(row) for row in rows} == {("id", "parent", "class")}
    write_annotations("a.csv", [(row["id"], row["parent"], get_class(row["id"])) for row in rows])
    cli("enroll", "--annotations", "a.csv")
    catalog, is_scored = pas_eval.Catalog("catalog.pas"), np.isin(ARRAYS["fine"], [*SEEN_CLASSES])
    is_scored &= ARRAYS["split"] == "query"
    predictions = catalog.predict_embeddings(ARRAYS["embedding"][is_scored])
    assert (np.array(catalog.names)[predictions.classes[:, 0]] == ARRAYS["fine"][is_scored]).all()
    assert (len(catalog.names), catalog.describe()["coarse_images"]) == (8 + 4 * has_base, 232)


def test_annotation_may_be_a_base_class_a_new_one_or_blank(study):
    labels = {"p0c1/0": " P0C0 ", "p0c1/1": "'=new", "p0c1/2": "", "p0c1/3": "#N/A"}
    rows = [(f"coarse/{name}", label) for name, label in labels.items()]
    catalog = pas_eval.enroll_classes(
        study, annotations=write_annotations("a.csv", rows, "ID,Class")
    )
    classes = [tuple(entry.values()) for entry in catalog.describe()["classes"]]
    assert classes[:2] == [("=new", "p0", "novel", 1), ("p0c0", "p0", "base", 31)]
    assert len(classes) == 5


def test_ids_survive_a_spreadsheet_and_a_parent_can_be_corrected():
    arrays = select_rows(ARRAYS, ARRAYS["split"] == "coarse")
    ids = np.array([f"{row:03}" for row in range(240)])
    store = add_test_representation("s.zarr", arrays=arrays | {"id": ids}).store
    Path("a.csv").write_text("id;parent;class\r\n7;p0;é\r\n0;P1;b\r\n010;new;c\r\n", "utf-8-sig")
    assert read_annotations(store, "a.csv") == {0: ("p1", "b"), 7: ("p0", "é"), 10: ("new", "c")}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("query/p0c1/0", "p0", "a")], "Row 2 of a.csv has the id 'query/p0c1/0'"),
        ([("coarse/p0c1/0", "p0", "a"), ("coarse/p0c1/0", "p0", "b")], "Keep one"),
        ([("coarse/p0c1/0", "p0", "Rose"), ("coarse/p0c1/1", "p0", "rose")], "Spell them alike"),
        ([("coarse/p0c1/0", "p0", "")], "no row with a class"),
    ],
)
def test_invalid_annotations_are_rejected(study, rows, message):
    with pytest.raises(PasError, match=message):
        pas_eval.enroll_classes(study, annotations=write_annotations("a.csv", rows))


def test_output_cannot_overwrite_the_annotations(study, cli):
    write_annotations("a.csv", [("coarse/p0c1/0", "p0", "a")])
    options = ["--features", study.path, "--annotations", "a.csv", "--out", "a.csv", "--replace"]
    assert "is an input" in cli("suggest", *options, fails=True)


@pytest.mark.parametrize("splits", [("base", "coarse", "query"), ("coarse",)])
def test_curve_scores_unlabelled_classes_as_zero(cli, splits):
    add_test_representation(
        "store.zarr", arrays=select_rows(ARRAYS, np.isin(ARRAYS["split"], splits))
    )
    records = json.loads(cli("curve", "--budgets", "4,8", "--runs", 4, "--json", "--out", "c.svg"))
    assert [record["mean"] for record in records if record["selection"] == "chosen"] == [50, 100]
    for record in records:
        assert record["mean"] == pytest.approx(100 * record["classes_found"] / 8, abs=4)
    assert records[-1]["mean"] < 90
    assert "chosen, semi-supervised" in Path("c.svg").read_text()


def test_curve_rejects_queries_whose_labels_the_model_was_trained_on():
    arrays = select_rows(ARRAYS, ARRAYS["split"] == "coarse")
    store = add_test_representation("s.zarr", arrays=arrays, saw_withheld=True).store
    with pytest.raises(PasError, match="x was trained on the withheld labels"):
        pas_eval.simulate_labelling(store, representation="x")


def test_40_chosen_labels_beat_800_random_ones_on_real_embeddings(real_data):
    stored = pas_eval.import_embeddings(real_data / "cifar100-embeddings/resnet18.npz", "s.zarr")
    points = pas_eval.simulate_labelling(stored.store, [40, 800], runs=2)
    assert points[0].mean > points[-1].mean + 3 > 58
