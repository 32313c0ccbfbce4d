"""The common result type of all data sources."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pas_store.images.decode import DecodedImages
from pas_store.partitioning import group_by
from pas_store.taxonomy import ClassPath, Labels
from pas_train.data.transforms import ResizedCrop, Shift

PHOTO_SIDE = 92
PHOTO_CROP = ResizedCrop(84)
"""The paper's photographs are cached at `PHOTO_SIDE` pixels, and cropped to 84."""


@dataclass(frozen=True)
class LabelledImages:
    """Images in any order, each with an id and the path of its class, `(…, parent, class)`.

    The class is "" where only the parent is known, and there may be no parent.
    """

    name: str
    ids: list[str]
    classes: list[ClassPath]
    decoded: DecodedImages
    augmentation: Shift | ResizedCrop
    ranks: tuple[str, ...] = ("parent", "class")
    novel_fraction: float = 0.6
    """The fraction of each parent's classes that are held out as novel, rounded down."""
    shuffles_by_content: bool = False
    """Draw the split from the pixels, not the ids: for lossless data whose names can differ."""
    requires_siblings: bool = False
    """Exclude from the seen and the unseen class set every class that has no sibling in it."""
    parts: Sequence[str] = ()
    """Each image's split or class role ("" for neither), if the source specifies them."""
    test_rows: frozenset[int] = frozenset()
    """The rows of the user's validation and test images, which must not be trained on."""
    groups_near_copies: bool = False
    """Keep resized and re-encoded copies in one split too. A benchmark's split is fixed."""
    validation_classes: frozenset[ClassPath] = frozenset()
    """The validation classes, if the source specifies them."""
    novel_classes: frozenset[ClassPath] = frozenset()
    """The novel classes of a standard benchmark, whose split is published and not drawn."""

    @cached_property
    def copy_groups(self) -> Labels:
        """A group id for each image, equal for images that are copies of one another."""
        return self.decoded.identities.group_copies()

    def list_copies(self) -> list[list[int]]:
        """List the rows of each group that has several images."""
        groups = self.copy_groups
        rows = np.flatnonzero(np.bincount(groups)[groups] > 1).tolist()
        return list(group_by(rows, groups.item).values())
