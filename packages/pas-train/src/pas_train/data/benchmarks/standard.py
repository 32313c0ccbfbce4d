"""What the standard few-shot benchmarks share: a published split, and a check of the files."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from pas_store.layout import STANDARD_SOURCE, VALIDATION
from pas_store.partitioning import partition_rows
from pas_store.taxonomy import ClassPath
from pas_store.utils.errors import PasError
from pas_train.data.images import LabelledImages
from pas_train.data.split import SplitImages, shuffle_rows

"""Makes the usual episodes the default of `pas-eval n-way`."""


def assign_class_roles(
    images: LabelledImages, get_role: Callable[[ClassPath], str]
) -> LabelledImages:
    """Record the published role of each class: "base", "validation" or "novel"."""
    classes = set(images.classes)
    return replace(
        images,
        validation_classes=frozenset(path for path in classes if get_role(path) == VALIDATION),
        novel_classes=frozenset(path for path in classes if get_role(path) == "novel"),
    )


def build_standard_split(images: LabelledImages) -> SplitImages:
    """Train on every image of the base classes, and halve the others into references and queries.

    The standard episodes draw from both halves, so no seed is needed.
    """
    held_out_classes = images.validation_classes | images.novel_classes
    rows = [row for row, path in enumerate(images.classes) if path in held_out_classes]
    sizes = {path: [n // 2, n - n // 2] for path, n in Counter(images.classes).items()}
    partitions = partition_rows(
        shuffle_rows(images, rows, 0), images.classes, images.decoded.fingerprints, sizes
    )
    splits = dict.fromkeys(range(len(images.ids)), "base")
    for row, partition in partitions.items():
        prefix = f"{VALIDATION}-" * (images.classes[row] in images.validation_classes)
        splits[row] = prefix + ("reference", "query")[partition]
    return SplitImages.from_assignments(images, splits, STANDARD_SOURCE)


def recognize_standard_split(split: SplitImages) -> SplitImages:
    """Return the published split of `split.images` if `split` equals it, or else `split`."""
    if split.images.novel_classes:
        standard = build_standard_split(split.images)
        if (standard.digest, standard.validation_classes) == (
            split.digest,
            split.validation_classes,
        ):
            return standard
    return split


def check_image_count(root: Path, actual: int, expected: int, hint: str) -> None:
    """Reject other images than the published ones, whose scores would not be comparable."""
    if actual != expected:
        raise PasError(f"{root} has {actual:,} of the benchmark's images, not {expected:,}. {hint}")


def check_class_sizes(
    root: Path, image_classes: Iterable[str], classes: Iterable[str], expected: int, hint: str
) -> None:
    """Raise `PasError` unless each of `classes` occurs `expected` times in `image_classes`."""
    counts = Counter(image_classes)
    for name in classes:
        if counts[name] != expected:
            raise PasError(f"{root} has {counts[name]} images of {name!r}, not {expected}. {hint}")
