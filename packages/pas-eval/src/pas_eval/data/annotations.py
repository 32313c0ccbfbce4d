"""Reads an expert's annotations: tables of `id`, `class` and optionally `parent`."""

import logging
import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from pas_eval.data.path_labels import create_path_matcher
from pas_store.labels import LabelParser
from pas_store.partitioning import group_by
from pas_store.reader import Store
from pas_store.taxonomy import UNKNOWN, ClassPath
from pas_store.utils.errors import PasError
from pas_store.utils.files import StrPath, escape_csv_formula
from pas_store.utils.tables import Column, normalize_path, normalize_unicode, read_columns

type AnnotationFiles = StrPath | Sequence[StrPath]

_COLUMNS = Column(("id",)), Column(("class", "label")), Column(("parent",), is_optional=True)
_ZERO_PADDED_INTEGER = re.compile(r"0*(\d+?)(?:\.0)?")

_log = logging.getLogger("pas_eval")


def list_files(files: AnnotationFiles | None) -> list[Path]:
    """Convert one path or several to a list."""
    return [Path(files)] if isinstance(files, str | PathLike) else list(map(Path, files or ()))


def read_annotations(store: Store, files: AnnotationFiles | None) -> dict[int, ClassPath]:
    """Return the class path of each annotated row of the coarse split, or `()` for "cannot tell".

    An answer takes precedence over "cannot tell", and two different answers are rejected.
    """
    if not (paths := list_files(files)):
        return {}
    ids, coarse_labels = store.ids("coarse").tolist(), store.coarse("coarse")
    records = [
        (f"Row {number} of {path}", *map(_unescape_formula, cells))
        for path in paths
        for number, cells in read_columns(path, *_COLUMNS)
    ]
    if not records:
        return {}
    locations, image_ids, *columns = zip(*records, strict=True)
    rows, parser = _find_rows(ids, image_ids, locations, store), LabelParser()
    labels, parents = (parser.clean_column(x, locations.__getitem__) for x in columns)
    taxonomy = store.taxonomy
    parent_paths = sorted(
        {path[:-1] for path in taxonomy.paths} - {()}
        | {*map(taxonomy.path, set(coarse_labels))} - {()}
    )
    match_parent = create_path_matcher(parent_paths)

    def build_path(row: int, label: str, parent: str) -> ClassPath:
        node = coarse_labels[row]
        if not parent or (node != UNKNOWN and parent == normalize_unicode(taxonomy.names[node])):
            return (*taxonomy.path(node), label)
        index = match_parent(tuple(parent.split("/")))
        return (parent, label) if index == UNKNOWN else (*parent_paths[index], label)

    class_paths = parser.resolve_paths(
        list(map(build_path, rows, labels, parents)), locations.__getitem__
    )
    for note in parser.notes:
        _log.warning(note.partition(". ")[0] + ".")  # The rest names an option of other commands.
    answers: dict[int, ClassPath] = {}
    for row, path, location in zip(rows, class_paths, locations, strict=True):
        previous = answers.setdefault(row, ())
        if path[-1] and previous and previous != path:
            raise PasError(
                f"{location} labels {ids[row]!r} as {'/'.join(path)!r}, and an earlier row as "
                f"{'/'.join(previous)!r}. Keep one."
            )
        answers[row] = path if path[-1] else previous
    return dict(sorted(answers.items()))


def _unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and escape_csv_formula(cell[1:]) == cell else cell


def _normalize_id(image_id: str) -> str:
    """Ignore what a spreadsheet changes: it saves the id 007 as 7."""
    match = _ZERO_PADDED_INTEGER.fullmatch(image_id := normalize_path(image_id.strip()))
    return match[1] if match else image_id


def _find_rows(
    ids: list[str], image_ids: Sequence[str], locations: Sequence[str], store: Store
) -> list[int]:
    requested_ids = set(image_ids)
    row_by_id = {image_id: row for row, image_id in enumerate(ids) if image_id in requested_ids}
    if requested_ids - row_by_id.keys():
        rows_by_key = group_by(range(len(ids)), lambda row: _normalize_id(ids[row]))
        for image_id, location in zip(image_ids, locations, strict=True):
            matches = rows_by_key.get(_normalize_id(image_id), [])
            if image_id not in row_by_id and len(matches) != 1:
                raise PasError(
                    f"{location} has the id {image_id!r}, which is not one coarse image of "
                    f"{store.path}. An example of a valid id is {ids[0]!r}."
                )
            row_by_id.setdefault(image_id, matches[0])
    return list(map(row_by_id.__getitem__, image_ids))
