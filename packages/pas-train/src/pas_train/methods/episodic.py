"""The base class of the methods that train on episodes."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from pas_train.config.recipe import Episodic, Recipe
from pas_train.methods.method import Method, MethodContext
from pas_train.sampling.episodes import EpisodeSampler
from pas_train.sampling.samplers import BatchSampler
from pas_train.sampling.training_set import TrainingLabels


class EpisodicMethod(Method):
    """A row's position in the batch determines its label, so the head has no fixed classes."""

    @classmethod
    def build_samplers(cls, labels: TrainingLabels, recipe: Recipe) -> list[BatchSampler]:
        assert recipe.episodic is not None
        return [EpisodeSampler.from_labels(labels, recipe.episodic)]

    def __init__(self, context: MethodContext) -> None:
        super().__init__(context)
        (sampler,) = context.samplers
        assert isinstance(sampler, EpisodeSampler)
        self.sampler, self.classes = sampler, None


def build_episodic_recipe(recipe: Recipe, schedule: Episodic) -> Recipe:
    """The recipe of a stage that follows `schedule`."""
    return replace(recipe, spare_rows=()).apply_schedule(schedule)


def compute_query_loss(logits: Tensor, smoothing: float = 0) -> Tensor:
    """Mean cross-entropy of (episodes, queries, ways) `logits`, with the queries in class order.

    The incorrect classes together get `smoothing` of each target.
    """
    episode_count, query_count, ways = logits.shape
    labels = torch.arange(query_count, device=logits.device) // (query_count // ways)
    smoothing *= ways / (ways - 1)  # torch gives a part of it to the correct class too.
    targets = labels.repeat(episode_count)
    return cross_entropy(logits.flatten(0, 1), targets, label_smoothing=smoothing)
