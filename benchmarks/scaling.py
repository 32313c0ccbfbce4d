"""Time the slowest evaluation jobs, each beside its peer or its floor: `nox -s scaling`.

Pass job names (ami, knn, logistic, tables, plugin) to run only those.
"""

import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
from sklearn.metrics import adjusted_mutual_info_score

import inputs
import pas_eval
from evaluation import WIDTH, convert_to_arrays, create_synthetic_dataset
from everything import SIZES
from harness import measure_time, select_size
from pas_eval.classifiers import logistic
from pas_store import Store
from peer_evaluation import Array

RUN_COUNT = select_size(1000, smoke=2)
_TILE_SIZE = select_size(2048, smoke=16)
_MAX_TIMED_TILES = 200


def print_row(title: str, seconds: float, peer: str, peer_seconds: float) -> None:
    ratio = seconds / peer_seconds
    print(f"| {title} | {seconds:.3g} | {peer} | {peer_seconds:.3g} | {ratio:.3g}× |", flush=True)


def estimate_product_seconds(dot_product_count: int, width: int) -> float:
    """The time of that many dot products at BLAS's peak rate, on a tile in a ready buffer."""
    tile = np.random.default_rng(0).standard_normal((2, _TILE_SIZE, width), np.float32)
    multiply = partial(np.matmul, tile[0], tile[1].T, out=tile[0] @ tile[1].T)
    durations = [measure_time(multiply)[0] for _ in range(_MAX_TIMED_TILES)]
    return float(np.median(durations)) * dot_product_count / _TILE_SIZE**2


def time_ami() -> None:
    """Classes of unequal size, since the time grows with the number of distinct sizes."""
    rng = np.random.default_rng(0)
    for class_count in select_size((46, 460), smoke=(5,)):
        true_labels = np.arange(class_count).repeat(rng.integers(44, 301, class_count))
        is_correct = rng.random(len(true_labels)) < 0.5
        guesses = np.where(is_correct, true_labels, rng.permutation(true_labels))
        seconds, actual = measure_time(partial(pas_eval.ami_of, true_labels, guesses))
        peer_seconds, expected = measure_time(
            partial(adjusted_mutual_info_score, true_labels, guesses)
        )
        assert abs(actual - expected) < 1e-9
        print_row(f"`ami`, {class_count} classes", seconds, "scikit-learn", peer_seconds)


def time_knn() -> None:
    def evaluate(class_count: int) -> float:
        data = create_synthetic_dataset([60] * class_count, [60] * class_count)
        arrays = convert_to_arrays(data, ["novel"])
        return pas_eval.all_way(arrays, classifier="knn", shots="all", runs=RUN_COUNT).seconds

    evaluate(select_size(20, smoke=3))  # Loads the kernels.
    seconds = evaluate(class_count := select_size(1000, smoke=3))
    floor_seconds = estimate_product_seconds((60 * class_count) ** 2, WIDTH)
    print_row(f"All-shot `knn`, {120 * class_count:,} rows", seconds, "floor", floor_seconds)


def time_logistic() -> None:
    class_count, dot_product_count = select_size(5000, smoke=6), 0
    data = create_synthetic_dataset([5] * class_count, [1] * class_count)
    compute_gradient = logistic._compute_gradient

    def count_products(weights: Array, bias: Array, rows: Array, labels: Array) -> Any:
        nonlocal dot_product_count
        dot_product_count += 2 * weights.shape[1] * len(labels)
        return compute_gradient(weights, bias, rows, labels)

    estimator = pas_eval.FewShotClassifier("logistic")
    tracemalloc.start()
    with mock.patch.object(logistic, "_compute_gradient", count_products):
        seconds, _ = measure_time(
            lambda: estimator.fit(data.references, data.reference_labels).predict(data.queries)
        )
    peak_mb = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    title = f"`logistic` prediction, {class_count:,} classes, {peak_mb:,.0f} MB"
    print_row(title, seconds, "floor", estimate_product_seconds(dot_product_count, WIDTH))


def time_tables() -> None:
    """`paper` on everything.py's store with ten times the classes."""
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        inputs.write_embeddings(*SIZES["classes"])
        store = Store("store.zarr")
        references, queries, base, coarse = (
            store.fine(split) for split in ("reference", "query", "base", "coarse")
        )
        # The queries are multiplied with the references for `prototype`, with the references and
        # the pool for `nn-ext`, and with every run's prototypes for `nn-ext-any`.
        row_count = 2 * len(references) + len(base) + len(coarse) + 1000 * len(set(references))
        dot_product_count = len(store.representations) * row_count * len(queries)
        floor_seconds = estimate_product_seconds(dot_product_count, inputs.WIDTH)
        title = f"`paper`, {len(set(references))} novel classes"
        print_row(title, measure_time(pas_eval.paper_tables)[0], "floor", floor_seconds)


def time_plugin() -> None:
    """The floor is the time inside a nearest-mean plug-in, on the shape of CIFAR-100-CL."""
    sizes, plugin_seconds = [120] * select_size(60, smoke=6), 0.0
    arrays = convert_to_arrays(create_synthetic_dataset(sizes, sizes), ["novel"])

    def classify(references: Array, labels: Array, queries: Array) -> Array:
        nonlocal plugin_seconds
        start = time.perf_counter()
        means = np.array([references[labels == c].mean(0) for c in range(labels.max() + 1)])
        scores: Array = queries @ (means / np.linalg.norm(means, axis=1, keepdims=True)).T
        plugin_seconds += time.perf_counter() - start
        return scores

    protocols: dict[str, Callable[..., pas_eval.Evaluation]] = {
        "all-way": partial(pas_eval.all_way, runs=RUN_COUNT),
        "5-way": partial(pas_eval.n_way, runs=10 * RUN_COUNT),
        "5-way, 15 queries": partial(pas_eval.n_way, runs=10 * RUN_COUNT, queries=15),
    }
    for title, evaluate in protocols.items():
        evaluate(arrays, classifier=classify, runs=2)
        plugin_seconds = 0.0
        seconds = evaluate(arrays, classifier=classify).seconds
        print_row(f"A plug-in, {title}", seconds, "its own calls", plugin_seconds)


JOBS = {
    "ami": time_ami,
    "knn": time_knn,
    "logistic": time_logistic,
    "tables": time_tables,
    "plugin": time_plugin,
}

if __name__ == "__main__":
    print("| Job | PAS (s) | Peer | Peer (s) | PAS / peer |\n|---|---:|---|---:|---:|")
    for job_name in sys.argv[1:] or JOBS:
        JOBS[job_name]()
