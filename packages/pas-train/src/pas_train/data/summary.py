"""Summarizes the labels and the split of a data set, for the user to check."""

from collections import Counter

from pas_store.taxonomy import ClassPath
from pas_store.utils.errors import format_name_list
from pas_train.data.custom.listing import collect_ancestors
from pas_train.data.images import LabelledImages
from pas_train.data.split import SplitImages


def format_summary(split: SplitImages) -> str:
    """Format the label counts, any irregular labels, and the size of each split."""
    conflicts = limit_lines(_describe_label_conflicts(split.images))
    return "\n".join([*_describe_labels(split), *conflicts, *_describe_splits(split)])


def limit_lines(lines: list[str], max_count: int = 10) -> list[str]:
    """Return the first `max_count` of `lines`, and a line that counts the rest."""
    remaining = len(lines) - max_count
    return lines[:max_count] + [f"There are {remaining:,} more similar warnings."] * (remaining > 0)


def _describe_label_conflicts(images: LabelledImages) -> list[str]:
    """Return a warning for each image that has copies under two classes or two parents."""
    lines = []
    for rows in images.list_copies():
        paths = {tuple(filter(None, images.classes[row])) for row in rows}
        if len(paths) > 1 and len(set(paths) - collect_ancestors(paths) - {()}) > 1:
            names = " and ".join(images.ids[row] for row in rows)
            lines.append(f"Warning: {names} are the same image, with different labels.")
    return lines


def _describe_labels(split: SplitImages) -> list[str]:
    counts = Counter(split.images.classes)
    class_sizes = {path: count for path, count in counts.items() if path[-1]}
    parents = {path[:-1] for path in class_sizes} - {()}
    coarse_counts = {path[:-1]: count for path, count in counts.items() if not path[-1]}
    unlabelled_count, count_phrases = coarse_counts.pop((), 0), []
    if class_sizes:
        size_range = " to ".join(
            f"{size:,}" for size in sorted({min(class_sizes.values()), max(class_sizes.values())})
        )
        classes_text = f"{_format_count(len(class_sizes), 'class')} of {size_range} each"
        parents_text = f", under {_format_count(len(parents), 'parent')}" if parents else ""
        count_phrases.append(f"{sum(class_sizes.values()):,} in {classes_text}{parents_text}")
    if coarse_counts:
        count_phrases.append(f"{sum(coarse_counts.values()):,} with only a coarse label")
    if unlabelled_count:
        count_phrases.append(f"{unlabelled_count:,} with no label")
    lines = [f"Found {_format_count(counts.total(), 'image')}: {'; '.join(count_phrases)}."]
    if (parents or coarse_counts) and (
        parentless_names := [path[0] for path in class_sizes if len(path) == 1]
    ):
        lines.append(f"Classes with no parent: {format_name_list(parentless_names)}.")
    name_counts = Counter(path[-1] for path in class_sizes)
    if repeated_names := [name for name, count in name_counts.items() if count > 1]:
        lines.append(
            f"Each of {format_name_list(repeated_names)} is under several of "
            f"{format_name_list(map('/'.join, parents))}, and counts as a separate class under "
            "each. If those are parts of the data set instead, name them train, val and test."
        )
    if "base" in split.rows:
        training_classes = _collect_classes(split, "base") | _collect_classes(split, "coarse")
        childless_parents = (
            {path[:-1] for path in training_classes}
            - {()}
            - collect_ancestors(_collect_classes(split, "base"))
        )
        if childless_parents:
            lines.append(
                f"Parents with no base class: {format_name_list(map('/'.join, childless_parents))}."
            )
    return lines


def _describe_splits(split: SplitImages) -> list[str]:
    sizes = {name: len(rows) for name, rows in split.rows.items()}
    sizes["unused"] = len(split.images.ids) - sum(sizes.values())
    images_text = (
        f"Images: {', '.join(f'{size:,} {name}' for name, size in sizes.items() if size)}."
    )
    if test_count := len(split.images.test_rows):
        images_text += (
            f" No training uses the {test_count:,} of val and test, unless --train-on-test."
        )
    if "reference" not in split.rows:
        return [f"{'Deploy: nothing is held out. ' * ('base' in sizes)}{images_text}"]
    reference_counts = Counter(split.images.classes[row] for row in split.rows["reference"])
    scored_classes = {
        path for path in reference_counts.keys() | _collect_classes(split, "query") if path[-1]
    }
    validation_classes = split.validation_classes
    novel_classes = scored_classes - validation_classes
    smallest_class = min(sorted(novel_classes or scored_classes), key=reference_counts.__getitem__)
    shots_text = f"That allows up to {_format_count(reference_counts[smallest_class], 'shot')}"
    if max(reference_counts.values()) > reference_counts[smallest_class]:
        shots_text += f", as {'/'.join(smallest_class)!r} has no more references"
    if "base" not in sizes and not validation_classes:
        return [f"{images_text} {shots_text}."]
    coarse_classes, roles_text = _collect_classes(split, "coarse"), f"{len(novel_classes)} novel"
    if (coarse_classes or not validation_classes) and all(path[-1] for path in coarse_classes):
        seen_count = len(novel_classes & coarse_classes)
        roles_text = f"{seen_count} novel-seen, {len(novel_classes) - seen_count} novel-unseen"
    if validation_classes:
        roles_text = f"{len(validation_classes)} validation, {roles_text}"
    return [
        f"Study. Classes: {len(_collect_classes(split, 'base'))} base, {roles_text}.",
        f"{images_text} {shots_text}.",
    ]


def _collect_classes(split: SplitImages, name: str) -> set[ClassPath]:
    return {split.images.classes[row] for row in split.rows.get(name, ())}


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("es" if noun.endswith("s") else "s") * (count != 1)
