"""Explicit splits: from the images' layout, a table of images, or the authors' class tables."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pas_store.copies import SCORED_SPLITS
from pas_store.layout import SPLIT_VALUES, VALIDATION, VALIDATION_SPLITS
from pas_store.partitioning import group_by
from pas_store.taxonomy import ClassPath
from pas_store.utils.errors import PasError
from pas_store.utils.tables import Column, normalize_path, normalize_unicode, read_columns
from pas_train.data.custom.listing import NOVEL_PARTS
from pas_train.data.images import LabelledImages
from pas_train.data.split import ROLES, Fractions, SplitImages, draw_split
from pas_train.data.summary import limit_lines
from pas_train.runtime.progress import Progress

_HELD_OUT_SPLITS = {*SCORED_SPLITS, *VALIDATION_SPLITS}
_PRIORITIES = {"validation-reference": 1, "validation-query": 2, "reference": 3, "query": 4}
"""Of copies in several splits, those in the split of the highest priority are kept."""


def load_explicit_split(
    images: LabelledImages, path: Path, seed: int, fractions: Fractions, progress: Progress
) -> SplitImages:
    """Read the split in the table `path`, or draw one from the class roles in that directory."""
    if path.is_dir():
        roles = _read_roles(images, path)
        if VALIDATION in roles.values() and fractions.validation is not None:
            raise PasError(f"--validation-fraction has no effect, as {path} has validation.csv.")
        return draw_split(images, seed, roles, fractions)
    splits = _drop_leaked_copies(images, _read_splits(images, path), progress)
    return assign_splits(images, splits, {"split": path.name}, progress)


def split_by_parts(
    images: LabelledImages, seed: int, fractions: Fractions, progress: Progress
) -> SplitImages:
    """Use `images.parts` as the splits or, if some are novel, as class roles for a drawn split."""
    rows = [
        row
        for row in zip(images.ids, images.classes, images.parts, strict=True)
        if row[1] not in images.validation_classes
    ]
    parts = set(images.parts)
    for image_id, path, part in rows:
        if path[-1] and not part:
            raise PasError(
                f"{image_id} has no split, but other images have one. Assign it to a split."
            )
    if not parts & set(NOVEL_PARTS):
        splits = {
            row: part or "coarse"
            for row, part in enumerate(images.parts)
            if row not in images.test_rows
        }
        return assign_splits(images, _drop_leaked_copies(images, splits, progress), {}, progress)
    roles: dict[ClassPath, str] = {}
    for image_id, path, part in rows:
        if part in _HELD_OUT_SPLITS or (path[-1] and part == "coarse"):
            raise PasError(
                f"{image_id} is in the {part} split, but other images are in a novel part, from "
                "which the splits are drawn. Assign either splits or class roles, not both."
            )
        if path[-1] and roles.setdefault(path, part) != part:
            raise PasError(
                f"Class {'/'.join(path)!r} is both {roles[path]} and {part}. Keep one role."
            )
    return draw_split(images, seed, roles, fractions)


def assign_splits(
    images: LabelledImages, splits: Mapping[int, str], source: dict[str, Any], progress: Progress
) -> SplitImages:
    """Assign rows to `splits`, and log a warning for each image with a copy in another split."""
    leaks = []
    for rows in images.list_copies():
        copy_rows = [row for row in rows if row in splits]
        split_names = {
            splits[row] for row in copy_rows if splits[row] != "query" or images.classes[row][-1]
        }
        if len(split_names) > 1 and split_names & _HELD_OUT_SPLITS:
            leaks.append(" and ".join(f"{images.ids[row]} ({splits[row]})" for row in copy_rows))
    for line in limit_lines(
        [f"Warning: {leak} are the same image, which inflates the scores." for leak in leaks]
    ):
        progress.log(line)
    return SplitImages.from_assignments(images, splits, source)


def _drop_leaked_copies(
    images: LabelledImages, splits: Mapping[int, str], progress: Progress
) -> dict[int, str]:
    """Remove the training images that copy a held-out image, and the references that copy a query.

    A benchmark's split is fixed. An unlabelled query is never scored, so it cannot leak.
    """
    kept_splits, notices = dict(splits), []
    for rows in images.list_copies() if images.groups_near_copies else ():
        priorities = {
            row: _PRIORITIES.get(splits[row], 0)
            for row in rows
            if row in splits and (splits[row] != "query" or images.classes[row][-1])
        }
        for row, priority in priorities.items():
            if priority < priorities[original := max(priorities, key=priorities.__getitem__)]:
                notices.append(
                    f"Leaving out {images.ids[row]} ({kept_splits.pop(row)}), which is the same "
                    f"image as {images.ids[original]} ({splits[original]})."
                )
    for line in limit_lines(notices):
        progress.log(line)
    return kept_splits


def _read_splits(images: LabelledImages, file: Path) -> dict[int, str]:
    row_by_id = {normalize_path(image_id): row for row, image_id in enumerate(images.ids)}
    splits: dict[int, str] = {}
    for row_number, (image_id, split) in read_columns(file, Column(("id",)), Column(("split",))):
        if (row := row_by_id.get(normalize_path(image_id))) is None:
            raise PasError(
                f"Row {row_number} of {file} names {image_id!r}, which is not among the images. An "
                f"example of a valid id is {images.ids[0]!r}."
            )
        if (split := split.lower()) not in SPLIT_VALUES:
            raise PasError(
                f"Row {row_number} of {file} has split {split!r}, not one of: "
                f"{', '.join(SPLIT_VALUES)}."
            )
        if splits.setdefault(row, split) != split:
            raise PasError(f"Row {row_number} of {file} puts {image_id!r} in a second split.")
    return splits


def _read_roles(images: LabelledImages, directory: Path) -> dict[ClassPath, str]:
    """Read each role's table, whose ids are class directory names. validation.csv is optional."""
    directory_class_pairs = {
        (normalize_path(image_id).split("/")[-2], path)
        for image_id, path in zip(images.ids, images.classes, strict=True)
        if path[-1] and "/" in image_id
    }
    pairs_by_directory = group_by(sorted(directory_class_pairs), lambda pair: pair[0])
    roles: dict[ClassPath, str] = {}
    parent_path_by_name: dict[str, ClassPath] = {}
    parent_name_by_path: dict[ClassPath, str] = {}
    for role in ROLES:
        file = directory / f"{role.replace('-', '_')}.csv"
        if not file.is_file():
            if role == VALIDATION:
                continue
            raise PasError(
                f"There is no {file}. --split takes a table of images, or a directory with "
                "base.csv, novel_seen.csv and novel_unseen.csv."
            )
        for row_number, (name, parent) in read_columns(
            file, Column(("id",)), Column(("parent", "genus"))
        ):
            paths = [path for _, path in pairs_by_directory.get(normalize_path(name), [])]
            if len(paths) > 1:
                paths = [path for path in paths if path[-2:-1] == (normalize_unicode(parent),)]
            if len(paths) != 1:
                raise PasError(
                    f"Row {row_number} of {file} names {name!r} under {parent!r}, which is not a "
                    f"class of {images.name}. An example of a class directory is "
                    f"{min(pairs_by_directory, default='')!r}."
                )
            (path,) = paths
            if roles.setdefault(path, role) != role:
                raise PasError(f"Row {row_number} of {file} gives {name!r} a second role.")
            # The parent names may differ from the data's, but must group the classes identically.
            parent_path = path[:-1]
            if (
                parent_path_by_name.setdefault(parent, parent_path) != parent_path
                or parent_name_by_path.setdefault(parent_path, parent) != parent
            ):
                raise PasError(
                    f"Row {row_number} of {file} puts {name!r} under {parent!r}, with other "
                    f"siblings than it has in {images.name}, where its parent is "
                    f"{'/'.join(parent_path)!r}."
                )
    if not roles:
        raise PasError(f"The tables in {directory} list no class.")
    return roles
