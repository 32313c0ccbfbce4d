"""Finds the coarse images that belong to base classes, by mixture proportion estimation.

If a fraction α of the coarse images are of class c, then any region holds at least α times as
large a fraction of them as of c's labelled images. So the smallest such ratio estimates α (Garg et
al. 2021). A novel class that resembles c thins out towards c's most typical images, and c does not.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

_QUANTILES = (0.25, 0.5, 0.75)
_MIN_LABELLED_COUNT = 4
_MIN_FRACTION = 0.2
"""Of an equal part for each base class. Below it, an estimate is the overlap of novel classes."""
_MIN_TOTAL_FRACTION = 0.15
"""Several percent of the coarse images are found even where all are of novel classes."""
_MIN_COUNT_TO_SEPARATE = 64
"""With fewer labelled images of a class, about half of its coarse images are missed."""


def find_base_rows_by_parent(coarse: list[Tensor], class_rows: list[list[Tensor]]) -> list[Tensor]:
    """For each parent, a mask of the `coarse` features that cannot be taken as novel.

    `class_rows` has the features of each of the parent's base classes.
    """
    masks = list(map(find_base_rows, coarse, class_rows))
    if sum(int(mask.sum()) for mask in masks) < _MIN_TOTAL_FRACTION * sum(map(len, masks)):
        return list(map(torch.zeros_like, masks))
    return [
        mask | mask.any() if any(len(x) < _MIN_COUNT_TO_SEPARATE for x in rows) else mask
        for mask, rows in zip(masks, class_rows, strict=True)
    ]


def find_base_rows(coarse: Tensor, class_rows: list[Tensor]) -> Tensor:
    """A mask of the `coarse` features of one parent, given the features of each of its classes."""
    coarse, is_base = normalize(coarse), coarse.new_zeros(len(coarse), dtype=torch.bool)
    if len(coarse) < 2:
        return is_base
    for rows in (normalize(rows) for rows in class_rows if len(rows) >= _MIN_LABELLED_COUNT):
        class_scores, coarse_scores = _compute_scores(rows, coarse), -_compute_scores(coarse, rows)
        quantiles = rows.new_tensor(_QUANTILES)
        thresholds = class_scores.quantile(quantiles)
        fractions = (coarse_scores[:, None] >= thresholds).to(rows).mean(0) / (1 - quantiles)
        if (fraction := min(float(fractions.min()), 1)) * len(class_rows) >= _MIN_FRACTION:
            scores, indices = coarse_scores.topk(round(fraction * len(coarse)))
            is_base[indices[scores >= class_scores.min()]] = True
    return is_base


def _compute_scores(rows: Tensor, others: Tensor) -> Tensor:
    """Each row's mean cosine with the other `rows`, minus that with `others`."""
    return (rows @ rows.sum(0) - 1) / (len(rows) - 1) - rows @ others.mean(0)
