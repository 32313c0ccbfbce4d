"""Whitening by the covariance within classes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pas_eval.data.evaluation_data import Pool
from pas_eval.kernels.norms import normalize_rows
from pas_store.representation import Floats
from pas_store.taxonomy import UNKNOWN, Labels
from pas_store.utils.errors import PasError

_MAX_WIDTH = 8192


@dataclass(frozen=True)
class Whitening:
    """Subtracts `centre`, multiplies by `matrix` and normalizes."""

    centre: Floats
    matrix: Floats

    def __call__(self, rows: Floats) -> Floats:
        return normalize_rows((rows - self.centre) @ self.matrix)


def check_width(width: int, subject: str) -> None:
    """Reject embeddings whose covariance would take too long to decompose."""
    if width > _MAX_WIDTH:
        raise PasError(
            f"{subject} supports at most {_MAX_WIDTH:,} features, but the "
            f"embeddings have {width:,}."
        )


def sum_by_class(rows: Floats, labels: Labels, class_count: int) -> tuple[Floats, Floats]:
    """Return the (classes, width) sums of `rows`, and the (classes, 1) row counts."""
    sums = np.zeros((class_count, rows.shape[1]), np.float32)
    order = np.argsort(labels, kind="stable")
    classes, starts = np.unique(labels[order], return_index=True)
    for c, indices in zip(classes, np.split(order, starts[1:]), strict=False):
        sums[c] = rows[indices].sum(0)
    return sums, np.bincount(labels, minlength=class_count).astype(np.float32)[:, None]


def compute_within_scatter(rows: Floats, labels: Labels) -> Floats:
    """Return the sum of the outer products of each row's difference from its class's mean."""
    sums, counts = sum_by_class(rows, labels, int(labels.max(initial=0)) + 1)
    residuals: Floats = rows - (sums / counts.clip(1))[labels]
    return residuals.T @ residuals


def fit_whitenings(pool: Pool, *shrinkages: float) -> Iterator[Whitening]:
    """Yield a whitening by the base classes for each shrinkage, in units of the mean variance."""
    base, centre = pool.take(pool.classes != UNKNOWN), pool.features.mean(0)
    scatter = compute_within_scatter(base.features, base.classes)
    variances, axes = np.linalg.eigh(scatter.astype(np.float64))
    variances = variances.clip(0) / (variances.mean() + 1e-30)
    for shrinkage in shrinkages:
        yield Whitening(centre, (axes / np.sqrt(variances + shrinkage)).astype(np.float32))
