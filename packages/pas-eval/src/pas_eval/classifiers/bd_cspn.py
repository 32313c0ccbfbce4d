"""BD-CSPN (Liu et al. 2020): prototypes rectified by the queries.

The queries are shifted by mean(references) − mean(queries). Each is assigned to its nearest
prototype, which becomes the mean of its references and those queries, weighted by
exp(temperature × cosine).
"""

from dataclasses import dataclass

import numpy as np

from pas_eval.classifiers.algebra import compute_dot_products
from pas_eval.classifiers.classifier import Classifier
from pas_eval.classifiers.support import Support
from pas_eval.kernels.nearest_prototype import compute_argmax
from pas_eval.kernels.norms import compute_squared_norms, normalize_rows
from pas_store.representation import Floats


@dataclass(frozen=True)
class BDCSPN(Classifier):
    """BD-CSPN. With `shifted=False`, it scores the unshifted queries, as EasyFSL does."""

    name = "bd-cspn"
    transductive = True
    assumes_balance = True

    temperature: float = 1.0
    shifted: bool = True

    def compute_scores(self, support: Support, queries: Floats) -> Floats:
        prototypes, shift = self.rectify_prototypes(support, queries)
        prototypes = normalize_rows(prototypes)
        scores = compute_dot_products(prototypes, queries)
        return scores + self.shifted * compute_dot_products(prototypes, shift)

    def rectify_prototypes(self, support: Support, queries: Floats) -> tuple[Floats, Floats]:
        """Return the prototypes and the (episodes, 1, width) shift, without copying the queries."""
        references, initial = support.gather_references(), normalize_rows(support.compute_means())
        shift = _compute_row_mean(references) - _compute_row_mean(queries)
        squared_norms = 1 + 2 * compute_dot_products(shift, queries) + compute_squared_norms(shift)
        norms = np.sqrt(np.maximum(squared_norms, 1e-12))
        dots = compute_dot_products(initial, queries) + compute_dot_products(initial, shift)
        cosines = dots / norms
        assignments = compute_argmax(cosines)[:, None] == np.arange(support.class_count)[:, None]
        reference_weights, query_weights = (
            mask * np.exp(self.temperature * (cosine - 1))
            for mask, cosine in [
                (support.build_one_hot(), compute_dot_products(initial, references)),
                (assignments, cosines),
            ]
        )
        query_mass = query_weights.sum(2, keepdims=True)
        total = reference_weights @ references + query_weights @ queries + query_mass * shift
        total_mass = reference_weights.sum(2, keepdims=True) + query_mass + np.float32(1e-37)
        return total / total_mass, shift


def _compute_row_mean(rows: Floats) -> Floats:
    return np.full((1, rows.shape[1]), 1 / rows.shape[1], np.float32) @ rows
