"""FEAT (Ye et al., CVPR 2020): attention adapts an episode's prototypes to one another.

The backbone is first pretrained with a linear head. There is one model for each shot count.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from pas_store.utils.errors import check_number
from pas_train.config.recipe import Recipe
from pas_train.methods.baseline import Baseline
from pas_train.methods.episodic import EpisodicMethod, build_episodic_recipe, compute_query_loss
from pas_train.methods.method import Batch, MethodContext, TrainingStage

_TEMPERATURE, _AUXILIARY_TEMPERATURE = 32.0, 64.0


class FeatHead(nn.Module):
    """One attention head of full width, with a residual connection and a layer norm."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.output, self.norm = nn.Linear(width, width), nn.LayerNorm(width)
        for layer in (self.query, self.key, self.value, self.output):
            nn.init.xavier_normal_(layer.weight)
        self.drop_attention, self.drop_output = nn.Dropout(0.1), nn.Dropout(0.5)
        self.temperature = nn.Buffer(torch.tensor(_TEMPERATURE))

    def apply_attention(self, rows: Tensor) -> Tensor:
        """Self-attention within each set of (..., rows, width)."""
        attention = (self.query(rows) @ self.key(rows).mT / rows.shape[-1] ** 0.5).softmax(-1)
        residual = self.output(self.drop_attention(attention) @ self.value(rows))
        adapted: Tensor = self.norm(rows + self.drop_output(residual))
        return adapted

    def forward(self, references: Tensor, queries: Tensor) -> Tensor:
        """The logits, from (episodes, ways, shots, width) and (episodes, queries, width)."""
        prototypes = self.apply_attention(references.mean(2))
        return _compute_distance_logits(queries, prototypes) / self.temperature


class LinearBaseline(Baseline):
    """FEAT's pretraining."""

    def build_head(self, context: MethodContext) -> nn.Module:
        return nn.Linear(context.feature_width, len(context.labels.classes))


class FEAT(EpisodicMethod):
    """Cross-entropy of the queries, and of all the rows against their classes' adapted centres."""

    head: FeatHead

    @dataclass(frozen=True)
    class Settings:
        auxiliary_weight: float = 0.1

        def __post_init__(self) -> None:
            check_number("auxiliary_weight", self.auxiliary_weight, 0)

    @classmethod
    def build_stages(cls, recipe: Recipe, shots: Sequence[int]) -> list[TrainingStage]:
        pretraining = TrainingStage(LinearBaseline, replace(recipe, spare_rows=()), "rectified")
        recipes = {k: build_episodic_recipe(recipe, replace(recipe.feat, shots=k)) for k in shots}
        return [
            TrainingStage(cls, r, "rectified", "feat", k, pretraining) for k, r in recipes.items()
        ]

    def build_head(self, context: MethodContext) -> nn.Module:
        return FeatHead(context.feature_width)

    def forward(self, episodes: Batch) -> Tensor:
        references, queries = self.sampler.split_features(episodes.features)
        rows = torch.cat([references, queries], 2)
        logits = _compute_distance_logits(
            rows.flatten(1, 2), self.head.apply_attention(rows).mean(2)
        )
        auxiliary_loss = compute_query_loss(logits / _AUXILIARY_TEMPERATURE)
        query_loss = compute_query_loss(self.head(references, queries.flatten(1, 2)))
        weight: float = self.settings.auxiliary_weight
        return query_loss + weight * auxiliary_loss


def _compute_distance_logits(rows: Tensor, centres: Tensor) -> Tensor:
    """Negative squared distances, without each row's own squared norm, which softmax ignores."""
    return 2 * rows @ centres.mT - centres.square().sum(2)[:, None]
