"""A list of the user's image files and their labels, before decoding."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from pas_store.images.framing import Framing
from pas_store.labels import LabelParser
from pas_store.layout import SPLIT_VALUES, VALIDATION
from pas_store.partitioning import group_by
from pas_store.taxonomy import ClassPath
from pas_store.utils.errors import PasError, format_name_list
from pas_train.data.cache import decode_with_cache, format_decode_errors
from pas_train.data.images import LabelledImages
from pas_train.data.inspection import inspect_images
from pas_train.data.transforms import Shift
from pas_train.runtime.distributed import DistributedContext
from pas_train.runtime.progress import Progress

POOLED_PARTS = ("train", "val", "test")
NOVEL_PARTS = ("novel", "novel-seen", "novel-unseen")
PARTS = (*POOLED_PARTS, *SPLIT_VALUES, *NOVEL_PARTS)
_POOLED_NAME = re.compile(
    r"(?:(?P<train>train(?:ing)?)|(?P<val>val(?:id(?:ation)?)?|dev)"
    r"|(?P<test>test(?:ing)?|eval(?:uation)?|hold-?out))"
    r"(?:[ -]?(?:set|data(?:set)?|images?|imgs|split|\d+))?"
)


class Entry(NamedTuple):
    """One image. `path` and `part` are as in `classes` and `parts` of `LabelledImages`."""

    id: str
    file: str
    path: ClassPath
    part: str = ""
    content: bytes | None = None
    """The file's bytes, if a table holds them."""
    is_test: bool = False
    """Whether the image is in the part val or test."""


def parse_part(name: str) -> str | None:
    """Return the data set part that `name` denotes ("train" for Training_Set), or `None`."""
    part = name.lower().replace("_", "-")
    match = _POOLED_NAME.fullmatch(part)
    return part if part in PARTS else match and match.lastgroup


def collect_ancestors(paths: Iterable[ClassPath]) -> set[ClassPath]:
    """Return the paths of all ancestors of `paths`."""
    return {path[:depth] for path in set(paths) for depth in range(1, len(path))}


@dataclass(frozen=True)
class Listing:
    """Image entries, and notices about how their labels were interpreted."""

    entries: list[Entry]
    notes: tuple[str, ...] = ()

    def __add__(self, other: Self) -> Self:
        """Concatenate. A file in both, as with nested directories, keeps the entry in `other`."""
        other_files = {entry.file for entry in other.entries}
        unique_entries = [entry for entry in self.entries if entry.file not in other_files]
        return type(self)(unique_entries + other.entries, self.notes + other.notes)

    def assign_part(self, part: str) -> Self:
        """Assign every image that has a fine label to `part`, except in a validation class."""
        entries = [
            entry
            if entry.part == VALIDATION
            else entry._replace(
                part=part * bool(entry.path[-1]), is_test=entry.part in POOLED_PARTS[1:]
            )
            for entry in self.entries
        ]
        return replace(self, entries=entries)

    def assign_val_to_validation(self) -> Self:
        """Make the classes of the part val validation classes."""
        entries = [
            entry._replace(part=VALIDATION, is_test=True)
            if entry.part == "val" and entry.path[-1]
            else entry
            for entry in self.entries
        ]
        if entries == self.entries:
            raise PasError(
                "--val-as-validation has no effect: no labelled image is in a directory or split "
                "named val. To draw validation classes, pass --validation-fraction instead."
            )
        return replace(self, entries=entries)

    def check_validation_classes(self) -> None:
        """Raise `PasError` if a validation class also has images in another part."""
        classes = {entry.path for entry in self.entries if entry.part == VALIDATION}
        if shared := classes & {entry.path for entry in self.entries if entry.part != VALIDATION}:
            raise PasError(
                "--val-as-validation requires that val has its own classes, but other parts also "
                f"have {format_name_list(map('/'.join, shared))}. To draw validation classes, pass "
                "--validation-fraction instead."
            )

    def add_id_prefix(self, prefix: str) -> Self:
        """Prepend `prefix` to every id, to distinguish it from the ids of another listing."""
        return replace(
            self, entries=[entry._replace(id=prefix + entry.id) for entry in self.entries]
        )

    def set_coarse_depth(self, depth: int) -> Self:
        """Make the ancestors at `depth` the parents. Deeper levels join the class name."""
        max_depth = max(len(entry.path) for entry in self.entries) - 1
        if not 1 <= depth <= max_depth:
            raise PasError(
                f"--coarse-depth must be from 1 to {max_depth}, the depth of the deepest parent, "
                f"not {depth}."
            )

        def truncate_path(path: ClassPath) -> ClassPath:
            return (*path[:-1][:depth], path[-1] and "/".join((*path[depth:-1], path[-1])))

        return replace(
            self, entries=[entry._replace(path=truncate_path(entry.path)) for entry in self.entries]
        )

    def resolve_labels(self, parser: LabelParser) -> Self:
        """Validate the labels of all entries together, and add the notes of `parser`."""
        entries = self.entries
        paths = parser.resolve_paths(
            [entry.path for entry in entries], lambda row: entries[row].file
        )
        resolved = [
            entry
            if path is entry.path
            else entry._replace(
                path=path, part=entry.part * (entry.part in (*POOLED_PARTS, "coarse", "query"))
            )
            for entry, path in zip(entries, paths, strict=True)
        ]
        return type(self)(resolved, tuple(dict.fromkeys([*parser.notes, *self.notes])))

    def pool_parts(self) -> Self:
        """Replace the parts train, val and test with `is_test`.

        If train shares no class with val and test, its classes become base and theirs novel.
        """
        entries_by_part = group_by(
            (entry for entry in self.entries if entry.part in POOLED_PARTS),
            lambda entry: entry.part,
        )
        classes_by_part = {
            part: {entry.path for entry in part_entries if entry.path[-1]}
            for part, part_entries in entries_by_part.items()
        }
        classes_by_part = {part: paths for part, paths in classes_by_part.items() if paths}
        test_classes = {
            path for part, paths in classes_by_part.items() if part != "train" for path in paths
        }
        is_disjoint = (
            "train" in classes_by_part
            and bool(test_classes)
            and not test_classes & classes_by_part["train"]
        )
        notes = []
        if conflict := _describe_parent_conflict(classes_by_part):
            if not is_disjoint:
                raise PasError(f"{conflict} Use one parent, or two names for two classes.")
            notes.append(f"{conflict} It counts as two classes.")
        if is_disjoint:
            notes.append("The classes of train are in no other part, so they are the base classes.")
            if len(classes_by_part) == 3 and not classes_by_part["val"] & classes_by_part["test"]:
                notes.append(
                    "Those of val and test are novel. To make those of val validation classes, "
                    "pass --val-as-validation."
                )

        def get_role(entry: Entry) -> str:
            if entry.part not in POOLED_PARTS:
                return entry.part
            return ("base" if entry.part == "train" else "novel") * (
                is_disjoint and bool(entry.path[-1])
            )

        entries = [
            entry._replace(
                part=get_role(entry), is_test=entry.is_test or entry.part in POOLED_PARTS[1:]
            )
            for entry in self.entries
        ]
        return type(self)(entries, (*self.notes, *notes))

    def load_images(
        self,
        name: str,
        source: str,
        side: int | None,
        skip_unreadable: bool,
        progress: Progress,
        distributed: DistributedContext,
    ) -> LabelledImages:
        """Decode the images at `side` pixels. `source` selects their cache.

        With no `side`, the processes of `distributed` only validate and identify them.
        """
        for note in self.notes:
            progress.log(note)
        files = [entry.file for entry in self.entries]
        originals = [entry.content or entry.file for entry in self.entries]
        decoded, errors = (
            inspect_images(originals, progress, distributed)
            if side is None
            else decode_with_cache(source, originals, Framing.create_square(side), progress)
        )
        if errors and (not skip_unreadable or len(errors) == len(files)):
            raise PasError(
                f"{len(errors):,} of the {len(files):,} images cannot be read. Fix them, or skip "
                f"them with --skip-unreadable:{format_decode_errors(files, errors)}"
            )
        if errors:
            progress.log(
                f"Skipping these images, which cannot be read:{format_decode_errors(files, errors)}"
            )
        entries = [entry for row, entry in enumerate(self.entries) if row not in errors]
        paths = [entry.path for entry in entries]
        parts = ["" if entry.part == VALIDATION else entry.part for entry in entries]
        depth = max(map(len, paths))
        ranks = ("parent",) if depth == 2 else tuple(f"level{level}" for level in range(1, depth))
        parts = parts if any(parts) else []
        return LabelledImages(
            name,
            [entry.id for entry in entries],
            paths,
            decoded,
            Shift(side or 0),
            (*ranks, "class"),
            parts=parts,
            test_rows=frozenset(row for row, entry in enumerate(entries) if entry.is_test),
            groups_near_copies=True,
            validation_classes=frozenset(e.path for e in entries if e.part == VALIDATION),
        )


def _describe_parent_conflict(classes_by_part: dict[str, set[ClassPath]]) -> str | None:
    """Describe a class name that has different parents in different parts, if there is one."""
    parts_by_parent: dict[str, dict[ClassPath, str]] = {}
    repeated_names = set()
    for part, paths in sorted(classes_by_part.items()):
        for name, same_name_paths in group_by(paths, lambda path: path[-1]).items():
            repeated_names.update([name] * (len(same_name_paths) > 1))
            parts_by_parent.setdefault(name, {}).setdefault(same_name_paths[0][:-1], part)
    conflicting_names = sorted(
        name
        for name, parents in parts_by_parent.items()
        if len(parents) > 1 and name not in repeated_names
    )
    if not conflicting_names:
        return None
    locations_text = " but ".join(
        f"under {'/'.join(parent)!r} in {part}"
        for parent, part in parts_by_parent[conflicting_names[0]].items()
    )
    others_text = (
        f", and likewise {format_name_list(conflicting_names[1:])}" if conflicting_names[1:] else ""
    )
    return f"Class {conflicting_names[0]!r} is {locations_text}{others_text}."
