"""The rows of the results of `suggest`, `discover` and `audit`. An id is that of a store's row."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Neighbour:
    """An image that is similar to another.

    Attributes:
        id: Its id.
        label: Its base class or annotation, or "" if it has only a parent.
    """

    id: str
    label: str


@dataclass(frozen=True)
class LabelRequest:
    """A coarse image for an expert to label.

    Attributes:
        id: Its id.
        parent: Its coarse label, or "".
        likely_classes: The known classes of its parent, the most likely first.
        neighbours: The most similar images of its parent, the nearest first.
    """

    id: str
    parent: str
    likely_classes: tuple[str, ...]
    neighbours: tuple[Neighbour, ...]


@dataclass(frozen=True)
class Annotation:
    """An expert's answer for a coarse image.

    Attributes:
        id: Its id.
        parent: Its coarse label, or "".
        label: Its class, or "" for "cannot tell".
    """

    id: str
    parent: str
    label: str


@dataclass(frozen=True)
class Cluster:
    """A cluster of one parent's coarse images.

    Attributes:
        parent: The coarse label, or "".
        cluster: Its number within the parent, from 1 by decreasing size.
        size: The number of its images.
        stability: From 0 to 1, how consistently its images are clustered together.
        is_reliable: Whether it is stable and separate, which the table prints as "distinct".
            It need not be a class.
        base_class: The base class that it looks like, or "".
        typical_ids: Its most typical images, the most typical first.
    """

    parent: str
    cluster: int
    size: int
    stability: float
    is_reliable: bool
    base_class: str
    typical_ids: tuple[str, ...]


@dataclass(frozen=True)
class LabelIssue:
    """A label that is probably wrong.

    Attributes:
        id: The image's id.
        label: Its current label.
        suggested_label: The most likely other label.
        score: From 0 to 1, higher where the label is more doubtful.
        kind: "coarse" or "fine".
        neighbours: The most similar images, each with its label of that kind.
    """

    id: str
    label: str
    suggested_label: str
    score: float
    kind: str
    neighbours: tuple[Neighbour, ...] = ()


@dataclass(frozen=True)
class NearCopy:
    """Two images in different splits that are probably one photo.

    Attributes:
        id: The first image's id.
        split: Its split.
        other_id: The second image's id.
        other_split: Its split.
        cosine: The cosine of their embeddings.
    """

    id: str
    split: str
    other_id: str
    other_split: str
    cosine: float
