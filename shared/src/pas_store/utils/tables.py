"""Reads CSV, TSV and parquet tables, tolerating titles and any dialect. Values stay text."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pas_store.utils.csv_parser import Row, read_csv_rows
from pas_store.utils.errors import PasError, format_name_list

FINE_COLUMN_NAMES = ("fine", "class", "fine_name", "class_name", "label", "labels", "fine_label")
COARSE_COLUMN_NAMES = ("coarse", "parent", "coarse_name", "coarse_label")
PATH_COLUMN_NAMES = (
    "path",
    "file",
    "filename",
    "image",
    "file_name",
    "image_path",
    "filepath",
    "file_path",
    "paths",
    "filenames",
    "img",
)
"""The default names of the fine label, coarse label and path columns, in order of preference."""

_MAX_LISTED_COLUMNS = 20


@dataclass(frozen=True)
class Column:
    """The specification of a column to read. An absent optional column reads as empty cells."""

    names: tuple[str, ...]
    selector: str | int | None = None
    """The column name that the user passed, or its 1-based position in a table with no header."""
    is_optional: bool = False
    option: str | None = None
    """The command-line option that sets `selector`."""

    @property
    def position(self) -> int | None:
        """The 1-based position, if `selector` is a number."""
        return int(self.selector or 0) if str(self.selector).isdecimal() else None

    @property
    def accepted_names(self) -> tuple[str, ...]:
        """The header names that match this column."""
        return self.names if self.selector is None else (str(self.selector),)

    @property
    def is_required(self) -> bool:
        """Whether a table must have this column."""
        return self.selector is not None or not self.is_optional

    def find_index(self, header: Sequence[str]) -> int | None:
        """Return the column's index in `header`, ignoring letter case, or `None`."""
        folded_header = [normalize_unicode(name.strip()).casefold() for name in header]
        names = (normalize_unicode(name).casefold() for name in self.accepted_names)
        return next((folded_header.index(name) for name in names if name in folded_header), None)


class Table:
    """An open table. `header` is empty if its columns were selected by position."""

    def __init__(self, path: Path, header: list[str], rows: list[Row], notes: list[str]) -> None:
        self.path, self.header, self._rows = path, header, rows
        self.notes = notes
        """Notices that list the skipped title rows."""

    @cached_property
    def row_numbers(self) -> Sequence[int]:
        """The 1-based number of each row in the file."""
        return [number for number, _ in self._rows]

    def describe_row(self, index: int) -> str:
        """Return the location of row `index`, for an error message."""
        return f"Row {self.row_numbers[index]} of {self.path}"

    def find_indices(self, *columns: Column) -> list[int | None]:
        """Return each column's index or `None`. Reject a repeated or missing required column."""
        indices = [
            column.position - 1 if column.position else column.find_index(self.header)
            for column in columns
        ]
        folded_header = [name.casefold() for name in self.header]
        for column, index in zip(columns, indices, strict=True):
            if not self.header or (index is None and not column.is_required):
                continue
            if index is None or index >= len(self.header):
                raise create_missing_column_error(self.path, column, self.header)
            if folded_header.count(folded_header[index]) > 1:
                raise PasError(
                    f"{self.path} has two columns named {self.header[index]!r}. Remove one."
                )
        # A column that the user selected explicitly does not also match an optional column's name.
        selected_indices = {
            index
            for column, index in zip(columns, indices, strict=True)
            if column.selector is not None
        }
        return [
            None if index in selected_indices and not column.is_required else index
            for column, index in zip(columns, indices, strict=True)
        ]

    def read_text(self, index: int | None) -> list[str]:
        """Read the cells of column `index`, which are all empty if `index` is `None`."""
        if index is None:
            return [""] * len(self.row_numbers)
        cells = self._read_cells(index)
        if "\n" in "".join(cells):
            row = next(row for row, cell in enumerate(cells) if "\n" in cell)
            raise PasError(f"{self.describe_row(row)} has a line break or an unclosed quote.")
        return cells

    def read_arrays(self, indices: Sequence[int]) -> list[Any]:
        """Read the columns at `indices` as Arrow arrays."""
        import pyarrow

        return [pyarrow.array(self._read_cells(index), pyarrow.large_string()) for index in indices]

    def _read_cells(self, index: int) -> list[str]:
        return [cells[index] if index < len(cells) else "" for _, cells in self._rows]


class ParquetTable(Table):
    """A parquet table, of which only the requested columns are read."""

    def __init__(self, path: Path) -> None:
        import pyarrow.parquet

        self.path = path
        self.schema = self._read_file(pyarrow.parquet.read_schema)
        super().__init__(path, self.schema.names, [], [])
        self.row_numbers = range(1, self._read_file(pyarrow.parquet.read_metadata).num_rows + 1)

    def read_arrays(self, indices: Sequence[int]) -> list[Any]:
        import pyarrow.parquet

        names = [self.header[index] for index in indices]
        table = self._read_file(lambda path: pyarrow.parquet.ParquetFile(path).read(names))
        return [table[name] for name in names]

    def _read_cells(self, index: int) -> list[str]:
        values = self.read_arrays([index])[0].to_pylist()
        if nested_value := next(
            (value for value in values if isinstance(value, list | dict)), None
        ):
            raise PasError(
                f"Column {self.header[index]!r} of {self.path} holds {type(nested_value).__name__} "
                "values, but it must hold text or numbers."
            )
        return list(map(format_cell, values))

    def _read_file(self, read: Callable[[Path], Any]) -> Any:
        import pyarrow

        try:
            return read(self.path)
        except pyarrow.ArrowException as error:
            raise PasError(
                f"{self.path} is not a valid parquet file ({error}). Save it again."
            ) from error


def normalize_unicode(name: str) -> str:
    """Normalize `name` to NFC, since operating systems encode accents differently."""
    return name if name.isascii() else unicodedata.normalize("NFC", name)


def normalize_path(path: str) -> str:
    """Normalize the accents and separators of a relative `path` that serves as an id."""
    return normalize_unicode(path).replace("\\", "/").removeprefix("./")


def format_cell(value: object) -> str:
    """Format a typed `value` as the text that a CSV file would contain."""
    if isinstance(value, float):  # pandas converts an integer column with a null to floats.
        value = None if value != value else int(value) if value.is_integer() else value
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    return "" if value is None else str(value).strip()


def create_missing_column_error(path: Path, column: Column, header: Sequence[str]) -> PasError:
    """Create an error that lists the columns in `header` and the option that selects one."""
    names = ", ".join(header[:_MAX_LISTED_COLUMNS]) + ", …" * (len(header) > _MAX_LISTED_COLUMNS)
    fix = f"Select one with {column.option}." if column.option else "Add it, or rename one."
    return PasError(f"{path} has no column {column.accepted_names[0]!r}, only: {names}. {fix}")


def open_table(path: Path, *columns: Column, is_data: Callable[[list[str]], bool] = any) -> Table:
    """Open the table at `path`, whose header has all required `columns` (any, if none is).

    If `columns` are selected by position, the table starts at the first row whose cells in those
    columns satisfy `is_data`.
    """
    if not path.is_file():
        raise PasError(f"There is no table at {path}.")
    required_columns = [column for column in columns if column.is_required]
    positions = [column.position for column in required_columns if column.position is not None]
    if positions and (len(positions) < len(required_columns) or 0 in positions):
        raise PasError(
            f"Choose the columns of {path} all by name, or all by position from 1: "
            f"{', '.join(column.names[0] for column in required_columns)}."
        )
    if ".parquet" in path.name.lower() or path.suffix.lower() == ".pq":
        return ParquetTable(path)

    def is_first_row(cells: list[str]) -> bool:
        if positions:
            return len(cells) >= max(positions) and is_data(
                [cells[column.position - 1] if column.position else "" for column in columns]
            )
        matches = (column.find_index(cells) is not None for column in required_columns or columns)
        return all(matches) if required_columns else any(matches)

    # A title such as "Labels" resembles a one-column header, so look for a wider header first.
    skipped_rows, rows = read_csv_rows(
        path, lambda row: sum(map(bool, row)) > 1 and is_first_row(row)
    )
    if not rows:
        skipped_rows, rows = read_csv_rows(path, is_first_row)
    if not rows and positions:
        numbers = ", ".join(map(str, positions))
        raise PasError(f"{path} has no row with the expected values in columns {numbers}.")
    if not rows:
        header = max((cells for _, cells in skipped_rows), key=len, default=["(none)"])
        missing_column = next(
            column for column in required_columns or columns if column.find_index(header) is None
        )
        raise create_missing_column_error(path, missing_column, header)
    header, width = [] if positions else rows[0][1], max([len(rows[0][1]), *positions])
    if overlong_row_number := next((number for number, cells in rows if any(cells[width:])), None):
        raise PasError(
            f"Row {overlong_row_number} of {path} has more cells than the first. Put a value that "
            "contains the separator in double quotes."
        )
    titles = format_name_list(
        f"row {number}: {' '.join(cells)[:60].strip()}" for number, cells in skipped_rows
    )
    notes = [f"Skipped above the first row of {path}: {titles}."] if skipped_rows else []
    return Table(path, header, [row for row in rows if row[1] != header], notes)


def read_columns(path: Path, *columns: Column) -> list[Row]:
    """Read the row number and the cells in `columns` of each non-blank row."""
    table = open_table(path, *columns)
    cells = zip(*map(table.read_text, table.find_indices(*columns)), strict=True)
    return list(zip(table.row_numbers, map(list, cells), strict=True))
