"""Ranks a catalog's classes for each photo, and measures how well the best one matches."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pas_eval.kernels.norms import normalize_rows
from pas_store.representation import Floats
from pas_store.taxonomy import UNKNOWN, Labels

_MIN_RANKED_COUNT = 10
# Below this, sorting all the scores costs less than importing FAISS.
_MIN_CLASSES_FOR_SEARCH = 256
_MAX_MARGIN = 0.6
_MISSING_SCORE = -2


class Matches(NamedTuple):
    """The best classes of some photos, in descending order. A class of -1 did not compete."""

    scores: Floats
    classes: Labels
    evidence: Floats
    """(photos, features), for `Calibration`. The last is the cosine with the class's mean."""


@dataclass(frozen=True)
class Scorer:
    """A photo's score is the cosine of `(photo - centre) @ matrix` with a row of `prototypes`."""

    centre: Floats
    matrix: Floats
    prototypes: Floats
    basis: Floats
    """The principal axes of `prototypes` as columns, with lengths that grow with their variance."""
    parents: Labels
    """For each class, an index that only its siblings share, or -1."""
    class_means: Floats
    """The normalized mean of each class's labelled images, with no whitening."""

    def match_photos(
        self, photos: Floats, count: int = 1, parents: Labels | None = None
    ) -> Matches:
        """Rank at least `count` classes. Only its children compete for a photo with a parent."""
        queries = normalize_rows((photos - self.centre) @ self.matrix)
        shape = len(photos), max(count, _MIN_RANKED_COUNT)
        scores = np.full(shape, _MISSING_SCORE, np.float32)
        classes = np.full(shape, UNKNOWN, np.int32)
        parents = np.full(len(photos), UNKNOWN, np.int32) if parents is None else parents
        for parent in np.unique(parents).tolist():
            rows, (candidates, prototypes) = parents == parent, self._get_candidates(parent)
            top_scores, indices = _rank_prototypes(queries[rows], prototypes, shape[1])
            scores[rows, : indices.shape[1]] = top_scores
            classes[rows, : indices.shape[1]] = candidates[indices]
        cosines = np.vecdot(photos, self.class_means[classes[:, 0]])
        evidence = np.column_stack([*self._compute_evidence(queries, scores, classes), cosines])
        return Matches(scores, classes, evidence)

    def _get_candidates(self, parent: int) -> tuple[NDArray[np.intp], Floats]:
        if parent == UNKNOWN:
            return np.arange(len(self.parents)), self.prototypes
        candidates = np.flatnonzero(np.isin(self.parents, [parent, UNKNOWN]))
        return candidates, self.prototypes[candidates]

    def _compute_evidence(self, queries: Floats, scores: Floats, classes: Labels) -> list[Floats]:
        """The best class's margins over any class and over other parents, and its residual.

        The residual is the part of the photo that other classes explain and the best one does not.
        It is large for an unknown class, which lies between several known ones.
        """
        scores, parents = (
            scores[:, :_MIN_RANKED_COUNT],
            self.parents[classes[:, :_MIN_RANKED_COUNT]],
        )
        margins = np.minimum(scores[:, :1] - scores[:, 1:], np.float32(_MAX_MARGIN))
        is_sibling = (parents[:, 1:] == parents[:, :1]) & (parents[:, :1] != UNKNOWN)
        parent_margins = np.where(is_sibling, margins[:, -1:], margins).min(1)
        residuals = (queries - scores[:, :1] * self.prototypes[classes[:, 0]]) @ self.basis
        return [np.sqrt(margins[:, 0].clip(0)), parent_margins, np.linalg.norm(residuals, axis=1)]


def _rank_prototypes(
    queries: Floats, prototypes: Floats, count: int
) -> tuple[Floats, NDArray[np.int64]]:
    if len(prototypes) >= _MIN_CLASSES_FOR_SEARCH:
        from pas_eval.kernels.neighbours import rank_nearest

        return rank_nearest(queries, prototypes, count)
    scores = queries @ prototypes.T
    indices = np.argsort(-scores, kind="stable")[:, :count]
    return np.take_along_axis(scores, indices, 1), indices
