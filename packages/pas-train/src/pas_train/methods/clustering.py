"""Clusters the coarse images of one parent."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor
from torch.nn.functional import normalize, one_hot

from pas_store.taxonomy import UNKNOWN

_NEIGHBOUR_COUNT, _MAX_CANDIDATES = 10, 4096
_RESTART_COUNT, _ITERATION_COUNT = 3, 15
_INVERSE_TEMPERATURE, _TIE_TOLERANCE = 10.0, 1e-5


def whiten_features(features: Tensor, fine_labels: Tensor) -> Tensor:
    """Shrink the directions that vary within base classes, and so likely within novel ones."""
    base, labels = features[fine_labels != UNKNOWN], fine_labels[fine_labels != UNKNOWN]
    sums = base.new_zeros(int(labels.max()) + 1, base.shape[1]).index_add_(0, labels, base)
    base -= (sums / labels.bincount()[:, None])[labels]
    variances, axes = torch.linalg.eigh(base.T @ base)
    whitened: Tensor = features @ (axes * (variances / (variances.mean() + 1e-12) + 1).rsqrt())
    return whitened


def average_neighbours(views: Sequence[Tensor], generator: Generator) -> Tensor:
    """Concatenate several (rows, width) `views`, and replace each row by its neighbours' mean."""
    rows = normalize(torch.cat([_centre_rows(view) for view in views], 1))
    candidates = rows[torch.randperm(len(rows), generator=generator)[:_MAX_CANDIDATES]]
    count = min(_NEIGHBOUR_COUNT, 1 + len(rows) // _NEIGHBOUR_COUNT)
    neighbours = ((block @ candidates.T).topk(count).indices for block in rows.split(1024))
    means = torch.cat([candidates[indices].mean(1) for indices in neighbours])
    return _centre_rows(normalize(means))


def compute_soft_clusters(rows: Tensor, previous: Tensor, generator: Generator) -> Tensor:
    """(rows, clusters) probabilities by k-means, with columns matched to those of `previous`."""
    from scipy.optimize import linear_sum_assignment

    count = previous.shape[1]
    initial_indices = [
        torch.randperm(max(len(rows), count), generator=generator)[:count]
        for _ in range(_RESTART_COUNT)
    ]
    centres = rows[torch.stack(initial_indices) % len(rows)]
    for _ in range(_ITERATION_COUNT):
        members = one_hot(_find_first_max(rows @ centres.mT), count).to(rows)
        centres = normalize(members.mT @ rows, dim=2)
    cosines = rows @ centres.mT
    best_restart = _find_first_max(cosines.amax(2).mean(1))
    probabilities = (_INVERSE_TEMPERATURE * cosines[best_restart]).softmax(1)
    overlap = (previous.T @ probabilities).cpu()
    return probabilities[:, linear_sum_assignment(overlap, maximize=True)[1]]


def _find_first_max(cosines: Tensor) -> Tensor:
    """An argmax with a tolerance, so that rounding does not decide among equal clusters."""
    return (cosines >= cosines.amax(-1, keepdim=True) - _TIE_TOLERANCE).byte().argmax(-1)


def _centre_rows(rows: Tensor) -> Tensor:
    return normalize(rows - rows.mean(0))
