"""Reads external embeddings from `.npz`, `.npy`, parquet or CSV, with an optional label table."""

import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from pas_store.partitioning import group_by
from pas_store.utils.errors import PasError, format_name_list
from pas_store.utils.tables import (
    Column,
    Table,
    create_missing_column_error,
    format_cell,
    normalize_path,
    open_table,
)

_OBJECT_ARRAY_HINT = (
    "Arrays of Python objects could run code: save text as np.asarray(x, dtype=str)."
)
_NUMBERED_NAME = re.compile(r"(.*?)[ _.-]?(\d+)")
_FIRST_DIMENSION = Column(("embedding_1", "feature_1", "dim_1"), is_optional=True)


class _NpzTable(Table):
    """A table whose columns are the arrays of a `.npz` file."""

    def __init__(self, path: Path, embedding: Column) -> None:
        self.path = path
        super().__init__(path, self._read_archive(None), [], [])
        self.embeddings: NDArray[Any] = self._read_archive(self.find_indices(embedding)[0])
        self.row_numbers = range(len(np.atleast_1d(self.embeddings)))

    def _read_cells(self, index: int) -> list[str]:
        column, row_count = self._read_archive(index), len(self.row_numbers)
        if column.shape not in ((row_count,), (row_count, 1)) or column.dtype.kind not in "USiufb":
            raise PasError(
                f"{self.header[index]!r} in {self.path} must be text or numbers, one for each of "
                f"the {row_count:,} embeddings, not {column.dtype} of shape {column.shape}."
            )
        return list(map(format_cell, column.ravel().tolist()))

    def _read_archive(self, index: int | None) -> Any:
        """Return the array at `index`, or the names of all arrays if `index` is `None`."""
        try:
            with self.path.open("rb") as handle, NpzFile(handle) as archive:
                return archive.files if index is None else np.asarray(archive[archive.files[index]])
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise PasError(
                f"{self.path} is not a valid .npz file ({error}). Save it again."
            ) from error
        except ValueError as error:
            raise PasError(f"{self.path} cannot be read ({error}). {_OBJECT_ARRAY_HINT}") from error


def read_embeddings(
    file: Path, labels: Path | None, embedding: Column, columns: Mapping[str, Column]
) -> tuple[NDArray[Any], dict[str, list[str]], list[str]]:
    """Return the embeddings, each of `columns` as text in the same row order, and notices.

    A column is read from the table `labels` if it is there, and otherwise from `file`.
    """
    embeddings, file_table = _open_embeddings(file, embedding, columns)
    if labels is None:
        if not file_table.header and any(column.is_required for column in columns.values()):
            raise PasError(
                f"{file} has embeddings but no labels. Pass a label table as --labels, or import "
                "unlabelled queries with --split query."
            )
        cells = map(file_table.read_text, file_table.find_indices(*columns.values()))
        return embeddings, dict(zip(columns, cells, strict=True)), file_table.notes

    def find_file_index(column: Column) -> int | None:
        named_index = None if column.position else column.find_index(file_table.header)
        return (
            replace(column, selector=None).find_index(file_table.header)
            if named_index is None
            else named_index
        )

    file_indices = {name: find_file_index(column) for name, column in columns.items()}
    selected = {
        name: replace(column, is_optional=column.is_optional or file_indices[name] is not None)
        for name, column in columns.items()
    }
    if file_indices["id"] is not None:  # If the table has several kinds of id, prefer the file's.
        names = file_table.header[file_indices["id"]], *columns["id"].names
        is_file_column = str(columns["id"].selector).casefold() == names[0].casefold()
        selected["id"] = replace(
            selected["id"], names=names, selector=None if is_file_column else columns["id"].selector
        )
    table = open_table(labels, *selected.values())
    indices = dict(zip(selected, table.find_indices(*selected.values()), strict=True))
    if file_indices["id"] is not None and indices["id"] is not None:
        rows = _join_by_id(
            file_table.read_text(file_indices["id"]),
            table.read_text(indices.pop("id")),
            file,
            labels,
        )
    elif len(table.row_numbers) == len(embeddings):
        rows = list(range(len(embeddings)))
    else:
        raise PasError(
            f"--labels {labels} has {len(table.row_numbers):,} rows, and {file} has "
            f"{len(embeddings):,} embeddings. Unless both have ids, they are joined by position, "
            "so the counts must be equal. Blank rows do not count; a header does if the columns "
            "are selected by position."
        )

    def read_column(name: str) -> list[str]:
        if (index := indices.get(name)) is None:
            return file_table.read_text(file_indices[name])
        return list(map(table.read_text(index).__getitem__, rows))

    return embeddings, {name: read_column(name) for name in columns}, file_table.notes + table.notes


def _join_by_id(ids: list[str], table_ids: list[str], file: Path, labels: Path) -> list[int]:
    """Return the index in `table_ids` of each of `ids`. Both must have the same unique ids."""
    keys, table_keys = (list(map(normalize_path, column)) for column in (ids, table_ids))
    for path, column, other_path, other in (
        (file, keys, labels, table_keys),
        (labels, table_keys, file, keys),
    ):
        if repeated := [key for key, count in Counter(column).items() if count > 1]:
            raise PasError(
                f"{path} repeats the id {format_name_list(repeated)}. Make the ids unique."
            )
        if unmatched := set(column) - set(other):
            raise PasError(
                f"{path} has the id {format_name_list(unmatched)}, which {other_path} lacks. Its "
                f"ids are like {other[:1]}. Rows are joined by id: make both list the same ids, or "
                "select the table's id column with --id-column."
            )
    row_by_key = {key: row for row, key in enumerate(table_keys)}
    return [row_by_key[key] for key in keys]


def _open_embeddings(
    file: Path, embedding: Column, columns: Mapping[str, Column]
) -> tuple[NDArray[Any], Table]:
    """Return the embeddings, squeezed to (rows, width) if possible, and the other columns."""
    if not file.is_file():
        raise PasError(f"There is no file at {file}.")
    table: Table
    if file.suffix.lower() == ".npz":
        table = _NpzTable(file, embedding)
        values = table.embeddings
    elif file.suffix.lower() == ".npy":
        if embedding.selector is not None:
            raise PasError(f"--embedding-column has no effect on {file}, which has one array.")
        try:
            values = np.lib.format.open_memmap(file, "r")
        except (ValueError, EOFError) as error:
            raise PasError(f"{file} is not a valid .npy file of numbers ({error}).") from error
        table = Table(file, [], [], [])
        table.row_numbers = range(len(np.atleast_1d(values)))
    elif re.search(r"\.(parquet\b.*|pq|csv|tsv|txt)$", file.name, re.I):
        known_columns = (
            Column((*c.accepted_names, *c.names), is_optional=True, option=c.option)
            for c in (embedding, *columns.values())
        )
        table = open_table(file, *known_columns, _FIRST_DIMENSION)
        values = _read_table_embeddings(table, embedding)
    else:
        raise PasError(f"{file} must be a .npz, .npy, .parquet, .csv or .tsv file.")
    if values.ndim > 2 and values.size and values[0].squeeze().ndim <= 1:
        values = values.reshape(len(values), -1)
    return np.atleast_1d(values), table


def _read_table_embeddings(table: Table, embedding: Column) -> NDArray[Any]:
    """Read one column of lists or tensors, or one numbered column per dimension."""
    import pyarrow

    try:
        if (index := embedding.find_index(table.header)) is not None:
            return _flatten_lists(table.read_arrays([index])[0], table)
        columns = table.read_arrays(_find_dimension_columns(table, embedding))
        return np.column_stack([_parse_numbers(column, table) for column in columns])
    except pyarrow.ArrowException as error:
        raise PasError(f"The embeddings in {table.path} must be numbers ({error}).") from error


def _parse_numbers(column: Any, table: Table) -> Any:
    """Convert `column` to float32. Text may have a decimal comma, as in many locales."""
    from pyarrow import ArrowInvalid, compute

    if "string" not in str(column.type):
        return column.cast("float32", safe=False)
    column = compute.replace_substring(column, ",", ".")
    try:
        return column.cast("float32")
    except ArrowInvalid:
        is_number = compute.match_substring_regex(column, r"^[-+]?[0-9.]+([eE][-+]?[0-9]+)?$")
        row = max(compute.index(is_number, False).as_py(), 0)
        raise PasError(
            f"{table.describe_row(row)} has {column[row].as_py()!r} instead of a number."
        ) from None


def _find_dimension_columns(table: Table, embedding: Column) -> list[int]:
    matches = {i: m for i, name in enumerate(table.header) if (m := _NUMBERED_NAME.fullmatch(name))}
    by_prefix = group_by(sorted(matches, key=lambda i: int(matches[i][2])), lambda i: matches[i][1])
    candidates = {
        prefix: indices
        for prefix, indices in by_prefix.items()
        if len(indices) > 1 and str(embedding.selector or prefix).rstrip(" _.-") == prefix
    }
    if len(candidates) > 1:
        raise PasError(
            f"The embeddings in {table.path} could be the numbered columns of "
            f"{format_name_list(candidates)}. Pass their prefix as --embedding-column."
        )
    if not candidates:
        raise create_missing_column_error(table.path, embedding, table.header)
    return next(iter(candidates.values()))


def _flatten_lists(lists: Any, table: Table) -> NDArray[Any]:
    import pyarrow
    from pyarrow import compute

    lists = pyarrow.chunked_array([lists]) if isinstance(lists, pyarrow.Array) else lists
    if isinstance(lists.type, pyarrow.BaseExtensionType):
        lists = lists.cast(lists.type.storage_type)
    if "string" in str(lists.type):  # Such as "[0.1, 0.2]".
        lists = compute.split_pattern_regex(compute.utf8_trim(lists, "[]() \n"), r"[,\s]+")
    shape = [len(lists)]
    while len(shape) == 1 or pyarrow.types.is_nested(lists.type):
        widths = compute.list_value_length(lists).fill_null(0).to_numpy()
        if len(mismatches := np.flatnonzero(widths != widths[:1])):
            row = mismatches[0] * shape[0] // len(widths)
            raise PasError(
                f"{table.describe_row(row)} has {widths[mismatches[0]]} numbers, but the first row "
                f"has {widths[0]}."
            )
        lists, shape = compute.list_flatten(lists), [*shape, widths.max(initial=0)]
    values: NDArray[Any] = (
        lists.cast("float32") if "string" in str(lists.type) else lists
    ).to_numpy()
    return values.reshape(shape)
