"""Reads tables of images with their labels, and tables of classes with their parents."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pas_store.images.scanning import is_image
from pas_store.labels import LabelParser
from pas_store.taxonomy import ClassPath
from pas_store.utils.errors import PasError, format_name_list
from pas_store.utils.tables import (
    COARSE_COLUMN_NAMES,
    FINE_COLUMN_NAMES,
    PATH_COLUMN_NAMES,
    Column,
    ParquetTable,
    Table,
    open_table,
)
from pas_train.data.custom.image_paths import FileFinder
from pas_train.data.custom.listing import PARTS, Entry, Listing, parse_part

_BOOLEAN_BY_CELL = dict.fromkeys(["", "0", "0.0", "false"], False) | dict.fromkeys(
    ["1", "1.0", "true"], True
)


@dataclass(frozen=True)
class Columns:
    """The column names or 1-based positions that the user passed."""

    path: str | int | None = None
    fine: str | int | None = None
    coarse: str | int | None = None
    split: str | int | None = None


def read_image_table(
    file: Path, image_root: Path | None, columns: Columns, parser: LabelParser
) -> Listing:
    """List a table's images. A path is absolute, or relative to `image_root` or to the table."""
    column_specs = (
        Column(PATH_COLUMN_NAMES, columns.path, option="--path-column"),
        Column(FINE_COLUMN_NAMES, columns.fine, is_optional=True, option="--fine-column"),
        Column(COARSE_COLUMN_NAMES, columns.coarse, is_optional=True, option="--coarse-column"),
        Column(("split",), columns.split, is_optional=True, option="--split-column"),
    )
    table = open_table(file, *column_specs, is_data=lambda cells: is_image(cells[0]))
    path_index, fine_index, coarse_index, split_index = indices = table.find_indices(*column_specs)
    assert path_index is not None
    if not table.row_numbers:
        raise PasError(f"{file} lists no images.")
    parser.notes.extend(table.notes)
    unused_indices = [index for index in range(len(table.header)) if index not in indices]
    names = _read_one_hot(table, unused_indices, parser.notes) if fine_index is None else None
    if names is None and fine_index is None and unused_indices:
        parser.notes.append(
            f"{file} has no column of fine labels, only: {', '.join(table.header)}. Select one "
            "with --fine-column."
        )
    fine = parser.clean_column(names or _read_labels(table, fine_index), table.describe_row)
    coarse = parser.clean_column(_read_labels(table, coarse_index), table.describe_row)
    paths = parser.join_columns(fine, coarse, table.describe_row)
    images = _read_embedded_images(table, path_index) or _find_files(table, path_index, image_root)

    entries: dict[str, Entry] = {}
    for row, split in enumerate(table.read_text(split_index)):
        if (part := split and parse_part(split)) is None:
            raise PasError(
                f"{table.describe_row(row)} has split {split!r}, not one of: {', '.join(PARTS)}."
            )
        # A parent inherited from a coarse row's class would leak that class.
        path = ("",) if part == "coarse" and not coarse[row] else paths[row]
        entry = images[row]._replace(path=path, part=part)
        if entries.setdefault(entry.file, entry) != entry:
            raise PasError(
                f"{table.describe_row(row)} lists {entry.id} again, with other labels. Keep one "
                "row."
            )
    if repeated_count := len(images) - len(entries):
        parser.notes.append(f"Skipping {repeated_count:,} duplicate rows of {file}.")
    return Listing(sorted(entries.values()))


def read_class_parents(
    file: Path, columns: Columns, parser: LabelParser
) -> list[tuple[str, ClassPath]]:
    """Read the name and the path of each class in `file`."""
    column_specs = (
        Column(FINE_COLUMN_NAMES, columns.fine, option="--fine-column"),
        Column(COARSE_COLUMN_NAMES, columns.coarse, option="--coarse-column"),
    )
    table = open_table(file, *column_specs)
    fine, coarse = (
        parser.clean_column(table.read_text(index), table.describe_row)
        for index in table.find_indices(*column_specs)
    )
    # A class that only repeats its parent is recognised later, among the images' classes.
    paths = replace(parser, unknown_labels=()).join_columns(fine, coarse, table.describe_row)
    return [(path[-1], path) for path in paths]


def _find_files(table: Table, index: int, image_root: Path | None) -> list[Entry]:
    if "" in (paths := table.read_text(index)):
        raise PasError(f"{table.describe_row(paths.index(''))} has no path.")
    files = FileFinder(image_root or table.path.parent).find_files(paths, image_root is not None)
    if not any(os.path.exists(file) for _, file in files):  # noqa: PTH110
        raise PasError(
            f"None of the images in {table.path} exists, such as {paths[0]}. Pass the directory "
            "that contains them as --image-root. PAS downloads no images."
        )
    return [Entry(image_id, file, ()) for image_id, file in files]


def _read_embedded_images(table: Table, index: int) -> list[Entry] | None:
    """Read a parquet column of file bytes, or of structs with a field `bytes`, if it is one."""
    if not isinstance(table, ParquetTable) or "binary" not in str(table.schema.types[index]):
        return None
    values, digit_count = table.read_arrays([index])[0].to_pylist(), len(str(table.row_numbers[-1]))
    entries = []
    for row, value in enumerate(values):
        if not (content := value.get("bytes") if isinstance(value, dict) else value):
            raise PasError(f"{table.describe_row(row)} has no image bytes in its image column.")
        image_id = f"{table.path.name}#{row + 1:0{digit_count}}"
        entries.append(Entry(image_id, image_id, (), content=content))
    return entries


def _read_labels(table: Table, index: int | None) -> list[str]:
    """Read a label column, mapping Hugging Face's class indices to the names in its metadata."""
    cells = table.read_text(index)
    if isinstance(table, ParquetTable) and index is not None:
        with suppress(LookupError, TypeError, ValueError):
            features = json.loads(table.schema.metadata[b"huggingface"])["info"]["features"]
            names = {
                str(label): name
                for label, name in enumerate(features[table.header[index]]["names"])
            }
            return [names.get(cell, cell) for cell in cells]
    return cells


def _read_one_hot(table: Table, indices: list[int], notes: list[str]) -> list[str] | None:
    """Read each row's class from one-hot columns at `indices`, or return `None` if not one-hot."""
    columns = {}
    for index in indices:
        with suppress(PasError):
            flags = [_BOOLEAN_BY_CELL.get(cell.lower()) for cell in table.read_text(index)]
            if True in flags and 2 * flags.count(None) < len(flags):
                columns[table.header[index]] = flags
    if len(columns) < 2:
        return None
    labels = []
    for row, cells in enumerate(zip(*columns.values(), strict=True)):
        names = [name for name, flag in zip(columns, cells, strict=True) if flag is not False]
        if len(names) > 1 or None in cells:
            raise PasError(
                f"{table.describe_row(row)} is not 0 under {format_name_list(names)}. With a "
                "column for each class, a row has at most one 1, and otherwise 0. Correct it, or "
                "select a column of class names with --fine-column."
            )
        labels.append("".join(names))
    notes.append(
        f"Reading the columns {format_name_list(columns)} of {table.path} as one class each."
    )
    return labels
