"""The base class of training methods, built-in or plug-in."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from pas_store.taxonomy import Labels
from pas_store.utils.errors import PasError
from pas_train.config.recipe import Recipe
from pas_train.models.encoder import FeatureMode
from pas_train.models.head import CosineHead
from pas_train.sampling.samplers import BatchSampler
from pas_train.sampling.training_set import TrainingLabels

type Supervision = Literal["fine", "unlabelled", "coarse", "withheld"]


class IncompatibleDataError(PasError):
    """The data lacks the images or labels that a method requires."""


class Batch(NamedTuple):
    """One sampler's part of a training batch.

    Attributes:
        features: (rows, width) outputs of the backbone on the augmented images.
        row_indices: (rows,) indices into the tensors of `TrainingLabels` and of `Teacher`.
        fine_labels: (rows,) indices of the head's classes, or -1.
        parent_labels: (rows,) coarse labels, or -1.
        teacher_logits: (rows, classes) on the un-augmented images; no columns without a teacher.
    """

    features: Tensor
    row_indices: Tensor
    fine_labels: Tensor
    parent_labels: Tensor
    teacher_logits: Tensor


@dataclass(frozen=True)
class Teacher:
    """A teacher's outputs on the un-augmented training images.

    Attributes:
        logits: (rows, classes). It has no columns if the method has no teacher.
        load_features: Reads `features`.
    """

    logits: Tensor
    load_features: Callable[[], Tensor] = lambda: torch.empty(0)

    @cached_property
    def features(self) -> Tensor:
        """(rows, width) embeddings of unit length, read at first use."""
        return self.load_features()


@dataclass(frozen=True)
class MethodContext:
    """The argument of a `Method`'s constructor.

    Attributes:
        labels: The labels of every training row.
        samplers: The result of `Method.build_samplers`.
        recipe: The recipe of this training stage.
        feature_width: The width of the backbone's features.
        settings: An instance of the method's `Settings`.
        teacher: The outputs of its `teacher_method`.
    """

    labels: TrainingLabels
    samplers: Sequence[BatchSampler]
    recipe: Recipe
    feature_width: int
    settings: Any
    teacher: Teacher

    def create_cosine_head(self, class_count: int) -> CosineHead:
        """A cosine head, initialised as the recipe specifies.

        Args:
            class_count: The number of its outputs.
        """
        recipe = self.recipe
        return CosineHead(class_count, self.feature_width, recipe.head_std, recipe.head_scale)


@dataclass(frozen=True)
class TrainingStage:
    """One model to train.

    Attributes:
        method: The class that provides its samplers and its loss.
        recipe: Its recipe.
        feature_mode: "signed" (the mean of the last maps), "rectified" (that after a ReLU) or
            "maps" (the rectified maps, flattened).
        classifier: The classifier of pas-eval that runs its head, if any.
        shots: The one shot count that it is trained for, if any.
        pretraining: The stage whose backbone it starts from, if any.
    """

    method: "type[Method]"
    recipe: Recipe
    feature_mode: FeatureMode = "signed"
    classifier: str | None = None
    shots: int | None = None
    pretraining: "TrainingStage | None" = None


@dataclass(frozen=True)
class _NoSettings:
    pass


class Method(nn.Module):
    """A training method. The class says what to train on, and an instance is one job's loss.

    A subclass defines `forward`. State in its parameters and persistent buffers is resumed.

    Args:
        context: The labels, the settings and the teacher of the job.

    Attributes:
        name: The representation's name. By default, the class's name in kebab case.
        supervision: "fine" gives `forward` one `Batch`, of finely labelled images. "unlabelled"
            adds a second, of the coarse split without its labels, and "coarse" adds it with them.
            "withheld" reveals the coarse split's fine labels, and the scores then say so.
        teacher_method: "baseline", "repr-multi", "pas" or "pas-plus", which is trained first.
        Settings: A frozen dataclass of hyperparameters with defaults, for `--set method.KEY=VALUE`.
        settings: The job's instance of it.
        head: The module that is stored with the representation: by default, a cosine head.
        classes: The store's label of each of the head's outputs, or `None`.
        class_parents: (classes, depth) each base class's ancestors, for `filter_by_parent`.
        label_smoothing: The recipe's, for the cross-entropy of hard labels.
        pass_sizes: The sizes of the parts of a batch, if the backbone must take them separately.
    """

    name: ClassVar[str]
    supervision: ClassVar[Supervision] = "fine"
    teacher_method: ClassVar[str | None] = None
    Settings: ClassVar[type[Any]] = _NoSettings
    pass_sizes: Sequence[int] = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" not in vars(cls):
            word_boundary = r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|_"
            cls.name = re.sub(word_boundary, "-", cls.__name__).strip("-").lower()

    def __init__(self, context: MethodContext) -> None:
        super().__init__()
        labels, self.settings = context.labels, context.settings
        self.label_smoothing = context.recipe.label_smoothing
        self.classes: Labels | None = labels.classes
        self.class_parents = nn.Buffer(labels.class_parents, persistent=False)
        self._fine_labels = nn.Buffer(labels.fine, persistent=False)
        self._parent_labels = nn.Buffer(labels.parents, persistent=False)
        self._teacher_logits = nn.Buffer(context.teacher.logits, persistent=False)
        self._batch_sizes = [sampler.batch_size for sampler in context.samplers]
        self.head = self.build_head(context)

    @classmethod
    def build_samplers(cls, labels: TrainingLabels, recipe: Recipe) -> list[BatchSampler]:
        """A sampler for each argument of `forward`.

        Args:
            labels: The labels that `supervision` allows.
            recipe: The recipe of the training stage.
        """
        samplers = [build_fine_sampler(labels, recipe)]
        if cls.supervision in ("fine", "withheld"):
            return samplers
        if not len(labels.coarse_rows):
            raise IncompatibleDataError(
                f"There are no coarse images, with only a coarse label, for {cls.name} to train "
                "on. Add some with --coarse-data, or train --method baseline."
            )
        return [*samplers, build_coarse_sampler(labels.coarse_rows, recipe)]

    @classmethod
    def build_stages(cls, recipe: Recipe, shots: Sequence[int]) -> list[TrainingStage]:
        """The models to train and store.

        Args:
            recipe: The resolved recipe.
            shots: The values of `--shots`.
        """
        fine_batch = (cls.teacher_method and recipe.student_batch) or recipe.fine_batch
        return [TrainingStage(cls, replace(recipe, fine_batch=fine_batch, spare_rows=()))]

    @classmethod
    def needs_teacher(cls, recipe: Recipe) -> bool:
        """Whether its `teacher_method`, if it has one, is trained unless `--teacher` names one.

        Args:
            recipe: The resolved recipe.
        """
        return True

    def build_head(self, context: MethodContext) -> nn.Module:
        """The value of `head`.

        Args:
            context: The argument of the constructor.
        """
        return context.create_cosine_head(len(context.labels.classes))

    def on_epoch_start(self, epoch: int, epoch_count: int) -> None:
        """Called before each epoch.

        Args:
            epoch: Counted from 0.
            epoch_count: The number of epochs in the run.
        """

    def compute_logits(self, *batches: Batch) -> Sequence[Tensor]:
        """The head's outputs for each batch, from one call of it.

        Args:
            *batches: Arguments of `forward`.
        """
        logits: Tensor = self.head(concatenate_features(batches))
        return torch.split(logits, [len(batch.features) for batch in batches])

    def compute_fine_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        """The mean cross-entropy of the fine labels, with the recipe's label smoothing.

        Args:
            logits: The head's outputs for `batch`.
            batch: Finely labelled images.
        """
        return cross_entropy(logits, batch.fine_labels, label_smoothing=self.label_smoothing)

    def compute_loss(self, features: Tensor, rows: Tensor) -> Tensor:
        """Divide one step among the samplers, and call `forward`.

        Args:
            features: (batch, width) outputs of the backbone.
            rows: (batch,) indices of the training rows.
        """
        labels = self._fine_labels[rows], self._parent_labels[rows], self._teacher_logits[rows]
        columns = [column.split(self._batch_sizes) for column in (features, rows, *labels)]
        loss: Tensor = self(*[Batch(*values) for values in zip(*columns, strict=True)])
        return loss


def concatenate_features(batches: Sequence[Batch]) -> Tensor:
    """The features of all the `batches`, in order."""
    return torch.cat([batch.features for batch in batches])


def build_fine_sampler(labels: TrainingLabels, recipe: Recipe) -> BatchSampler:
    """Samples the finely labelled images."""
    if (class_count := len(labels.classes)) < 2:
        raise PasError(
            f"Training requires at least 2 classes with fine labels, but the data has "
            f"{class_count}."
        )
    return BatchSampler(labels.fine_rows, recipe.fine_batch)


def build_coarse_sampler(rows: Tensor, recipe: Recipe) -> BatchSampler:
    """Samples these `rows` of the coarse images."""
    return BatchSampler(rows, recipe.coarse_batch, recipe.coarse_passes / recipe.epochs)
