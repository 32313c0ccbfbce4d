"""Imports external embeddings into a store."""

import hashlib
import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from pas_eval.maintenance.embedding_files import read_embeddings
from pas_store.copies import describe_overlap, find_embedding_overlap
from pas_store.labels import LabelParser
from pas_store.layout import Layout
from pas_store.partitioning import (
    draw_validation_classes,
    group_by,
    partition_rows,
    shuffle_by_hash,
)
from pas_store.reader import StoredRepresentation
from pas_store.representation import Embeddings, Provenance, Representation
from pas_store.taxonomy import ClassPath
from pas_store.utils.errors import (
    PasError,
    check_range,
    create_unknown_name_error,
    format_name_list,
)
from pas_store.utils.files import StrPath
from pas_store.utils.parsing import parse_fraction
from pas_store.utils.tables import COARSE_COLUMN_NAMES, FINE_COLUMN_NAMES, PATH_COLUMN_NAMES, Column
from pas_store.versions import get_versions
from pas_store.writer import add_representation, check_representation_name, open_store_for_writing

_SINGLE_SPLITS = ("base", "reference", "query")
_ID_NAMES = ("id", "path", "ids", "image_id", *PATH_COLUMN_NAMES)
_EMBEDDING_NAMES = ("embedding", "embeddings", "features", "feature", "emb", "vector")

_log = logging.getLogger("pas_eval")


def import_embeddings(
    file: StrPath,
    features: StrPath = "store.zarr",
    name: str | None = None,
    *,
    labels: StrPath | None = None,
    split: str | None = None,
    split_seed: int = 0,
    reference_fraction: float | str = 0.5,
    validation_fraction: float | str | None = None,
    embedding_column: str | None = None,
    id_column: str | int | None = None,
    fine_column: str | int | None = None,
    coarse_column: str | int | None = None,
    split_column: str | int | None = None,
    unknown_labels: str | Sequence[str] | None = None,
    model_digest: str | None = None,
    replace: bool = False,
) -> StoredRepresentation:
    """Add the embeddings in a file to a store, which is created if it does not exist.

    `file` or `labels` gives each row's fine label and, optionally, its id, coarse label and split.
    A column is selected by its name, or by its position from 1 in a table without a header. By
    default, columns are found by their standard names.

    Args:
        file: A `.npz`, `.npy`, parquet or CSV file.
        features: The store's path.
        name: The representation's name. The default is the stem of `file`.
        labels: A label table. It is joined by id if both have ids, and otherwise by position.
        split: Put all rows in this split: "reference", "query" or "base".
        split_seed: The seed of the split that is drawn if none is given.
        reference_fraction: The fraction of each class that is drawn as references if no split is
            given. The other rows are queries.
        validation_fraction: The fraction of the classes, rounded down, that are drawn as
            validation classes if no split is given.
        embedding_column: The column of the embeddings, or the prefix of numbered columns.
        id_column: The column of the ids.
        fine_column: The column of the fine labels.
        coarse_column: The column of the coarse labels.
        split_column: The column of the splits.
        unknown_labels: The only labels that mean "unknown", instead of the default ones.
        model_digest: Text that identifies the model. `predict` requires it to combine two stores.
        replace: Overwrite a representation named `name`.

    Returns:
        The stored representation.
    """
    file, table = Path(file), None if labels is None else Path(labels)
    check_representation_name(
        name := Path(file.name.removesuffix(".gzip")).stem if name is None else name
    )
    check_range("split seed", split_seed, 0, 2**32 - 1)
    if split is not None and split not in _SINGLE_SPLITS:
        raise create_unknown_name_error("--split value", split, _SINGLE_SPLITS)
    if split is not None and split_column is not None:
        raise PasError("--split-column has no effect with --split. Remove one of them.")
    if not 0 < (fraction := parse_fraction("--reference-fraction", reference_fraction)) < 1:
        raise PasError(f"--reference-fraction must be between 0 and 1, not {reference_fraction}.")
    if validation_fraction is not None:
        validation_fraction = parse_fraction("--validation-fraction", validation_fraction)
    open_store_for_writing(features)
    columns = {
        "id": Column(_ID_NAMES, id_column, is_optional=True, option="--id-column"),
        "fine": Column(
            FINE_COLUMN_NAMES, fine_column, is_optional=split == "query", option="--fine-column"
        ),
        "coarse": Column(
            COARSE_COLUMN_NAMES, coarse_column, is_optional=True, option="--coarse-column"
        ),
        "split": Column(("split",), split_column, is_optional=True, option="--split-column"),
    }
    embedding = Column(_EMBEDDING_NAMES, embedding_column, option="--embedding-column")
    raw, text, notes = read_embeddings(file, table, embedding, columns)
    ids = text["id"] if any(text["id"]) else _generate_row_ids(len(text["id"]))
    embeddings = Embeddings.from_raw(raw, str(file), ids)
    del raw

    def describe_row(row: int) -> str:
        return f"Row {row} (id {ids[row]!r}) of {table or file}"

    parser = LabelParser(unknown_labels, notes)
    fine, coarse = (parser.clean_column(text[key], describe_row) for key in ("fine", "coarse"))
    paths = parser.join_columns(fine, coarse, describe_row)
    for note in parser.notes:
        _log.warning(note)
    if split != "query" and not any(fine):
        raise PasError(
            f"No row of {file} has a fine label. Pass a label table as --labels, or import "
            "unlabelled queries with --split query."
        )
    fingerprints = [hashlib.sha256(row).digest() for row in embeddings.unit] if any(fine) else []
    _log_label_conflicts(ids, paths, fingerprints)
    source, validation_classes = {}, []
    is_explicit = {
        "--split-seed": split_seed != 0,
        "--reference-fraction": fraction != 0.5,
        "--validation-fraction": validation_fraction is not None,
    }
    if (split is not None or any(text["split"])) and any(is_explicit.values()):
        option = next(filter(is_explicit.get, is_explicit))
        raise PasError(f"{option} has no effect, because the split is given, not drawn. Remove it.")
    if split is not None:
        splits = ["coarse" if split == "base" and not path[-1] else split for path in paths]
    elif any(text["split"]):
        splits = [cell.strip().lower() for cell in text["split"]]
    else:
        splits = _draw_splits(ids, paths, fingerprints, fraction, split_seed)
        source["split_seed"] = split_seed
        if validation_fraction is not None:
            classes = {path for path in paths if path[-1]}
            queried = {path for path, s in zip(paths, splits, strict=True) if s == "query"}
            validation_classes = draw_validation_classes(
                classes, validation_fraction, split_seed, classes - queried
            )
    # Deriving a coarse row's parent from its withheld class would leak that class.
    parents = [
        path[:-1] if coarse_label or split_name != "coarse" else ()
        for path, coarse_label, split_name in zip(paths, coarse, splits, strict=True)
    ]
    ranks = ("parent", "class") if any(parents) else ("class",)
    layout, positions = Layout.from_paths(
        ids,
        splits,
        paths,
        parents,
        ranks=ranks,
        source=source,
        validation_classes=validation_classes,
    )
    by_split = {split_name: embeddings.take(indices) for split_name, indices in positions.items()}
    overlap = find_embedding_overlap(
        {
            split_name: (rows.unit, layout.splits[split_name].fine)
            for split_name, rows in by_split.items()
        }
    )
    for notice in describe_overlap(layout, overlap):
        _log.warning(notice)
    representation = Representation(
        by_split,
        Provenance("import", versions=get_versions(), details={"file": file.name}),
        model_digest=model_digest,
        overlap=overlap,
    )
    return add_representation(features, layout, name, representation, replace=replace)


def _log_label_conflicts(ids: list[str], paths: list[ClassPath], fingerprints: list[bytes]) -> None:
    labelled_rows = (row for row in range(len(fingerprints)) if paths[row][-1])
    groups = (
        rows for rows in group_by(labelled_rows, fingerprints.__getitem__).values() if len(rows) > 1
    )
    conflicts = [rows for rows in groups if len({paths[row] for row in rows}) > 1]
    if names := [" and ".join(ids[row] for row in rows[:3]) for rows in conflicts]:
        _log.warning(
            "Warning: these have the same embedding, with different labels: "
            f"{format_name_list(names)}."
        )


def _generate_row_ids(row_count: int) -> list[str]:
    """Return zero-padded row numbers, which sort in row order."""
    digits = len(str(row_count))
    return [str(row).zfill(digits) for row in range(row_count)]


def _draw_splits(
    ids: list[str],
    paths: list[ClassPath],
    fingerprints: list[bytes],
    reference_fraction: float,
    seed: int,
) -> list[str]:
    """Draw references and queries per class. A row with only a parent is coarse.

    Every class is novel. A row with no label is a query.
    """
    sizes = {}
    for path, count in Counter(paths).items():
        reference_count = max(1, int(round(reference_fraction * count, 9)))
        sizes[path] = [reference_count, count - reference_count]
    labelled_rows = shuffle_by_hash(
        (row for row, path in enumerate(paths) if path[-1]), ids.__getitem__, seed
    )
    partitions = partition_rows(labelled_rows, paths, fingerprints, sizes)
    return [
        ("reference", "query")[partitions[row]] if path[-1] else "coarse" if path[:-1] else "query"
        for row, path in enumerate(paths)
    ]
