"""Divides images into splits: the paper's draw for a study, or all for training to deploy."""

import hashlib
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, Self

import numpy as np

from pas_store.copies import merge_pairs
from pas_store.layout import VALIDATION, VALIDATION_SPLITS, Layout, Rows
from pas_store.partitioning import (
    draw_validation_classes,
    group_by,
    partition_rows,
    shuffle_by_hash,
)
from pas_store.taxonomy import ClassPath, Labels
from pas_store.utils.errors import PasError
from pas_train.data.images import LabelledImages

# For each class role, the split of each of a class's three partitions (60%, 20%, 20%).
ROLES = {
    "base": ("base", None, None),
    "novel-seen": ("coarse", "reference", "query"),
    "novel-unseen": (None, "reference", "query"),
    VALIDATION: (None, *VALIDATION_SPLITS),
}
_MIN_IMAGES_TO_HOLD_OUT = 3


def to_exact_fraction(value: float) -> Fraction:
    """Convert `value` to the fraction that it approximates, so that ⌈1/3 × 6⌉ is exactly 2."""
    return Fraction(value).limit_denominator(10**6) or Fraction(value)


@dataclass(frozen=True)
class Fractions:
    """The fractions of the classes and images that a study holds out."""

    novel: float | None = None
    """Of each parent's classes, rounded down. Defaults to `LabelledImages.novel_fraction`."""
    seen: float = 0.5
    """Of each parent's novel classes, rounded up: those whose other images are coarse images."""
    reference: float = 0.2
    """Of each class's images, rounded down but at least one; and likewise `query`."""
    query: float = 0.2
    validation: float | None = None
    """Of the base classes, rounded down; or of the novel ones, if every class is novel."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not (0 < value <= 1 or (name, value) == ("seen", 0)):
                raise PasError(f"--{name}-fraction must be above 0 and at most 1, not {value}.")
        held_out_fraction = to_exact_fraction(self.reference) + to_exact_fraction(self.query)
        if held_out_fraction > 1 or (held_out_fraction == 1 and self.novel != 1):
            raise PasError(
                f"--reference-fraction {self.reference:g} and --query-fraction {self.query:g} "
                "leave no images to train on. Reduce one of them."
            )

    @property
    def is_all_scored(self) -> bool:
        """Whether the references and queries leave no image to train on."""
        return to_exact_fraction(self.reference) + to_exact_fraction(self.query) == 1

    def compute_sizes(self, image_count: int) -> list[int]:
        """Divide a class's `image_count` into [training, reference, query] counts."""
        fractions = to_exact_fraction(self.reference), to_exact_fraction(self.query)
        reference_count, query_count = (
            max(1, math.floor(fraction * image_count)) for fraction in fractions
        )
        remaining_count = image_count - reference_count - query_count
        return (
            [0, reference_count, query_count + remaining_count]
            if self.is_all_scored
            else [remaining_count, reference_count, query_count]
        )


DEFAULT_FRACTIONS = Fractions()


@dataclass(frozen=True)
class SplitImages:
    """Images with their layout. `rows` has each split's indices into `images`, in layout order."""

    images: LabelledImages
    layout: Layout
    rows: dict[str, Rows]
    trains_on_test: bool = False
    """Whether this is an existing store's split that trains on test images without the option."""

    @classmethod
    def from_assignments(
        cls, images: LabelledImages, splits: Mapping[int, str], source: dict[str, Any]
    ) -> Self:
        """Build the layout of the rows in `splits`, which maps a row of `images` to its split."""
        assigned_rows = list(splits)
        layout, indices_by_split = Layout.from_paths(
            [images.ids[row] for row in assigned_rows],
            list(splits.values()),
            [images.classes[row] for row in assigned_rows],
            ranks=images.ranks,
            source={"name": images.name, **source},
        )
        if images.requires_siblings:
            layout = replace(layout, class_sets=_drop_classes_without_siblings(layout))
        return cls(
            images,
            layout,
            {name: np.array(assigned_rows)[indices] for name, indices in indices_by_split.items()},
        )

    @property
    def validation_classes(self) -> set[ClassPath]:
        """The paths of the class set "validation"."""
        return set(map(self.layout.taxonomy.path, self.layout.class_sets.get(VALIDATION, ())))

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of every image's framed pixels, class and split."""
        digest, images = hashlib.sha256(), self.images
        for name, rows in self.rows.items():
            digest.update(repr((name, [images.classes[row] for row in rows])).encode())
            digest.update(b"".join(images.decoded.fingerprints[row] for row in rows))
        return digest.hexdigest()

    @cached_property
    def content_digest(self) -> str:
        """The SHA-256 of every image's file. `digest` covers only its centre at one size."""
        rows = np.concatenate(list(self.rows.values()))
        return hashlib.sha256(self.images.decoded.identities.hashes[rows].tobytes()).hexdigest()


def build_deploy_split(images: LabelledImages) -> SplitImages:
    """Use all images except val and test for training, or as queries if none has a fine label."""
    if not any(path[-1] for path in images.classes):
        return SplitImages.from_assignments(
            images, dict.fromkeys(range(len(images.ids)), "query"), {}
        )
    held_out_rows = _find_held_out_rows(images, _get_copy_keys(images))
    splits = {
        row: "base" if path[-1] else "coarse"
        for row, path in enumerate(images.classes)
        if row not in held_out_rows
    }
    if not splits:
        raise PasError("All the images are in val or test. To train on them, pass --train-on-test.")
    return SplitImages.from_assignments(images, splits, {})


def draw_split(
    images: LabelledImages,
    seed: int,
    roles: Mapping[ClassPath, str] | None = None,
    fractions: Fractions = DEFAULT_FRACTIONS,
) -> SplitImages:
    """Divide the images among the splits, by the `roles` of their classes or else by drawn ones.

    A role may also be plain "novel". An image with no fine label is a coarse image. A class's test
    images are its queries. A class that has no others is novel-unseen, and is drawn from those.
    """
    copy_keys = _get_copy_keys(images)
    held_out_rows = _find_held_out_rows(images, copy_keys)
    trainable_classes = {
        path for row, path in enumerate(images.classes) if row not in held_out_rows
    }
    rows = [
        row
        for row, path in enumerate(images.classes)
        if row not in held_out_rows or (path[-1] and path not in trainable_classes)
    ]
    image_counts = Counter(images.classes[row] for row in rows)
    distinct_counts = Counter(path for path, _ in set(zip(images.classes, copy_keys, strict=True)))
    roles = (
        _resolve_novel_roles(roles, fractions, seed)
        if roles
        else _draw_class_roles(images, distinct_counts, fractions, seed)
    )
    roles = {
        path: role if path in trainable_classes or role == VALIDATION else "novel-unseen"
        for path, role in roles.items()
        if path in trainable_classes or distinct_counts[path] > 1
    }
    validation_classes = images.validation_classes or _select_validation_classes(
        roles, distinct_counts, fractions, seed
    )
    roles |= dict.fromkeys(validation_classes, VALIDATION)
    query_splits = {
        row: split
        for row in sorted(images.test_rows)
        if (path := images.classes[row]) in trainable_classes
        and (split := ROLES[roles.get(path, "base")][2])
    }
    classes_with_test_images = {images.classes[row] for row in images.test_rows} & trainable_classes
    sizes = {path: [count] for path, count in image_counts.items() if not path[-1]}
    for path, role in roles.items():
        if role != "base" and distinct_counts[path] < 2:
            raise PasError(
                f"{'Validation' if role == VALIDATION else 'Novel'} class {'/'.join(path)!r} needs "
                "at least 2 different images, a reference and a query, and has "
                f"{distinct_counts[path]}. Add images or remove the class."
            )
        is_too_small = role == "base" and distinct_counts[path] < _MIN_IMAGES_TO_HOLD_OUT
        sizes[path] = (
            [image_counts[path]] if is_too_small else fractions.compute_sizes(image_counts[path])
        )
        if path in classes_with_test_images and not is_too_small:
            reference_count = image_counts[path] if fractions.is_all_scored else sizes[path][1]
            sizes[path] = [image_counts[path] - reference_count, reference_count]

    rows = shuffle_rows(images, (row for row in rows if images.classes[row] in sizes), seed)
    splits = {
        row: split
        for row, partition in partition_rows(rows, images.classes, copy_keys, sizes).items()
        if (split := ROLES[roles.get(images.classes[row], "novel-seen")][partition])
    }
    return SplitImages.from_assignments(images, splits | query_splits, {"split_seed": seed})


def shuffle_rows(images: LabelledImages, rows: Iterable[int], seed: int) -> list[int]:
    """Shuffle `rows` by a hash of their ids or, with `shuffles_by_content`, of their pixels."""

    def get_content_key(row: int) -> str:
        return f"{images.classes[row][-1]}/{images.decoded.fingerprints[row].hex()}"

    return shuffle_by_hash(
        rows, get_content_key if images.shuffles_by_content else images.ids.__getitem__, seed
    )


def _get_copy_keys(images: LabelledImages) -> Sequence[Hashable]:
    """Return keys that are equal for copies and for images with identical framed pixels."""
    fingerprints = images.decoded.fingerprints
    if not images.groups_near_copies:
        return fingerprints
    pairs: list[tuple[int, int]] = []
    for keys in (fingerprints, images.copy_groups.tolist()):
        first_rows = dict(zip(reversed(keys), reversed(range(len(keys))), strict=True))
        pairs += [(row, first_rows[key]) for row, key in enumerate(keys) if first_rows[key] != row]
    copy_keys: list[int] = merge_pairs(len(fingerprints), pairs).tolist()
    return copy_keys


def _find_held_out_rows(images: LabelledImages, copy_keys: Sequence[Hashable]) -> set[int]:
    """Find the rows of the test images and of their copies."""
    test_keys = {copy_keys[row] for row in images.test_rows}
    return {row for row, key in enumerate(copy_keys) if key in test_keys}


def draw_roles(
    classes: Iterable[ClassPath], novel_fraction: float, seed: int, seen_fraction: float = 0.5
) -> dict[ClassPath, str]:
    """Draw ⌊`novel_fraction` × n⌋ of a parent's n classes as novel, and some of those as seen."""
    roles: dict[ClassPath, str] = {}
    shuffled_classes = shuffle_by_hash(set(classes), "/".join, seed)
    for children in group_by(shuffled_classes, lambda path: path[:-1]).values():
        novel_count = math.floor(to_exact_fraction(novel_fraction) * len(children))
        seen_count = math.ceil(to_exact_fraction(seen_fraction) * novel_count)
        novel_roles = ["novel-seen"] * seen_count + ["novel-unseen"] * (novel_count - seen_count)
        roles |= dict.fromkeys(children, "base") | dict(zip(children, novel_roles, strict=False))
    return roles


def _draw_class_roles(
    images: LabelledImages, distinct_counts: Counter[ClassPath], fractions: Fractions, seed: int
) -> dict[ClassPath, str]:
    """Draw the class roles. A class with too few distinct images to hold out is a base class."""
    classes = [
        path for path in distinct_counts if path[-1] and path not in images.validation_classes
    ]
    novel_fraction = fractions.novel or images.novel_fraction
    eligible_classes = [
        path for path in classes if distinct_counts[path] >= _MIN_IMAGES_TO_HOLD_OUT
    ]
    roles = dict.fromkeys(classes, "base")
    roles |= draw_roles(eligible_classes, novel_fraction, seed, fractions.seen)
    if set(roles.values()) <= {"base"}:
        raise PasError(
            "No parent has enough classes to hold one out as novel: --novel-fraction "
            f"{novel_fraction:g} requires {math.ceil(1 / novel_fraction)} classes with "
            f"{_MIN_IMAGES_TO_HOLD_OUT} images each. To train on all images, pass --deploy."
        )
    return roles


def _select_validation_classes(
    roles: Mapping[ClassPath, str],
    distinct_counts: Counter[ClassPath],
    fractions: Fractions,
    seed: int,
) -> list[ClassPath]:
    """Draw validation classes from the base classes, so that the novel classes stay the same.

    A parent with novel classes or coarse images keeps a base class, which its pseudo-labels need.
    """
    if fractions.validation is None:
        return []
    small_classes = {path for path in roles if distinct_counts[path] < _MIN_IMAGES_TO_HOLD_OUT}
    base_classes = {path for path, role in roles.items() if role == "base"}
    if not base_classes or fractions.novel == 1:
        return draw_validation_classes(
            roles.keys() - base_classes, fractions.validation, seed, small_classes
        )
    mixed_parents = {path[:-1] for path in distinct_counts if path not in base_classes} - {()}
    siblings = group_by(shuffle_by_hash(base_classes, "/".join, seed), lambda path: path[:-1])
    retained_classes = {
        max(siblings[parent], key=small_classes.__contains__)
        for parent in mixed_parents & siblings.keys()
    }
    return draw_validation_classes(
        base_classes, fractions.validation, seed, small_classes | retained_classes
    )


def _resolve_novel_roles(
    roles: Mapping[ClassPath, str], fractions: Fractions, seed: int
) -> dict[ClassPath, str]:
    """Resolve each plain "novel" role to "novel-seen" or "novel-unseen"."""
    novel_classes = [path for path, role in roles.items() if role == "novel"]
    return {**roles, **draw_roles(novel_classes, 1, seed, fractions.seen)}


def _drop_classes_without_siblings(layout: Layout) -> dict[str, Labels]:
    """Return the class sets without the seen and unseen classes that have no sibling there."""
    parents, class_sets = layout.taxonomy.parents, {}
    for name, members in layout.class_sets.items():
        child_counts = Counter(parents[members].tolist())
        filtered_members = members[
            [
                name in ("novel", VALIDATION) or child_counts[parent] > 1
                for parent in parents[members]
            ]
        ]
        if len(filtered_members):
            class_sets[name] = filtered_members
    return class_sets
