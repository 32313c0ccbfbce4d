"""Listings from directory trees: of labelled images, of coarse images and of queries."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

from pas_store.labels import LabelParser, fold_name
from pas_store.partitioning import group_by
from pas_store.taxonomy import ClassPath
from pas_store.utils.errors import PasError, format_name_list
from pas_train.data.custom.directory_tree import read_tree
from pas_train.data.custom.listing import POOLED_PARTS, Entry, Listing, collect_ancestors


def list_labelled_directory(
    root: Path, parser: LabelParser, excluded: Iterable[Path] = ()
) -> Listing:
    """List a labelled tree. A leaf directory is a class; other images have only a parent."""
    files, absolute_root = read_tree(root, parser, excluded), root.resolve()
    labelled_paths = {file.labels for file in files if file.part != "coarse"}
    parent_paths = collect_ancestors(path for path in labelled_paths if path[-1:] != ("",))
    label_coarse_image = _create_coarse_labeller(root, labelled_paths - parent_paths - {()})
    entries = []
    for file, part, path in files:
        if part == "coarse":
            path = label_coarse_image(path)
        elif not path or path in parent_paths or not path[-1]:
            path, part = (*filter(None, path), ""), part * (part in (*POOLED_PARTS, "query"))
        entries.append(Entry(file, f"{absolute_root}/{file}", path, part))
    return Listing(entries)


def list_coarse_directory(root: Path, parser: LabelParser, classes: Iterable[ClassPath]) -> Listing:
    """List images with only a coarse label, stored as `<parent>/<image>`."""
    label_coarse_image, absolute_root = _create_coarse_labeller(root, set(classes)), root.resolve()
    return Listing(
        [
            Entry(
                file,
                f"{absolute_root}/{file}",
                (*label_coarse_image(path)[:-1], ""),
                part * (part in POOLED_PARTS),
            )
            for file, part, path in read_tree(root, parser)
        ]
    )


def list_query_directory(
    root: Path, parser: LabelParser, classes: Iterable[ClassPath], excluded: Iterable[Path]
) -> Listing:
    """List images to classify. Those in a directory named after one of `classes` get its label."""
    known_classes, absolute_root = sorted(set(classes)), root.resolve()
    classes_by_name = group_by(known_classes, lambda path: fold_name(path[-1]))
    parent_names = {fold_name(name) for path in known_classes for name in path[:-1]}

    @cache
    def find_class(path: ClassPath) -> ClassPath:
        matches = classes_by_name.get(fold_name(path[-1]), []) if path else []
        for depth in range(2, len(path) + 1):  # Ancestors present in both paths must match.
            if (name := fold_name(path[-depth])) in parent_names:
                matches = [
                    match
                    for match in matches
                    if len(match) < depth or fold_name(match[-depth]) == name
                ]
        return _select_match(root.joinpath(*path), matches) or ("",)

    files = read_tree(root, parser, excluded, is_labelled=False)
    entries = [
        Entry(file, f"{absolute_root}/{file}", find_class(path), "query") for file, _, path in files
    ]
    paths = {file.labels for file in files}
    if known_classes and (
        unmatched_names := [
            "/".join(path) for path in paths if any(path) and not find_class(path)[-1]
        ]
    ):
        parser.notes.append(
            f"No reference class matches {format_name_list(unmatched_names)} in {root}, so those "
            "images can be classified but not scored."
        )
    return Listing(entries)


def apply_class_table(listing: Listing, table: Path, rows: list[tuple[str, ClassPath]]) -> Listing:
    """Give each class directory in `listing` the parent that the `rows` of `table` list for it."""
    rows_by_name = group_by(set(rows), lambda row: row[0])
    rows_by_folded_name = group_by(set(rows), lambda row: fold_name(row[0]).lower())
    new_paths: dict[ClassPath, ClassPath] = {("",): ("",)}
    missing_names = []
    for path in sorted({entry.path for entry in listing.entries} - new_paths.keys()):
        if len(path) > 1:
            raise PasError(
                f"With --class-table, each class is a directory of images, but {path[0]!r} has "
                "subdirectories. Omit the option if the top-level directories are the parents."
            )
        matches = rows_by_name.get(path[0]) or rows_by_folded_name.get(
            fold_name(path[0]).lower(), []
        )
        if len(matches) > 1:
            parents = format_name_list("/".join(class_path[:-1]) for _, class_path in matches)
            raise PasError(f"{table} puts class {path[0]!r} under {parents}. Keep one row.")
        new_paths[path] = (*matches[0][1][:-1], path[0]) if matches else path
        missing_names += [path[0]] * (not matches)
    if missing_names:
        raise PasError(
            f"{table} does not list the class {format_name_list(missing_names)}. Add a row for "
            "each, with an empty parent if it has none, or select the column with --fine-column."
        )
    return replace(
        listing, entries=[entry._replace(path=new_paths[entry.path]) for entry in listing.entries]
    )


def _create_coarse_labeller(
    root: Path, classes: set[ClassPath]
) -> Callable[[ClassPath], ClassPath]:
    """Create a function that maps a coarse image's directories to its path, given `classes`.

    A top-level directory matches the parent of that name at any depth. Its subdirectories extend
    the path while they are parents too. A directory that names a class is never a coarse label.
    """
    parents = collect_ancestors(classes)
    parents_by_name = group_by(sorted(parents), lambda path: fold_name(path[-1]).lower())
    class_names = {fold_name(path[-1]) for path in classes}
    nodes = {(*path[:-1], fold_name(path[-1])): path for path in parents | classes}

    @cache
    def label_image(directories: ClassPath) -> ClassPath:
        if not any(directories):
            return ("",)
        top_directory = directories[0]
        matches = parents_by_name.get(fold_name(top_directory).lower(), [])
        matches = [directories[:1]] if directories[:1] in parents else matches
        if not matches and fold_name(top_directory) in class_names:
            return nodes.get((fold_name(top_directory),), ("",))
        path = _select_match(root / top_directory, matches) or (top_directory,)
        for name in directories[1:]:
            if (child := nodes.get((*path, fold_name(name)))) not in parents:
                return child or (*path, "")
            path = child or path
        return (*path, "")

    return label_image


def _select_match(directory: Path, matches: list[ClassPath]) -> ClassPath | None:
    if len(matches) > 1:
        raise PasError(
            f"{directory} could be {format_name_list(map('/'.join, matches))}. Move it under "
            "directories that name its full path."
        )
    return matches[0] if matches else None
