"""Peer implementations of the evaluation protocols, in NumPy and EasyFSL, for evaluation.py.

They use float32, run BLAS on all cores, and hoist loop-invariant work. As a script,
`python peer_evaluation.py FILE.npz RUNS` prints the all-way table of a file of embeddings.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type ScoreTable = dict[tuple[str, int | str], tuple[float, float]]
"""Maps (class set, shots) to the mean accuracy and its 95% interval's half-width, in percent."""


@dataclass
class Dataset:
    """L2-normalized embeddings, sorted by class."""

    references: Array
    reference_labels: Array
    queries: Array
    query_labels: Array
    parents: Array
    class_sets: dict[str, Array]
    pools: list[tuple[Array, Array]] = field(default_factory=list)


class AllWayTask(NamedTuple):
    """The all-way task of one class set."""

    name: str
    classes: Array
    queries: Array
    draw_references: Callable[[int], Array]
    """Maps a shot count to (classes, shots) indices into `Dataset.references`."""
    compute_accuracy: Callable[[Array], float]
    """Maps the predictions for `queries` to the mean per-class accuracy."""


def normalize_rows(rows: Array) -> Array:
    rows = rows.astype(np.float32, copy=False)
    normalized: Array = rows / np.linalg.norm(rows, axis=-1, keepdims=True)
    return normalized


def load_dataset(path: str | Path, include_pools: bool = True) -> Dataset:
    with np.load(path) as arrays:
        embedding, fine, coarse, split = (
            arrays[key] for key in ("embedding", "fine", "coarse", "split")
        )
    class_names, first_indices = np.unique(fine[split == "reference"], return_index=True)

    def read_split(name: str) -> tuple[Array, Array]:
        rows = np.flatnonzero(split == name)
        rows = rows[np.argsort(fine[rows], kind="stable")]
        return normalize_rows(embedding[rows]), np.searchsorted(class_names, fine[rows])

    is_seen = np.isin(class_names, fine[split == "coarse"])
    masks = {"novel": np.ones_like(is_seen), "novel-seen": is_seen, "novel-unseen": ~is_seen}
    pool_splits = ("base", "coarse") if include_pools else ()
    return Dataset(
        *read_split("reference"),
        *read_split("query"),
        coarse[split == "reference"][first_indices],
        {name: np.flatnonzero(mask) for name, mask in masks.items()},
        [(normalize_rows(embedding[split == name]), coarse[split == name]) for name in pool_splits],
    )


def summarize_scores(scores: list[float]) -> tuple[float, float]:
    """The mean of `scores` and the half-width of its 95% interval, in percent."""
    return 100 * float(np.mean(scores)), 196 * np.std(scores) / np.sqrt(len(scores))


def build_all_way_task(data: Dataset, name: str, rng: np.random.Generator) -> AllWayTask:
    classes = data.class_sets[name]
    query_mask = np.isin(data.query_labels, classes)
    true_labels = np.searchsorted(classes, data.query_labels[query_mask])
    weights = 1 / np.bincount(true_labels)[true_labels] / len(classes)
    offsets = np.searchsorted(data.reference_labels, classes)
    sizes = np.bincount(data.reference_labels)[classes]
    padding_mask = np.arange(sizes.max()) >= sizes[:, None]

    def draw_references(shots: int) -> Array:
        keys = rng.random(padding_mask.shape, np.float32) + padding_mask
        return offsets[:, None] + np.argpartition(keys, shots - 1, axis=1)[:, :shots]

    def compute_accuracy(predictions: Array) -> float:
        return float(weights @ (predictions == true_labels))

    return AllWayTask(name, classes, data.queries[query_mask], draw_references, compute_accuracy)


def iterate_all_way_tasks(data: Dataset) -> Iterator[AllWayTask]:
    rng = np.random.default_rng(0)
    return (build_all_way_task(data, name, rng) for name in data.class_sets)


def score_all_way(data: Dataset, run_count: int) -> ScoreTable:
    """The all-way table, with one matrix product per run."""
    table: ScoreTable = {}
    for name, classes, queries, draw_references, compute_accuracy in iterate_all_way_tasks(data):
        for shots in (1, 5):
            scores = []
            for _ in range(run_count):
                prototypes = normalize_rows(data.references[draw_references(shots)].sum(1))
                scores.append(compute_accuracy((queries @ prototypes.T).argmax(1)))
            table[name, shots] = summarize_scores(scores)
        sums = [data.references[data.reference_labels == label].sum(0) for label in classes]
        predictions = (queries @ normalize_rows(np.stack(sums)).T).argmax(1)
        table[name, "all"] = summarize_scores([compute_accuracy(predictions)])
    return table


def score_all_way_with_easyfsl(data: Dataset, run_count: int) -> ScoreTable:
    """The all-way table from EasyFSL, whose SimpleShot is the cosine prototype classifier."""
    import torch
    from easyfsl.methods import SimpleShot

    model, references = SimpleShot().eval(), torch.from_numpy(data.references)

    @torch.inference_mode()
    def predict_labels(rows: Array, labels: Array, queries: Array) -> Array:
        model.process_support_set(references[rows], torch.from_numpy(labels))
        logits: torch.Tensor = model(torch.from_numpy(queries))
        return logits.argmax(1).numpy()

    table: ScoreTable = {}
    for name, classes, queries, draw_references, compute_accuracy in iterate_all_way_tasks(data):
        for shots in (1, 5):
            labels = np.arange(len(classes)).repeat(shots)
            scores = [
                compute_accuracy(predict_labels(draw_references(shots).ravel(), labels, queries))
                for _ in range(run_count)
            ]
            table[name, shots] = summarize_scores(scores)
        rows = np.flatnonzero(np.isin(data.reference_labels, classes))
        labels = np.searchsorted(classes, data.reference_labels[rows])
        predictions = predict_labels(rows, labels, queries)
        table[name, "all"] = summarize_scores([compute_accuracy(predictions)])
    return table


def score_five_way(data: Dataset, run_count: int) -> ScoreTable:
    """Each run draws 3 parents and 5 of their classes, and scores all the queries of those."""
    rng, classes = np.random.default_rng(0), data.class_sets["novel"]
    references = [data.references[data.reference_labels == label] for label in classes]
    queries = [data.queries[data.query_labels == label] for label in classes]
    sibling_groups = [np.flatnonzero(data.parents == parent) for parent in np.unique(data.parents)]
    table: ScoreTable = {}
    for shots in (1, 5):
        scores: list[float] = []
        while len(scores) < run_count:
            parents = rng.permutation(len(sibling_groups))[:3]
            candidate_classes = np.concatenate([sibling_groups[parent] for parent in parents])
            if len(candidate_classes) < 5:
                continue
            task = rng.permutation(candidate_classes)[:5]
            samples = [references[c][rng.permutation(len(references[c]))[:shots]] for c in task]
            prototypes = normalize_rows(np.stack(samples).sum(1)).T
            accuracies = [
                ((queries[label] @ prototypes).argmax(1) == index).mean()
                for index, label in enumerate(task)
            ]
            scores.append(sum(accuracies) / 5)
        table["novel", shots] = summarize_scores(scores)
    return table


def score_nn_ext(data: Dataset, run_count: int) -> ScoreTable:
    """1-shot on the novel classes, with 10 neighbours from 100 + 100 candidates of the parent."""
    rng, task = (
        np.random.default_rng(1),
        build_all_way_task(data, "novel", np.random.default_rng(0)),
    )
    pools_by_parent = {
        parent: [rows[row_parents == parent] for rows, row_parents in data.pools]
        for parent in set(data.parents)
    }
    scores = []
    for _ in range(run_count):
        prototypes = data.references[task.draw_references(1)[:, 0]]
        for prototype, label in zip(prototypes, task.classes, strict=True):
            pools = pools_by_parent[data.parents[label]]
            candidates = np.concatenate([rows[rng.permutation(len(rows))[:100]] for rows in pools])
            prototype += candidates[np.argpartition(candidates @ prototype, -10)[-10:]].sum(0)
        predictions = (task.queries @ normalize_rows(prototypes).T).argmax(1)
        scores.append(task.compute_accuracy(predictions))
    return {(task.name, 1): summarize_scores(scores)}


def main() -> None:
    data = load_dataset(sys.argv[1], include_pools=False)
    for task, (mean, interval) in score_all_way(data, int(sys.argv[2])).items():
        print(*task, f"{mean:.2f} ± {interval:.2f}")


if __name__ == "__main__":
    main()
