"""`import_embeddings` and its input validation."""

from pathlib import Path

import numpy as np
import pyarrow
import pytest
from pyarrow import parquet

import pas_eval
from pas_store import PasError, Store
from support import create_arrays, select_rows


def import_arrays(arrays, store="s.zarr"):
    np.savez("e.npz", **arrays)
    return pas_eval.import_embeddings("e.npz", store)


def modify_columns(**columns):
    """Return `create_arrays()` with each of `columns` computed, or dropped if `None`."""
    arrays = create_arrays()
    for name, modify_column in columns.items():
        arrays[name] = modify_column and modify_column(arrays)
    return {name: column for name, column in arrays.items() if column is not None}


def set_split_values(arrays, split, column, value):
    return np.where(arrays["split"] == split, value, arrays[column])


def set_row_9(column, value):
    def modify_column(arrays):
        arrays[column][9] = value
        return arrays[column]

    return {column: modify_column}


EQUIVALENT_INPUTS = {
    "shuffled": lambda: select_rows(create_arrays(), np.random.default_rng(0).permutation(252)),
    "bytes": lambda: modify_columns(fine=lambda a: np.char.encode(a["fine"])),
    "capitals": lambda: modify_columns(split=lambda a: np.char.title(a["split"])),
    "queries without parents": lambda: modify_columns(
        coarse=lambda a: set_split_values(a, "query", "coarse", "")
    ),
    "another array": lambda: create_arrays() | {"extra": np.array([None])},
}


@pytest.mark.parametrize("form", EQUIVALENT_INPUTS)
def test_equivalent_inputs_give_equal_digests(form):
    assert (
        import_arrays(EQUIVALENT_INPUTS[form](), "a.zarr").digest
        == import_arrays(create_arrays(), "b.zarr").digest
    )


def test_all_shot_scores_do_not_depend_on_class_names():
    def compute_means(arrays, store):
        return [r.mean for r in pas_eval.all_way(import_arrays(arrays, store).store, shots="all")]

    expected = compute_means(create_arrays(), "plain.zarr")
    numbers = modify_columns(fine=lambda a: np.unique(a["fine"], return_inverse=True)[1])
    special_names = {
        "0": "1e5",
        "1": "007",
        "2": "a/b é",
        "3": "[red]=1",
    }  # The same under every parent.
    repeated = modify_columns(
        fine=lambda a: np.array([special_names[name[-1]] for name in a["fine"]])
    )
    assert compute_means(numbers, "a.zarr") == pytest.approx(expected)
    assert compute_means(repeated, "b.zarr") == pytest.approx(expected)


def test_unlabelled_coarse_split_gives_no_unseen_class_set():
    store = import_arrays(
        modify_columns(fine=lambda a: set_split_values(a, "coarse", "fine", ""))
    ).store
    assert (list(store.class_sets), store.withheld()) == (["novel"], None)


def test_missing_parents_disable_parent_limit():
    store = import_arrays(modify_columns(coarse=None)).store
    assert pas_eval.n_way(store, runs=5).protocol.max_parents is None


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (set_row_9("embedding", np.nan), "Row 9 (id 'coarse/p0c1/3') of e.npz holds NaN"),
        (set_row_9("embedding", 0), "Row 9 (id 'coarse/p0c1/3') of e.npz is all zeros"),
        (set_row_9("split", "train"), "Row 9 (id 'coarse/p0c1/3') is in split 'train'"),
        (set_row_9("id", "base/p0c0/0"), "2 rows have the id 'base/p0c0/0'"),
        (set_row_9("split", "base"), "Class 'p0c1' has base rows, so it is not novel"),
        (
            {"fine": lambda a: set_split_values(a, "base", "fine", "")},
            "'base/p0c0/0' is in the base split",
        ),
        ({"fine": None}, "no column 'fine', only: embedding, id, coarse, split"),
        ({"fine": lambda a: a["fine"][1:]}, "'fine' in e.npz must be text or numbers"),
        ({"fine": lambda a: a["fine"].astype(object)}, "dtype=str"),
        ({"embedding": lambda a: a["embedding"][:, 0]}, "shape (rows, width)"),
    ],
)
def test_invalid_file_gives_one_error_and_no_store(columns, message, cli):
    np.savez("e.npz", **modify_columns(**columns))
    assert message in cli("import", "e.npz", fails=True)
    assert not Path("store.zarr").exists()


@pytest.mark.parametrize("corrupt", [lambda data: data[: len(data) // 2], lambda data: b"<html>"])
def test_corrupt_npz_is_reported(corrupt, cli):
    np.savez("e.npz", **create_arrays())
    Path("e.npz").write_bytes(corrupt(Path("e.npz").read_bytes()))
    assert "e.npz is not a valid .npz file" in cli("import", "e.npz", fails=True)


def test_import_overwrites_only_with_replace(cli):
    np.savez("e.npz", **create_arrays())
    command = ["import", "e.npz", "--features", "s.zarr", "--name", "n"]
    cli(*command)
    assert "--replace" in cli(*command, "--model-digest", "v2", fails=True)
    assert Store("s.zarr")["n"].model_digest is None
    cli(*command, "--model-digest", "v2", "--replace")
    assert Store("s.zarr")["n"].model_digest == "v2"


def write_parquet(arrays, **extra_columns):
    columns = {name: list(column) for name, column in arrays.items()}
    parquet.write_table(pyarrow.table(columns | extra_columns), "e.parquet")


def test_npy_with_a_table_and_parquet_give_the_same_store_as_npz(cli):
    arrays, expected = create_arrays(), import_arrays(create_arrays()).store
    write_parquet(arrays)
    np.save("e.npy", arrays.pop("embedding"))
    lines = [";".join(row) + "\r\n" for row in zip(*arrays.values(), strict=True)]
    Path("header.csv").write_text("Labels\n\nID;Class;Parent;Split\n" + "".join(lines), "utf-8-sig")
    Path("bare.csv").write_text("".join(lines))
    positions = [f"--{name}-column={n}" for n, name in enumerate(arrays, 1)]
    for n, options in enumerate(
        [
            ["e.parquet"],
            ["e.npy", "--labels", "header.csv"],
            ["e.npy", "--labels=bare.csv", *positions],
        ]
    ):
        cli("import", *options, "--features", f"{n}.zarr")
        assert Store(f"{n}.zarr").digest == expected.digest
        np.testing.assert_equal(Store(f"{n}.zarr")["e"].raw("query"), expected["e"].raw("query"))
    assert "has 253 rows, and e.npy has 252" in cli(
        "import", "e.npy", "--labels", "header.csv", "--fine-column", "1", fails=True
    )
    assert "--labels" in cli("import", "e.npy", fails=True)


@pytest.mark.parametrize("label_type", [int, str])
def test_easyfsl_parquet_gets_seeded_split(label_type):
    rows = np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32)
    rows[1] = rows[0]
    write_parquet({"embedding": rows}, class_name=[label_type(row // 10) for row in range(30)])

    def import_reference_ids(store, **options):
        imported_store = pas_eval.import_embeddings("e.parquet", store, **options).store
        assert list(imported_store.class_sets) == ["novel"]
        # Copies are in the same split.
        assert len({"00", "01"} & set(imported_store.ids("reference"))) != 1
        return imported_store.ids("reference").tolist()

    first = import_reference_ids("a.zarr")
    assert len(first) == 15
    assert first == import_reference_ids("b.zarr") != import_reference_ids("c.zarr", split_seed=1)
    assert len(import_reference_ids("d.zarr", reference_fraction=0.3)) == 9
    assert len(pas_eval.n_way("a.zarr", ways=3, runs=4)) == 2


@pytest.mark.parametrize(
    ("embedding", "message"),
    [
        ([[1.0, 2.0], [1.0]], "Row 2 of e.parquet has 1 numbers"),
        ([[1.0], None], "Row 2 of e.parquet has 0 numbers"),
        ([[1.0], [None]], "holds NaN"),
        (["[1]", "two"], "must be numbers"),
    ],
)
def test_invalid_parquet_embeddings_are_reported(embedding, message, cli):
    write_parquet({}, embedding=embedding, fine=["a", "b"])
    assert message in cli("import", "e.parquet", fails=True)


@pytest.mark.parametrize("file", ["e.npy", "e.parquet"])
def test_html_file_is_rejected(file, cli):
    Path(file).write_text("<html>")
    assert f"{file} is not a valid" in cli("import", file, "--split", "query", fails=True)


@pytest.mark.parametrize("variant", ["P0C1", "p0c1.", "\uff500c1"])
def test_label_spelling_variants_are_rejected(variant):
    arrays = create_arrays()
    fine = arrays["fine"].astype("U9")
    fine[np.flatnonzero(fine == "p0c1")[-1]] = variant
    np.savez("variants.npz", **arrays | {"fine": fine})
    with pytest.raises(PasError, match="Spell them alike"):
        pas_eval.import_embeddings("variants.npz")
