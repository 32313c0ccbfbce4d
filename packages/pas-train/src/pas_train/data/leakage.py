"""Records a model's training data, and finds the scored images and classes that overlap it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from pas_store.copies import SCORED_SPLITS, build_overlap
from pas_store.images.identity import HASH_BYTES, SIGNATURE_BYTES, ImageIdentities
from pas_store.labels import fold_name
from pas_store.layout import VALIDATION, Rows, separate_base_classes
from pas_store.partitioning import group_by
from pas_store.reader import StoredRepresentation
from pas_store.representation import Floats, Overlap
from pas_store.taxonomy import UNKNOWN, ClassPath
from pas_store.utils.lazy_array import LazyArray
from pas_train.data.split import SplitImages

type Mask = NDArray[np.bool_]

# In 1 − cosine. An image matches a training image if it is far closer to it than to the average.
_MAX_DISTANCE, _MAX_DISTANCE_RATIO = 1e-4, 1e-3


@dataclass(frozen=True)
class TrainingRecord:
    """The images and classes that a model, or any model it was initialized from, was trained on."""

    identities: ImageIdentities
    has_fine_label: Mask
    classes: frozenset[ClassPath]

    @classmethod
    def create_empty(cls) -> Self:
        """Create the record of a model with no known training images."""
        hashes, signatures = np.empty((0, HASH_BYTES), "u1"), np.empty((0, SIGNATURE_BYTES), "i1")
        return cls(ImageIdentities(hashes, signatures), np.empty(0, bool), frozenset())

    @classmethod
    def decode(cls, content: Mapping[str, Any]) -> Self:
        """Deserialize the result of `encode`."""
        identities = ImageIdentities(content["hashes"].numpy(), content["signatures"].numpy())
        classes = frozenset(map(tuple, content["classes"]))
        return cls(identities, content["has_fine_label"].numpy(), classes)

    def encode(self) -> dict[str, Any]:
        """Serialize to tensors and plain values, for a model file."""
        arrays = vars(self.identities) | {"has_fine_label": self.has_fine_label}
        tensors = {key: torch.tensor(array) for key, array in arrays.items()}
        return tensors | {"classes": sorted(map(list, self.classes))}

    def add_images(self, split: SplitImages, rows: Rows, has_fine_label: Mask) -> Self:
        """Return a record that also has these `rows` of `split.images`."""
        identities = [self.identities, split.images.decoded.identities.take(rows)]
        return type(self)(
            ImageIdentities.concatenate(identities),
            np.concatenate([self.has_fine_label, has_fine_label]),
            self.classes | {split.images.classes[row] for row in rows[has_fine_label]},
        )

    def add_stored_classes(self, stored: StoredRepresentation) -> Self:
        """Return a record that also has the classes whose fine labels `stored` was trained on."""
        labels = np.unique(stored.visible_labels("base")[0])
        if stored.saw_withheld and (withheld := stored.store.withheld()) is not None:
            labels = np.union1d(labels, withheld)
        paths = {stored.store.taxonomy.path(label) for label in labels[labels != UNKNOWN]}
        return replace(self, classes=self.classes | paths)


def find_overlap(split: SplitImages, record: TrainingRecord) -> dict[str, Overlap]:
    """Find the references and queries that are in `record` or are copies of one another."""
    groups, training_groups = _group_copies(split, record)
    return build_overlap(
        groups, {name: np.isin(ids, training_groups) for name, ids in groups.items()}
    )


def is_trained_on_base(split: SplitImages, record: TrainingRecord) -> bool:
    """Return whether `record` has any image of the base split, or a copy of one."""
    if not record.classes or "base" not in split.rows:
        return False
    groups, training_groups = _group_copies(split, record, ["base"])
    return bool(np.isin(groups["base"], training_groups).any())


def separate_trained_classes(split: SplitImages, record: TrainingRecord) -> SplitImages:
    """Move the scored classes that are in `record` out of the novel and validation class sets.

    A class matches by its name, unless its parent differs, or by most of its images.
    """
    layout = split.layout
    held_out_labels = [
        label for name in ("novel", VALIDATION) for label in layout.class_sets.get(name, ())
    ]
    if not record.classes or not held_out_labels:
        return split
    groups, training_groups = _group_copies(split, record)
    is_trained = np.isin(np.concatenate([*groups.values()]), training_groups[record.has_fine_label])
    labels = np.concatenate([layout.splits[name].fine for name in groups])
    classes_by_name = group_by(record.classes, lambda path: fold_name(path[-1]))

    def has_trained_name(path: ClassPath) -> bool:
        return any(
            min(len(path), len(trained_path)) == 1
            or fold_name(path[-2]) == fold_name(trained_path[-2])
            for trained_path in classes_by_name.get(fold_name(path[-1]), [])
        )

    trained_majority = np.bincount(labels + 1, np.where(is_trained, 1, -1))[1:]
    trained_labels = [
        label
        for label in held_out_labels
        if trained_majority[label] > 0 or has_trained_name(layout.taxonomy.path(label))
    ]
    return replace(split, layout=separate_base_classes(layout, np.array(trained_labels, np.int32)))


def match_stored_embeddings(
    overlap: Mapping[str, Overlap], features: Mapping[str, LazyArray], stored: StoredRepresentation
) -> dict[str, Overlap]:
    """Also flag the rows whose `features` equal an embedding in `stored`'s training splits.

    This is for models with no record of their images: those of earlier releases, and adapters on
    stored features. It finds only exact copies.
    """
    splits = [name for name in ("base", "coarse") if name in stored.splits]
    if stored.provenance.method in ("baseline", "feat", "metaoptnet"):
        splits = splits[:1]
    if not splits or not (scored_splits := [name for name in SCORED_SPLITS if name in features]):
        return dict(overlap)
    training_embeddings = np.concatenate(
        [stored.embeddings(name)[stored.visibility(name).image] for name in splits]
    )
    training_embeddings -= (
        centre := training_embeddings.mean(0)
    )  # Centre, so that float32 resolves close embeddings.
    squared_norms = np.vecdot(training_embeddings, training_embeddings)

    def match_block(block: Floats) -> Mask:
        rows = block / np.linalg.norm(block, axis=1, keepdims=True) - centre
        distances = (
            np.vecdot(rows, rows)[:, None] + squared_norms
        ) / 2 - rows @ training_embeddings.T
        thresholds = np.minimum(_MAX_DISTANCE_RATIO * distances.mean(1), _MAX_DISTANCE)
        is_match: Mask = distances.min(1) <= thresholds
        return is_match

    groups, in_training = {}, {}
    for name in scored_splits:
        rows, step = features[name], 1 + (1 << 24) // max(training_embeddings.shape)
        blocks = (rows[start : start + step] for start in range(0, len(rows), step))
        is_trained = np.concatenate(list(map(match_block, blocks)))
        previous = overlap.get(name) or Overlap(
            is_trained, np.full(len(is_trained), UNKNOWN, np.int32)
        )
        groups[name], in_training[name] = previous.copy_group, previous.in_training | is_trained
    return build_overlap(groups, in_training)


def _group_copies(
    split: SplitImages, record: TrainingRecord, names: Sequence[str] = SCORED_SPLITS
) -> tuple[dict[str, NDArray[np.int32]], NDArray[np.int32]]:
    """Return the copy group ids of the splits in `names`, and those of `record`'s images."""
    scored_rows = {name: split.rows[name] for name in names if name in split.rows}
    if not scored_rows:
        return {}, np.empty(0, np.int32)
    parts = [*map(split.images.decoded.identities.take, scored_rows.values()), record.identities]
    groups = ImageIdentities.concatenate(parts).group_copies()
    *split_groups, training_groups = np.split(groups, np.cumsum([len(part) for part in parts[:-1]]))
    return dict(zip(scored_rows, split_groups, strict=True)), training_groups
