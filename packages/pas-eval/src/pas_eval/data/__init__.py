"""Loads embeddings from a store or from arrays."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike

import numpy as np

from pas_eval.data.arrays import Arrays, build_data_from_arrays
from pas_eval.data.base_classes import add_base_classes
from pas_eval.data.evaluation_data import EvaluationData
from pas_eval.data.pool_store import exclude_scored_rows
from pas_eval.data.stored import build_data_from_store
from pas_store.layout import VALIDATION
from pas_store.reader import Store, open_store
from pas_store.utils.errors import PasError, create_unknown_name_error
from pas_store.utils.files import StrPath
from pas_store.utils.parsing import split_values

type DataSource = StrPath | Store | Arrays | Sequence[Arrays]
type PoolSource = StrPath | Store | None


def open_evaluation_data(
    features: DataSource,
    names: str | Sequence[str] | None = None,
    pool: PoolSource = None,
    with_base: bool = False,
    validation: bool = False,
) -> EvaluationData:
    """Open the representations of `features` with these `names`, or all if there are none.

    The base and coarse splits and the heads are read from the store `pool`, if there is one.
    `with_base` adds the base classes to the scored ones. The result has the validation classes
    alone if `validation` is set, and otherwise none of them.
    """
    stored = _open_source(features, list(dict.fromkeys(split_values(names))), pool, validation)
    data = add_base_classes(stored) if with_base else stored
    # The splits of one store are disjoint.
    if pool is None or data.pool_description["digest"] == data.description["digest"]:
        return data
    readers = zip(data.representations, stored.representations, strict=True)
    # The reported rows must not reach the validation scores through the pool either.
    labels = {s: np.zeros_like(c) for s, c in data.labels.items()} if validation else data.labels
    return replace(data, representations=[exclude_scored_rows(*pair, labels) for pair in readers])


def has_validation_classes(features: DataSource) -> bool:
    """Return whether `features` has the class set "validation"."""
    if isinstance(features, str | PathLike | Store):
        return VALIDATION in open_store(features).class_sets
    first = features if isinstance(features, Arrays) else features[0]
    return VALIDATION in (first.class_sets or {})


def _open_source(
    features: DataSource, names: list[str], pool: PoolSource, validation: bool
) -> EvaluationData:
    if isinstance(features, str | PathLike | Store):
        pool_store = None if pool is None else open_store(pool)
        return build_data_from_store(open_store(features), names, pool_store, validation)
    if pool is not None:
        raise PasError("pool requires a store as features. Pass the rows as Arrays.pools instead.")
    all_arrays = [features] if isinstance(features, Arrays) else features
    arrays_by_name = {arrays.name: arrays for arrays in all_arrays}
    if not all_arrays or len(arrays_by_name) < len(all_arrays):
        raise PasError(
            "features must be one or more Arrays with distinct names, not Arrays named "
            f"{[arrays.name for arrays in all_arrays]}."
        )
    if unknown_names := set(names) - arrays_by_name.keys():
        raise create_unknown_name_error("representation", min(unknown_names), arrays_by_name)
    selected = [arrays_by_name[name] for name in names or arrays_by_name]
    return build_data_from_arrays(selected, validation)
