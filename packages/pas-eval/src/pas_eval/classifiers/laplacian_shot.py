"""LaplacianShot (Ziko et al. 2020): regularizes neighbouring queries toward the same class.

From BD-CSPN's prototypes, iterate Y = softmax(−distance² + weight × Σ of the neighbours' Y).
"""

from dataclasses import dataclass

import numpy as np

from pas_eval.classifiers.algebra import compute_dot_products, compute_softmax, find_most_similar
from pas_eval.classifiers.bd_cspn import BDCSPN
from pas_eval.classifiers.support import Support
from pas_eval.kernels.norms import compute_squared_norms
from pas_store.representation import Floats


@dataclass(frozen=True)
class LaplacianShot(BDCSPN):
    """LaplacianShot. `knn` includes the query itself, as in the authors' code."""

    name = "laplacian-shot"

    steps: int = 10
    knn: int = 3
    weight: float = 0.1

    def compute_scores(self, support: Support, queries: Floats) -> Floats:
        prototypes, shift = self.rectify_prototypes(support, queries)
        prototypes -= self.shifted * shift
        scores = unary = 2 * compute_dot_products(prototypes, queries) - compute_squared_norms(
            prototypes
        )
        episode_count, class_count, query_count = unary.shape
        neighbours = find_most_similar(queries, queries, min(self.knn, query_count))[1][..., 1:]
        # Indices into the flattened Y: (neighbours, episodes, classes, queries).
        starts = query_count * np.arange(episode_count * class_count).reshape(
            episode_count, class_count, 1
        )
        indices = starts + np.ascontiguousarray(neighbours.transpose(2, 0, 1))[:, :, None]
        for _ in range(self.steps):
            scores = unary + self.weight * compute_softmax(scores).take(indices).sum(0)
        return scores
