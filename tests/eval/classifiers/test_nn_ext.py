"""NN-Ext and NN-Ext-Any."""

import numpy as np
import pytest

import pas_eval
from pas_eval.classifiers.nn_ext import NNExt, NNExtAny
from pas_eval.data import open_evaluation_data
from pas_eval.scoring import sweep
from pas_store import PasError, Visibility
from support import (
    add_test_representation,
    compute_expected_accuracy,
    create_arrays,
    normalize_rows,
    select_rows,
)

UNEQUAL_SIZES = {"base": 2, "coarse": 6, "reference": 3, "query": 40}


def compute_nn_ext_accuracy(arrays, count, same_parent):
    """Return the all-shot accuracy with the `count` nearest rows of the entire pool."""
    rows, split = normalize_rows(arrays["embedding"]), arrays["split"]
    extended, queries = [], []
    for name in np.unique(arrays["fine"][split == "reference"]):
        is_member = arrays["fine"] == name
        is_candidate = (arrays["coarse"] == arrays["coarse"][is_member][0]) | (not same_parent)
        references = rows[is_member & (split == "reference")]
        pool = rows[np.isin(split, ["base", "coarse"]) & is_candidate]
        extended.append([*references, *pool[np.argsort(-pool @ references.mean(0))[:count]]])
        queries.append(rows[is_member & (split == "query")])
    return compute_expected_accuracy(extended, queries)


@pytest.mark.parametrize("same_parent", [True, False])
@pytest.mark.parametrize("candidates", ["all", 100])
@pytest.mark.parametrize("count", [1, 4, 500])
def test_small_or_empty_pool_limits_neighbours(count, candidates, same_parent):
    arrays = create_arrays(noise=2, sizes=UNEQUAL_SIZES)
    is_pool = np.isin(arrays["split"], ["base", "coarse"])
    drop_mask = (arrays["coarse"] == "p0") | np.isin(arrays["fine"], ["p1c1", "p1c2"])
    arrays = select_rows(arrays, ~(is_pool & drop_mask))
    classifier = (NNExt if same_parent else NNExtAny)(candidates, count)
    actual = pas_eval.all_way(
        add_test_representation("s.zarr", arrays=arrays).store,
        classifier=classifier,
        shots="all",
        runs=90,
    )
    assert actual.get().mean == pytest.approx(compute_nn_ext_accuracy(arrays, count, same_parent))
    assert actual.get().uses_reference_parents == same_parent


def test_candidates_are_redrawn_from_each_split_per_run(store):
    data = open_evaluation_data(store, "good")
    references, _ = data.sort_column(store["good"].embeddings, False)
    prototypes = (
        NNExt(candidates=2).prepare(data.representations[0], 0).build_prototypes(references)
    )
    runs = np.arange(300, dtype=np.int32)
    added = prototypes.select_members(0, runs, np.zeros((300, 1), np.int32))[:, 1:] - len(
        references
    )
    from_base = added < store.splits["base"]
    assert added.shape == (300, 4)
    assert (from_base.sum(1) == 2).all()
    ids = np.concatenate([store.ids("base"), store.ids("coarse")])
    assert set(ids[added.ravel()]) == {image_id for image_id in ids if "/p0c" in image_id}


@pytest.mark.parametrize(("classifier", "chunks"), [(NNExt(9, 2), 1), (NNExtAny(9, 2), 5)])
def test_runs_are_chunked_only_if_tiles_share_pool(classifier, chunks, store, monkeypatch):
    def compute_scores():
        settings = {"classifier": classifier, "shots": 1, "runs": 50, "image_intervals": False}
        return [(r.mean, r.ci95) for r in pas_eval.all_way(store, "good", **settings)]

    expected, run_chunks, split_run_indices = compute_scores(), [], sweep.split_run_indices
    classes, members = len(store.class_sets["novel"]), 4
    monkeypatch.setattr(sweep, "ROWS_PER_TILE", 6)
    monkeypatch.setattr(sweep, "_BYTES_PER_CHUNK", 50 * classes * members * 4)
    monkeypatch.setattr(
        sweep,
        "split_run_indices",
        lambda *a: run_chunks.extend(split_run_indices(*a)) or run_chunks,
    )
    assert compute_scores() == list(map(pytest.approx, expected))
    assert len(run_chunks) == chunks


def test_labels_hidden_from_training_are_not_used():
    visible, invisible = np.ones(24, bool), np.zeros(24, bool)
    visibility = {
        "base": Visibility(invisible, visible, visible),
        "coarse": Visibility(*np.repeat([visible, invisible, invisible], 2, 1)),
    }
    store = add_test_representation("s.zarr", visibility=visibility).store
    masked, expected = (
        pas_eval.all_way(store, classifier=c, shots=1) for c in ("nn-ext", "prototype")
    )
    assert masked.get().mean == expected.get().mean


def test_data_without_a_pool_is_rejected():
    arrays = pas_eval.Arrays(np.eye(2), [0, 1], np.eye(2), [0, 1])
    with pytest.raises(PasError, match="nn-ext-any requires a base or coarse split"):
        pas_eval.all_way(arrays, classifier="nn-ext-any", shots=1)


def test_missing_pool_split_is_reported():
    arrays = create_arrays()
    add_test_representation("s.zarr", arrays=arrays)
    add_test_representation(
        "s.zarr", "y", select_rows(arrays, np.isin(arrays["split"], ["reference", "query"]))
    )
    with pytest.raises(PasError, match="'y' has no base split"):
        pas_eval.all_way("s.zarr", "y", classifier="nn-ext")
