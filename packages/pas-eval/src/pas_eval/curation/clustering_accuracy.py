"""Compares clusters with true classes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from pas_store.taxonomy import UNKNOWN, Labels


@dataclass(frozen=True)
class ClusteringScore:
    """The agreement of clusters with withheld labels.

    Attributes:
        accuracy: The percentage of images whose cluster is matched with their class, under the
            best one-to-one matching within each parent.
        image_count: The number of images that have a withheld label.
        class_count: The number of their classes, summed over the parents.
    """

    accuracy: float
    image_count: int
    class_count: int


def count_overlaps(labels: Labels, other_labels: Labels, label_count: int) -> NDArray[np.int64]:
    """Return the contingency table, with a row for each of the `label_count` `labels`."""
    overlaps = np.zeros((label_count, other_labels.max() + 1), np.int64)
    np.add.at(overlaps, (labels, other_labels), 1)
    return overlaps


def score_clusters(parents: list[tuple[Labels, Labels]]) -> ClusteringScore | None:
    """Score each parent's (clusters, true labels). Return `None` if no true label is known."""
    correct_count = image_count = class_count = 0
    for clusters, true_labels in parents:
        if (is_known := true_labels != UNKNOWN).any():
            classes, labels = np.unique(true_labels[is_known], return_inverse=True)
            overlaps = count_overlaps(labels.astype(np.int32), clusters[is_known], len(classes))
            correct_count += int(overlaps[linear_sum_assignment(overlaps, maximize=True)].sum())
            image_count += len(labels)
            class_count += len(classes)
    if not image_count:
        return None
    return ClusteringScore(100 * correct_count / image_count, image_count, class_count)
