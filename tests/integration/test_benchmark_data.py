"""Training and evaluation on a benchmark's files."""

import pytest

import pas_eval
import pas_train
from pas_eval.report.series import find_ablation_series
from pas_store import Store
from pas_train import Ablation
from synthetic_images import TINY_RECIPE
from train.data.benchmarks.benchmark_support import write_small_inat


@pytest.fixture
def small_inat(monkeypatch):
    return write_small_inat(monkeypatch)


def test_inat_trains_at_84_pixels_and_at_every_rank(small_inat):
    for rank in (None, "order", "kingdom"):
        pas_train.fit(
            **small_inat, recipe=TINY_RECIPE, epochs=1, ablation=Ablation(rank=rank), quiet=True
        )
    store = Store("store.zarr")
    assert store.splits == {"base": 27, "coarse": 9, "reference": 6, "query": 6}
    architecture = pas_train.load_model(store["pas"].model_path).architecture
    assert (architecture["framing"]["size"], architecture["framing"]["resize"]) == (84, 92)
    (series,) = find_ablation_series(pas_eval.all_way(store, classifier="nn-ext", runs=2))
    assert series.labels == ["kingdom", "order", "genus"]
    assert series.groups == [("pas-kingdom",), ("pas-order",), ("pas",)]
