"""Importing other tools' embedding files, joining their labels, and detecting copied rows."""

import json
from pathlib import Path

import numpy as np
import pyarrow
import pytest
from pyarrow import csv, parquet

import pas_eval
from pas_store import PasError

IDS = [f"d/{row:02}.jpg" for row in range(24)]
LABELS = [f"c{row % 3}" for row in range(24)]
ROWS = np.random.default_rng(0).normal(size=(24, 12)).astype(np.float32)


def write_table(name, **columns):
    write = csv.write_csv if name.endswith(".csv") else parquet.write_table
    write(pyarrow.table(columns), name)
    return name


def write_npz(**arrays):
    np.savez("e.npz", **arrays)
    return "e.npz"


def get_dimension_columns(prefix):
    return {f"{prefix}{i}": ROWS[:, i] for i in sorted(range(12), key=str)}  # 1, 10, 11, 2


WRITERS = {
    "npz": lambda **columns: write_npz(embedding=ROWS, **columns),
    "trailing axes": lambda **columns: write_npz(features=ROWS[..., None, None], **columns),
    "middle axis": lambda **columns: write_npz(embedding=ROWS[:, None], **columns),
    "gzip": lambda **columns: write_table("e.parquet.gzip", embedding=list(ROWS), **columns),
    "nested": lambda **columns: write_table(
        "e.parquet", embedding=ROWS[..., None].tolist(), **columns
    ),
    "tensors": lambda **columns: write_table(
        "e.parquet", embedding=pyarrow.FixedShapeTensorArray.from_numpy_ndarray(ROWS), **columns
    ),
    "wide parquet": lambda **columns: write_table(
        "e.parquet", **get_dimension_columns(""), **columns
    ),
    "wide csv": lambda **columns: write_table("e.csv", **get_dimension_columns("emb_"), **columns),
    "list csv": lambda **columns: write_table(
        "e.csv", embedding=list(map(str, ROWS.tolist())), **columns
    ),
}


def assert_imported(stored):
    store = stored.store
    assert (stored.name, store.ids("reference").tolist()) == ("e", IDS)
    assert [store.taxonomy.names[label] for label in store.fine("reference")] == LABELS
    np.testing.assert_allclose(stored.raw("reference"), ROWS, rtol=1e-5)


@pytest.mark.parametrize("file_format", WRITERS)
def test_each_format_gives_the_same_rows(file_format):
    file = WRITERS[file_format](filenames=IDS, labels=LABELS)
    assert_imported(pas_eval.import_embeddings(file, split="reference"))


@pytest.mark.parametrize("file_format", ["npz", "tensors", "wide csv"])
@pytest.mark.parametrize("table", ["t.csv", "t.parquet"])
def test_labels_are_joined_by_id(file_format, table):
    windows_ids = [image_id.replace("/", "\\") for image_id in IDS]
    write_table(table, id=range(24), path=windows_ids[::-1], fine=LABELS[::-1])
    file = WRITERS[file_format](path=IDS)
    assert_imported(pas_eval.import_embeddings(file, labels=table, split="reference"))


def test_ids_come_from_file_if_label_table_has_none():
    table = write_table("t.csv", fine=LABELS)
    assert_imported(
        pas_eval.import_embeddings(WRITERS["npz"](id=IDS), labels=table, split="reference")
    )


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (IDS[1:], "e.npz has the id 'd/00.jpg', which t.csv lacks"),
        ([*IDS, "x"], "t.csv has the id 'x', which e.npz lacks"),
        ([*IDS, IDS[3]], "t.csv repeats the id 'd/03.jpg'"),
    ],
)
def test_unmatched_ids_are_rejected(ids, message):
    table = write_table("t.csv", id=ids, fine=["a"] * len(ids))
    with pytest.raises(PasError, match=message):
        pas_eval.import_embeddings(WRITERS["npz"](id=IDS), labels=table)


def test_id_only_table_sets_query_ids():
    np.save("e.npy", ROWS)
    stored = pas_eval.import_embeddings(
        "e.npy", labels=write_table("t.csv", image_path=IDS), split="query"
    )
    assert stored.store.ids("query").tolist() == IDS


def test_negative_class_numbers_are_kept():
    store = pas_eval.import_embeddings(write_npz(embedding=ROWS, fine=np.arange(24) % 4 - 2)).store
    assert sorted(store.taxonomy.names) == ["-1", "-2", "0", "1"]


@pytest.mark.parametrize(
    "options",
    [["--split-seed=1"], ["--reference-fraction=1/4"], ["--split=query", "--split-column=split"]],
)
def test_option_without_effect_on_a_given_split_is_rejected(options, cli):
    file = WRITERS["npz"](fine=LABELS, split=["reference", "query"] * 12)
    assert "has no effect" in cli("import", file, *options, fails=True)


@pytest.mark.parametrize("noise", [0, 0.1])
def test_every_score_counts_queries_that_copy_references(noise, cli, caplog):
    rng = np.random.default_rng(0)
    references, queries = rng.normal(size=(2, 30, 64))
    queries[:7] = references[:7] + noise * rng.normal(size=(7, 64))
    labels, splits = np.arange(30) % 3, np.repeat(["reference", "query"], 30)
    cli("import", write_npz(embedding=[*references, *queries], fine=[*labels] * 2, split=splits))
    assert "7 of the 30 queries are copies of references" in caplog.text
    assert {r["copied_queries"] for r in json.loads(cli("all-way", "--json"))} == {7}
    assert "7/30" in cli("all-way", "--out", "t.tex")
    assert "7 of the 30 novel queries are copies" in Path("t.tex").read_text("utf-8")
    arrays = pas_eval.Arrays(references, labels, queries, labels)
    assert pas_eval.all_way(arrays).get().copied_queries == 7
    pooled = pas_eval.n_way(arrays, ways=3, queries=2, one_pool=True, max_parents=None, runs=5)
    assert pooled.get().copied_queries == 14


def test_wide_csv_accepts_decimal_commas_and_reports_invalid_cell():
    Path("e.csv").write_text("embedding_0;embedding_1\n-1,5;2\n")
    assert pas_eval.import_embeddings("e.csv", split="query").raw("query").tolist() == [[-1.5, 2]]
    Path("e.csv").write_text("embedding_0,embedding_1\n1,2\n3,n/a\n")
    with pytest.raises(PasError, match=r"Row 3 of e\.csv has 'n/a'"):
        pas_eval.import_embeddings("e.csv", "other.zarr", split="query")
