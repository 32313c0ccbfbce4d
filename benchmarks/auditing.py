"""Measures `audit` on stores whose labels were swapped at random, beside cleanlab.

The curation benchmark calls these functions. A smoke run needs no cleanlab.
"""

import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_predict

import pas_eval
from harness import IS_SMOKE_RUN, select_size
from pas_store import (
    Embeddings,
    Layout,
    Provenance,
    Representation,
    Split,
    StoredRepresentation,
    add_representation,
)

SWAPPED_FRACTION, IMBALANCE_RATIO, MIN_LABEL_SIZE = 0.05, 50, 5


@dataclass(frozen=True)
class Condition:
    """Which labels are swapped, and how."""

    title: str
    kind: str
    is_imbalanced: bool = False
    """Whether label sizes are cut geometrically, down to 1 / `IMBALANCE_RATIO`."""
    is_proportional: bool = False
    """Whether a wrong label is drawn in proportion to its size, rather than uniformly."""

    @property
    def split(self) -> str:
        return "coarse" if self.kind == "coarse" else "base"


CONDITIONS = (
    Condition("coarse", "coarse"),
    Condition("coarse, unequal", "coarse", is_imbalanced=True),
    Condition("coarse, unequal, by size", "coarse", is_imbalanced=True, is_proportional=True),
    Condition("fine", "fine"),
)


def write_class_split(stored: StoredRepresentation, seed: int, path: Path) -> StoredRepresentation:
    """Split the queries `train/PARENT/CLASS/FILE` by class, at random, into base and coarse."""
    parts = np.array([image_id.split("/")[-4:-1] for image_id in stored.store.ids("query")])
    is_selected = parts[:, 0] == "train"
    parts = parts[is_selected]
    parents = np.unique(parts[:, 1], return_inverse=True)[1]
    classes = np.unique(parts[:, 1] + "/" + parts[:, 2], return_inverse=True)[1]
    is_base = (np.random.default_rng(seed).random(classes.max() + 1) < 0.5)[classes]
    layout, rows = Layout.from_paths(
        [f"{index:06}" for index in range(len(parts))],
        np.where(is_base, "base", "coarse").tolist(),
        [(f"p{parent}", f"c{child}") for parent, child in zip(parents, classes, strict=True)],
    )
    embeddings = Embeddings.from_raw(stored.embeddings("query")[is_selected], stored.name)
    splits = {split: embeddings.take(indices) for split, indices in rows.items()}
    return add_representation(path, layout, "split", Representation(splits, Provenance("import")))


def select_imbalanced_rows(labels: NDArray[Any], rng: np.random.Generator) -> NDArray[np.intp]:
    nodes = rng.permutation(np.unique(labels))
    selections = []
    for node, fraction in zip(nodes, np.geomspace(1, 1 / IMBALANCE_RATIO, len(nodes)), strict=True):
        rows = rng.permutation(np.flatnonzero(labels == node))
        selections.append(rows[: max(round(fraction * len(rows)), MIN_LABEL_SIZE)])
    return np.sort(np.concatenate(selections))


def swap_labels(labels: NDArray[Any], is_proportional: bool, rng: np.random.Generator) -> Any:
    swapped, candidates = labels.copy(), labels if is_proportional else np.unique(labels)
    for row in rng.permutation(len(labels))[: max(round(SWAPPED_FRACTION * len(labels)), 1)]:
        swapped[row] = rng.choice(candidates[candidates != labels[row]])
    return swapped


def write_swapped_store(
    stored: StoredRepresentation, condition: Condition, seed: int, path: Path
) -> tuple[StoredRepresentation, set[str]]:
    """Write the swapped split, and the base split, to `path`. Also return the swapped ids."""
    rng, layout, name = np.random.default_rng(seed), stored.store.layout(), condition.split
    split = layout.splits[name]
    rows = np.arange(len(split.id))
    if condition.is_imbalanced:
        rows = select_imbalanced_rows(getattr(split, condition.kind), rng)
    split = Split(split.id[rows], split.fine[rows], split.coarse[rows])
    true_labels = getattr(split, condition.kind)
    labels = swap_labels(true_labels, condition.is_proportional, rng)
    split = replace(split, **{condition.kind: labels})
    if condition.kind == "fine":
        split = replace(split, coarse=layout.taxonomy.parents[labels])
    splits = {"base": layout.splits["base"], name: split}
    embeddings = {key: Embeddings.from_raw(stored.embeddings(key), key) for key in splits}
    embeddings[name] = embeddings[name].take(rows)
    representation = Representation(embeddings, Provenance("import"))
    swapped = add_representation(path, Layout(layout.taxonomy, splits), "swapped", representation)
    return swapped, set(split.id[labels != true_labels].tolist())


def rank_with_cleanlab(rows: NDArray[Any], labels: NDArray[Any]) -> dict[str, NDArray[np.intp]]:
    """Row indices, the most doubtful first, by each of cleanlab's scores.

    The logistic model's C is selected by cross-validated log-loss.
    """
    from cleanlab.rank import get_label_quality_scores

    labels = np.unique(labels, return_inverse=True)[1]
    with warnings.catch_warnings(action="ignore"):
        model, grid = LogisticRegression(max_iter=300), {"C": [1, 3, 10, 30]}
        search = GridSearchCV(model, grid, scoring="neg_log_loss", refit=False, cv=3)
        model.set_params(**search.fit(rows, labels).best_params_)
        probabilities = cross_val_predict(model, rows, labels, cv=5, method="predict_proba")
    return {
        method: np.argsort(get_label_quality_scores(labels, probabilities, method=method))
        for method in ("self_confidence", "normalized_margin")
    }


def measure_precisions(
    stored: StoredRepresentation, condition: Condition, seed: int
) -> dict[str, float]:
    """The percentage of swapped labels among as many of the most doubtful, by method."""
    with tempfile.TemporaryDirectory() as directory:
        swapped, swapped_ids = write_swapped_store(stored, condition, seed, Path(directory, "s"))
        audit = pas_eval.audit_labels(swapped.store, top=0)
        rankings = {"audit": audit.ids[audit.kinds == condition.kind]}
        if not IS_SMOKE_RUN:
            ids, split = swapped.store.ids(condition.split), condition.split
            labels = getattr(swapped.store, condition.kind)(split)
            for method, order in rank_with_cleanlab(swapped.embeddings(split), labels).items():
                rankings[f"cleanlab {method}"] = ids[order]
    return {
        method: 100 * len(swapped_ids.intersection(ids[: len(swapped_ids)])) / len(swapped_ids)
        for method, ids in rankings.items()
    }


def generate_lines(
    inputs: Mapping[str, Sequence[StoredRepresentation]],
    conditions: Sequence[Condition] = CONDITIONS,
) -> Iterator[str]:
    """Yield a Markdown table of mean precisions.

    Each of `inputs` lists one representation for each swap seed, with a base and a coarse split.
    """
    has_header = False
    for name, representations in inputs.items():
        for condition in conditions:
            runs = [
                measure_precisions(stored, condition, seed)
                for seed, stored in enumerate(representations[: select_size(None, smoke=1)])
            ]
            if not has_header:
                yield f"| Data | Swapped labels | {' | '.join(runs[0])} |"
                yield "|---|---|" + "---:|" * len(runs[0])
                has_header = True
            means = (f"{np.mean([run[method] for run in runs]):.1f}" for method in runs[0])
            yield f"| {name} | {condition.title} | {' | '.join(means)} |"
