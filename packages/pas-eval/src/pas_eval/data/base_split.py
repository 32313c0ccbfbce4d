"""The labelled base rows of a representation, from which base classes are scored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pas_store.layout import Strings
from pas_store.representation import Floats, Visibility
from pas_store.taxonomy import UNKNOWN, ClassPath, Labels


@dataclass(frozen=True)
class BaseSplit:
    """All rows of a base split. A class is a value of `Pool.classes`."""

    ids: Strings
    classes: Labels
    """Each row's class or -1, whether or not it was visible in training."""
    visibility: Visibility
    read_embeddings: Callable[[bool], Floats]
    """Maps `raw` to all rows: raw or normalized."""
    is_trained: bool
    """Whether the model was trained on the visible images."""
    scored_classes: Labels
    """The base class that each scored class is identical to, or -1."""
    paths: Sequence[ClassPath]
    """This and the following fields are indexed by class."""
    names: Sequence[str]
    parent_names: Sequence[str | None]
    pool_parents: Labels
    """Each class's value of `Pool.parents`."""

    @property
    def visible_classes(self) -> Labels:
        """Each row's class, or -1 if its image or its fine label was hidden from training."""
        return np.where(self.visibility.image & self.visibility.fine, self.classes, UNKNOWN)


def collect_class_parents(classes: Labels, parents: Labels, class_count: int) -> Labels:
    """Return each class's parent or -1, given each row's class (or -1) and parent (or -1)."""
    class_parents, is_labelled = np.full(class_count, UNKNOWN, np.int32), classes >= 0
    np.maximum.at(class_parents, classes[is_labelled], parents[is_labelled])
    return class_parents
