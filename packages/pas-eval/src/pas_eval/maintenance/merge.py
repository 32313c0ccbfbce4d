"""Merges stores that one model embedded."""

import dataclasses
import logging
import re
from collections.abc import Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from pas_eval.maintenance.merging.embedding_buffer import EmbeddingBuffer
from pas_eval.maintenance.merging.merged_layout import build_layout, merge_taxonomies
from pas_eval.maintenance.merging.model_fields import merge_model_fields
from pas_eval.maintenance.merging.overlap import merge_overlap
from pas_eval.maintenance.merging.row_table import RowTable, read_row_table
from pas_eval.maintenance.merging.selection import select_representations
from pas_eval.maintenance.merging.unique_ids import assign_unique_ids
from pas_store.copies import describe_overlap
from pas_store.layout import Rows
from pas_store.locations import parse_writable_path
from pas_store.reader import Store, StoredRepresentation, get_models_directory, open_store
from pas_store.representation import Guesses, LazyEmbeddings, Visibility
from pas_store.taxonomy import UNKNOWN
from pas_store.utils.errors import PasError, wrap_write_errors
from pas_store.utils.files import StrPath, write_file_atomically
from pas_store.utils.parsing import split_values
from pas_store.writer import (
    add_representation,
    check_representation_name,
    create_name_conflict_error,
    open_store_for_writing,
)

_COPY_BYTES = 1 << 20

_log = logging.getLogger("pas_eval")


def merge_stores(
    stores: Sequence[StrPath | Store],
    out: StrPath,
    *,
    representation: str | Sequence[str] | None = None,
    name: str | None = None,
    replace: bool = False,
) -> StoredRepresentation:
    """Write the rows of several stores, embedded by one model, to one store.

    Rows with the same id, split, labels and embedding are kept once. If different rows have one
    id, the first keeps it, and each other becomes `STORE/ID`, after the name of its store.

    Args:
        stores: Two or more stores, or their paths or URLs.
        out: The directory of the merged store. If it exists, it must have the merged rows.
        representation: The representation's name in any of `stores`, or its names in several.
            Required if `stores` have several models in common.
        name: The merged representation's name. The default is its name in the first store.
        replace: Overwrite a representation named `name` in `out`.

    Returns:
        The merged representation.

    Raises:
        PasError: If the model digests differ or are missing, or `out` is one of `stores`.
    """
    out = parse_writable_path(out)
    if isinstance(stores, str | PathLike) or len(stores) < 2:
        raise PasError("`stores` must be a list of at least 2 stores to merge.")
    input_stores = list(map(open_store, stores))
    for store in input_stores:
        if isinstance(store.path, Path) and out.exists() and out.samefile(store.path):
            raise PasError(f"--out {out} is an input of this command. Pass another path.")
    inputs = select_representations(input_stores, split_values(representation))
    check_representation_name(name := inputs[0].name if name is None else name)
    if (existing := open_store_for_writing(out)) and name in existing and not replace:
        raise create_name_conflict_error(existing, name)

    taxonomy = merge_taxonomies(inputs)
    model_fields, table = merge_model_fields(inputs, taxonomy), read_row_table(inputs, taxonomy)
    directory = out.resolve().parent  # The system's temporary directory may be in memory.
    with wrap_write_errors(f"in {directory}"), TemporaryFile(dir=directory) as file:
        blocks = (block for s in inputs for split in s.splits for block in s.blocks(split))
        embeddings = EmbeddingBuffer(file, blocks, inputs[0].width)
        row_by_id, kept_rows = assign_unique_ids(table, embeddings, input_stores)
        layout, rows_by_split = build_layout(inputs, taxonomy, table, row_by_id)
        open_store_for_writing(out, layout)
        overlap = merge_overlap(table, embeddings, kept_rows, rows_by_split)
        for notice in describe_overlap(layout, overlap):
            _log.warning(notice)
        merged = dataclasses.replace(
            model_fields,
            embeddings={
                split: LazyEmbeddings(embeddings.select_rows(rows), table.norm[rows])
                for split, rows in rows_by_split.items()
            },
            visibility=_merge_visibility(table, kept_rows, rows_by_split),
            guesses=_merge_guesses(table, kept_rows, rows_by_split),
            overlap=overlap,
            model_file=_copy_model_file(inputs, out, name),
        )
        return add_representation(out, layout, name, merged, replace=replace)


def _merge_visibility(
    table: RowTable, kept_rows: Rows, rows_by_split: Mapping[str, Rows]
) -> dict[str, Visibility]:
    """Return the masks of the splits that have any. What one input hides stays hidden."""
    masks = np.ones_like(table.visibility)
    np.logical_and.at(masks, kept_rows, table.visibility)
    return {
        split: Visibility(*masks[rows].T)
        for split, rows in rows_by_split.items()
        if not masks[rows].all()
    }


def _merge_guesses(
    table: RowTable, kept_rows: Rows, rows_by_split: Mapping[str, Rows]
) -> dict[str, Guesses]:
    """Return the guesses of the splits that have any, from the first input with one for a row."""
    guesses = np.full_like(table.guesses, UNKNOWN)
    known_rows = np.flatnonzero((table.guesses != UNKNOWN).any(1))
    targets, first_indices = np.unique(kept_rows[known_rows], return_index=True)
    guesses[targets] = table.guesses[known_rows[first_indices]]
    return {
        split: Guesses(*guesses[rows].T)
        for split, rows in rows_by_split.items()
        if (guesses[rows] != UNKNOWN).any()
    }


def _copy_model_file(inputs: Sequence[StoredRepresentation], out: Path, name: str) -> str | None:
    """Copy the first available model file beside `out`, and return its name, or `None`."""
    for stored in inputs:
        if (file := stored.open_model_file()) is None:
            continue
        # With the digest in its name, a file can overwrite only a copy of itself.
        digest = re.sub(r"\W", "_", f"{stored.model_digest!s:.12}")
        path = get_models_directory(out) / f"{name}-{digest}.pt"
        with file:
            path.parent.mkdir(exist_ok=True)
            write_file_atomically(path, iter(partial(file.read, _COPY_BYTES), b""))
        return path.name
    if any(stored.model_location for stored in inputs):
        _log.warning(f"No input has its model file, so {out} cannot embed images.")
    return None
