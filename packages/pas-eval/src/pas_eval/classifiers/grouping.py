"""Groups of similar images, which cross-validation holds out together.

Images from one shoot are near copies, so a held-out one is too easy while the others remain.
"""

import numpy as np

from pas_store.layout import Rows
from pas_store.representation import Floats
from pas_store.taxonomy import Labels

_MIN_GROUP_COUNT, _MIN_GROUP_SIZE = 3, 3
_MAX_CLUSTERED_ROWS, _MAX_MEASURED_CLASSES = 200, 200
# The first decile of the squared distances in a class, over their median.
_SHOOT_RATIO, _INDEPENDENT_RATIO = 0.6, 0.7


def assign_groups(
    rows: Floats, labels: Labels, max_group_count: int, dependence: float | None = None
) -> Labels:
    """Divide each class by Ward's method, and return each row's group, from 0 in each class.

    At a `dependence` of 1, a class has from 3 to `max_group_count` groups. At 0 every row is a
    group: clusters of independent images would be harder than new ones. By default it is measured.
    """
    groups, order = np.zeros(len(rows), np.int32), np.argsort(labels, kind="stable")
    rows_by_class = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    dependence = _measure_dependence(rows, rows_by_class) if dependence is None else dependence
    for members in filter(len, rows_by_class):
        min_count = min(max(len(members) // _MIN_GROUP_SIZE, _MIN_GROUP_COUNT), max_group_count)
        group_size = 1 + dependence * (len(members) / min_count - 1)
        groups[members] = _cluster_rows(rows[members], round(len(members) / group_size))
    return groups


def _measure_dependence(rows: Floats, rows_by_class: list[Rows]) -> float:
    """From 0 to 1, by how much closer than the typical pair of a class its closest pairs are."""
    samples = [members[:_MAX_CLUSTERED_ROWS] for members in rows_by_class if len(members) > 3]
    ratios = [
        (distances + 1e-9) / (np.median(distances) + 1e-9)
        for members in samples[:_MAX_MEASURED_CLASSES]
        for distances in [_compute_squared_distances(rows[members])]
    ]
    decile = np.quantile(np.concatenate(ratios), 0.1) if ratios else 1
    return float(np.interp(decile, [_SHOOT_RATIO, _INDEPENDENT_RATIO], [1, 0]))


def _compute_squared_distances(rows: Floats) -> Floats:
    """Those of all pairs, in the order of SciPy's condensed form."""
    squared_norms = np.vecdot(rows, rows)
    distances: Floats = squared_norms[:, None] + squared_norms - 2 * rows @ rows.T
    return distances[np.triu_indices(len(rows), 1)].clip(0)


def _cluster_rows(rows: Floats, group_count: int) -> Labels:
    sample = rows[:: -(-len(rows) // _MAX_CLUSTERED_ROWS)]
    if group_count >= len(sample):
        return np.arange(len(rows), dtype=np.int32)
    from scipy.cluster.hierarchy import linkage

    merges = linkage(np.sqrt(_compute_squared_distances(sample)), "ward")[: 1 - group_count, :2]
    roots = np.arange(len(sample) + len(merges))
    for step, children in reversed(list(enumerate(merges.astype(np.intp)))):
        roots[children] = roots[len(sample) + step]
    groups = np.unique(roots[: len(sample)], return_inverse=True)[1].astype(np.int32)
    if len(sample) < len(rows):
        groups = groups[(rows @ sample.T - np.vecdot(sample, sample) / 2).argmax(1)]
    return groups
