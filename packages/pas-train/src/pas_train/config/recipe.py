"""Recipes: every setting of a training run, as frozen values."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Self, get_args

from pas_store.utils.errors import PasError, check_number, check_range, get_registry_entry

# With fewer steps, the network has not fitted the base classes and batch norm's statistics lag.
_MIN_STEP_COUNT = 250
_EPOCHS_PER_COARSE_PASS = 4

OptimizerName = Literal["sgd", "adamw", "muon"]
type Decay = Literal["cosine", "thirds", "fifths", "sixths"]
_RATE_FACTORS = {
    "cosine": (),
    "thirds": (1, 0.1, 0.01),
    "fifths": (1, 0.5, 0.25, 0.125, 0.0625),
    "sixths": (1, 1, 0.06, 0.06, 0.012, 0.0024),
}
"""For each step decay, the factor of the learning rate in each equal part of a run."""


@dataclass(frozen=True)
class Episodic:
    """The schedule of a method that trains on episodes: Nesterov SGD, with no warm-up.

    Attributes:
        epochs: The number of epochs.
        steps: Batches in an epoch.
        episodes: Episodes in a batch.
        shots: References for each class of an episode.
        queries: Queries for each class of an episode.
        learning_rate: The head's initial learning rate.
        decay: "cosine", or a step decay at "thirds", "fifths" or "sixths" of the run.
        backbone_rate: The backbone's learning rate, as a fraction of the head's.
        ways: Classes in an episode.
    """

    epochs: int
    steps: int
    episodes: int
    shots: int
    queries: int
    learning_rate: float
    decay: Decay
    backbone_rate: float = 1.0
    ways: int = 5

    def __post_init__(self) -> None:
        for name in ("epochs", "steps"):
            check_range(name, getattr(self, name), 1, 100_000)
        for name in ("episodes", "shots", "queries"):
            check_range(name, getattr(self, name), 1, 100)
        check_range("ways", self.ways, 2, 100)
        get_registry_entry("decay", self.decay, _RATE_FACTORS)
        for name in ("learning_rate", "backbone_rate"):
            check_number(name, getattr(self, name), 0)


@dataclass(frozen=True)
class Recipe:
    """The backbone and its schedule. Derive your own with `dataclasses.replace`.

    Attributes:
        backbone: What `--backbone` takes, as text.
        epochs: Passes over the finely labelled images.
        fine_batch: Finely labelled images in a batch.
        coarse_batch: Coarsely labelled images that join each batch, for methods that use them.
        decay: "cosine", or a step decay at "thirds", "fifths" or "sixths" of the run.
        head_std: The standard deviation of the cosine head's initial weights.
        image_size: The side to which your own images are resized, for an untrained backbone.
        learning_rate: The head's learning rate after the warm-up of epoch 1.
        momentum: SGD's momentum, or AdamW's first beta.
        weight_decay: Applies to every parameter.
        head_scale: The initial value of the cosine head's learned scale.
        optimiser: "sgd", "adamw", or "muon" for convolution filters and SGD for the rest.
        backbone_rate: The backbone's learning rate, as a fraction of the head's.
        frozen: Train an adapter on the backbone's features, and leave the backbone unchanged.
        anchor: For an adapter, the weight of the loss 1 − cosine(adapted, frozen features).
        coarse_passes: The minimum number of passes over the coarse images in a run. With 0, your
            own images get one every four epochs, and a benchmark has no minimum.
        student_batch: The fine batch of a method that has a teacher, instead of its default.
        spare_rows: For PAS+, the number of clusters in each parent, at each granularity.
        feat: FEAT's schedule, after pretraining by the fields above. `fit` sets its shots.
        metaoptnet: MetaOptNet's schedule.
        episodic: The one of those two that a training stage follows. `fit` sets it.
        episodes_above_32px: MetaOptNet's maximum episodes in a batch of larger images.
        filter_rate: Muon's learning rate, as a multiple of the backbone's.
        label_smoothing: The fraction of a target that is spread over all classes.
        min_crop_area: The smallest random crop, as a fraction of the image.
        colour_jitter: The largest relative change of saturation, contrast and brightness.
        image_scales: The images' side in each equal part of the run, as a fraction of the full
            side. The last epoch has the full side.
        mirror_views: If training mirrors the images, average the features of both orientations.
        view_scales: Average the features of the image at these multiples of its side, up to 2.
        skips_teacher: PAS+ has no teacher, and trains on the parents until its first clusters.
        relative_rate: Multiply the backbone's learning rate by the scale of its initial weights:
            the median of its matrices' root mean squares.
    """

    backbone: str
    epochs: int
    fine_batch: int
    coarse_batch: int
    decay: Decay
    head_std: float
    image_size: int
    learning_rate: float = 0.1
    momentum: float = 0.9
    weight_decay: float = 5e-4
    head_scale: float = 10.0
    optimiser: OptimizerName = "sgd"
    backbone_rate: float = 1.0
    frozen: bool = False
    anchor: float = 3.0
    coarse_passes: int = 0
    student_batch: int | None = None
    spare_rows: tuple[int, ...] = (2, 3, 5)
    feat: Episodic = Episodic(20, 100, 1, 5, 15, 2e-2, "fifths", backbone_rate=0.1)
    metaoptnet: Episodic = Episodic(36, 100, 2, 10, 6, 0.1, "cosine")
    episodic: Episodic | None = None
    episodes_above_32px: int | None = None
    filter_rate: float = 1.0
    label_smoothing: float = 0.0
    min_crop_area: float = 1.0
    colour_jitter: float = 0.0
    image_scales: tuple[float, ...] = (1.0,)
    mirror_views: bool = False
    skips_teacher: bool = False
    relative_rate: bool = False
    view_scales: tuple[float, ...] = (1.0,)

    def __post_init__(self) -> None:
        check_range("epochs", self.epochs, 1, 100_000)
        check_range("fine_batch", self.fine_batch, 2, 65_536)
        check_range("coarse_batch", self.coarse_batch, 1, 65_536)
        check_range("image_size", self.image_size, 8, 1024)
        check_range("coarse_passes", self.coarse_passes, 0, 100_000)
        if self.student_batch is not None:
            check_range("student_batch", self.student_batch, 2, 65_536)
        if self.episodes_above_32px is not None:
            check_range("episodes_above_32px", self.episodes_above_32px, 1, 100)
        for count in self.spare_rows:
            check_range("spare_rows", count, 1, 1000)
        for name in ("learning_rate", "weight_decay", "backbone_rate", "anchor", "filter_rate"):
            check_number(name, getattr(self, name), 0)
        for name in ("head_std", "head_scale"):
            check_number(name, getattr(self, name), 1e-6)
        for name in ("momentum", "label_smoothing", "colour_jitter"):
            check_number(name, getattr(self, name), 0, upper_bound=1)
        check_range("the length of image_scales", len(self.image_scales), 1, 100)
        check_range("the length of view_scales", len(self.view_scales), 1, 10)
        for scale in (scale for scale in self.view_scales if not 1 <= scale <= 2):
            raise PasError(f"view_scales must be from 1 to 2, not {scale!r}.")
        for name, values in (
            ("min_crop_area", [self.min_crop_area]),
            ("image_scales", self.image_scales),
        ):
            for value in (value for value in values if not 0 < value <= 1):
                raise PasError(f"{name} must be above 0 and at most 1, not {value!r}.")
        get_registry_entry("decay", self.decay, _RATE_FACTORS)
        types = {"backbone": str, "frozen": bool, "feat": Episodic, "metaoptnet": Episodic}
        for name, expected in types.items():
            if not isinstance(value := getattr(self, name), expected):
                raise PasError(f"{name} must be of type {expected.__name__}, not {value!r}.")
        get_registry_entry("optimiser", self.optimiser, dict.fromkeys(get_args(OptimizerName)))

    @property
    def has_distortion(self) -> bool:
        """Whether its crops, colours or scales replace the data's standard augmentation."""
        return (self.min_crop_area, self.colour_jitter, min(self.image_scales)) != (1, 0, 1)

    def compute_learning_rate(self, step: int, steps_per_epoch: int) -> float:
        """The head's learning rate.

        Args:
            step: Counted from 0 over the entire run.
            steps_per_epoch: The number of batches in an epoch.
        """
        warmup_steps = 0 if self.episodic else steps_per_epoch
        if step < warmup_steps:
            return self.learning_rate * (step + 1) / warmup_steps
        if factors := _RATE_FACTORS[self.decay]:
            epoch = step // steps_per_epoch
            return self.learning_rate * factors[len(factors) * epoch // self.epochs]
        progress = (step - warmup_steps) / (self.epochs * steps_per_epoch - warmup_steps)
        return self.learning_rate * (1 + math.cos(math.pi * progress)) / 2

    def get_image_scale(self, epoch: int) -> float:
        """The entry of `image_scales` for an epoch. The last has 1, for batch norm's statistics.

        Args:
            epoch: Counted from 0.
        """
        scales = self.image_scales
        return 1 if epoch == self.epochs - 1 else scales[epoch * len(scales) // self.epochs]

    def apply_schedule(self, episodic: Episodic) -> Self:
        """A copy that follows an episodic schedule instead of its own.

        Args:
            episodic: That schedule.
        """
        names = ("epochs", "learning_rate", "decay", "backbone_rate")
        values = {name: getattr(episodic, name) for name in names}
        return replace(self, episodic=episodic, optimiser="sgd", **values)

    def adjust_for_image_size(self, side: int) -> Self:
        """A copy that applies `episodes_above_32px`.

        Args:
            side: Of the images, in pixels.
        """
        if side <= 32 or self.episodes_above_32px is None:
            return self
        episodes = min(self.metaoptnet.episodes, self.episodes_above_32px)
        return replace(self, metaoptnet=replace(self.metaoptnet, episodes=episodes))

    def set_coarse_passes(self, rounding: Callable[[float], int] = math.floor) -> Self:
        """A copy with a pass over the coarse images every four epochs.

        Args:
            rounding: Rounds the number of passes.
        """
        return replace(self, coarse_passes=max(1, rounding(self.epochs / _EPOCHS_PER_COARSE_PASS)))

    def ensure_min_steps(self, fine_image_count: int) -> Self:
        """A copy with more epochs, if it would have too few steps.

        Args:
            fine_image_count: The number of finely labelled images.
        """
        steps_per_epoch = max(1, fine_image_count // self.fine_batch)
        return replace(self, epochs=max(self.epochs, math.ceil(_MIN_STEP_COUNT / steps_per_epoch)))
