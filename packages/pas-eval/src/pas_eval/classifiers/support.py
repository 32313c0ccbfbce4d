"""The support set: the references of a batch of episodes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pas_eval.kernels.sampling import Ints
from pas_eval.kernels.sums import PADDING, sum_members
from pas_store.representation import Floats


@dataclass(frozen=True)
class Support:
    """A batch of support sets. Classes are indexed from 0 per episode. No method caches."""

    rows: Floats
    members: Ints
    """(episodes, classes, max shots) indices into `rows`, padded."""
    parents: Ints
    """(episodes, classes) parents, with the pool's indices, or -1."""
    describe_episode: Callable[[int], str]
    """Describes the episode at an index of the batch, for an error message."""
    classes: Ints | None = None
    """(episodes, classes) indices among the scored classes, as in `FeatureReader.class_parents`."""

    @property
    def class_count(self) -> int:
        """The number of classes per episode."""
        return int(self.members.shape[1])

    def count_references(self) -> Floats:
        """Return the number of references per class, with shape (episodes, classes, 1)."""
        sizes: Floats = (self.members != PADDING).sum(2, np.float32, keepdims=True)
        return sizes

    def get_labels(self) -> Ints:
        """Return the ascending (references,) labels, which are equal in every episode."""
        labels: Ints = np.nonzero(self.members[0] != PADDING)[0].astype(np.int32)
        return labels

    def build_one_hot(self) -> Floats:
        """Return the one-hot labels, with shape (classes, references)."""
        return np.equal.outer(np.arange(self.class_count), self.get_labels()).astype(np.float32)

    def gather_references(self) -> Floats:
        """Return a copy of the references, with shape (episodes, references, width)."""
        return self.rows.take(self.members[:, self.members[0] != PADDING], axis=0)

    def compute_means(self) -> Floats:
        """Return the class means, with shape (episodes, classes, width)."""
        means = np.empty((*self.members.shape[:2], self.rows.shape[1]), np.float32)
        flat_members = self.members.reshape(-1, self.members.shape[2])
        sum_members(self.rows, flat_members, means.reshape(len(flat_members), -1))
        means *= 1 / self.count_references()
        return means
