"""Seeded shuffling and partitioning, by a hash of the seed and each item's name.

A split therefore depends only on the seed and the data, not on the row order or on a library's
random generator.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence

from pas_store.taxonomy import ClassPath
from pas_store.utils.errors import PasError

_MIN_CLASS_COUNT = 2


def shuffle_by_hash[T](
    items: Iterable[T], get_name: Callable[[T], str], seed: int | str
) -> list[T]:
    """Return `items` sorted by the SHA-256 of `seed` and `get_name(item)`."""
    return sorted(
        items, key=lambda item: hashlib.sha256(f"{seed}:{get_name(item)}".encode()).digest()
    )


def group_by[T, Key: Hashable](items: Iterable[T], key: Callable[[T], Key]) -> dict[Key, list[T]]:
    """Group `items` by `key`, preserving their order."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def draw_validation_classes(
    classes: Collection[ClassPath], fraction: float, seed: int, excluded: Collection[ClassPath]
) -> list[ClassPath]:
    """Draw ⌊`fraction` × n⌋ of the n `classes`, none of them from `excluded`.

    With equal seeds, a smaller fraction selects a subset of what a larger one selects.
    """
    candidates = shuffle_by_hash(set(classes) - set(excluded), "/".join, f"validation{seed}")
    class_count = len(classes)
    max_count = min(len(candidates), class_count - _MIN_CLASS_COUNT)
    if max_count < _MIN_CLASS_COUNT:
        raise PasError(
            f"--validation-fraction needs {_MIN_CLASS_COUNT} classes to set aside, but this data "
            f"can spare {max(max_count, 0)} of {class_count}. Remove the option: `pas-eval tune` "
            "also works without validation classes."
        )
    if not _MIN_CLASS_COUNT <= (count := int(round(fraction * class_count, 9))) <= max_count:
        raise PasError(
            f"--validation-fraction {fraction:g} selects {count} of {class_count} classes. Pass "
            f"from {_MIN_CLASS_COUNT}/{class_count} to {max_count}/{class_count}."
        )
    return candidates[:count]


def partition_rows(
    rows: Sequence[int],
    classes: Sequence[ClassPath],
    fingerprints: Sequence[Hashable],
    sizes: Mapping[ClassPath, Sequence[int]],
) -> dict[int, int]:
    """Return the partition index of each of the shuffled `rows`, given each class's `sizes`.

    Copies (rows with equal `fingerprints`) stay in one partition, so that no query is trained on.
    Groups of copies are assigned first, while capacity remains, and single rows then fill each
    partition. If a class has only one partition, all copies of its rows go to partition 0.
    """
    capacities = {path: list(counts) for path, counts in sizes.items()}
    partition_by_row = {}
    groups = group_by(rows, fingerprints.__getitem__).values()
    for group in sorted(groups, key=len, reverse=True):
        remaining = capacities[classes[group[0]]]
        is_divisible = all(len(capacities[classes[row]]) > 1 for row in group)
        partition = remaining.index(max(remaining)) if is_divisible else 0
        for row in group:
            partition_by_row[row] = partition
            capacities[classes[row]][partition] -= 1
    return partition_by_row
