"""Adds the base classes to the scored ones, for generalized few-shot evaluation.

The scored classes keep their indices, so a run draws the same novel references with and without the
base classes. The base rows are appended to the reference and query splits.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pas_eval.data.base_split import BaseSplit
from pas_eval.data.evaluation_data import EvaluationData, FeatureReader, Pool
from pas_eval.data.path_labels import create_path_matcher, split_directories
from pas_store.copies import group_embedding_copies
from pas_store.layout import Rows, Strings
from pas_store.partitioning import group_by, shuffle_by_hash
from pas_store.representation import Floats, Overlap
from pas_store.taxonomy import UNKNOWN, Labels, map_labels
from pas_store.utils.errors import PasError

BASE, NOVEL, HARMONIC = "base", "novel", "harmonic"
HOLDOUT_FRACTION = 0.2


@dataclass(frozen=True)
class _AddedRows:
    """The base rows that are appended to the scored splits."""

    rows: dict[str, Rows]
    """The indices into the base split, for "reference" and "query"."""
    labels: dict[str, Labels]
    """The class index of each row of the extended splits."""
    pool_classes: Labels
    """The value in `Pool.classes` of each class, or -1."""

    def count_original_rows(self, split: str) -> int:
        """Return the number of rows of `split` that precede the appended ones."""
        return len(self.labels[split]) - len(self.rows[split])


def add_base_classes(data: EvaluationData) -> EvaluationData:
    """Return `data` with the class sets "base", "novel" and "harmonic", which is their union."""
    if "query" not in data.labels:
        raise PasError("--with-base requires queries of the novel classes, but the data has none.")
    base_splits = _read_base_splits(data)
    base = base_splits[0]
    visible_classes = np.setdiff1d(base.visible_classes, [UNKNOWN])
    matched_classes = np.where(
        np.isin(base.scored_classes, visible_classes), base.scored_classes, UNKNOWN
    )
    added_classes = np.setdiff1d(visible_classes, matched_classes).tolist()
    pool_classes = np.array([*matched_classes, *added_classes], np.int32)
    class_indices = np.full(len(base.paths), UNKNOWN, np.int32)
    is_base = pool_classes != UNKNOWN
    class_indices[pool_classes[is_base]] = np.flatnonzero(is_base)
    # These are the classes that a model was trained on, which need not have base rows.
    is_base[list(data.sets.get(BASE, ()))] = True
    base_members = np.flatnonzero(is_base).tolist()
    novel_members = sorted(set().union(*data.sets.values()) - set(base_members))
    if not novel_members:
        raise PasError(
            "--with-base requires a novel class, but every scored class is a base class."
        )

    labels = data.labels | {"query": _label_base_queries(data, base, class_indices)}
    has_base_queries = bool(np.isin(labels["query"], base_members).any())
    query_rows = np.empty(0, np.intp) if has_base_queries else _draw_held_out_rows(base)
    rows = {
        "reference": np.setdiff1d(np.flatnonzero(base.visible_classes != UNKNOWN), query_rows),
        "query": query_rows,
    }
    labels = {
        split: np.concatenate([column, class_indices[base.classes[rows[split]]]])
        for split, column in labels.items()
    }
    added_rows, scored_names = _AddedRows(rows, labels, pool_classes), set(data.names)

    def read_ids(split: str) -> Strings:
        parts = data.read_ids(split), base.ids[rows[split]]
        return np.concatenate([part.astype(np.dtypes.StringDType()) for part in parts])

    return replace(
        data,
        names=data.names
        + tuple(
            "/".join(base.paths[c]) if base.names[c] in scored_names else base.names[c]
            for c in added_classes
        ),
        parents=data.parents + tuple(base.parent_names[c] for c in added_classes),
        sets={
            BASE: tuple(base_members),
            NOVEL: tuple(novel_members),
            HARMONIC: tuple(sorted(base_members + novel_members)),
        },
        labels=labels,
        read_ids=read_ids,
        representations=[
            _extend_reader(reader, base_split, added_rows)
            for reader, base_split in zip(data.representations, base_splits, strict=True)
        ],
        holdout_fraction=None if has_base_queries else HOLDOUT_FRACTION,
    )


def _read_base_splits(data: EvaluationData) -> list[BaseSplit]:
    """Read the base split of each representation. All must have the same visible labels."""
    splits: list[BaseSplit] = []
    for reader in data.representations:
        if (base := reader.read_base_split()) is None or (base.visible_classes == UNKNOWN).all():
            raise PasError(
                f"--with-base requires labelled base rows, but representation "
                f"{reader.origin.name!r} has none. Pass the store that has them as --pool."
            )
        if splits and not np.array_equal(base.visible_classes, splits[0].visible_classes):
            raise PasError(
                f"--with-base requires equal base labels, but those of "
                f"{data.representations[0].origin.name!r} and {reader.origin.name!r} differ. "
                "Score them separately with --representation."
            )
        splits.append(base)
    return splits


def _label_base_queries(data: EvaluationData, base: BaseSplit, class_indices: Labels) -> Labels:
    """Return the query labels. An unlabelled query in a base class's directory gets that class."""
    labels = data.labels["query"].copy()
    if len(rows := data.unlabelled_queries):
        classes = np.setdiff1d(base.classes, [UNKNOWN])
        match_path = create_path_matcher([base.paths[c] for c in classes.tolist()])
        ids = data.read_ids("query")[rows].tolist()
        matches = np.fromiter(map(match_path, map(split_directories, ids)), np.int32)
        labels[rows] = map_labels(matches, class_indices[classes])
    return labels


def _draw_held_out_rows(base: BaseSplit) -> Rows:
    """Draw `HOLDOUT_FRACTION` of each class's rows, by a hash of their ids.

    A class that would have no visible row left gets no queries.
    """
    ids, is_visible = base.ids.tolist(), base.visible_classes != UNKNOWN
    labelled_rows = np.flatnonzero(base.classes != UNKNOWN).tolist()
    shuffled_rows = shuffle_by_hash(labelled_rows, ids.__getitem__, "base queries")
    held_out_rows = []
    for rows in group_by(shuffled_rows, base.classes.tolist().__getitem__).values():
        query_count = max(round(HOLDOUT_FRACTION * len(rows)), 1)
        if is_visible[rows[query_count:]].any():
            held_out_rows += rows[:query_count]
    if not held_out_rows:
        raise PasError(
            "--with-base requires queries of a base class, or a base class with at least 2 rows "
            "to hold one out, but each has 1."
        )
    return np.sort(held_out_rows)


def _extend_reader(reader: FeatureReader, base: BaseSplit, added: _AddedRows) -> FeatureReader:
    """Append the base rows to the splits of `reader`, and remove the queries from its pool."""

    def read_embeddings(split: str, raw: bool) -> Floats:
        rows = reader.read_embeddings(split, raw)
        if not len(added.rows[split]):
            return rows
        return np.concatenate([rows, base.read_embeddings(raw)[added.rows[split]]])

    def iter_pools(raw: bool) -> Iterator[Pool]:
        pools = reader.iter_pools(raw)
        is_held_out = np.isin(np.flatnonzero(base.visibility.image), added.rows["query"])
        yield next(pools).take(~is_held_out)
        yield from pools

    def read_overlap() -> Mapping[str, Overlap]:
        overlap = _extend_overlap(reader.read_overlap(), base, added)
        is_copy = _find_copied_base_queries(extended, added)
        new_group = 1 + max(int(rows.copy_group.max(initial=0)) for rows in overlap.values())
        overlap["reference"].copy_group[added.count_original_rows("reference") :] = new_group
        overlap["query"].copy_group[is_copy] = new_group
        return overlap

    parents = map_labels(added.pool_classes, base.pool_parents)
    scored_parents = parents[: len(reader.class_parents)]
    np.copyto(scored_parents, reader.class_parents, where=reader.class_parents != UNKNOWN)
    extended = replace(
        reader,
        read_embeddings=read_embeddings,
        iter_pools=iter_pools,
        class_parents=parents,
        iter_blocks=None,
        read_overlap=read_overlap,
        base_class_indices=added.pool_classes,
    )
    return extended


def _extend_overlap(
    overlap: Mapping[str, Overlap], base: BaseSplit, added: _AddedRows
) -> dict[str, Overlap]:
    """Return a copy of `overlap` that also has the appended rows, none of which is a copy."""
    extended = {}
    for split, labels in added.labels.items():
        in_training = np.zeros(len(labels), np.bool_)
        copy_group = np.full(len(labels), UNKNOWN, np.int32)
        row_count = added.count_original_rows(split)
        if split in overlap:
            in_training[:row_count] = overlap[split].in_training
            copy_group[:row_count] = overlap[split].copy_group
        in_training[row_count:] = base.visibility.image[added.rows[split]] & base.is_trained
        extended[split] = Overlap(in_training, copy_group)
    return extended


def _find_copied_base_queries(reader: FeatureReader, added: _AddedRows) -> NDArray[np.bool_]:
    """Return whether each query is a copy of a reference of its base class."""
    parts = [reader.read_embeddings(split, False) for split in added.labels]
    labels = map_labels(np.concatenate(list(added.labels.values())), added.pool_classes)
    reference_count = len(added.labels["reference"])
    return group_embedding_copies(parts, labels)[reference_count:] < reference_count
