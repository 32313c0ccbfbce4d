"""Assigns one parent's coarse images to its classes by soft k-means, for a batch of episodes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pas_eval.classifiers.algebra import compute_dot_products, compute_softmax
from pas_eval.kernels.norms import compute_squared_norms, normalize_rows
from pas_store.representation import Floats
from pas_store.taxonomy import Labels

type Mask = NDArray[np.bool_]

_ITERATION_COUNT = 5
_SHARPNESS = np.float32(50)
_EXCLUDED_SCORE = np.float32(-1000)


@dataclass(frozen=True)
class ParentPool:
    """The whitened rows of one parent."""

    coarse_rows: Floats
    base_classes: Labels
    base_rows: Floats
    base_labels: Labels
    """Indices into `base_classes`."""


@dataclass
class Assignment:
    """Soft k-means whose components are the base classes of `pool`, then the novel classes.

    `labelled_sums` is (episodes, components, width). `is_novel` is false for padding too.
    """

    pool: ParentPool
    labelled_sums: Floats
    is_novel: Mask

    def __post_init__(self) -> None:
        self.is_base = np.arange(self.is_novel.shape[1]) < len(self.pool.base_classes)
        self.coarse_sums = np.zeros_like(self.labelled_sums)
        self.weights = np.zeros((*self.is_novel.shape, len(self.pool.coarse_rows)), np.float32)

    def run_iterations(self, is_allowed: Mask, episodes: Mask) -> None:
        """Update `weights` and `coarse_sums` of `episodes`, among the `is_allowed` components."""
        rows, labelled_sums = self.pool.coarse_rows, self.labelled_sums[episodes]
        offsets = np.where(is_allowed[episodes], np.float32(0), _EXCLUDED_SCORE)[..., None]
        sums = self.coarse_sums[episodes]
        for _ in range(_ITERATION_COUNT):
            cosines = compute_dot_products(normalize_rows(labelled_sums + sums), rows[None])
            weights = compute_softmax(_SHARPNESS * cosines + offsets)
            weights[weights < 1e-12] = 0  # Denormal numbers would slow the product.
            sums = compute_dot_products(weights, rows.T[None])
        self.weights[episodes], self.coarse_sums[episodes] = weights, sums

    def count_base_like_rows(self) -> Floats:
        """Return (4, episodes) counts, from which the fraction of base images is estimated.

        They are: the coarse rows that look more like a base class than the median base row does,
        all coarse rows, the base rows that look like a novel class, and all base rows.
        """
        pool, episode_count = self.pool, len(self.weights)
        if not len(pool.base_rows):
            return np.zeros((4, episode_count), np.float32)
        memberships = np.arange(len(self.is_base))[:, None] == pool.base_labels
        base_margins = self._compute_base_margins(pool.base_rows, memberships.astype(np.float32))
        coarse_margins = self._compute_base_margins(pool.coarse_rows, self.weights)
        is_base_like = coarse_margins > np.median(base_margins, 1, keepdims=True)
        counts = is_base_like.sum(1), len(pool.coarse_rows), (base_margins < 0).sum(1)
        return np.array(np.broadcast_arrays(*counts, len(pool.base_rows)), np.float32)

    def _compute_base_margins(self, rows: Floats, weights: Floats) -> Floats:
        """The best cosine with a base mean less that with a novel one, leaving the row out."""
        sums = self.labelled_sums + self.coarse_sums
        products = compute_dot_products(sums, rows[None])
        squared_norms = compute_squared_norms(sums) - 2 * weights * products + weights**2
        cosines = (products - weights) / np.sqrt(squared_norms.clip(1e-4))
        novel_cosines = cosines.max(1, initial=-1, where=self.is_novel[..., None])
        margins: Floats = cosines[:, self.is_base].max(1) - novel_cosines
        return margins
