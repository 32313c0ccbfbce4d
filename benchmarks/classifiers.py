"""Score and time every classifier, against EasyFSL or scikit-learn: `nox -s classifiers`.

PAS_DATA is as for evaluation.py. Pass classifier names to run only those.
"""

import sys
import time
import warnings
from functools import partial
from itertools import islice
from typing import Any
from unittest import mock

import numpy as np
import torch
from easyfsl.datasets import FeaturesDataset
from easyfsl.samplers import TaskSampler
from torch.utils.data import DataLoader, Sampler

import pas_eval
from evaluation import import_cifar_store, measure_best_time
from harness import select_size
from pas_eval.classifiers import CLASSIFIERS
from pas_eval.classifiers.classifier import Classifier
from pas_eval.data import open_evaluation_data
from pas_eval.kernels.parallel import create_executor
from pas_eval.protocols.protocol import Protocol
from pas_eval.scoring.episodes import EpisodeScorer
from pas_eval.scoring.prepared_classifier import prepare_classifier
from pas_store import Store
from peer_classifiers import MATCHING_SETTINGS, create_peer_model, predict_episode
from peer_evaluation import Array

RUN_COUNT, TIMEOUT_SECONDS = select_size(1000, smoke=2), 60
SCORED_RUN_COUNT = select_size(50, smoke=2)
N_WAY_OPTIONS: dict[str, Any] = {
    "max_parents": None,
    "queries": 15,
    "runs": RUN_COUNT,
    "image_intervals": False,
}


def load_arrays(store: Store) -> pas_eval.Arrays:
    representation = store["x"]
    pools: list[tuple[Any, ...]] = []
    for split in ("base", "coarse"):
        fine_labels = [None if label < 0 else label for label in store.fine(split).tolist()]
        pools.append((representation.raw(split), store.coarse(split), fine_labels))
    reference_labels = store.fine("reference")
    return pas_eval.Arrays(
        representation.raw("reference"),
        reference_labels,
        representation.raw("query"),
        store.fine("query"),
        dict(zip(reference_labels.tolist(), store.coarse("reference").tolist(), strict=True)),
        pools=pools,
    )


def time_peer(model: Any, rows: Array, labels: Array) -> tuple[float, float]:
    """The seconds for `RUN_COUNT` episodes: with EasyFSL's sampler and loader, and in `model` only.

    Both are extrapolated if `model` exceeds `TIMEOUT_SECONDS`.
    """
    dataset = FeaturesDataset(labels.tolist(), torch.from_numpy(rows), [])
    # TaskSampler passes an argument that torch's Sampler no longer accepts.
    with mock.patch.object(Sampler, "__init__", return_value=None):
        sampler = TaskSampler(dataset, 5, 5, 15, RUN_COUNT)
    loader = DataLoader(dataset, batch_sampler=sampler, collate_fn=sampler.episodic_collate_fn)
    start, episode_count, model_seconds = time.perf_counter(), 0, 0.0
    for references, reference_labels, queries, *_ in loader:
        episode_start = time.perf_counter()
        predict_episode(model, references.numpy(), reference_labels.numpy(), queries.numpy())
        model_seconds += time.perf_counter() - episode_start
        episode_count += 1
        if model_seconds > TIMEOUT_SECONDS:
            break
    total_seconds, scale = time.perf_counter() - start, RUN_COUNT / episode_count
    return total_seconds * scale, model_seconds * scale


def compute_agreement(
    classifier: Classifier, model: Any, arrays: pas_eval.Arrays, protocol: Protocol
) -> float:
    """The fraction of equal predictions on the first `SCORED_RUN_COUNT` episodes of `protocol`."""
    source, runs = open_evaluation_data(arrays), np.arange(SCORED_RUN_COUNT, dtype=np.int32)
    (features,), tasks = source.representations, protocol.draw_tasks("novel", runs)
    references, queries = source.sort_column(
        lambda s: features.read_embeddings(s, classifier.raw), False
    )
    draw_references = partial(protocol.draw_references, shots=5)
    with create_executor(None) as executor:
        prepared = prepare_classifier(classifier, source, features, False, 0, executor)
        episodes = EpisodeScorer(protocol, *prepared, executor)
        reference_rows = episodes.build_members(draw_references, runs, tasks).reshape(len(runs), -1)
        batches = list(episodes.predict_episodes("", [draw_references], runs, tasks))
    labels, matches = np.arange(5).repeat(5), []
    for batch, (predictions,) in batches:
        for run, rows, actual in zip(batch.episodes, batch.rows, predictions, strict=True):
            episode_references = references[reference_rows[run]]
            expected = predict_episode(model, episode_references, labels, queries[rows])
            matches.append(actual == expected)
    return float(np.mean(matches))


def benchmark_classifier(name: str, arrays: pas_eval.Arrays, store: Store) -> str:
    """Score and time the classifier `name`, and return its Markdown table row."""
    evaluation = pas_eval.all_way(
        arrays, classifier=name, shots=[1, 5], runs=SCORED_RUN_COUNT, image_intervals=False
    )
    cells = [f"{result.mean:.1f}" for result in evaluation]
    for shots, imbalance in (([1, 5], None), ([5], 2)):
        evaluation = pas_eval.n_way(
            arrays, classifier=name, shots=shots, imbalance=imbalance, **N_WAY_OPTIONS
        )
        cells += [f"{result.mean:.1f}" for result in evaluation]
    classifier = pas_eval.classifier_of(name, **MATCHING_SETTINGS.get(name, {}))
    seconds, evaluation = measure_best_time(
        lambda: pas_eval.n_way(arrays, classifier=classifier, shots=5, **N_WAY_OPTIONS)
    )
    cells.append(f"{seconds:.2f}")
    stored = store["x"]
    if (model := create_peer_model(name, stored.raw("base").mean(0), 5)) is not None:
        rows = stored.raw("reference") if classifier.raw else stored.embeddings("reference")
        peer_seconds, model_seconds = time_peer(model, rows, store.fine("reference"))
        agreement = compute_agreement(classifier, model, arrays, evaluation.protocol)
        cells += [f"{peer_seconds:.1f} ({model_seconds:.1f})", f"{peer_seconds / seconds:.0f}×"]
        cells.append(f"{agreement:.1%}")
    kind = "transductive" if classifier.transductive else "inductive"
    return f"| `{name}` | {kind} | {' | '.join(islice([*cells, *[''] * 3], 9))} |"


def main() -> None:
    warnings.filterwarnings("ignore", "The number of unique classes")
    arrays = load_arrays(store := Store(import_cifar_store()))
    print("| Classifier | | All-way 1 | 5 | 5-way 1 | 5 | 5, imbalanced ", end="")
    print("| PAS (s) | Peer (s) | Ratio | Equal |")
    print("|---|---|" + "---:|" * 9)
    for name in sys.argv[1:] or (name for name in CLASSIFIERS if name != "feat"):
        print(benchmark_classifier(name, arrays, store), flush=True)


if __name__ == "__main__":
    main()
