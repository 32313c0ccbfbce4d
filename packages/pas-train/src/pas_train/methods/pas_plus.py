"""PAS+: the coarse images get classes of their own, as spare rows of the head for each parent.

PAS can only assign a parent's novel images to its base children. Here they are clustered, by the
features of the teacher, if there is one, and of the student. The number of classes is unknown, so
there are several granularities, each with its own spare rows, and their losses are averaged. An
image with no parent, or one that is found to be of a base class, has the target that PAS gives it.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, kl_div, normalize

from pas_store.taxonomy import UNKNOWN
from pas_store.utils.errors import check_range
from pas_train.config.recipe import Recipe
from pas_train.methods.clustering import average_neighbours, compute_soft_clusters, whiten_features
from pas_train.methods.method import (
    Batch,
    Method,
    MethodContext,
    TrainingStage,
    concatenate_features,
)
from pas_train.methods.mixture import find_base_rows_by_parent
from pas_train.methods.pseudo_labels import filter_by_parent
from pas_train.models.backbone_spec import is_scratch_backbone
from pas_train.models.head import compute_cosine_logits
from pas_train.sampling.samplers import create_generator
from pas_train.sampling.training_set import renumber_labels

_CLUSTERING_COUNT = 10
"""Clustering runs at so many evenly spaced points, except those in the first quarter of a run."""
_FEATURE_DECAY = 0.5
_SHARPENING = 2.0
"""Multiplies the logits of the student where it is its own teacher."""


class PASPlus(Method):
    """Cross-entropy over the base classes and the spare rows of all parents.

    `spare`, `seen` (a decaying sum of each row's features) and `targets` are checkpoint keys. A row
    whose `targets` are zero is in no cluster.
    """

    supervision = "coarse"
    teacher_method = "baseline"

    @classmethod
    def needs_teacher(cls, recipe: Recipe) -> bool:
        return not recipe.skips_teacher

    @classmethod
    def build_stages(cls, recipe: Recipe, shots: Sequence[int]) -> list[TrainingStage]:
        """From scratch it takes half the fine batch: the Upper Bound's schedule on equal splits."""
        check_range("the length of spare_rows", len(recipe.spare_rows), 1, 10)
        default = max(2, recipe.fine_batch // (2 if is_scratch_backbone(recipe.backbone) else 1))
        return [TrainingStage(cls, replace(recipe, fine_batch=recipe.student_batch or default))]

    def __init__(self, context: MethodContext) -> None:
        super().__init__(context)
        labels, self.cluster_counts = context.labels, list(context.recipe.spare_rows)
        is_coarse = labels.usable & (labels.fine == UNKNOWN)
        parents, parent_indices = renumber_labels(labels.parents.where(is_coarse, UNKNOWN))
        self.parent_count, cluster_count = len(parents), sum(self.cluster_counts)
        self.spare = context.create_cosine_head(self.parent_count * cluster_count).weight
        self.parent_indices = nn.Buffer(parent_indices, persistent=False)
        self._has_teacher = bool(context.teacher.logits.shape[1])
        features = context.teacher.features
        features = whiten_features(features, labels.fine) if self._has_teacher else features
        self.teacher_features = nn.Buffer(features, persistent=False)
        self.pseudo_label_weight = nn.Buffer(torch.ones(()), persistent=False)
        self.seen = nn.Buffer(torch.zeros(len(is_coarse), context.feature_width))
        uniform = torch.cat([torch.full((count,), 1 / count) for count in self.cluster_counts])
        self.uniform_target = nn.Buffer(uniform, persistent=False)
        self.targets = nn.Buffer((parent_indices != UNKNOWN)[:, None] * uniform)

    @torch.no_grad()
    def on_epoch_start(self, epoch: int, epoch_count: int) -> None:
        previous, current = (e * _CLUSTERING_COUNT // epoch_count for e in (epoch - 1, epoch))
        views: list[Tensor] = [self.teacher_features] * self._has_teacher
        has_student_features = 4 * epoch >= epoch_count
        self.pseudo_label_weight.fill_(self._has_teacher or has_student_features)
        if epoch == 0 and views:
            self.targets.zero_()
            self._update_targets(views)
        elif current > previous and has_student_features:
            self._update_targets([*views, whiten_features(normalize(self.seen), self._fine_labels)])
        self.seen.mul_(_FEATURE_DECAY)

    def forward(self, base: Batch, coarse: Batch) -> Tensor:
        features, sizes = concatenate_features([base, coarse]), self._batch_sizes
        rows = torch.cat([base.row_indices, coarse.row_indices])
        self.seen.index_add_(0, rows, normalize(features.detach()))
        class_logits, parents = self.head(features), self.parent_indices[coarse.row_indices]
        spare_logits = compute_cosine_logits(features, self.spare, self.head.get_parameter("scale"))
        is_parent = parents[:, None] == torch.arange(self.parent_count, device=rows.device)
        total, coarse_targets = features.new_zeros(()), self.targets[coarse.row_indices]
        for logits, cluster_targets in zip(
            spare_logits.split([self.parent_count * count for count in self.cluster_counts], 1),
            coarse_targets.split(self.cluster_counts, 1),
            strict=True,
        ):
            log_probabilities = torch.cat([class_logits, logits], 1).log_softmax(1)
            base_part, coarse_part = log_probabilities.split(sizes)
            targets = (is_parent[:, :, None] * cluster_targets[:, None]).flatten(1)
            total = total + cross_entropy(base_part, base.fine_labels)
            spare_part = coarse_part[:, class_logits.shape[1] :]
            total = total + kl_div(spare_part, targets, reduction="batchmean")
            if smoothing := self.label_smoothing:  # Towards the uniform target, for both parts.
                total = total - 2 * smoothing / (1 - smoothing) * log_probabilities.mean()
        pseudo_labels = self._compute_pseudo_labels(coarse) * (
            coarse_targets.sum(1, keepdim=True) == 0
        )
        predictions = class_logits[sizes[0] :].log_softmax(1)
        pseudo_label_loss = kl_div(predictions, pseudo_labels, reduction="batchmean")
        return (1 - self.label_smoothing) * total / len(self.cluster_counts) + pseudo_label_loss

    @torch.no_grad()
    def _compute_pseudo_labels(self, coarse: Batch) -> Tensor:
        """The targets of PAS. Without a teacher, they are from the rows' averaged features."""
        logits = coarse.teacher_logits
        if not self._has_teacher:
            logits = _SHARPENING * self.head(self.seen[coarse.row_indices])
        pseudo_labels = filter_by_parent(logits, coarse.parent_labels, self.class_parents)
        return self.pseudo_label_weight * pseudo_labels

    def _update_targets(self, views: list[Tensor]) -> None:
        generator = create_generator(0)
        # Without a teacher, a row has no features until it has been in a batch.
        parent_indices = self.parent_indices.where(views[0].any(1), UNKNOWN)
        parents = parent_indices[parent_indices != UNKNOWN].unique()
        groups = [torch.where(parent_indices == parent)[0] for parent in parents]
        base_masks = find_base_rows_by_parent(
            [views[0][group] for group in groups],
            [self._select_children(views[0], group[0]) for group in groups],
        )
        for group, is_base in zip(groups, base_masks, strict=True):
            self.targets[group[is_base]] = 0
            if len(indices := group[~is_base]) < max(self.cluster_counts):
                # A cluster for each image would teach the network to separate images of one class.
                self.targets[indices] = self.uniform_target
            else:
                rows = average_neighbours([view[indices] for view in views], generator)
                previous = self.targets[indices].split(self.cluster_counts, 1)
                clusters = [compute_soft_clusters(rows, part, generator) for part in previous]
                self.targets[indices] = torch.cat(clusters, 1)

    def _select_children(self, features: Tensor, row: Tensor) -> list[Tensor]:
        """The `features` of each base class below the parent of `row`."""
        is_child = (self.class_parents == self._parent_labels[row]).any(1)
        return [features[self._fine_labels == label] for label in torch.where(is_child)[0]]
