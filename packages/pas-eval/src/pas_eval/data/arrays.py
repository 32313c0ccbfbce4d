"""Builds `EvaluationData` from in-memory arrays."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pas_eval.data.base_split import BaseSplit, collect_class_parents
from pas_eval.data.class_sets import select_class_sets
from pas_eval.data.evaluation_data import EvaluationData, FeatureReader, Origin, Pool
from pas_store.copies import find_embedding_overlap
from pas_store.labels import find_missing_value_codes
from pas_store.representation import Embeddings, Floats, Visibility
from pas_store.taxonomy import UNKNOWN, Labels
from pas_store.utils.errors import PasError
from pas_store.utils.tables import format_cell


@dataclass(frozen=True)
class Arrays:
    """In-memory embeddings that are scored instead of a store. Labels are strings or numbers.

    Attributes:
        references: The (rows, width) reference embeddings.
        reference_labels: The class of each reference.
        queries: The (rows, width) query embeddings. Optional for `n_way` with `one_pool`.
        query_labels: The class of each query.
        parents: Each class's parent, for the n-way parent limit, NN-Ext and the breakdowns.
        class_sets: The classes of each task, by name. The default is one set, "novel", of all
            classes. A set named "validation" is for `tune_classifier`, and is not reported.
        pools: The base split, then the coarse split: each a `Pool`, (embeddings, parents) or
            (embeddings, parents, classes).
        name: The representation's name in the results.
    """

    references: ArrayLike
    reference_labels: ArrayLike
    queries: ArrayLike | None = None
    query_labels: ArrayLike | None = None
    parents: Mapping[Any, Hashable] = field(default_factory=dict)
    class_sets: Mapping[str, Iterable[Any]] | None = None
    pools: Sequence[Pool | tuple[ArrayLike, ...]] = ()
    name: str = "arrays"


def _validate_labels(arrays: Arrays) -> dict[str, np.ndarray]:
    """Check the shapes in `arrays`, and return the labels of each split."""
    splits: dict[str, tuple[Any, Any]] = {"reference": (arrays.references, arrays.reference_labels)}
    if arrays.queries is not None:
        splits["query"] = arrays.queries, arrays.query_labels
    for split, (rows, labels) in splits.items():
        # Otherwise NumPy converts a NaN among strings to "nan".
        values = np.asarray(labels, object)
        if values.shape != np.shape(rows)[:1] or any(map(_is_missing, set(values.tolist()))):
            raise PasError(
                f"Each {split} needs one label that is not NaN or None, but the embeddings have "
                f"shape {np.shape(rows)} and {split}_labels has shape {values.shape}."
            )
    widths = {np.shape(rows)[1:] for rows, *_ in (*splits.values(), *_get_pool_columns(arrays))}
    if len(widths) > 1:
        raise PasError(
            f"The embeddings of Arrays {arrays.name!r} differ in width: {sorted(widths)}."
        )
    return {split: np.asarray(labels) for split, (_, labels) in splits.items()}


def _get_split_embeddings(arrays: Arrays, split: str) -> Any:
    return arrays.references if split == "reference" else arrays.queries


def _get_pool_columns(arrays: Arrays) -> list[tuple[ArrayLike, ...]]:
    return [(p.features, p.parents, p.classes) if isinstance(p, Pool) else p for p in arrays.pools]


def build_data_from_arrays(all_arrays: list[Arrays], validation: bool = False) -> EvaluationData:
    """Combine representations of the same rows. The first defines the parents and class sets."""
    first = all_arrays[0]
    columns = _validate_labels(first)
    for other in all_arrays[1:]:
        other_columns = _validate_labels(other)
        if other_columns.keys() != columns.keys() or not all(
            np.array_equal(other_columns[split], columns[split]) for split in columns
        ):
            raise PasError(
                f"Arrays {first.name!r} and {other.name!r} must have equal reference_labels and "
                "query_labels."
            )
    values, inverse = np.unique(np.concatenate(list(columns.values())), return_inverse=True)
    # As in a store, classes are ordered by parent and then by name.
    parent_by_class = dict(zip(first.parents, _parse_names(first.parents.values()), strict=True))
    if parent_by_class and parent_by_class.keys().isdisjoint(values.tolist()):
        raise PasError(
            f"No key of parents (such as {next(iter(parent_by_class))!r}) is a label (such as "
            f"{values.tolist()[0]!r}). Map each class to its parent."
        )
    sorted_values = sorted(values.tolist(), key=lambda value: parent_by_class.get(value) or "")
    index_by_class = {value: c for c, value in enumerate(sorted_values)}
    value_indices = np.array([index_by_class[value] for value in values.tolist()], np.int32)
    class_indices = value_indices[inverse]
    parts = np.split(class_indices, [len(columns["reference"])])
    sets = {}
    for name, members in (first.class_sets or {"novel": index_by_class}).items():
        member_set = set(members)
        if not member_set or not member_set <= index_by_class.keys():
            raise PasError(
                f"class_sets[{name!r}] must list one or more labels that occur in the rows."
            )
        sets[name] = tuple(sorted(index_by_class[value] for value in member_set))
    if not (sets := select_class_sets(sets, validation)):
        raise PasError("class_sets has only 'validation'. Add the classes to report as 'novel'.")
    parents = tuple(map(parent_by_class.get, index_by_class))

    labels = dict(zip(columns, parts, strict=False))

    def add_overlap(arrays: Arrays) -> FeatureReader:
        splits = {
            split: (np.asarray(_get_split_embeddings(arrays, split)), column)
            for split, column in labels.items()
        }
        return replace(
            create_array_reader(arrays, parents, sorted_values),
            read_overlap=partial(find_embedding_overlap, splits),
        )

    return EvaluationData(
        names=tuple(map(str, index_by_class)),
        parents=parents,
        sets=sets,
        labels=labels,
        read_ids=lambda split: np.array([f"{split}/{row}" for row in range(len(columns[split]))]),
        representations=list(map(add_overlap, all_arrays)),
    )


def create_array_reader(
    arrays: Arrays, class_parents: Sequence[object], class_labels: Sequence[object] = ()
) -> FeatureReader:
    """Create the reader of one representation, whose scored classes have `class_parents`.

    `class_labels` identify the scored classes that are also base classes.
    """
    parents: dict[str, int] = {}
    classes: dict[str, int] = {}

    def read_embeddings(split: str, raw: bool) -> Floats:
        description = f"the {split} split of {arrays.name!r}"
        return _convert_embeddings(_get_split_embeddings(arrays, split), description, raw)

    def iter_pools(raw: bool) -> Iterator[Pool]:
        for values, *columns in _get_pool_columns(arrays):
            rows = _convert_embeddings(values, f"a pool of {arrays.name!r}", raw)
            if not columns or any(np.shape(column) != (len(rows),) for column in columns):
                raise PasError(
                    f"Each entry of pools needs one parent per row ({len(rows):,}). Use None for "
                    "an unknown parent."
                )
            coarse, fine, *_ = [np.asarray(c, object) for c in (*columns, [None] * len(rows))]
            yield Pool(rows, _encode_labels(fine, classes), _encode_labels(coarse, parents))

    def read_base_split() -> BaseSplit | None:
        if (base := next(iter_pools(False), None)) is None:
            return None
        row_count, parent_names = len(base.classes), [*parents, None]
        pool_parents = collect_class_parents(base.classes, base.parents, len(classes))
        return BaseSplit(
            np.array([f"base/{row}" for row in range(row_count)]),
            base.classes,
            Visibility(*np.ones((3, row_count), np.bool_)),
            lambda raw: next(iter_pools(raw)).features,
            False,
            np.array([classes.get(name or "", UNKNOWN) for name in _parse_names(class_labels)]),
            [(name,) for name in classes],
            list(classes),
            [parent_names[parent] for parent in pool_parents],
            pool_parents,
        )

    return FeatureReader(
        Origin(arrays.name),
        read_embeddings,
        iter_pools,
        _encode_labels(class_parents, parents),
        read_base_split=read_base_split,
    )


def _convert_embeddings(values: ArrayLike, description: str, raw: bool) -> Floats:
    unit_rows = Embeddings.from_raw(values, description).unit
    return np.array(values, np.float32, order="C") if raw else unit_rows


def _encode_labels(names: Iterable[object], index_by_name: dict[str, int]) -> Labels:
    indices = (
        UNKNOWN if n is None else index_by_name.setdefault(n, len(index_by_name))
        for n in _parse_names(names)
    )
    return np.fromiter(indices, np.int32)


def _parse_names(labels: Iterable[Any]) -> list[str | None]:
    """Convert `labels` to text, or `None` if unknown. A string is never a missing-value code."""
    values = [label.item() if hasattr(label, "item") else label for label in labels]
    names = {value: format_cell(value) for value in set(values) if not _is_missing(value)}
    codes = find_missing_value_codes({n for v, n in names.items() if not isinstance(v, str)})
    known_names = {v: n for v, n in names.items() if n and (isinstance(v, str) or n not in codes)}
    return list(map(known_names.get, values))


def _is_missing(label: Any) -> bool:
    """Return whether `label` is `None`, NaN or pandas' NA, whose comparisons are not boolean."""
    return (
        label is None or not isinstance(is_equal := label == label, bool | np.bool_) or not is_equal
    )
