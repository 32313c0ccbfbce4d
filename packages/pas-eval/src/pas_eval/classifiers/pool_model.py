"""Estimates class means and a metric from the references, the base images and the coarse images.

1. Rows are whitened by the base classes' within-class covariance.
2. Soft k-means assigns each coarse image to the novel classes of its parent.
3. If enough of them look as much like a base class as true base images do, they are assigned
   again, with the base classes competing or alone.
4. The covariance within all those classes gives a second whitening, the metric.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pas_eval.classifiers.coarse_assignment import Assignment, Mask, ParentPool
from pas_eval.classifiers.grouping import assign_groups
from pas_eval.classifiers.whitening import (
    Whitening,
    compute_within_scatter,
    fit_whitenings,
    sum_by_class,
)
from pas_eval.data.evaluation_data import Pool
from pas_eval.kernels.norms import compute_squared_norms, normalize_rows
from pas_store.partitioning import group_by
from pas_store.representation import Floats
from pas_store.taxonomy import UNKNOWN, Labels

COARSE_CONTENTS = ("novel", "both", "base")

# The shrinkages of the two whitenings, in units of the mean variance.
_WEAK_WHITENING, _STRONG_WHITENING = (2.0, 100.0), (0.4, 0.1)
# Above 1, as the strong one gains more from the coarse images, which the test lacks.
_MAX_LOSS_RATIO = 1.2
_TESTED_GROUP_COUNT, _FOLD_COUNT = 30, 3
_TEMPERATURES = np.geomspace(5, 80, 9, dtype=np.float32)
_MAX_TESTED_CLASSES, _MAX_TESTED_ROWS = 200, 100
_MIN_ROWS_PER_FEATURE = 1.5
_MIN_FRACTION_FOR_BASE_ONLY = 0.8
_MISMATCH_RATIOS = 1.1, 1.5  # Of a squared distance to its expected value: from chance to real.
_PARENT_NEIGHBOUR_COUNT = 10


class PoolFit(NamedTuple):
    """The result of `PoolModel.fit_episodes`. Its classes are the base ones, then the episode's."""

    means: Floats
    """(episodes, classes, width), after the first whitening."""
    metrics: list[Floats]
    """For each episode, the matrix of the second whitening."""
    contents: NDArray[np.intp]
    """For each episode, the index in `COARSE_CONTENTS` of what the coarse images show."""

    def compute_weights(self) -> Floats:
        """(episodes, classes, width) weights, whose product with a whitened query ranks them."""
        pairs = zip(self.means, self.metrics, strict=True)
        return np.stack([normalize_rows(means @ metric) @ metric.T for means, metric in pairs])


@dataclass(frozen=True)
class PoolModel:
    """What is computed from a pool once, for all episodes."""

    whitening: Whitening
    pool: Pool
    """Whitened."""
    base_sums: Floats
    base_counts: Floats
    parent_pools: dict[int, ParentPool]
    scatter: Floats
    """Within the base classes, plus the coarse rows' outer products."""
    shrinkages: tuple[float, float]

    @classmethod
    def fit(cls, pool: Pool, shrinkages: tuple[float, float] | None = None) -> Self:
        """Fit to unit-length rows in random order, whose classes are indexed from 0."""
        is_base = pool.classes != UNKNOWN
        shrinkages = shrinkages or _select_shrinkages(pool.take(is_base))
        whitening = next(fit_whitenings(pool, shrinkages[0]))
        pool = replace(pool, features=whitening(pool.features))
        base, coarse = pool.take(is_base), pool.take(~is_base & (pool.parents != UNKNOWN))
        sums, counts = sum_by_class(base.features, base.classes, int(pool.classes.max()) + 1)
        base_rows = group_by(range(len(base.parents)), base.parents.item)
        parent_pools = {}
        for parent, rows in group_by(range(len(coarse.parents)), coarse.parents.item).items():
            siblings = base.take(np.array(base_rows.get(parent, []), np.intp))
            classes, labels = np.unique(siblings.classes, return_inverse=True)
            sample = slice(_MAX_TESTED_ROWS * len(classes))
            parent_pools[parent] = ParentPool(
                coarse.features[rows],
                classes,
                siblings.features[sample],
                labels[sample].astype("i4"),
            )
        scatter = compute_within_scatter(base.features, base.classes)
        scatter += coarse.features.T @ coarse.features
        return cls(whitening, pool, sums, counts, parent_pools, scatter, shrinkages)

    def fit_episodes(self, sums: Floats, counts: Floats, parents: Labels) -> PoolFit:
        """Fit to the (episodes, classes, width) `sums` of whitened references.

        `counts` is (episodes, classes, 1), and 0 for a class to ignore. A class whose entry in
        `parents` is unknown uses the coarse images of the parent of its nearest rows.
        """
        parents = np.where(counts[..., 0] > 0, self._infer_parents(sums, parents), UNKNOWN)
        sums, counts = (
            np.concatenate([np.broadcast_to(base, (len(sums), *base.shape)), novel], 1)
            for base, novel in ((self.base_sums, sums), (self.base_counts, counts))
        )
        groups = [
            self._start_assignment(pool, sums, parents == parent)
            for parent, pool in self.parent_pools.items()
        ]
        contents = _find_contents(groups, len(sums))
        means, factors = sums / counts.clip(1), []
        for pool, (episodes, classes, assignment) in zip(
            self.parent_pools.values(), groups, strict=True
        ):
            if (is_reassigned := contents[episodes] > 0).any() and len(pool.base_classes):
                is_allowed = assignment.is_novel & (contents[episodes, None] == 1)
                assignment.run_iterations(is_allowed | assignment.is_base, is_reassigned)
            coarse_counts = assignment.weights.sum(2, keepdims=True) + np.float32(1e-6)
            rows, columns = np.nonzero(assignment.is_novel | assignment.is_base)
            targets = episodes[rows], classes[rows, columns]
            means[targets] = _combine_means(
                means[targets],
                counts[targets],
                (assignment.coarse_sums / coarse_counts)[rows, columns],
                coarse_counts[rows, columns],
            )
            # An episode with no class of this parent takes its coarse images as one class.
            factor = np.zeros((len(sums), max(classes.shape[1], 1), sums.shape[2]), np.float32)
            factor[:, 0] = pool.coarse_rows.sum(0) / len(pool.coarse_rows) ** 0.5
            factor[episodes, : classes.shape[1]] = assignment.coarse_sums / np.sqrt(coarse_counts)
            factors.append(factor)
        metrics = [
            _compute_metric(self.scatter - between.T @ between, self.shrinkages[1])
            for between in np.concatenate([sums[:, :0], *factors], 1)
        ]
        return PoolFit(means, metrics, contents)

    def _start_assignment(
        self, pool: ParentPool, sums: Floats, is_child: Mask
    ) -> tuple[NDArray[np.intp], NDArray[np.intp], Assignment]:
        """The episodes with a class of this parent, its components' classes, and their k-means."""
        episodes, base_count = np.flatnonzero(is_child.any(1)), len(pool.base_classes)
        children = np.argsort(~is_child[episodes], kind="stable")[:, : is_child.sum(1).max()]
        base_classes = np.tile(pool.base_classes, (len(episodes), 1))
        classes = np.hstack([base_classes, children + len(self.base_sums)])
        is_novel = np.pad(is_child[episodes[:, None], children], ((0, 0), (base_count, 0)))
        assignment = Assignment(pool, sums[episodes[:, None], classes], is_novel)
        if len(episodes):
            assignment.run_iterations(is_novel, np.ones(len(episodes), bool))
        return episodes, classes, assignment

    def _infer_parents(self, sums: Floats, parents: Labels) -> Labels:
        parents, pool = parents.copy(), self.pool
        count = min(_PARENT_NEIGHBOUR_COUNT, len(pool.parents))
        for index in np.argwhere(parents == UNKNOWN) if self.parent_pools else ():
            cosines = pool.features @ sums[tuple(index)]
            votes = pool.parents[np.argpartition(-cosines, count - 1)[:count]]
            parents[tuple(index)] = np.bincount(votes + 1).argmax() - 1
        return parents


def _find_contents(
    groups: list[tuple[NDArray[np.intp], NDArray[np.intp], Assignment]], episode_count: int
) -> NDArray[np.intp]:
    """Half of any base images are more base-like than the median, so twice their count is used."""
    counts = np.zeros((4, episode_count))
    for episodes, _, assignment in groups:
        if len(episodes):
            counts[:, episodes] += assignment.count_base_like_rows()
    base_fraction, error_rate = 2 * counts[0] / counts[1].clip(1), counts[2] / counts[3].clip(1)
    # Where the classes overlap, some novel images look like base ones too.
    has_base = base_fraction > np.minimum(0.05 + 1.25 * error_rate, 0.3)
    contents: NDArray[np.intp] = has_base + 1 * (base_fraction > _MIN_FRACTION_FOR_BASE_ONLY)
    return contents


def _combine_means(
    means: Floats, counts: Floats, coarse_means: Floats, coarse_counts: Floats
) -> Floats:
    """Weight each mean by its precision. Coarse images far from the references count for less.

    So a class with no coarse images of its own does not take on those of a sibling.
    """
    variances = np.maximum(
        (1 - compute_squared_norms(means)) * counts / (counts - 1).clip(1),
        (1 - compute_squared_norms(coarse_means)) * (1 + 1 / coarse_counts.clip(1)),
    )
    sampling_error = 1 / counts + 1 / coarse_counts
    distances = compute_squared_norms(coarse_means - means) / variances.clip(1e-3)
    # One reference cannot show a mismatch: its own error is far larger.
    significance = np.interp(distances / sampling_error, _MISMATCH_RATIOS, [0, 1]) * (counts > 1)
    mismatch = (distances - sampling_error).clip(0) * significance.astype(np.float32)
    combined: Floats = means + (coarse_means - means) / counts / (sampling_error + mismatch)
    return combined


def _compute_metric(scatter: Floats, shrinkage: float) -> Floats:
    """A matrix whose product with its transpose is the inverse of the shrunk `scatter`."""
    from scipy.linalg import lapack

    covariance = scatter / max(float(np.trace(scatter)) / len(scatter), 1e-4)
    covariance.flat[:: len(scatter) + 1] += shrinkage
    metric: Floats = lapack.strtri(lapack.spotrf(covariance.T, overwrite_a=True)[0])[0]
    return metric


def _select_shrinkages(base: Pool) -> tuple[float, float]:
    """Select the strength of the whitenings by cross-validation on groups of similar base rows."""
    classes, labels = np.unique(base.classes, return_inverse=True)
    if len(classes) < 2 or len(labels) < _MIN_ROWS_PER_FEATURE * base.features.shape[1]:
        return _WEAK_WHITENING
    rows = np.flatnonzero(labels < _MAX_TESTED_CLASSES)[: _MAX_TESTED_ROWS * len(classes)]
    base = replace(base, classes=labels.astype(np.int32)).take(rows)
    folds = assign_groups(base.features, base.classes, _TESTED_GROUP_COUNT, 1) % _FOLD_COUNT
    losses = np.zeros((2, len(_TEMPERATURES)))
    for fold in range(_FOLD_COUNT):
        if (folds == fold).all():
            continue
        training = base.take(folds != fold)
        test = base.take((folds == fold) & np.isin(base.classes, training.classes))
        model = PoolModel.fit(training, (1, 1))
        for index, (_, shrinkage) in enumerate((_WEAK_WHITENING, _STRONG_WHITENING)):
            metric = _compute_metric(model.scatter, shrinkage)
            queries = normalize_rows(model.whitening(test.features) @ metric)
            cosines = queries @ normalize_rows(model.base_sums @ metric).T
            margins = cosines - cosines[np.arange(len(queries)), test.classes, None]
            losses[index] += [np.logaddexp.reduce(t * margins, 1).sum() for t in _TEMPERATURES]
    weak_loss, strong_loss = losses.min(1)
    return _STRONG_WHITENING if strong_loss < _MAX_LOSS_RATIO * weak_loss else _WEAK_WHITENING
