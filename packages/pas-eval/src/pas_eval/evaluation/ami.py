"""Adjusted mutual information of pseudo-labels and withheld labels: the paper's Table 4."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pas_eval.evaluation.mutual_information import compute_adjusted_mutual_information
from pas_store.layout import VALIDATION
from pas_store.reader import Store, open_store
from pas_store.taxonomy import UNKNOWN
from pas_store.utils.errors import PasError
from pas_store.utils.files import StrPath
from pas_store.utils.parsing import split_values


@dataclass(frozen=True)
class Agreement:
    """Adjusted mutual information (AMI) of the teacher's top pseudo-labels and the true classes.

    Attributes:
        representation: The student's name.
        before_filtering: The AMI when the teacher may predict any base class.
        after_filtering: The AMI when it may predict only base classes of the image's parent.
        parents_alone: The AMI of the parent labels that training saw, with no teacher.
        class_count: The number of true classes among the scored images.
        image_count: The number of scored coarse images.
    """

    representation: str
    before_filtering: float
    after_filtering: float
    parents_alone: float
    class_count: int
    image_count: int


def ami(
    features: StrPath | Store = "store.zarr", representations: str | Sequence[str] | None = None
) -> list[Agreement]:
    """Measure how well each teacher groups the coarse split: the paper's Table 4.

    Args:
        features: The store, or its path.
        representations: Names, as a list or comma-separated. The default is all that had a teacher.

    Returns:
        An `Agreement` for each representation.
    """
    store = open_store(features)
    names = split_values(representations)
    if (true_labels := store.withheld()) is None:
        raise PasError(
            f"{store.path} has no withheld fine labels for its coarse split, which AMI requires."
        )
    is_reported = ~np.isin(true_labels, [UNKNOWN, *store.class_sets.get(VALIDATION, ())])
    agreements = []
    for name in names or store.representations:
        if guesses := (stored := store[name]).guesses():
            is_scored = is_reported & (guesses.filtered != UNKNOWN)
            labels, parents = true_labels[is_scored], stored.visible_labels("coarse")[1]
            before, after, parents_alone = (
                ami_of(labels, pseudo_labels[is_scored])
                for pseudo_labels in (guesses.unfiltered, guesses.filtered, parents)
            )
            sizes = len(np.unique(labels)), len(labels)
            agreements.append(Agreement(name, before, after, parents_alone, *sizes))
        elif names:
            raise PasError(
                f"Representation {name!r} had no teacher, so it has no pseudo-labels. Select a "
                "student with --representation."
            )
    if not agreements:
        raise PasError(
            f"No representation in {store.path} had a teacher. Add one with "
            "`pas-train fit --method pas`."
        )
    return agreements


def ami_of(truth: ArrayLike, guesses: ArrayLike) -> float:
    """Compute the adjusted mutual information of two labellings.

    Args:
        truth: The true label of each row.
        guesses: The predicted label of each row.

    Returns:
        1 for identical partitions, and about 0 for independent ones.
    """
    labellings = np.asarray(truth), np.asarray(guesses)
    if labellings[0].ndim != 1 or labellings[0].shape != labellings[1].shape:
        raise PasError(
            "truth and guesses must be 1-D and of equal length, but their shapes are "
            f"{labellings[0].shape} and {labellings[1].shape}."
        )
    if any(labels.dtype.kind == "f" and not np.isfinite(labels).all() for labels in labellings):
        raise PasError("truth or guesses contains NaN or an infinite value. Remove those rows.")
    return compute_adjusted_mutual_information(
        *(np.unique(labels, return_inverse=True)[1] for labels in labellings)
    )
