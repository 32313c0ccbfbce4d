"""The class tree. A label is the index of a node, and a node is its path from the root."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pas_store.utils.errors import create_unknown_name_error

UNKNOWN = -1

type ClassPath = tuple[str, ...]
type Labels = NDArray[np.int32]


@dataclass(frozen=True)
class Taxonomy:
    """The tree of classes and their ancestors. A label is an index into `paths`.

    Attributes:
        paths: The path of every node from the root, sorted.
        ranks: A name for each depth, from the root. It may be shorter than the tree is deep.
    """

    paths: tuple[ClassPath, ...] = ()
    ranks: tuple[str, ...] = ()

    @classmethod
    def from_paths(cls, paths: Iterable[ClassPath], ranks: Sequence[str] = ()) -> Self:
        """Build the smallest tree that contains some paths.

        Args:
            paths: Tuples of names from the root, in any order. They may repeat.
            ranks: A name for each depth, from the root.

        Returns:
            The tree of `paths` and all their prefixes.
        """
        nodes = {path[: depth + 1] for path in set(paths) for depth in range(len(path))}
        return cls(tuple(sorted(nodes)), tuple(ranks))

    @classmethod
    def from_links(
        cls, names: Iterable[str], parents: Iterable[int], ranks: Sequence[str] = ()
    ) -> Self:
        """Build a tree from parent indices.

        Args:
            names: The name of each node.
            parents: The index of each node's parent, which must precede it, or `UNKNOWN`.
            ranks: A name for each depth, from the root.

        Returns:
            The tree, with its nodes in the order of `names`.
        """
        paths: list[ClassPath] = []
        for name, parent in zip(names, parents, strict=True):
            paths.append((name,) if parent == UNKNOWN else (*paths[parent], name))
        return cls(tuple(paths), tuple(ranks))

    def labels(self, paths: Iterable[ClassPath]) -> Labels:
        """Convert paths to labels.

        Args:
            paths: Tuples of names from the root.

        Returns:
            The label of each path, or `UNKNOWN` if it is empty or not in the tree.
        """
        label_by_path = {path: node for node, path in enumerate(self.paths)}
        return np.fromiter((label_by_path.get(path, UNKNOWN) for path in paths), np.int32)

    def path(self, label: int) -> ClassPath:
        """Convert a label to a path.

        Args:
            label: The index of a node, or `UNKNOWN`.

        Returns:
            The node's path from the root, or `()` for `UNKNOWN`.
        """
        return () if label == UNKNOWN else self.paths[label]

    @property
    def parents(self) -> Labels:
        """The label of each node's parent, or `UNKNOWN` for a top-level node."""
        return self.labels(path[:-1] for path in self.paths)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The display name of each node: its name if that is unique, otherwise its full path."""
        name_counts = Counter(path[-1] for path in self.paths)
        return tuple(
            path[-1] if name_counts[path[-1]] == 1 else "/".join(path) for path in self.paths
        )

    def map_to_rank(self, labels: Labels, rank: str | None) -> Labels:
        """Replace labels with their ancestors at a rank.

        Args:
            labels: Node indices, or `UNKNOWN`.
            rank: One of `ranks`, or `None` to return `labels` unchanged.

        Returns:
            Each label's ancestor at `rank`. A label at or above `rank` is unchanged.
        """
        if rank is None:
            return labels
        if rank not in self.ranks:
            raise create_unknown_name_error("rank", rank, self.ranks)
        depth = self.ranks.index(rank) + 1
        return map_labels(labels, self.labels(path[:depth] for path in self.paths))

    def lineages(self, labels: Labels) -> Labels:
        """List the ancestors of labels.

        Args:
            labels: Node indices, or `UNKNOWN`.

        Returns:
            A (labels, depth) array: each label, then its ancestors, padded with `UNKNOWN`.
        """
        columns, parents = [labels], self.parents
        while ((ancestors := map_labels(columns[-1], parents)) != UNKNOWN).any():
            columns.append(ancestors)
        return np.stack(columns, 1)


def map_labels(labels: Labels, label_map: Labels) -> Labels:
    """Return `label_map[labels]`, with `UNKNOWN` mapped to itself."""
    return np.append(label_map, UNKNOWN).astype(np.int32)[labels]
