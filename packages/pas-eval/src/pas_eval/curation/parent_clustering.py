"""Clusters a bounded sample of one parent's images, and assigns the others to those clusters."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pas_eval.classifiers.whitening import sum_by_class
from pas_eval.curation.base_evidence import match_base_classes
from pas_eval.curation.coarse_images import CoarseImages
from pas_eval.curation.graph_clustering import NeighbourGraph
from pas_eval.curation.results import Cluster
from pas_eval.kernels.norms import normalize_rows
from pas_store.layout import Rows
from pas_store.taxonomy import Labels

_PARENT_SAMPLE_SIZE, _CLUSTER_SAMPLE_SIZE = 2000, 1000
_MIN_COUNT_TO_SUBDIVIDE = 5
"""A sample with this many clusters has too few rows of each class to separate all classes."""
_MIN_STABILITY, _MAX_CONDUCTANCE = 0.85, 0.1
_TYPICAL_COUNT = 8
_ROWS_PER_BLOCK = 4096

type _Group = tuple[Cluster, Rows]
"""A cluster that has no number yet, and the indices of its coarse rows."""


@dataclass(frozen=True)
class ParentClusters:
    """A parent's `clusters`, and the index in them of each of its rows."""

    clusters: list[Cluster]
    labels: Labels


def cluster_parent(images: CoarseImages, parent: int, indices: Rows, seed: int) -> ParentClusters:
    """Cluster the ascending rows `indices` of `images`, which all have the label `parent`."""
    rng = np.random.default_rng(seed)
    groups = list(_generate_groups(images, parent, indices, _PARENT_SAMPLE_SIZE, rng))
    if len(indices) > _PARENT_SAMPLE_SIZE and len(groups) >= _MIN_COUNT_TO_SUBDIVIDE:
        groups = [part for group in groups for part in _subdivide(images, parent, group, rng)]
    groups.sort(key=lambda group: -group[0].size)
    clusters, labels = [], np.empty(len(indices), np.int32)
    for label, (cluster, members) in enumerate(groups):
        clusters.append(replace(cluster, cluster=label + 1))
        labels[np.searchsorted(indices, members)] = label
    return ParentClusters(clusters, labels)


def _subdivide(
    images: CoarseImages, parent: int, group: _Group, rng: np.random.Generator
) -> list[_Group]:
    """Cluster `group` again. No part is more stable than `group` itself."""
    cluster, indices = group
    parts = []
    for part, members in _generate_groups(images, parent, indices, _CLUSTER_SAMPLE_SIZE, rng):
        stability = min(part.stability, cluster.stability)
        is_reliable = part.is_reliable and cluster.is_reliable
        parts.append((replace(part, stability=stability, is_reliable=is_reliable), members))
    return parts if len(parts) > 1 else [group]


def _generate_groups(
    images: CoarseImages, parent: int, indices: Rows, sample_size: int, rng: np.random.Generator
) -> Iterator[_Group]:
    # Shuffle even if all rows fit: a store is sorted by id, which often contains the class.
    sample = rng.permutation(len(indices))[:sample_size]
    rows = images.rows[indices[sample]]
    graph = NeighbourGraph(rows, rng)
    sample_labels = graph.find_clusters()
    count = int(sample_labels.max()) + 1

    centres = normalize_rows(sum_by_class(rows, sample_labels, count)[0])
    labels = np.empty(len(indices), np.int32)
    for start in range(0, len(indices), _ROWS_PER_BLOCK):
        block = slice(start, start + _ROWS_PER_BLOCK)
        labels[block] = (images.rows[indices[block]] @ centres.T).argmax(1)
    labels[sample] = sample_labels

    stabilities = graph.measure_stability(sample_labels)
    # An undivided parent may equally be one class or several that the embedding does not separate.
    is_reliable = (count > 1) & (stabilities >= _MIN_STABILITY)
    is_reliable &= graph.measure_conductance(sample_labels) <= _MAX_CONDUCTANCE
    base_mask = np.zeros(len(images.base), bool)
    base_mask[images.find_base_rows(parent)] = True
    base_paths = match_base_classes(rows, sample_labels, images.base.select_rows(base_mask))
    by_typicality = np.argsort(-np.vecdot(rows, centres[sample_labels]), kind="stable")

    for label in range(count):
        members = indices[labels == label]
        typical = by_typicality[sample_labels[by_typicality] == label][:_TYPICAL_COUNT]
        cluster = Cluster(
            parent=images.get_parent_name(parent),
            cluster=0,
            size=len(members),
            stability=round(float(stabilities[label]), 3),
            is_reliable=bool(is_reliable[label]),
            base_class=base_paths[label][-1] if base_paths[label] else "",
            typical_ids=tuple(images.ids[indices[sample[typical]]].tolist()),
        )
        yield cluster, members
