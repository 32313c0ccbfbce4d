"""The accuracy and the cost of `discover`, as lines of Markdown tables."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans

import pas_eval
from harness import select_size
from pas_eval.curation.clustering_accuracy import score_clusters
from pas_eval.curation.coarse_images import open_coarse_images
from pas_eval.data.stored import select_representation
from pas_store import Embeddings, Layout, Provenance, Representation, Store, add_representation

DRAW_COUNT = select_size(5, smoke=1)
PARENT_COUNT, ROW_COUNTS, WIDTH = select_size((100, (100_000, 1_000_000), 128), smoke=(2, (80,), 8))
_MIN_MATCH_JACCARD = 0.6


def generate_lines(cifar: Store | None, photos: dict[str, Store]) -> Iterator[str]:
    """Yield the table of accuracy.

    Args:
        cifar: A store with base and coarse splits and withheld labels.
        photos: Stores by name, whose query split has ids that end in PART/PARENT/CLASS/FILE.
    """
    yield (
        "| Data | Classes | Clusters | `discover` | k-means, told the count | One cluster a parent "
        "| Reliable clusters | Of those, classes | Of the others, classes |"
    )
    yield "|---|" + "---:|" * 8
    with TemporaryDirectory() as directory:
        paths = (Path(directory, f"{index}.zarr") for index in range(10**6))
        seeds = range(DRAW_COUNT)
        if cifar:
            yield _format_scores("CIFAR", [cifar])
            copy = copy_store(cifar, next(paths), has_base=False)
            yield _format_scores("CIFAR, no base split", [copy])
            copy = copy_store(cifar, next(paths), has_parents=False)
            yield _format_scores("CIFAR, all in one parent", [copy])
            stores = [copy_store(cifar, next(paths), size_seed=seed) for seed in seeds]
            yield _format_scores("CIFAR, unequal", stores)
        for name, store in photos.items():
            yield _format_scores(name, [draw_classes(store, next(paths), seed) for seed in seeds])


def _format_scores(name: str, stores: Sequence[Store]) -> str:
    """The means over `stores`, and the percentages of all their clusters that match a class."""
    scores, matches = zip(*map(_score_store, stores), strict=True)
    is_reliable, is_class = np.concatenate(matches).T
    cells = [f"{value:.1f}" for value in np.mean(scores, 0)]
    cells.append(f"{is_reliable.sum() / len(stores):.1f}")
    cells += [
        f"{100 * is_class[mask].mean():.0f}%" if mask.any() else "-"
        for mask in (is_reliable, ~is_reliable)
    ]
    return f"| {name} | {' | '.join(cells)} |"


def _score_store(store: Store) -> tuple[list[float], list[tuple[bool, bool]]]:
    discovery, true_labels = pas_eval.discover_classes(store), store.withheld()
    assert discovery.score
    assert true_labels is not None
    k_means, undivided = [], []
    with open_coarse_images(select_representation(store, None)) as images:
        for indices in images.group_by_parent().values():
            labels = true_labels[indices]
            model = KMeans(len(set(labels)), n_init=3, random_state=0)
            k_means.append((model.fit_predict(images.rows[indices]), labels))
            undivided.append((np.zeros_like(labels), labels))
    scores = [discovery.score, *filter(None, map(score_clusters, (k_means, undivided)))]
    class_sizes, matches = np.bincount(true_labels), []
    for index, cluster in enumerate(discovery.clusters):
        members = true_labels[discovery.cluster_indices == index]
        overlaps = np.bincount(members, minlength=len(class_sizes))
        jaccard = (overlaps / (class_sizes + cluster.size - overlaps)).max()
        matches.append((cluster.is_reliable, jaccard > _MIN_MATCH_JACCARD))
    counts = [discovery.score.class_count, len(discovery.clusters)]
    return [*counts, *(score.accuracy for score in scores)], matches


def write_store(
    path: Path, rows: NDArray[Any], is_base: NDArray[np.bool_], classes: list[tuple[str, ...]]
) -> Store:
    ids, splits = list(map(str, range(len(rows)))), np.where(is_base, "base", "coarse").tolist()
    layout, indices_by_split = Layout.from_paths(ids, splits, classes)
    embeddings = Embeddings.from_raw(rows, "the benchmark")
    by_split = {split: embeddings.take(indices) for split, indices in indices_by_split.items()}
    return add_representation(path, layout, "x", Representation(by_split, Provenance("x"))).store


def copy_store(
    store: Store,
    path: Path,
    has_base: bool = True,
    has_parents: bool = True,
    size_seed: int | None = None,
) -> Store:
    """With `size_seed`, each coarse class keeps from 5% to 100% of its images, log-uniformly."""
    stored, labels = select_representation(store, None), store.withheld()
    assert labels is not None
    rows = stored.embeddings("coarse")
    if size_seed is not None:
        rng = np.random.default_rng(size_seed)
        keep_mask = rng.random(len(labels)) < (0.05 ** rng.random(labels.max() + 1))[labels]
        rows, labels = rows[keep_mask], labels[keep_mask]
    coarse_count = len(rows)
    if has_base:
        rows = np.concatenate([rows, stored.embeddings("base")])
        labels = np.concatenate([labels, store.fine("base")])
    classes = list(map(store.taxonomy.path, labels))
    if not has_parents:
        classes = [("all", names[-1]) for names in classes]
    return write_store(path, rows, np.arange(len(rows)) >= coarse_count, classes)


def draw_classes(store: Store, path: Path, seed: int) -> Store:
    """Make a random third of the classes base classes, and the other `train` photos coarse."""
    names = np.array([key.split("/")[-4:-1] for key in store.ids("query").tolist()])
    is_train = names[:, 0] == "train"
    classes, labels = np.unique(names[is_train, 1:], axis=0, return_inverse=True)
    is_base = np.random.default_rng(seed).permutation(len(classes))[labels] < len(classes) // 3
    rows = select_representation(store, None).embeddings("query")[is_train]
    return write_store(path, rows, is_base, list(map(tuple, classes[labels].tolist())))


def write_synthetic_store(path: Path, row_count: int) -> None:
    """Write a coarse split with 4 Gaussian classes in each parent."""
    rng = np.random.default_rng(0)
    labels = rng.integers(4 * PARENT_COUNT, size=row_count)
    rows = rng.standard_normal((4 * PARENT_COUNT, WIDTH), "f4")[labels]
    rows += 1.5 * rng.standard_normal(rows.shape, "f4")
    classes = [(f"p{label // 4}", f"c{label}") for label in labels.tolist()]
    write_store(path, rows, np.zeros(row_count, bool), classes)
