"""Round trips through the store format."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import xarray
import zarr
from hypothesis import given
from hypothesis import strategies as st

from pas_store import (
    UNKNOWN,
    Embeddings,
    Guesses,
    Layout,
    PasError,
    Provenance,
    Representation,
    Store,
    Taxonomy,
    Visibility,
    add_representation,
)
from support import (
    add_test_representation,
    build_layout_and_representation,
    create_arrays,
    normalize_rows,
    select_rows,
)

NAMES = st.text(min_size=1, max_size=4)


def test_embeddings_norms_and_labels_round_trip_by_id():
    arrays = create_arrays()
    stored = add_test_representation("s.zarr", arrays=arrays)
    store = Store("s.zarr")
    for split in ("base", "coarse", "reference", "query"):
        rows = [arrays["id"].tolist().index(image) for image in store.ids(split)]
        assert set(arrays["split"][rows]) == {split}
        assert stored.embeddings(split).dtype == np.float32
        np.testing.assert_allclose(
            stored.embeddings(split), normalize_rows(arrays["embedding"][rows]), 1e-6
        )
        np.testing.assert_allclose(stored.raw(split), arrays["embedding"][rows], 1e-6)
        fine = store.withheld() if split == "coarse" else store.fine(split)
        assert [store.taxonomy.names[label] for label in fine] == arrays["fine"][rows].tolist()
        assert [store.taxonomy.names[label] for label in store.coarse(split)] == list(
            arrays["coarse"][rows]
        )


def test_coarse_split_exposes_no_fine_labels():
    stored = add_test_representation("s.zarr", saw_withheld=True)
    assert (stored.store.fine("coarse") == UNKNOWN).all()
    assert (stored.visible_labels("coarse")[0] == UNKNOWN).all()


def test_class_sets_are_derived_from_splits():
    store = add_test_representation("s.zarr", arrays=create_arrays(parents=1)).store
    class_sets = {
        name: [store.taxonomy.names[label] for label in labels]
        for name, labels in store.class_sets.items()
    }
    assert list(class_sets.items()) == [
        ("novel", ["p0c1", "p0c2", "p0c3"]),
        ("novel-seen", ["p0c1", "p0c2"]),
        ("novel-unseen", ["p0c3"]),
    ]


def test_row_order_does_not_change_digest():
    arrays = create_arrays()
    shuffled = select_rows(arrays, np.random.default_rng(0).permutation(len(arrays["id"])))
    assert (
        add_test_representation("a.zarr", arrays=arrays).digest
        == add_test_representation("b.zarr", arrays=shuffled).digest
    )


@given(st.dictionaries(NAMES, st.lists(NAMES, max_size=4).map(tuple), min_size=1, max_size=6))
def test_arbitrary_ids_and_paths_round_trip(tmp_path_factory, rows):
    ids, paths = list(rows), list(rows.values())
    layout, _ = Layout.from_rows(ids, ["query"] * len(ids), paths, [path[:-1] for path in paths])
    ones = Embeddings.from_raw(np.ones((len(ids), 1)), "ones")
    path = tmp_path_factory.mktemp("é s") / "s.zarr"
    store = add_representation(
        path, layout, "x", Representation({"query": ones}, Provenance("t"))
    ).store
    actual = zip(store.ids("query"), store.fine("query"), strict=True)
    assert {image: store.taxonomy.path(label) for image, label in actual} == rows


def test_store_of_unlabelled_queries_has_no_taxonomy_or_other_splits():
    layout, _ = Layout.from_rows(["a", "b"], ["query"] * 2, [(), ()], [(), ()])
    representation = Representation(
        {"query": Embeddings.from_raw(np.eye(2), "eye")}, Provenance("t")
    )
    stored = add_representation("s.zarr", layout, "x", representation)
    assert (stored.store.taxonomy, stored.store.class_sets) == (Taxonomy(), {})
    assert stored.store.withheld() is None
    with pytest.raises(PasError, match="'x' has no base split"):
        stored.embeddings("base")
    with pytest.raises(PasError, match="has no reference split"):
        stored.store.fine("reference")


def test_repeated_class_name_is_displayed_as_full_path():
    taxonomy = Taxonomy.from_paths([("greek", "01"), ("latin", "01"), ("latin", "02")])
    assert taxonomy.names == ("greek", "greek/01", "latin", "latin/01", "02")


def test_visible_labels_apply_rank_and_masks():
    fine = [("bird", "owl", "barn"), ("bird", "gull", "herring"), ("fish", "eel", "moray")]
    layout, _ = Layout.from_rows(
        ["a", "b", "c"], ["base"] * 3, fine, [path[:2] for path in fine], ranks=("order", "genus")
    )
    masks = Visibility(*np.array([[1, 1, 0], [1, 0, 1], [0, 1, 1]], bool))
    embeddings = {"base": Embeddings.from_raw(np.eye(3), "eye")}
    representation = Representation(
        embeddings, Provenance("t"), rank="order", visibility={"base": masks}
    )
    labels = add_representation("s.zarr", layout, "x", representation).visible_labels("base")
    assert [[layout.taxonomy.path(label) for label in column] for column in labels] == [
        [fine[0], (), ()],
        [(), ("bird",), ()],
    ]


def test_head_guesses_and_provenance_round_trip():
    provenance = Provenance("feat", 3, {"recipe": {"rate": 0.1}}, {"pas": "0"}, {"note": "é"})
    head = {"weight": np.ones((2, 3), np.float32), "scale": np.array(7.5)}
    labels = np.arange(48, dtype=np.int32) % 5
    stored = add_test_representation(
        "s.zarr",
        provenance=provenance,
        head=head,
        head_classes=labels[:2],
        guesses={"coarse": Guesses(labels, labels[::-1])},
        model_digest="abc",
        classifier="feat",
        shots=5,
    )
    assert (stored.provenance, stored.model_digest) == (provenance, "abc")
    assert (stored.classifier, stored.shots) == ("feat", 5)
    np.testing.assert_equal(stored.head(), head)
    np.testing.assert_equal(stored.head_classes(), [0, 1])
    np.testing.assert_equal(
        vars(stored.guesses()), {"unfiltered": labels, "filtered": labels[::-1]}
    )


def test_representation_with_fewer_splits_is_mapped_to_store_labels():
    arrays = create_arrays()
    store = add_test_representation("s.zarr", arrays=arrays).store
    layout, representation = build_layout_and_representation(
        select_rows(arrays, arrays["split"] == "query")
    )
    label = layout.taxonomy.labels([("p2", "p2c3")])
    stored = add_representation("s.zarr", layout, "y", replace(representation, head_classes=label))
    np.testing.assert_equal(stored.embeddings("query"), store["x"].embeddings("query"))
    assert store.taxonomy.names[stored.head_classes()[0]] == "p2c3"


def test_zarr_and_xarray_read_store():
    stored = add_test_representation("s.zarr")
    root = zarr.open_group("s.zarr", mode="r")
    np.testing.assert_equal(
        root["representations/x/query/embedding"][:], stored.embeddings("query")
    )
    assert set(dict(root.members())) == {"representations", "splits", "taxonomy", "withheld"}
    tree = xarray.open_datatree("s.zarr", engine="zarr", consolidated=False)
    assert tree["representations/x/base"].embedding.dims == ("row", "width")
    assert tree["splits/query"].id.values.tolist() == stored.store.ids("query").tolist()


@pytest.mark.parametrize(
    ("value", "reason"), [(np.nan, "holds NaN"), (np.inf, "holds NaN"), (0, "is all zeros")]
)
def test_invalid_embedding_error_names_the_row(value, reason):
    rows = np.ones((3, 2))
    rows[1] = value
    with pytest.raises(PasError, match=re.escape(f"Row 1 (id 'b') of f {reason}")):
        Embeddings.from_raw(rows, "f", ["a", "b", "c"])


@pytest.mark.parametrize("scale", [np.float16(6e4), np.float32(1e30), np.float32(1e-30)])
def test_from_raw_normalizes_extreme_lengths(scale):
    np.testing.assert_allclose(Embeddings.from_raw(np.full((1, 4), scale), "f").unit, 0.5)


def test_newer_format_version_is_rejected_with_upgrade_hint():
    add_test_representation("s.zarr")
    metadata = json.loads(Path("s.zarr/zarr.json").read_text())
    metadata["attributes"]["version"] = 2
    Path("s.zarr/zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(PasError, match=r"version 2.*Upgrade"):
        Store("s.zarr")
