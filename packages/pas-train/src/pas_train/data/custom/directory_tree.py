"""Interprets each level of a directory tree as a label, a data set part or a container."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pas_store.images.scanning import describe_skipped_files, scan_directory
from pas_store.labels import LabelParser
from pas_store.partitioning import group_by
from pas_store.taxonomy import ClassPath, Taxonomy
from pas_store.utils.errors import PasError, format_name_list
from pas_train.data.custom.listing import parse_part

_IMAGE_DIRECTORY = re.compile(r"(jpeg)?images|imgs?", re.I)
# These could also be classes, so they are containers only if they have no sibling.
_POSSIBLE_CONTAINER = re.compile(r"image|photos|pictures|jpe?g|png", re.I)


class TreeFile(NamedTuple):
    """One image file in a directory tree."""

    file: str
    """The path relative to the root."""
    part: str
    """The part of the data set that a directory names, or ""."""
    labels: ClassPath
    """The directory names that are labels. The last is "" if it means an unknown label."""


def read_tree(
    root: Path, parser: LabelParser, excluded: Iterable[Path] = (), *, is_labelled: bool = True
) -> list[TreeFile]:
    """List the images under `root`, except those in `excluded`. Notices go to `parser.notes`.

    If `is_labelled` is false, the directories need not be labels, so no layout is rejected.
    """
    absolute_root = root.resolve()
    nested_excluded = (
        path.resolve() for path in excluded if path.resolve().is_relative_to(absolute_root)
    )
    prefixes = tuple(f"{path.relative_to(absolute_root).as_posix()}/" for path in nested_excluded)
    files, skipped = (
        [file for file in paths if not f"{file}/".startswith(prefixes)]
        for paths in scan_directory(root)
    )
    parser.notes.extend(describe_skipped_files(root, skipped))
    if not files:
        skipped_text = f", only {format_name_list(skipped)}" * bool(skipped)
        raise PasError(f"There are no images in {root}{skipped_text}.")
    directories = [file.rpartition("/")[0] for file in files]
    paths = {
        directory: tuple(directory.split("/")) if directory else ()
        for directory in dict.fromkeys(directories)
    }
    paths = _remove_containers(root, paths, is_labelled)
    names = [name for directory in directories for name in paths[directory]]
    labels = parser.clean_column(names, lambda index: str(root))
    label_by_name = dict(zip(names, labels, strict=True))
    paths = {
        directory: (
            *filter(None, map(label_by_name.get, path[:-1])),
            *map(label_by_name.__getitem__, path[-1:]),
        )
        for directory, path in paths.items()
    }
    parts = _extract_parts(root, set(paths.values())) if is_labelled else {}
    parsed_by_directory = {
        directory: parts.get(path, ("", path)) for directory, path in paths.items()
    }
    return [
        TreeFile(file, *parsed_by_directory[directory])
        for file, directory in zip(files, directories, strict=True)
    ]


def _remove_containers(
    root: Path, paths: dict[str, ClassPath], is_labelled: bool
) -> dict[str, ClassPath]:
    """Remove from `paths` each level such as `images/`, which holds files and is not a label."""
    nodes = Taxonomy.from_paths(paths.values()).paths
    containers = set()
    for parent, children in group_by(nodes, lambda node: node[:-1]).items():
        matches = [node for node in children if _IMAGE_DIRECTORY.fullmatch(node[-1])]
        if matches and len(children) > 1 and is_labelled:
            sibling_names = format_name_list(node[-1] for node in children if node != matches[0])
            raise PasError(
                f"{root.joinpath(*parent)} has {matches[0][-1]!r} beside {sibling_names}. It could "
                "contain the images, with the others being masks or similar, or they could all be "
                "classes. Move the others out of the directory, or rename it."
            )
        containers.update(matches)
        if len(children) == 1 and _POSSIBLE_CONTAINER.fullmatch(children[0][-1]):
            containers.add(children[0])
    return {
        directory: tuple(
            name for depth, name in enumerate(path) if path[: depth + 1] not in containers
        )
        for directory, path in paths.items()
    }


def _extract_parts(root: Path, paths: set[ClassPath]) -> dict[ClassPath, tuple[str, ClassPath]]:
    """Map each of `paths` to (part, labels), if one level names the parts of a data set."""
    for depth in (*range(max(map(len, paths))), -1):
        deep_paths = [path for path in paths if len(path) > max(depth, 0) and path[depth]]
        names = {path[depth] for path in deep_paths}
        parts = {name: part for name in names if (part := parse_part(name))}
        # Matches seg_train beside seg_test, but not freight_train beside steam_train.
        parts_by_suffixed_name = {
            name: parse_part(re.split(r"[ _-]", name, maxsplit=1)[-1]) for name in names
        }
        suffix_count = len(set(parts_by_suffixed_name.values()) - {None})
        if len(parts) < len(names) == suffix_count > 1:
            parts = {name: part for name, part in parts_by_suffixed_name.items() if part}
        if parts and len(parts) == len(names) and (depth == 0 or len(set(parts.values())) > 1):
            # A single directory above the parts names the data set, and is not a label.
            start = depth if depth > 0 and len({path[:depth] for path in deep_paths}) == 1 else 0
            return {
                path: (parts[path[depth]], path[start:depth] + path[depth:][1:])
                for path in deep_paths
            }
        if depth == 0 and parts:
            _check_top_directories(root, deep_paths, set(parts))
    return {}


def _check_top_directories(root: Path, paths: list[ClassPath], parts: set[str]) -> None:
    """Reject a mix of `parts` and other directories. CIFAR-100's class "train" is allowed."""
    other_names = {path[0] for path in paths} - parts
    paths_in_parts = {path[1:] for path in paths if path[0] in parts and len(path) > 1}
    has_same_classes = any(path[1:] in paths_in_parts for path in paths if path[0] in other_names)
    if (len(other_names) <= len(parts) + 1 and has_same_classes) or len(other_names) <= len(
        parts
    ) > 1:
        raise PasError(
            f"{root} has {format_name_list(other_names)} beside {format_name_list(parts)}. They "
            "could all be parts of a data set, or all be labels. If they are parts, name each "
            "train, val or test, or pass one of them; if labels, rename those that look like "
            "parts."
        )
