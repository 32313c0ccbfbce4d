"""Matches the directories of an image's path with known classes or parents."""

from collections.abc import Callable, Sequence
from functools import cache

from pas_store.labels import fold_name
from pas_store.partitioning import group_by
from pas_store.taxonomy import UNKNOWN, ClassPath


def create_path_matcher(paths: Sequence[ClassPath]) -> Callable[[ClassPath], int]:
    """Create a function from names to the index of the one of `paths` that they denote, or -1.

    The last name must match, in any spelling. So must each earlier one that names an ancestor.
    """
    folded_paths = [tuple(map(fold_name, path)) for path in paths]
    indices_by_name = group_by(range(len(paths)), lambda index: folded_paths[index][-1])
    ancestor_names = {name for path in folded_paths for name in path[:-1]}

    @cache
    def match_names(names: ClassPath) -> int:
        folded = tuple(map(fold_name, names))
        matches = [
            index
            for index in (indices_by_name.get(folded[-1], []) if names else [])
            if all(
                name == ancestor or name not in ancestor_names
                for name, ancestor in zip(folded[::-1], folded_paths[index][::-1], strict=False)
            )
        ]
        if len(matches) > 1:
            matches = [index for index in matches if paths[index] == names[-len(paths[index]) :]]
        return matches[0] if len(matches) == 1 else UNKNOWN

    return match_names


def split_directories(image_id: str) -> ClassPath:
    """Return the directory names in `image_id`, which is a path with forward slashes."""
    return tuple(image_id.split("/")[:-1])
