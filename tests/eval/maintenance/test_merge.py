"""`merge_stores` and its command."""

import shutil
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pas_eval import merge_stores
from pas_store import (
    DamagedStoreError,
    Guesses,
    Overlap,
    PasError,
    Store,
    Visibility,
    add_representation,
)
from pas_store.layout import separate_base_classes
from support import (
    add_test_representation,
    build_layout_and_representation,
    create_arrays,
    flip_middle_bit,
    select_rows,
    write_model_file,
)

VECTORS = np.random.default_rng(0).normal(size=(10, 40))


def create_rows(*rows):
    """Each row is "ID SPLIT CLASS INDEX", where INDEX selects its embedding from `VECTORS`."""
    ids, splits, fine, indices = map(np.array, zip(*map(str.split, rows), strict=True))
    columns = {"id": ids, "split": splits, "fine": fine, "coarse": np.full(len(ids), "p")}
    return columns | {"embedding": VECTORS[indices.astype(int)]}


def add_rows(path, *rows, name="x", model_digest="m", **fields):
    arrays = create_rows(*rows)
    return add_test_representation(path, name, arrays, model_digest=model_digest, **fields)


def get_vector_indices(stored, split="query"):
    distances = np.linalg.norm(stored.raw(split)[:, None] - VECTORS, axis=2)
    assert distances.min(1).max() < 0.1
    return dict(zip(stored.store.ids(split).tolist(), distances.argmin(1).tolist(), strict=True))


def get_class_sets(store):
    names = store.taxonomy.names
    return {name: [names[label] for label in labels] for name, labels in store.class_sets.items()}


def test_merging_a_partition_restores_the_store(cli, start_server):
    arrays = create_arrays()
    expected = add_test_representation("all.zarr", arrays=arrays)
    is_early = np.random.default_rng(0).random(len(arrays["id"])) < 0.5
    masks = [(arrays["coarse"] != "p0") & is_early, ~is_early, arrays["coarse"] == "p0"]
    for name, mask in zip("abc", masks, strict=True):
        add_test_representation(f"{name}.zarr", name, select_rows(arrays, mask), model_digest="m")
    shutil.make_archive("b", "zip", "b.zarr")
    cli("merge", "a.zarr", "b.zip", f"{start_server().url}/c.zarr", "--features", "out.zarr")
    actual = Store("out.zarr")["a"]
    assert actual.store.digest == expected.store.digest  # Ids, labels, withheld, class sets.
    for split in expected.splits:
        np.testing.assert_array_equal(actual.raw(split), expected.raw(split))
    assert (actual.model_digest, actual.read_overlap("query")) == ("m", None)


def test_repeated_ids_are_skipped_or_renamed(caplog):
    add_rows("mon.zarr", "1 query c 0", "2 query c 1", "3 query c 2", "4 query c 3")
    rows = create_rows("1 query c 0", "2 query c 4", "3 query d 2", "4 reference c 3")
    rows["embedding"] += 1e-3
    add_test_representation("tue.zarr", arrays=rows, model_digest="m")
    add_rows("wed.zarr", "1 query c 5", "2 query c 4", "wed/1 query c 6")
    stores = ["mon.zarr", "tue.zarr", "wed.zarr"]
    merged = merge_stores(stores, "out.zarr")
    expected = {"1": 0, "2": 1, "3": 2, "4": 3, "tue/2": 4, "tue/3": 2, "wed/1": 6, "wed-2/1": 5}
    assert get_vector_indices(merged) == expected
    assert get_vector_indices(merged, "reference") == {"tue/4": 3}
    assert "Skipped 2 rows" in caplog.text
    assert "Renamed 3 rows of tue.zarr" in caplog.text
    assert merge_stores(["out.zarr", "tue.zarr"], "again.zarr").store.digest == merged.store.digest


def test_different_rows_of_a_weak_model_are_kept():
    for path, index in (("a", 1), ("b", 2)):
        rows = create_rows("1 query c 0", f"2 query c {index}")
        rows["embedding"] += 50  # Every cosine exceeds 0.999.
        add_test_representation(path, arrays=rows, model_digest="m")
    assert merge_stores(["a", "b"], "out").store.ids("query").tolist() == ["1", "2", "b/2"]


def test_stores_with_one_name_are_prefixed_with_their_directory():
    for index in range(2):
        add_rows(f"day{index}/s.zarr", f"1 query c {index}")
    merged = merge_stores(["day0/s.zarr", "day1/s.zarr"], "out.zarr")
    assert get_vector_indices(merged) == {"1": 0, "day1/s/1": 1}


def test_representations_are_matched_by_digest():
    for path, name, digest, index in [("a", "x", "m", 0), ("a", "y", "n", 1), ("b", "y", "m", 2)]:
        add_rows(path, f"{path} query c {index}", name=name, model_digest=digest)
    assert get_vector_indices(merge_stores(["a", "b"], "m")) == {"a": 0, "b": 2}
    add_rows("b", "b query c 3", name="z", model_digest="n")
    with pytest.raises(PasError, match="--representation: x, y"):
        merge_stores(["a", "b"], "n")
    merged = merge_stores(["a", "b"], "n", representation="z", name="new")
    assert (merged.name, get_vector_indices(merged)) == ("new", {"a": 1, "b": 3})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"model_digest": "n"}, r"a \(x: digest m.* b \(x: digest n.* same model"),
        ({"model_digest": None}, "b declares no model digest"),
        ({"rank": "parent"}, "a and b .* differ in `rank`"),
        ({"head": {"scale": np.array(2.0)}}, "differ in `head`"),
    ],
)
def test_incompatible_stores_are_rejected(fields, message):
    add_rows("a", "1 coarse c 0", head={"scale": np.array(1.0)})
    add_rows("b", "2 query c 1", **fields)
    with pytest.raises(PasError, match=message):
        merge_stores(["a", "b"], "out")
    assert not Path("out").exists()


def test_training_metadata_follows_its_rows_and_classes():
    add_rows("photos", "0 coarse a 0", "4 query m 3", "5 query z 4", "6 query b 5")
    mask, labels = np.array([True, False]), np.array([1, -1], np.int32)
    trained = add_rows(
        "train",
        *("1 base m 1", "2 coarse z 2", "3 coarse z 6"),
        visibility={"coarse": Visibility(mask, mask, ~mask)},
        guesses={"coarse": Guesses(labels, labels)},
        head={"weight": np.eye(1, 40)},
        head_classes=labels[:1],
        saw_withheld=True,
        classifier="svm",
        shots=5,
        model_file="old.pt",
    )
    write_model_file(trained.model_path)
    store = (merged := merge_stores(["photos", "train"], "out")).store
    assert store.taxonomy.names == ("p", "a", "b", "m", "z")
    assert (store.fine("coarse").tolist(), store.withheld().tolist()) == ([-1] * 3, [1, 4, 4])
    expected_sets = {"novel": ["b", "z"], "novel-seen": ["z"], "novel-unseen": ["b"], "base": ["m"]}
    assert get_class_sets(store) == expected_sets
    assert merged.visibility("coarse").image.tolist() == [True, True, False]
    assert merged.visibility("coarse").coarse.tolist() == [True, False, True]
    assert merged.guesses().filtered.tolist() == [-1, 3, -1]
    assert (merged.head_classes().tolist(), merged.head()["weight"].shape) == ([3], (1, 40))
    assert (merged.saw_withheld, merged.classifier, merged.shots) == (True, "svm", 5)
    assert merged.model_path == Path("out.models/x-m.pt").resolve()
    assert merged.model_path.read_bytes() == trained.model_path.read_bytes()


def test_base_class_does_not_become_novel():
    rows = create_rows("1 reference c 0", "2 reference d 1")
    layout, representation = build_layout_and_representation(rows, model_digest="m")
    layout = separate_base_classes(layout, np.array([1], np.int32))
    add_representation("a", layout, "x", replace(representation, rank="parent"))
    add_rows("b", "3 query c 2")
    merged = merge_stores(["b", "a"], "out")
    assert (get_class_sets(merged.store), merged.rank) == (
        {"novel": ["d"], "base": ["c"]},
        "parent",
    )


def test_overlap_is_merged_and_includes_copies_across_stores(caplog):
    flags, groups = np.array([False, False, True]), np.array([0, 0, -1], np.int32)
    overlap = {"reference": Overlap(flags, groups)}
    add_rows("a", "1 reference c 0", "2 reference c 1", "3 reference c 2", overlap=overlap)
    overlap = {"query": Overlap(np.zeros(3, bool), groups)}
    add_rows("b", "4 query c 3", "5 query c 4", "6 query c 2", overlap=overlap)
    merged = merge_stores(["a", "b"], "out")
    assert merged.read_overlap("reference").copy_group.tolist() == [0, 0, 2]
    assert merged.read_overlap("query").copy_group.tolist() == [3, 3, 2]
    assert merged.read_overlap("query").in_training.tolist() == [False, False, True]
    assert "are copies of references: '6'" in caplog.text


def test_output_overwrites_nothing_unless_requested(cli):
    for index, path in enumerate("abc"):
        add_rows(path, f"{index} query c {index}")
    Path("link").symlink_to("a")
    digest = merge_stores(["a", "b"], "out").digest
    for arguments, message in [
        ("a --out new", "at least 2"),
        ("a b --out link --replace", "is an input"),
        ("a b --out a/new", "belongs to a store"),
        ("a b --out new.zip", "read-only"),
        ("a b --out out", "--replace"),
        ("a c --out out --replace", "holds other data"),
    ]:
        assert message in cli("merge", *arguments.split(), fails=True)
    assert merge_stores(["a", "b"], "out", replace=True).digest == digest


def test_damaged_input_writes_nothing():
    add_rows("a", "1 query c 0")
    add_rows("b", "2 query c 1")
    flip_middle_bit(Path("b/representations/x/query/embedding/c/0/0"))
    with pytest.raises(DamagedStoreError):
        merge_stores(["a", "b"], "out")
    assert not Path("out").exists()


def test_memory_does_not_hold_all_embeddings(monkeypatch):
    monkeypatch.setattr("pas_store.sealed._CHUNK_BYTES", 1 << 20)
    monkeypatch.setattr("pas_eval.maintenance.merging.overlap._BLOCK_ROWS", 32)
    rng = np.random.default_rng(0)
    for path in "ab":
        rows = create_rows(*(f"{index} query c 0" for index in range(500)))
        rows["embedding"] = rng.standard_normal((500, 8192), np.float32)
        add_test_representation(path, arrays=rows, model_digest="m")
    tracemalloc.start()
    merged = merge_stores(["a", "b"], "out")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert merged.store.splits == {"query": 1000}
    assert peak_bytes < rows["embedding"].nbytes
