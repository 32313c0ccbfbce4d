"""k-nearest neighbours, with votes weighted by inverse distance."""

from dataclasses import dataclass

import numpy as np

from pas_eval.classifiers.algebra import find_most_similar
from pas_eval.classifiers.classifier import Classifier
from pas_eval.classifiers.support import Support
from pas_eval.kernels.sampling import Ints
from pas_eval.kernels.sums import PADDING
from pas_store.representation import Floats


@dataclass(frozen=True)
class KNN(Classifier):
    """k-NN. `neighbours` is limited to the smallest class size, so any class can be predicted."""

    name = "knn"

    neighbours: int = 5

    def count_voters(self, members: Ints) -> int:
        """Return the number of neighbours that vote, for padded (episodes, classes, k) members."""
        return min(self.neighbours, int((members != PADDING).sum(2).min()))

    def compute_scores(self, support: Support, queries: Floats) -> Floats:
        count = self.count_voters(support.members)
        cosines, indices = find_most_similar(queries, support.gather_references(), count)
        votes = compute_votes(cosines)
        episode_count, query_count, _ = votes.shape
        scores = np.zeros((episode_count, support.class_count, query_count), np.float32)
        cells = (
            np.arange(episode_count)[:, None, None] * support.class_count
            + support.get_labels()[indices]
        )
        np.add.at(
            scores.ravel(),
            (cells * query_count + np.arange(query_count)[:, None]).ravel(),
            votes.ravel(),
        )
        return scores


def compute_votes(cosines: Floats) -> Floats:
    """Return the weights of neighbours at (..., neighbours) `cosines`, which sum to 1."""
    votes: Floats = np.reciprocal(np.sqrt(np.maximum(2 - 2 * cosines, 1e-7)))
    votes /= votes.sum(-1, keepdims=True)
    return votes
