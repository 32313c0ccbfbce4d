"""`simulate_labelling`: accuracy against labels spent, with the withheld labels as the expert."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pas_eval.classifiers.pool_model import PoolModel
from pas_eval.classifiers.whitening import sum_by_class
from pas_eval.curation.coarse_images import open_coarse_images
from pas_eval.curation.coverage import Selector
from pas_eval.curation.sample_selection import MAX_LABEL_BUDGET
from pas_eval.data.evaluation_data import Pool
from pas_eval.data.masked_rows import read_stored_rows
from pas_eval.data.stored import select_representation
from pas_eval.kernels.norms import normalize_rows
from pas_eval.kernels.parallel import create_executor
from pas_eval.prediction.catalog.sources import read_labelled_rows
from pas_store.layout import Rows
from pas_store.reader import Store, StoredRepresentation
from pas_store.representation import Floats
from pas_store.taxonomy import UNKNOWN, Labels
from pas_store.utils.errors import PasError, check_range
from pas_store.utils.files import StrPath
from pas_store.utils.parsing import parse_integers

_LABELS_PER_CLASS = (1, 2, 3, 5, 10, 20)
_HOLDOUT_FRACTION = 0.25
_MAX_POOL_ROWS, _MAX_QUERY_COUNT, _MAX_BASE_ROWS_PER_CLASS = 60_000, 20_000, 500


@dataclass(frozen=True)
class CurvePoint:
    """The per-class accuracy, in percent, after spending some labels.

    Attributes:
        representation: The representation's name.
        selection: "chosen", as by `suggest_samples`, or "random".
        classifier: "semi-supervised", as in a catalog, or the paper's "prototype".
        labels: The number of labels.
        runs: The number of selections that were scored.
        mean: The mean accuracy over them. A class that got no label scores 0.
        ci95: The half-width of the 95% interval over the random selections, or `None` for one run.
        classes_found: The mean number of classes that got a label.
        classes: The number of classes that are scored.
    """

    representation: str
    selection: str
    classifier: str
    labels: int
    runs: int
    mean: float
    ci95: float | None
    classes_found: float
    classes: int


def simulate_labelling(
    features: StrPath | Store = "store.zarr",
    budgets: int | str | Sequence[int] | None = None,
    *,
    representation: str | None = None,
    runs: int = 10,
    seed: int = 0,
    threads: int | None = None,
) -> list[CurvePoint]:
    """Score chosen and random labels of the coarse images, answered from the withheld labels.

    The queries are the store's, of the classes that have coarse images. If it has none, they are a
    quarter of the coarse images, which are then never labelled or learned from.

    Args:
        features: A store with withheld labels, or its path.
        budgets: The numbers of labels. The default is 1 to 20 for each class.
        representation: As in `suggest_samples`.
        runs: The number of random selections for each budget.
        seed: The seed of those selections.
        threads: The number of threads; by default one per core.

    Returns:
        Three points for each budget: chosen labels, and random ones under two classifiers.
    """
    check_range("runs", runs, 1, 1000)
    check_range("seed", seed, 0, 2**32 - 1)
    stored = select_representation(features, representation)
    if "coarse" not in stored.splits or (true_labels := stored.store.withheld()) is None:
        raise PasError(
            f"{stored.store.path} has no withheld labels to answer with. Make a study with "
            "`pas-train fit --study`, or import coarse rows with their fine labels."
        )
    is_visible = stored.visibility("coarse").image.copy()
    queries, query_labels, held_out = _read_queries(stored, true_labels)
    if len(held_out) and stored.saw_withheld:
        raise PasError(
            f"--representation {stored.name} was trained on the withheld labels of the coarse "
            "images, which are the only queries. Select another representation."
        )
    is_visible[held_out] = False
    candidates = np.flatnonzero(is_candidate := is_visible & (true_labels != UNKNOWN))
    scored_classes, query_indices = np.unique(query_labels, return_inverse=True)
    budget_list = _resolve_budgets(budgets, len(scored_classes), len(candidates))
    parents = stored.visible_labels("coarse")[1]
    model = PoolModel.fit(_read_pool(stored, np.flatnonzero(is_visible), parents))
    with open_coarse_images(stored) as images, create_executor(threads) as executor:
        selector = Selector(
            images, is_candidate, is_candidate & False, max(budget_list), 0, executor
        )
        chosen = [selector.select_rows(budget) for budget in budget_list]
        rng = np.random.default_rng(seed)
        draws = [rng.choice(candidates, max(budget_list), replace=False) for _ in range(runs)]
        used_rows = np.unique(np.concatenate([*chosen, *draws]))
        embeddings, whitened_queries = (
            read_stored_rows(stored, "coarse", used_rows),
            model.whitening(queries),
        )

        def score_selection(task: tuple[Rows, str]) -> tuple[float, int]:
            rows, classifier = task
            classes, first_rows, labels = np.unique(true_labels[rows], True, True)
            references = embeddings[np.searchsorted(used_rows, rows)]
            is_prototype = classifier == "prototype"
            references = references if is_prototype else model.whitening(references)
            sums, counts = sum_by_class(references, labels.astype(np.int32), len(classes))
            if is_prototype:
                scores = queries @ normalize_rows(sums).T
            else:
                fit = model.fit_episodes(sums[None], counts[None], parents[rows][first_rows][None])
                scores = whitened_queries @ fit.compute_weights()[0, -len(classes) :].T
            hits = np.bincount(query_indices, classes[scores.argmax(1)] == query_labels)
            found_count = int(np.isin(scored_classes, classes).sum())
            return 100 * float(np.mean(hits / np.bincount(query_indices))), found_count

        points = []
        for budget, chosen_rows in zip(budget_list, chosen, strict=True):
            random_rows = [draw[:budget] for draw in draws]
            for selection, classifier, selections in (
                ("chosen", "semi-supervised", [chosen_rows]),
                ("random", "semi-supervised", random_rows),
                ("random", "prototype", random_rows),
            ):
                tasks = [(rows, classifier) for rows in selections]
                scores, found_counts = np.transpose(list(executor.map(score_selection, tasks)))
                ci95 = float(1.96 * scores.std(ddof=1) / runs**0.5) if len(tasks) > 1 else None
                summary = (
                    float(scores.mean()),
                    ci95,
                    float(found_counts.mean()),
                    len(scored_classes),
                )
                points.append(
                    CurvePoint(stored.name, selection, classifier, budget, len(tasks), *summary)
                )
    return points


def _resolve_budgets(
    budgets: int | str | Sequence[int] | None, class_count: int, candidate_count: int
) -> list[int]:
    limit = min(candidate_count, MAX_LABEL_BUDGET)
    if budgets is None:
        return sorted({min(count * class_count, limit) for count in _LABELS_PER_CLASS})
    if not (values := sorted(set(parse_integers("--budgets", budgets)))):
        raise PasError("--budgets is empty. Pass at least one number of labels.")
    for value in values:
        check_range("--budgets", value, 1, limit)
    return values


def _read_queries(stored: StoredRepresentation, true_labels: Labels) -> tuple[Floats, Labels, Rows]:
    """The queries, their labels, and the coarse rows that they are, if any."""
    rng, split = np.random.default_rng(0), "query"
    labels = stored.store.fine(split) if split in stored.splits else true_labels[:0]
    rows = rng.permutation(np.flatnonzero(np.isin(labels, true_labels) & (labels != UNKNOWN)))
    if not len(rows):
        labels, split = true_labels, "coarse"
        rows = rng.permutation(np.flatnonzero(labels != UNKNOWN))
        rows = rows[: int(_HOLDOUT_FRACTION * len(rows))]
    if len(np.unique(labels[rows := np.sort(rows[:_MAX_QUERY_COUNT])])) < 2:
        raise PasError(
            f"{stored.store.path} must have withheld labels of at least 2 classes to score."
        )
    return (
        read_stored_rows(stored, split, rows),
        labels[rows],
        rows if split == "coarse" else rows[:0],
    )


def _read_pool(stored: StoredRepresentation, coarse_rows: Rows, parents: Labels) -> Pool:
    rng = np.random.default_rng(0)
    rows = np.sort(rng.permutation(coarse_rows)[:_MAX_POOL_ROWS])
    parts = [
        (
            read_stored_rows(stored, "coarse", rows),
            np.full_like(parents[rows], UNKNOWN),
            parents[rows],
        )
    ]
    if "base" in stored.splits:
        classes, base_parents = stored.visible_labels("base")
        base, base_rows = read_labelled_rows(stored, "base", classes, _MAX_BASE_ROWS_PER_CLASS)
        parts.append((base.rows, base.labels, base_parents[base_rows]))
    pool = Pool(*map(np.concatenate, zip(*parts, strict=True)))
    return pool.take(rng.permutation(len(pool.classes)))
