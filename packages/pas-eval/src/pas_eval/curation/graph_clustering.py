"""Spectral clustering of a nearest-neighbour graph, which also estimates the cluster count."""

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import eigsh
from sklearn.cluster import KMeans

from pas_eval.curation.clustering_accuracy import count_overlaps
from pas_eval.curation.neighbourhoods import find_neighbours
from pas_eval.kernels.norms import normalize_rows
from pas_store.layout import Rows
from pas_store.representation import Floats
from pas_store.taxonomy import Labels

_MAX_NEIGHBOUR_COUNT = 10
"""It includes the row itself."""
_MIN_ROW_COUNT = 12
"""A smaller graph or component is not divided."""
_MAX_EIGENVALUE = 0.1
"""Each smaller eigenvalue of the normalized Laplacian counts as one cluster."""
_MIN_MEAN_CLUSTER_SIZE, _MAX_CLUSTERS_PER_COMPONENT = 10, 128
_MAX_DENSE_ROWS = 300
_SUBSAMPLE_COUNT, _SUBSAMPLE_FRACTION = 8, 0.8


class NeighbourGraph:
    """Links each of the unit-length `rows` to its nearest ones. The rows must be shuffled."""

    def __init__(self, rows: Floats, rng: np.random.Generator) -> None:
        self._rng = rng
        # The second half replaces the neighbours that a subsample lacks.
        self._neighbours = find_neighbours(rows, rows, 2 * _MAX_NEIGHBOUR_COUNT)

    def find_clusters(self, subset: Rows | None = None) -> Labels:
        """Return the cluster, from 0, of each row or of each row in `subset`."""
        subset = np.arange(len(self._neighbours)) if subset is None else subset
        labels = np.zeros(len(subset), np.int32)
        if len(subset) < _MIN_ROW_COUNT:
            return labels
        adjacency = self._build_adjacency(subset)
        # Lanczos iteration can miss the repeated zero eigenvalue of a disconnected graph.
        component_count, components = connected_components(adjacency, directed=False)
        cluster_count = 0
        for component in range(component_count):
            members = np.flatnonzero(components == component)
            block = adjacency if component_count == 1 else adjacency[members][:, members]
            labels[members] = cluster_count + self._cluster_component(block)
            cluster_count = int(labels.max()) + 1
        return labels

    def measure_stability(self, labels: Labels) -> Floats:
        """Return each cluster's mean Jaccard index with its best match in a subsample's clusters.

        The cluster count is estimated again in each subsample.
        """
        jaccard_sums = np.zeros(labels.max() + 1, np.float32)
        subset_size = round(_SUBSAMPLE_FRACTION * len(labels))
        for _ in range(_SUBSAMPLE_COUNT):
            subset = self._rng.permutation(len(labels))[:subset_size]
            overlaps = count_overlaps(labels[subset], self.find_clusters(subset), len(jaccard_sums))
            unions = overlaps.sum(1, keepdims=True) + overlaps.sum(0) - overlaps
            jaccard_sums += (overlaps / unions).max(1)
        return jaccard_sums / np.float32(_SUBSAMPLE_COUNT)

    def measure_conductance(self, labels: Labels) -> Floats:
        """Return the fraction of each cluster's edge weight that leads to other clusters."""
        edges = self._build_adjacency(np.arange(len(labels))).tocoo()
        sources, cluster_count = labels[edges.row], labels.max() + 1
        cuts = np.bincount(sources, edges.data * (sources != labels[edges.col]), cluster_count)
        volumes = np.bincount(sources, edges.data, cluster_count)
        conductances: Floats = (cuts / volumes.clip(1)).astype(np.float32)
        return conductances

    def _build_adjacency(self, subset: Rows) -> csr_array:
        """The symmetric weights among `subset`: 2 for mutual neighbours, 1 for one-way ones."""
        positions = np.full(len(self._neighbours), -1)
        positions[subset] = np.arange(len(subset))
        neighbours = positions[self._neighbours[subset]]
        is_edge = (neighbours >= 0) & (neighbours != np.arange(len(subset))[:, None])
        is_edge &= is_edge.cumsum(1) < min(_MAX_NEIGHBOUR_COUNT, len(subset) // 3)
        edges = np.nonzero(is_edge)[0], neighbours[is_edge]
        directed = csr_array((np.ones(len(edges[0])), edges), shape=(len(subset), len(subset)))
        return directed + directed.T

    def _cluster_component(self, adjacency: csr_array) -> Labels:
        if adjacency.shape[0] < _MIN_ROW_COUNT:
            return np.zeros(adjacency.shape[0], np.int32)
        vectors = self._compute_eigenvectors(adjacency)
        if vectors.shape[1] == 1:
            return np.zeros(len(vectors), np.int32)
        k_means = KMeans(vectors.shape[1], n_init=2, random_state=self._rng.integers(2**32))
        labels: Labels = k_means.fit_predict(normalize_rows(vectors))
        return labels

    def _compute_eigenvectors(self, adjacency: csr_array) -> Floats:
        """Those of the normalized Laplacian whose eigenvalue is below `_MAX_EIGENVALUE`."""
        row_count, scales = adjacency.shape[0], adjacency.sum(1) ** -0.5
        max_count = min(max(row_count // _MIN_MEAN_CLUSTER_SIZE, 2), _MAX_CLUSTERS_PER_COMPONENT)
        if row_count <= _MAX_DENSE_ROWS:
            dense = (adjacency.toarray() * scales * scales[:, None]).astype(np.float32)
            dense_vectors: Floats = eigh(dense, subset_by_value=(1 - _MAX_EIGENVALUE, 2))[1]
            return dense_vectors[:, -max_count:]
        affinity, count = (adjacency * scales * scales[:, None]).tocsr(), 8
        while True:
            values, vectors = eigsh(affinity, count, which="LA", tol=1e-4, rng=self._rng)
            is_cluster = 1 - values < _MAX_EIGENVALUE
            if count == max_count or not is_cluster.all():
                selected_vectors: Floats = vectors[:, is_cluster].astype(np.float32)
                return selected_vectors
            count = min(2 * count, max_count)
