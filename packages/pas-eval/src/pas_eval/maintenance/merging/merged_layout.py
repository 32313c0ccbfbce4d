"""Builds the taxonomy, splits and class sets of a merged store."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from pas_eval.maintenance.merging.row_table import RowTable
from pas_store.copies import SCORED_SPLITS
from pas_store.layout import (
    SPLITS,
    VALIDATION,
    Layout,
    Rows,
    Split,
    build_class_sets,
    separate_base_classes,
)
from pas_store.partitioning import group_by
from pas_store.reader import StoredRepresentation
from pas_store.taxonomy import UNKNOWN, Labels, Taxonomy
from pas_store.utils.errors import PasError, format_name_list

_DERIVED_CLASS_SETS = ("novel", "novel-seen", "novel-unseen", "base", VALIDATION)

_log = logging.getLogger("pas_eval")


def merge_taxonomies(inputs: Sequence[StoredRepresentation]) -> Taxonomy:
    """Unite the class paths. The ranks are those that training used, or else the most numerous."""
    taxonomies = [stored.store.taxonomy for stored in inputs]
    rank_source = max(inputs, key=lambda s: (s.rank is not None, len(s.store.taxonomy.ranks)))
    merged = Taxonomy.from_paths(
        (path for taxonomy in taxonomies for path in taxonomy.paths),
        rank_source.store.taxonomy.ranks,
    )
    path_sets = [set(taxonomy.paths) for taxonomy in taxonomies]
    if names := [
        " and ".join(map("/".join, paths))
        for paths in group_by(merged.paths, lambda path: path[-1]).values()
        if not any(path_set.issuperset(paths) for path_set in path_sets)
    ]:
        _log.warning(
            "Warning: these classes have one name but different parents, so they stay separate: "
            f"{format_name_list(names)}."
        )
    return merged


def build_layout(
    inputs: Sequence[StoredRepresentation],
    taxonomy: Taxonomy,
    table: RowTable,
    row_by_id: Mapping[str, int],
) -> tuple[Layout, dict[str, Rows]]:
    """Return the layout and, for each split, the indices in `table` of its rows."""
    sorted_ids = sorted(row_by_id)
    order = np.fromiter(map(row_by_id.__getitem__, sorted_ids), np.intp)
    ids = np.array(sorted_ids, np.dtypes.StringDType())
    splits, rows_by_split, withheld = {}, {}, None
    for index in np.unique(table.split_index):
        name, mask = SPLITS[index], table.split_index[order] == index
        rows = rows_by_split[name] = order[mask]
        fine = table.true_label[rows]
        if name == "coarse":
            withheld = fine if (fine != UNKNOWN).any() else None
            fine = np.full_like(fine, UNKNOWN)
        splits[name] = Split(ids[mask], fine, table.coarse[rows])

    scored_labels = np.setdiff1d(table.true_label[table.find_rows(*SCORED_SPLITS)], UNKNOWN)

    def unite_class_sets(name: str) -> Labels:
        paths = (
            stored.store.taxonomy.path(label)
            for stored in inputs
            for label in stored.store.class_sets.get(name, ())
        )
        return np.intersect1d(taxonomy.labels(paths), scored_labels)

    novel_labels, validation_labels = unite_class_sets("novel"), unite_class_sets(VALIDATION)
    _check_validation_classes(taxonomy, validation_labels, novel_labels, withheld)
    class_sets = build_class_sets(novel_labels, withheld, validation_labels) | {
        name: unite_class_sets(name)
        for stored in inputs
        for name in stored.store.class_sets
        if name not in _DERIVED_CLASS_SETS
    }
    base_labels = np.intersect1d(_collect_base_classes(inputs, taxonomy), scored_labels)
    trained_labels = np.union1d(unite_class_sets("base"), base_labels)
    held_out_labels = np.union1d(novel_labels, validation_labels)
    if len(moved_labels := np.intersect1d(trained_labels, held_out_labels)):
        names = format_name_list(taxonomy.names[label] for label in moved_labels)
        _log.warning(
            "Warning: another store shows that the model was trained on these classes, so they are "
            f"scored as base, not novel: {names}."
        )
    first_source, *other_sources = (stored.store.source for stored in inputs)
    common_source = {
        key: value
        for key, value in first_source.items()
        if all(source.get(key) == value for source in other_sources)
    }
    layout = Layout(taxonomy, splits, class_sets, withheld, common_source)
    return separate_base_classes(layout, trained_labels), rows_by_split


def _collect_base_classes(inputs: Sequence[StoredRepresentation], taxonomy: Taxonomy) -> Labels:
    """Return the classes of every base split, even of one that is not merged."""
    return taxonomy.labels(
        stored.store.taxonomy.path(label)
        for stored in inputs
        if "base" in stored.store.splits
        for label in np.unique(stored.store.fine("base"))
    )


def _check_validation_classes(
    taxonomy: Taxonomy, validation_labels: Labels, novel_labels: Labels, withheld: Labels | None
) -> None:
    """Reject a validation class with coarse rows, and warn of one that is also novel."""

    def format_conflicts(labels: Labels) -> str:
        return format_name_list(
            taxonomy.names[label] for label in np.intersect1d(validation_labels, labels)
        )

    if withheld is not None and (names := format_conflicts(withheld)):
        raise PasError(
            f"These are validation classes in one store, but have coarse rows in another: {names}. "
            "Merge only stores that have the same split."
        )
    if names := format_conflicts(novel_labels):
        _log.warning(
            "Warning: these classes are novel in one store, but validation classes in another, so "
            f"no reported score includes them: {names}."
        )
