"""Parses class labels, with the same rules for tables and directory trees."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from unicodedata import normalize

from pas_store.taxonomy import ClassPath
from pas_store.utils.errors import PasError, format_name_list
from pas_store.utils.tables import normalize_unicode

# The null values of pandas and of SQL dumps, in addition to Arrow's.
_OTHER_NULL_VALUES = ("None", "<NA>", "\\N")
_PLACEHOLDER = re.compile(
    r"_?(no[ _-]?label|un(labell?ed|tagged|annotated|classified|identified|known))_?|\?", re.I
)
_INTEGER = re.compile(r"-?\d+(\.0+)?")
_NON_INTEGER = re.compile(r"-?\d+\.\d*[1-9]\d*")
_INVALID_LABEL = re.compile(
    r"\[\s*(\{|['\"]|[\d\s.,-]*\]$).*|\{\s*['\"].*|#(REF!|VALUE!|NAME\?|DIV/0!)"
)
_UNKNOWN_LABELS_HINT = (
    "If they are classes, pass --unknown-labels with only the values that are not, or ''."
)


@dataclass(frozen=True)
class LabelParser:
    """Converts text to class paths. `notes` collects a notice for each label read as unknown."""

    unknown_labels: str | Sequence[str] | None = None
    """The only labels that mean "unknown", comma-separated or as a list, instead of the default."""
    notes: list[str] = field(default_factory=list)

    def clean_column(self, cells: Sequence[str], describe_row: Callable[[int], str]) -> list[str]:
        """Return each cell's label, or "" if unknown. `describe_row` locates a row for errors."""
        counts = Counter(cells)
        names = {cell: normalize_unicode(cell.strip()) for cell in counts}
        if not any(map(_NON_INTEGER.fullmatch, names.values())):  # pandas writes 3 as 3.0.
            names = {
                cell: name.partition(".")[0] if _INTEGER.fullmatch(name) else name
                for cell, name in names.items()
            }
        if self.unknown_labels is not None:
            explicit_labels = self.unknown_labels
            values = {
                value.strip()
                for value in (
                    explicit_labels.split(",")
                    if isinstance(explicit_labels, str)
                    else explicit_labels
                )
            }
            unknown_names = {name for cell, name in names.items() if {cell, name} & values}
        else:
            if invalid_label := next(filter(_INVALID_LABEL.fullmatch, counts), None):
                raise PasError(
                    f"{describe_row(cells.index(invalid_label))} has the label "
                    f"{invalid_label[:60]!r}, which is JSON, a list or a spreadsheet error value, "
                    "not a class name. Use one class name per row, or select another column."
                )
            unknown_names = find_missing_value_codes(set(names.values()))
            unknown_names |= {
                name for name in names.values() if name and _is_null_or_placeholder(name)
            }
            row_count = sum(count for cell, count in counts.items() if names[cell] in unknown_names)
            self._add_note(unknown_names, f"as unknown, in {row_count:,} rows")
        return ["" if (name := names[cell]) in unknown_names else name for cell in cells]

    def join_columns(
        self, fine: Sequence[str], coarse: Sequence[str], describe_row: Callable[[int], str]
    ) -> list[ClassPath]:
        """Combine cleaned columns into each row's (parent, class), or (class,) with no parent.

        A row with no coarse label inherits the parent of its class.
        """
        pairs = list(zip(fine, coarse, strict=True))
        parents: dict[str, set[str]] = {}
        for label, parent in (distinct_pairs := dict.fromkeys(pairs)):
            parents.setdefault(label, set()).update([parent] if parent else [])
        paths: dict[tuple[str, str], ClassPath] = {}
        for label, parent in distinct_pairs:
            inherited_parents = parents[label] if label and not parent else set()
            if len(inherited_parents) > 1:
                raise PasError(
                    f"{describe_row(pairs.index((label, parent)))} has no coarse label, and there "
                    f"is a class {label!r} under each of {sorted(inherited_parents)}. Add the "
                    "row's coarse label."
                )
            paths[label, parent] = (parent, label) if parent else (*inherited_parents, label)
        return self.resolve_paths([paths[pair] for pair in pairs], describe_row)

    def resolve_paths(
        self, paths: Sequence[ClassPath], describe_row: Callable[[int], str]
    ) -> list[ClassPath]:
        """Reject two spellings of one name, and clear a class name that repeats its parent's.

        An example is a genus in the species column: `Bombus sp.`, or `Bombus` with siblings.
        """
        distinct_paths = dict.fromkeys(paths)
        if conflict := _find_spelling_conflict(distinct_paths):
            first, second = conflict
            row = next(row for row, path in enumerate(paths) if path[: len(second)] == second)
            raise PasError(
                f"{describe_row(row)} has {second[-1]!r}, and another has {first[-1]!r}. Spell "
                "them alike or, if they are distinct, make them differ by more than letter case "
                "or punctuation."
            )
        child_counts = Counter(path[:-1] for path in distinct_paths if path[-1])
        parent_only_paths = {
            path
            for path in (distinct_paths if self.unknown_labels is None else ())
            if len(path) > 1 and _is_word(path[-2]) and path[-1].startswith(path[-2])
            if re.fullmatch(r"[ _]spp?\.?", suffix := path[-1].removeprefix(path[-2]))
            or (not suffix and child_counts[path[:-1]] > 1)
        }
        self._add_note({path[-1] for path in parent_only_paths}, "as naming only the parent")
        return [(*path[:-1], "") if path in parent_only_paths else path for path in paths]

    def _add_note(self, labels: set[str], interpretation: str) -> None:
        if labels:
            self.notes.append(
                f"Reading the labels {format_name_list(labels, 10)} {interpretation}. "
                f"{_UNKNOWN_LABELS_HINT}"
            )


def find_missing_value_codes(labels: set[str]) -> set[str]:
    """Return the negative integer in `labels` that encodes a missing label, if there is one.

    Consecutive negative integers up to -1, as in -5 to 4, are classes. Any other set of several
    negative integers is ambiguous and raises `PasError`.
    """
    negative_labels = {name for name in labels if _INTEGER.fullmatch(name) and float(name) < 0}
    if len(negative_labels) <= 1:
        return negative_labels
    if sorted(map(float, negative_labels)) == list(range(-len(negative_labels), 0)):
        return set()
    raise PasError(
        f"The labels {format_name_list(negative_labels)} could be classes, or codes for a missing "
        "label. Pass --unknown-labels with those that are codes, or '' if none is."
    )


def fold_name(name: str) -> str:
    """Return a key shared by all spellings of `name`. Single letters stay case-sensitive."""
    if len(name) <= 1:
        return name
    words = re.sub(r"(?<=[^\W\d_])[\s_-]+(?=[^\W\d_])", " ", normalize("NFKC", name).strip())
    return words.lower().removesuffix(".")


def _is_word(name: str) -> bool:
    """Return false for a code, such as 0 or A1, which may equal its parent's by coincidence."""
    return len(name) > 2 and not any(map(str.isdigit, name))


def _is_null_or_placeholder(label: str) -> bool:
    return label in _get_null_values() or bool(_PLACEHOLDER.fullmatch(label))


@cache
def _get_null_values() -> frozenset[str]:
    from pyarrow.csv import ConvertOptions

    return frozenset([*ConvertOptions().null_values, *_OTHER_NULL_VALUES])


def _find_spelling_conflict(paths: Iterable[ClassPath]) -> tuple[ClassPath, ClassPath] | None:
    """Find two sibling nodes whose names have the same `fold_name` key."""
    nodes_by_key: dict[ClassPath, ClassPath] = {}
    for path in paths:
        for depth, name in enumerate(path):
            node = path[: depth + 1]
            if (first_node := nodes_by_key.setdefault((*node[:-1], fold_name(name)), node)) != node:
                return first_node, node
    return None
