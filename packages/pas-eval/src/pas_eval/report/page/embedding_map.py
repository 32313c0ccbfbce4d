"""A 2-D map of a bounded sample of the embeddings, by t-SNE."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.patheffects import withStroke
from scipy.spatial.distance import cdist

from pas_eval.data.classes import Classes, rank_within_labels
from pas_eval.data.evaluation_data import EvaluationData, FeatureReader
from pas_eval.data.masked_rows import read_masked_rows
from pas_eval.report.figures import COLOUR_COUNT, Plot, add_legend, create_panel, shorten_text
from pas_eval.report.page.content import Section
from pas_store.representation import Floats
from pas_store.taxonomy import Labels
from pas_store.utils.errors import PasError

MAX_CLASS_COUNT = 2 * COLOUR_COUNT
MAX_ROWS_PER_CLASS = 25
_MAX_SIBLING_COUNT = 5
_MIN_ROW_COUNT = 4
_ITERATION_COUNT = 400
_LABEL_SPACING = 0.06  # The minimum distance between two numbers, as a fraction of the map.


def build_map_section(
    data: EvaluationData,
    classes: Classes,
    class_set: str,
    readers: Sequence[FeatureReader],
    seed: int,
) -> Section:
    """Map the same sample of the queries of `class_set` with each of `readers`.

    It samples the references if there are no queries.
    """
    split, noun = ("query", "queries") if "query" in data.labels else ("reference", "references")
    labels = data.labels[split]
    members = np.intersect1d(classes.sets[class_set], labels).tolist()
    selected_classes = select_classes(classes, members, seed)
    mask = np.isin(labels, selected_classes) & (rank_within_labels(labels) < MAX_ROWS_PER_CLASS)
    names = {c: classes.names[c] for c in selected_classes}
    plots = [
        _plot_points(
            reader.origin.name,
            project_rows(read_masked_rows(reader, split, mask), seed),
            labels[mask],
            names,
        )
        for reader in readers
    ]
    count_text = f"the {len(members):,} {class_set} classes"
    if len(selected_classes) < len(members):
        count_text = f"{len(selected_classes)} of {count_text}, drawn at random with their siblings"
    text = (
        f"t-SNE of {mask.sum():,} {noun} of {count_text}. Close points are similar images. The "
        "sizes of clusters and the distances between them mean little."
    )
    return Section("Map of the embeddings", [text], plots=plots)


def select_classes(classes: Classes, members: Sequence[int], seed: int) -> list[int]:
    """Draw at most `MAX_CLASS_COUNT` of `members`, a few siblings at a time."""
    shuffled = np.random.default_rng(seed).permutation(members).tolist()
    groups = classes.group_siblings(tuple(shuffled))
    ranked = [(i // _MAX_SIBLING_COUNT, c) for group in groups for i, c in enumerate(group)]
    return sorted(c for _, c in sorted(ranked, key=lambda entry: entry[0])[:MAX_CLASS_COUNT])


def project_rows(rows: Floats, seed: int) -> Floats:
    """Return the (rows, 2) t-SNE coordinates of `rows`."""
    from sklearn.manifold import TSNE

    if len(np.unique(rows, axis=0)) < _MIN_ROW_COUNT:
        raise PasError(f"A map requires at least {_MIN_ROW_COUNT} distinct embeddings.")
    perplexity = min(MAX_ROWS_PER_CLASS, (len(rows) - 1) / 3)
    model = TSNE(perplexity=perplexity, max_iter=_ITERATION_COUNT, random_state=seed)
    points: Floats = model.fit_transform(rows)
    return points


def _plot_points(title: str, points: Floats, labels: Labels, names: dict[int, str]) -> Plot:
    """Plot each class in `names`, with its number on one of its points."""
    points = (points - points.min(0)) / np.maximum(np.ptp(points, axis=0), 1e-9)
    label_points = np.empty((0, 2), np.float32)
    with create_panel(title, height=4.2) as (figure, panel):
        for index, c in enumerate(names):
            class_points, marker = points[labels == c], "o^"[index // COLOUR_COUNT]
            panel.plot(*class_points.T, marker, markersize=4.2, markeredgewidth=0, alpha=0.85)
            x, y = _select_label_point(class_points, label_points)
            label_points = np.vstack([label_points, [x, y]])
            outline = withStroke(linewidth=2.5, foreground="white")
            style: Any = {"ha": "center", "va": "center", "weight": "bold"}
            panel.text(x, y, str(index + 1), path_effects=[outline], **style)
        panel.set(xticks=[], yticks=[])
        panel.spines[:].set(visible=True, color="0.8")
        legend = [f"{i} {shorten_text(name, 18)}" for i, name in enumerate(names.values(), 1)]
        add_legend(figure, panel.lines, legend)
    return Plot(f"map {title}", figure)


def _select_label_point(points: Floats, label_points: Floats) -> Floats:
    """Select the most central of `points`, preferring those that are far from `label_points`."""
    is_occupied = (cdist(points, label_points) < _LABEL_SPACING).any(1)
    point: Floats = points[np.lexsort([cdist(points, points).sum(1), is_occupied])[0]]
    return point
