"""`audit_labels`: ranks the labels that are probably wrong, and lists near copies across splits."""

import logging

import numpy as np
from scipy.special import expit

from pas_eval.classifiers.whitening import check_width
from pas_eval.curation.audit_result import KINDS, LabelAudit
from pas_eval.curation.audited_rows import open_audited_rows
from pas_eval.curation.label_scores import score_labels
from pas_eval.curation.near_copies import find_near_copies
from pas_eval.curation.neighbourhoods import find_neighbours
from pas_eval.curation.results import LabelIssue, Neighbour
from pas_eval.data.stored import is_trained_on_store, select_representation
from pas_eval.kernels.parallel import create_executor
from pas_store.layout import SPLITS, Rows
from pas_store.reader import Store, StoredRepresentation
from pas_store.representation import Floats
from pas_store.taxonomy import UNKNOWN
from pas_store.utils.errors import PasError, check_range
from pas_store.utils.files import StrPath

_MAX_TOP, _NEIGHBOUR_COUNT, _ROWS_PER_BLOCK = 2000, 5, 8192

_log = logging.getLogger("pas_eval")


def audit_labels(
    features: StrPath | Store = "store.zarr",
    *,
    representation: str | None = None,
    top: int = 20,
    threads: int | None = None,
) -> LabelAudit:
    """Rank a store's labels by the probability that they are wrong, and find near copies.

    An image's fine label is audited if it has one, and otherwise its coarse label. Withheld labels,
    and those that the representation's `Visibility` masks, are not used.

    Args:
        features: The store, or its path or URL.
        representation: Its name. The default is a frozen one, if there is one.
        top: The number of `issues` to list with their neighbours, up to 2,000.
        threads: The thread count. The default is one per core. Results do not depend on it.

    Returns:
        The ranked labels, and the near copies that lie in different splits.

    Raises:
        PasError: If an argument is invalid, or the store has neither a label that can be audited
            nor two splits to compare.
    """
    check_range("top", top, 0, _MAX_TOP)
    stored = select_representation(features, representation)
    check_width(stored.width, "The audit")
    taxonomy = stored.store.taxonomy
    names = np.array(taxonomy.names, object)
    with create_executor(threads) as executor, open_audited_rows(stored) as table:
        has_fine_label = table.fine != UNKNOWN
        labels = np.where(has_fine_label, table.fine, table.coarse)
        is_base = table.splits == SPLITS.index("base")
        coarse = np.where(has_fine_label, UNKNOWN, table.coarse)
        base_parents = np.where(has_fine_label & is_base, table.coarse, UNKNOWN)
        no_context = np.full_like(labels, UNKNOWN)
        results = [
            score_labels(table.embeddings, coarse, base_parents, taxonomy, executor),
            score_labels(table.embeddings, table.fine, no_context, taxonomy, executor),
        ]
        log_odds = np.concatenate([result.log_odds for result in results])
        if not len(log_odds) and len(stored.splits) < 2:
            raise PasError(
                f"{stored.store.path} has no label to audit. That requires at least 2 classes or 2 "
                "parents, and 2 images with the same label."
            )
        _warn_if_trained(stored)
        order = np.argsort(-log_odds, kind="stable")
        rows = np.concatenate([result.rows for result in results])[order]
        suggestions = names[np.concatenate([result.suggested_labels for result in results])[order]]
        scores = expit(log_odds[order])
        kinds = np.array(KINDS, object)[has_fine_label[rows].astype(np.intp)]

        neighbours: dict[int, tuple[Neighbour, ...]] = {}
        for kind, kind_labels in zip(KINDS, (table.coarse, table.fine), strict=True):
            queries = rows[:top][kinds[:top] == kind]
            nearest = _find_other_rows(
                table.embeddings, queries, np.flatnonzero(kind_labels != UNKNOWN)
            )
            for row, others in zip(queries, nearest, strict=True):
                neighbours[row] = tuple(
                    map(Neighbour, table.ids[others], names[kind_labels[others]])
                )
        issues = [
            LabelIssue(
                table.ids[row], names[labels[row]], label, float(score), kind, neighbours[row]
            )
            for row, label, score, kind in zip(rows[:top], suggestions, scores, kinds, strict=False)
        ]
        return LabelAudit(
            stored.name,
            table.ids[rows],
            names[labels[rows]],
            suggestions,
            scores,
            kinds,
            tuple(issues),
            tuple(find_near_copies(table, executor)),
            tuple(table.ids[table.trained_rows].tolist()),
            int((labels != UNKNOWN).sum()) - len(rows),
        )


def _warn_if_trained(stored: StoredRepresentation) -> None:
    if stored.saw_withheld or is_trained_on_store(stored.provenance):
        _log.warning(
            f"Representation {stored.name!r} may have memorised wrong labels in training, which "
            "hides them. Add a frozen one with `pas-train embed`, and pass it as --representation."
        )


def _find_other_rows(embeddings: Floats, queries: Rows, candidates: Rows) -> list[Rows]:
    """Return each query's nearest `candidates` other than itself, reading them in blocks."""
    if not len(queries):
        return []
    query_rows, nearest = embeddings[queries], []
    for block in np.array_split(candidates, 1 + len(candidates) // _ROWS_PER_BLOCK):
        nearest.append(block[find_neighbours(query_rows, embeddings[block], _NEIGHBOUR_COUNT + 1)])
    others = [row[row != query] for query, row in zip(queries, np.hstack(nearest), strict=True)]
    return [
        indices[find_neighbours(query_row[None], embeddings[indices], _NEIGHBOUR_COUNT)[0]]
        for query_row, indices in zip(query_rows, others, strict=True)
    ]
