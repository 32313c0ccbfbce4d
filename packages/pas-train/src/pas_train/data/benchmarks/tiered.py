"""tieredImageNet (Ren et al. 2018) and tieredImageNet-CL, from ImageNet's image files."""

import re
from dataclasses import replace
from pathlib import Path

from pas_store.taxonomy import ClassPath
from pas_store.utils.csv_parser import read_csv_rows
from pas_store.utils.errors import PasError
from pas_train.data.benchmarks.imagenet_files import (
    LAYOUT_HINT,
    PARTS,
    find_class_files,
    list_wnids,
)
from pas_train.data.benchmarks.standard import assign_class_roles, check_image_count
from pas_train.data.benchmarks.tiered_classes import ROLE_BY_PARENT, build_class_table
from pas_train.data.cache import decode_files
from pas_train.data.images import PHOTO_CROP, PHOTO_SIDE, LabelledImages
from pas_train.runtime.progress import Progress

NOVEL_FRACTION = 0.2
IMAGE_COUNT = 779_165
DATA_HINT = f"{LAYOUT_HINT} ILSVRC's directory is accepted, but not .pkl or .npz files."


def load_tiered_imagenet(root: Path, class_table: None, progress: Progress) -> LabelledImages:
    """Load all the images, with the published role of each category."""
    files = find_class_files(root, parents := build_class_table(), DATA_HINT)
    check_image_count(root, len(files), IMAGE_COUNT, DATA_HINT)
    images = _decode_images("tiered-imagenet", root, files, parents, progress)
    return assign_class_roles(images, lambda path: ROLE_BY_PARENT[path[0]])


def load_tiered_imagenet_cl(
    root: Path, class_table: Path | None, progress: Progress
) -> LabelledImages:
    """Load the classes of `class_table`, or of the tables in `root`, or else the published ones."""
    has_table = class_table or any((root / f"{part}.csv").exists() for part in PARTS)
    parents = read_class_table(class_table or root) if has_table else build_class_table()
    if len(files := find_class_files(root, parents, DATA_HINT)) != IMAGE_COUNT:
        progress.log(
            f"Warning: found {len(files):,} images, but tieredImageNet has {IMAGE_COUNT:,}. The "
            "scores will not be comparable with published ones."
        )
    images = _decode_images("tiered-imagenet-cl", root, files, parents, progress)
    return replace(images, novel_fraction=NOVEL_FRACTION, requires_siblings=True)


def _decode_images(
    name: str, root: Path, files: dict[str, str], parents: dict[str, str], progress: Progress
) -> LabelledImages:
    classes: list[ClassPath] = [(parents[wnid], wnid) for wnid in list_wnids(files)]
    decoded = decode_files(root, list(files.values()), PHOTO_SIDE, progress)
    return LabelledImages(name, list(files), classes, decoded, PHOTO_CROP)


def read_class_table(table: Path) -> dict[str, str]:
    """Map each class to its parent, from a `class,parent` file or a directory of three."""
    files = [table / f"{part}.csv" for part in PARTS] if table.is_dir() else [table]
    parents: dict[str, str] = {}
    for file in files:
        if not file.is_file():
            raise PasError(
                f"There is no {file}. Pass tieredImageNet's class table as --class-table: a file "
                "of class_wnid,category_wnid rows, or the directory with train.csv, val.csv and "
                "test.csv."
            )
        if not (rows := read_csv_rows(file, lambda cells: len(_extract_wnids(cells)) > 1)[1]):
            raise PasError(f"{file} has no row of two wnids.")
        for row_number, cells in rows:
            if len(wnids := _extract_wnids(cells)) != 2:
                raise PasError(
                    f"Row {row_number} of {file} must have a class's and its parent's wnid."
                )
            if parents.setdefault(*wnids) != wnids[1]:
                raise PasError(
                    f"Row {row_number} of {file} gives {wnids[0]} a second parent. "
                    "The class comes first, then its parent."
                )
    return parents


def _extract_wnids(cells: list[str]) -> list[str]:
    return [cell.lower() for cell in cells if re.fullmatch(r"[nN]\d{8}", cell)]
