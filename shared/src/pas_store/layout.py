"""The data shared by all representations of a store: taxonomy, splits and class sets."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pas_store.taxonomy import UNKNOWN, ClassPath, Labels, Taxonomy
from pas_store.utils.errors import PasError

SPLITS = ("base", "coarse", "reference", "query")
VALIDATION = "validation"
"""The class set on which settings are chosen. It is never trained on, and never reported."""
VALIDATION_SPLITS = {"validation-reference": "reference", "validation-query": "query"}
"""The values with which a table marks the rows of a validation class, and the split of each."""
SPLIT_VALUES = (*SPLITS, *VALIDATION_SPLITS)
STANDARD_SOURCE = {"protocol": "standard"}
"""The entry of `Layout.source` that makes the usual 5-way protocol the default."""
MIN_QUERY_COUNT = 6
"""With fewer queries, even a sign test cannot reach the 5% significance level."""

type Strings = np.ndarray[Any, np.dtype[Any]]
type Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Split:
    """The rows of one split, sorted by id.

    Attributes:
        id: Each row's id, which is unique in the store.
        fine: Each row's class, as an index into the taxonomy, or `UNKNOWN`.
        coarse: Each row's finest coarse label, as an index into the taxonomy, or `UNKNOWN`.
    """

    id: Strings
    fine: Labels
    coarse: Labels


@dataclass(frozen=True)
class Layout:
    """The rows and labels of one data set, divided into splits.

    Attributes:
        taxonomy: The class tree that all labels index.
        splits: The rows of each split that is present, by its name in `SPLITS`. All `fine` labels
            of the `coarse` split are `UNKNOWN`.
        class_sets: The labels of each class set, by name, such as "novel". The classes of
            "validation" are in no other set, and no reported score includes them.
        withheld: The true fine labels of the `coarse` split, or `None` if none is known.
        source: Free-form JSON values that describe the data, such as `name` and `split_seed`.
    """

    taxonomy: Taxonomy
    splits: Mapping[str, Split]
    class_sets: Mapping[str, Labels] = field(default_factory=dict)
    withheld: Labels | None = None
    source: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_rows(
        cls,
        ids: Sequence[str],
        splits: Sequence[str],
        fine: Sequence[ClassPath],
        coarse: Sequence[ClassPath],
        *,
        ranks: Sequence[str] = (),
        source: Mapping[str, Any] | None = None,
        validation_classes: Sequence[ClassPath] = (),
    ) -> tuple[Self, dict[str, Rows]]:
        """Build a layout from the columns of a table, whose rows may be in any order.

        Args:
            ids: Each row's unique id.
            splits: Each row's split, one of `SPLITS`. A reference or query of a validation class
                may instead have "validation-reference" or "validation-query".
            fine: The path of each row's class from the root, or `()` if unknown.
            coarse: The path of each row's coarse label, or `()` if unknown.
            ranks: A name for each depth of the taxonomy, from the root.
            source: Free-form JSON values that describe the data.
            validation_classes: The paths of the classes that form the class set "validation"
                instead of being novel. All their rows must be references or queries.

        Returns:
            The layout and, for each split, the table indices of its rows in layout order.
        """
        _check_rows(ids, splits)
        if not VALIDATION_SPLITS.keys().isdisjoint(splits):
            validation_classes = [*validation_classes, *_find_marked_classes(ids, splits, fine)]
            splits = [VALIDATION_SPLITS.get(split, split) for split in splits]
        taxonomy = Taxonomy.from_paths([*fine, *coarse], ranks)
        fine_labels, coarse_labels = taxonomy.labels(fine), taxonomy.labels(coarse)
        id_column = np.array(ids, dtype=np.dtypes.StringDType())
        order = np.array(sorted(range(len(ids)), key=ids.__getitem__), np.intp)
        codes = np.fromiter(map(SPLITS.index, splits), np.int8)[order]
        rows = {name: order[codes == code] for code, name in enumerate(SPLITS) if code in codes}

        true_labels = {name: fine_labels[indices] for name, indices in rows.items()}
        _check_novel_classes(taxonomy, true_labels)
        _check_validation_classes(taxonomy, true_labels, validation_classes)
        class_sets = build_class_sets(
            _collect_classes(true_labels, "reference", "query"),
            true_labels.get("coarse"),
            np.unique(taxonomy.labels(validation_classes)),
        )
        withheld = true_labels.get("coarse")
        if withheld is not None:
            true_labels["coarse"] = np.full_like(withheld, UNKNOWN)
            withheld = withheld if (withheld != UNKNOWN).any() else None
        split_by_name = {
            name: Split(id_column[indices], true_labels[name], coarse_labels[indices])
            for name, indices in rows.items()
        }
        return cls(taxonomy, split_by_name, class_sets, withheld, source or {}), rows

    @classmethod
    def from_paths(
        cls,
        ids: Sequence[str],
        splits: Sequence[str],
        paths: Sequence[ClassPath],
        coarse: Sequence[ClassPath] = (),
        *,
        validation_classes: Sequence[ClassPath] = (),
        **rest: Any,
    ) -> tuple[Self, dict[str, Rows]]:
        """Build a layout from one class path per row.

        Args:
            ids: Each row's unique id.
            splits: Each row's split, as for `from_rows`.
            paths: Each row's `(…, parent, class)`. The class is "" if unknown, which the base and
                reference splits do not allow.
            coarse: The path of each row's coarse label. Defaults to the parents in `paths`.
            validation_classes: The paths of the validation classes, as for `from_rows`.
            **rest: `ranks` and `source`, as for `from_rows`.

        Returns:
            The layout and, for each split, the table indices of its rows in layout order.
        """
        for row, (path, split) in enumerate(zip(paths, splits, strict=True)):
            if not path[-1] and split in ("base", "reference"):
                raise PasError(
                    f"{ids[row]!r} is in the {split} split but has no fine label. Add a fine "
                    "label, or move the row to the coarse split."
                )
        fine = [path if path[-1] else () for path in paths]
        coarse = coarse or [path[:-1] for path in paths]
        return cls.from_rows(
            ids, splits, fine, coarse, validation_classes=validation_classes, **rest
        )


def has_standard_protocol(source: Mapping[str, Any]) -> bool:
    """Return whether a layout's `source` is that of a standard benchmark."""
    return STANDARD_SOURCE.items() <= source.items()


def separate_base_classes(layout: Layout, trained_labels: Labels) -> Layout:
    """Move `trained_labels` from the other class sets of `layout` to the class set "base"."""
    class_sets = {
        name: np.setdiff1d(labels, trained_labels) for name, labels in layout.class_sets.items()
    }
    class_sets["base"] = np.union1d(trained_labels, layout.class_sets.get("base", trained_labels))
    return replace(
        layout, class_sets={name: labels for name, labels in class_sets.items() if len(labels)}
    )


def _check_rows(ids: Sequence[str], splits: Sequence[str]) -> None:
    if not ids:
        raise PasError("There are no rows to store: `ids` is empty.")
    for row, split in enumerate(splits):
        if split not in SPLIT_VALUES:
            raise PasError(
                f"Row {row} (id {ids[row]!r}) is in split {split!r}. Valid splits are: "
                f"{', '.join(SPLIT_VALUES)}."
            )
    if len(set(ids)) < len(ids):
        repeated_id, count = Counter(ids).most_common(1)[0]
        raise PasError(f"{count} rows have the id {repeated_id!r}. Ids must be unique.")


def _find_marked_classes(
    ids: Sequence[str], splits: Sequence[str], fine: Sequence[ClassPath]
) -> set[ClassPath]:
    """Return the classes of the rows that have a value of `VALIDATION_SPLITS`."""
    classes = {path for split, path in zip(splits, fine, strict=True) if split in VALIDATION_SPLITS}
    for row_id, split, path in zip(ids, splits, fine, strict=True):
        if split in VALIDATION_SPLITS and not path:
            raise PasError(f"{row_id!r} is in the {split} split but has no fine label. Add one.")
        if split not in VALIDATION_SPLITS and path and path in classes:
            raise PasError(
                f"{row_id!r} is in the {split} split, but {'/'.join(path)!r} is a validation "
                f"class. Put all of its rows in {' or '.join(VALIDATION_SPLITS)}, or none."
            )
    return classes


def _collect_classes(true_labels: Mapping[str, Labels], *splits: str) -> Labels:
    labels = [true_labels[split] for split in splits if split in true_labels]
    return np.setdiff1d(np.concatenate([[UNKNOWN], *labels]), [UNKNOWN]).astype(np.int32)


def _check_novel_classes(taxonomy: Taxonomy, true_labels: Mapping[str, Labels]) -> None:
    novel_labels = _collect_classes(true_labels, "reference", "query")
    if len(leaked_labels := np.intersect1d(novel_labels, _collect_classes(true_labels, "base"))):
        raise PasError(
            f"Class {taxonomy.names[leaked_labels[0]]!r} has base rows, so it is not novel, but it "
            "also has reference or query rows. Remove either its base rows or its reference and "
            "query rows."
        )


def _check_validation_classes(
    taxonomy: Taxonomy, true_labels: Mapping[str, Labels], paths: Sequence[ClassPath]
) -> None:
    labels = taxonomy.labels(paths)
    for split in ("base", "coarse"):
        if len(leaked_labels := np.intersect1d(labels, _collect_classes(true_labels, split))):
            raise PasError(
                f"Validation class {taxonomy.names[leaked_labels[0]]!r} has {split} rows, which "
                "are trained on. Remove them, or make them references or queries."
            )
    has_rows = np.isin(labels, _collect_classes(true_labels, "reference", "query"))
    if not has_rows.all():
        raise PasError(
            f"`validation_classes` has {paths[int(has_rows.argmin())]!r}, which is not the class "
            "of any reference or query row. Pass each class as its path from the root."
        )


def build_class_sets(
    scored_labels: Labels, withheld: Labels | None, validation_labels: Labels
) -> dict[str, Labels]:
    """Build the class sets. A novel class is seen if the coarse split, if any, has rows of it."""
    novel_labels = np.setdiff1d(scored_labels, validation_labels)
    class_sets = {"novel": novel_labels}
    # If any coarse row has an unknown class, no class is known to be unseen.
    if withheld is not None and (withheld != UNKNOWN).all():
        is_seen = np.isin(novel_labels, withheld)
        class_sets |= {"novel-seen": novel_labels[is_seen], "novel-unseen": novel_labels[~is_seen]}
    class_sets[VALIDATION] = validation_labels
    return {name: members for name, members in class_sets.items() if len(members)}
