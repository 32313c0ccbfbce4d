"""Scoring features from a temporary file."""

import tracemalloc

import numpy as np
import pytest

import pas_eval
from support import add_test_representation, create_arrays


@pytest.mark.parametrize("name", ["svm", "prototype"])
@pytest.mark.parametrize("options", [{}, {"one_pool": True, "queries": 3}])
def test_memory_mapped_features_bound_peak_memory(name, options, monkeypatch):
    sizes = {"base": 1, "coarse": 1, "reference": 60, "query": 60}
    monkeypatch.setattr("pas_store.sealed._CHUNK_BYTES", 1 << 20)
    store = add_test_representation(
        "s.zarr", arrays=create_arrays(width=4096, noise=12, sizes=sizes)
    ).store
    options = options | {"classifier": name, "runs": 10, "threads": 1, "shots": 2}
    in_memory = pas_eval.n_way(store, **options).get()
    monkeypatch.setattr("pas_eval.data.memory_mapping.MAX_IN_MEMORY_BYTES", 0)
    tracemalloc.start()
    memory_mapped = pas_eval.n_way(store, **options).get()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_equal(memory_mapped.scores.hits, in_memory.scores.hits)
    assert 25 < in_memory.mean < 100
    assert peak < 0.4 * 12 * 120 * 4096 * 4
