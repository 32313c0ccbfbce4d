import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pas_eval
from pas_eval.curation import label_scores, near_copies
from pas_store import (
    Embeddings,
    Layout,
    Overlap,
    PasError,
    Provenance,
    Representation,
    Store,
    Visibility,
    add_representation,
)
from support import add_test_representation, create_arrays, normalize_rows, select_rows

SIZES = {"base": 20, "coarse": 15, "reference": 5, "query": 5}
COARSE_ERROR = ("coarse/p0c1/3", "p2", "p0", "coarse")
FINE_ERROR = ("base/p1c0/7", "p2c0", "p1c0", "fine")


def find_row(arrays, image_id):
    return arrays["id"].tolist().index(image_id)


def create_mislabelled_arrays():
    arrays = create_arrays(parents=3, width=48, noise=0.7, sizes=SIZES)
    for image_id in (COARSE_ERROR[0], FINE_ERROR[0]):
        row = find_row(arrays, image_id)
        arrays["coarse"][row], arrays["fine"][row] = "p2", "p2" + arrays["fine"][row][2:]
    return arrays


def audit_arrays(arrays, path="s.zarr", **fields):
    return pas_eval.audit_labels(add_test_representation(path, "x", arrays, **fields).store)


def list_top_issues(audit, count):
    return {(i.id, i.label, i.suggested_label, i.kind) for i in audit.issues[:count]}


def read_csv(path):
    return list(csv.reader(Path(path).read_text("utf-8-sig").splitlines()))


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    return audit_arrays(create_mislabelled_arrays(), tmp_path_factory.mktemp("audit") / "s.zarr")


def test_wrong_labels_rank_first_with_their_true_labels(audit):
    assert list_top_issues(audit, 2) == {COARSE_ERROR, FINE_ERROR}
    assert sorted(audit.ids) == sorted(create_mislabelled_arrays()["id"])
    assert (np.diff(audit.scores) <= 0).all()
    assert audit.describe()["probably_wrong"] == {"coarse": 1, "fine": 1}
    assert audit.describe()["audited"] == {"coarse": 90, "fine": 150}
    assert audit.copies == ()


def test_neighbours_are_the_nearest_other_images_with_a_label_of_that_kind(audit):
    arrays = create_mislabelled_arrays()
    rows = normalize_rows(arrays["embedding"])
    for issue in audit.issues:
        order = np.argsort(-rows @ rows[find_row(arrays, issue.id)])[1:]
        order = order[(arrays["split"][order] != "coarse") | (issue.kind == "coarse")][:5]
        expected = list(zip(arrays["id"][order], arrays[issue.kind][order], strict=True))
        assert [(neighbour.id, neighbour.label) for neighbour in issue.neighbours] == expected


def test_result_does_not_depend_on_withheld_labels_id_text_or_threads(audit, monkeypatch):
    arrays = create_mislabelled_arrays()
    sorted_ids = np.sort(arrays["id"])
    arrays["id"] = np.array([f"{index:03}" for index in np.searchsorted(sorted_ids, arrays["id"])])
    store = add_test_representation("s.zarr", "x", arrays).store
    monkeypatch.delattr(Store, "withheld")
    actual = pas_eval.audit_labels(store, threads=3)
    assert sorted_ids[list(map(int, actual.ids))].tolist() == audit.ids.tolist()
    assert actual.scores.tolist() == audit.scores.tolist()


@pytest.mark.parametrize("max_logistic_values", [0, 1 << 24])
def test_rows_outside_the_sample_are_scored(monkeypatch, max_logistic_values):
    monkeypatch.setattr(label_scores, "_MAX_SAMPLE_ROWS", 1)
    monkeypatch.setattr(label_scores, "_MAX_BLOCK_VALUES", 100)
    monkeypatch.setattr(label_scores, "_MAX_LOGISTIC_VALUES", max_logistic_values)
    audit = audit_arrays(create_mislabelled_arrays())
    assert (len(audit), list_top_issues(audit, 2)) == (240, {COARSE_ERROR, FINE_ERROR})


@pytest.mark.parametrize(("split", "expected"), [("base", FINE_ERROR), ("coarse", COARSE_ERROR)])
def test_store_with_one_kind_of_label(split, expected):
    arrays = create_mislabelled_arrays()
    audit = audit_arrays(select_rows(arrays, arrays["split"] == split))
    assert (list_top_issues(audit, 1), set(audit.kinds)) == ({expected}, {expected[3]})


def test_references_only_and_a_class_with_one_image():
    arrays = create_mislabelled_arrays()
    arrays["fine"][find_row(arrays, "reference/p0c1/0")] = "p0c2"
    arrays["fine"][find_row(arrays, "reference/p1c1/0")] = "solo"
    audit = audit_arrays(select_rows(arrays, arrays["split"] == "reference"))
    assert list_top_issues(audit, 1) == {("reference/p0c1/0", "p0c2", "p0c1", "fine")}
    assert (len(audit), audit.unaudited_count) == (44, 1)


def test_store_with_nothing_to_audit_is_rejected():
    arrays = create_mislabelled_arrays()
    with pytest.raises(PasError, match="has no label to audit"):
        audit_arrays(select_rows(arrays, arrays["fine"] == "p0c0"))


def test_identical_embeddings_give_finite_scores():
    arrays = create_mislabelled_arrays()
    arrays["embedding"][:] = 1
    audit = audit_arrays(arrays)
    assert (audit.scores < 0.5).all()
    assert {pair.cosine for pair in audit.copies} == {1}


def test_masked_images_and_labels_are_not_audited():
    arrays = create_mislabelled_arrays()
    base_ids, coarse_ids = (np.sort(arrays["id"][arrays["split"] == s]) for s in ("base", "coarse"))
    visibility = {
        "base": Visibility(base_ids != "base/p0c0/0", base_ids != FINE_ERROR[0], base_ids != ""),
        "coarse": Visibility(coarse_ids != "", coarse_ids != "", coarse_ids != COARSE_ERROR[0]),
    }
    arrays["embedding"][find_row(arrays, "query/p0c1/0")] = arrays["embedding"][0]
    audit = audit_arrays(select_rows(arrays, arrays["split"] != "reference"), visibility=visibility)
    assert set(arrays["id"][arrays["split"] != "reference"]) - set(audit.ids) == {
        "base/p0c0/0",
        COARSE_ERROR[0],
    }
    assert (FINE_ERROR[0], "p2", "p1", "coarse") in list_top_issues(audit, 2)
    assert audit.copies == ()


def test_an_ancestor_of_the_true_label_is_not_an_error():
    paths = [("animal", "cat")] * 30 + [("animal",)] * 3 + [("plant", "oak")] * 30 + [("animal",)]
    rows = np.eye(8)[[0] * 33 + [1] * 31] + np.random.default_rng(0).normal(0, 0.1, (64, 8))
    ids = [f"{index:02}" for index in range(64)]
    layout = Layout.from_rows(ids, ["coarse"] * 64, [()] * 64, paths)[0]
    representation = Representation({"coarse": Embeddings.from_raw(rows, "x")}, Provenance("embed"))
    audit = pas_eval.audit_labels(add_representation("s.zarr", layout, "x", representation).store)
    assert list_top_issues(audit, 1) == {("63", "animal", "oak", "coarse")}
    assert audit.scores[1] < 0.01


def test_frozen_representation_is_the_default_and_a_trained_one_logs_a_notice(caplog):
    add_test_representation("s.zarr", "trained", provenance=Provenance("pas"))
    add_test_representation("s.zarr", "frozen", provenance=Provenance("embed"))
    assert (pas_eval.audit_labels("s.zarr").representation, caplog.text) == ("frozen", "")
    pas_eval.audit_labels("s.zarr", representation="trained")
    assert "'trained' may have memorised" in caplog.text


def test_near_copies_are_listed_across_splits_only(monkeypatch):
    monkeypatch.setattr(near_copies, "_ROWS_PER_BLOCK", 16)
    arrays, rng = create_mislabelled_arrays(), np.random.default_rng(0)
    rows, expected = arrays["embedding"], []
    for image_id, other_id, noise in [
        ("query/p0c1/0", "base/p0c0/1", 0),
        ("coarse/p1c1/0", "base/p2c0/1", 0.05),
        ("query/p2c1/0", "reference/p2c1/0", 0.15),
        ("base/p1c0/0", "base/p1c0/1", 0),
    ]:
        pair = [find_row(arrays, image_id), find_row(arrays, other_id)]
        rows[pair[0]] = rows[pair[1]] + rng.normal(0, noise, 48)
        cosine = pytest.approx(np.dot(*normalize_rows(rows[pair])), abs=1e-5)
        splits = arrays["split"][pair]
        expected.append((image_id, splits[0], other_id, splits[1], cosine))
    assert [tuple(vars(pair).values()) for pair in audit_arrays(arrays).copies] == expected[:3]


def test_stored_overlap_is_listed():
    overlap = Overlap(np.zeros(45, bool), np.array([7] + [-1] * 44, np.int32))
    overlaps = {"reference": overlap, "query": replace(overlap, in_training=np.arange(45) == 1)}
    audit = audit_arrays(create_mislabelled_arrays(), overlap=overlaps)
    assert [(p.id, p.other_id) for p in audit.copies] == [("query/p0c1/0", "reference/p0c1/0")]
    assert audit.trained_ids == ("query/p0c1/1",)


def test_command_writes_every_output_with_inert_text(cli):
    arrays = create_mislabelled_arrays()
    arrays["id"][find_row(arrays, COARSE_ERROR[0])] = "=1+<b>"
    arrays["embedding"][find_row(arrays, "base/p0c0/1")] = arrays["embedding"][
        find_row(arrays, "=1+<b>")
    ]
    add_test_representation("store.zarr", "x", arrays)
    outputs = ["--out", "issues.csv", "--copies", "copies.csv", "--html", "page.html"]
    summary = json.loads(cli("audit", *outputs, "--top", 3, "--json"))
    header, *rows = read_csv("issues.csv")
    assert (header, len(rows)) == (["id", "label", "suggested_label", "score", "kind"], 240)
    assert ["'=1+<b>", "p2", "p0"] in [row[:3] for row in rows[:3]]
    assert [row[3] for row in rows[:3]] == [f"{i['score']:.4f}" for i in summary["issues"]]
    assert read_csv("copies.csv") == [
        ["id", "split", "other_id", "other_split", "cosine"],
        ["'=1+<b>", "coarse", "base/p0c0/1", "base", "1.0"],
    ]
    assert "=1+&lt;b&gt;" in Path("page.html").read_text("utf-8")
    text = cli("audit", "--out", "issues.csv", "--replace")
    assert "1 of 90 coarse labels have a score above 0.5." in text
    assert "Pairs in coarse and base: 1." in text


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--out a.txt", "must end in one of: .csv"),
        ("--html a.csv", "must end in one of: .html"),
        ("--copies old.csv", "Pass another path as --copies"),
        ("--out a.csv --copies ./a.csv", "two different paths"),
        ("--replace", "--replace has no effect"),
        ("--images .", "--images has no effect"),
        ("--html a.html --images absent", "no directory at absent"),
        ("--top -1", "top must be between"),
    ],
)
def test_invalid_option_is_rejected(cli, store, arguments, expected):
    Path("old.csv").touch()
    assert expected in cli("audit", "--features", store.path, *arguments.split(), fails=True)


def test_cifar_precision_reaches_the_target(real_data):
    arrays = dict(np.load(real_data / "cifar100-embeddings" / "resnet18.npz"))
    arrays, rng = select_rows(arrays, arrays["split"] == "coarse"), np.random.default_rng(0)
    parents, labels = np.unique(arrays["coarse"], return_inverse=True)
    rows = rng.permutation(len(labels))[:720]
    arrays["coarse"][rows] = parents[(labels[rows] + rng.integers(1, 20, 720)) % 20]
    assert np.isin(audit_arrays(arrays).ids[:720], arrays["id"][rows].tolist()).mean() >= 0.7
