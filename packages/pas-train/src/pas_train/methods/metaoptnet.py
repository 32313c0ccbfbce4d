"""MetaOptNet (Lee et al., CVPR 2019): learn features on which a few-shot SVM is accurate."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from pas_store.utils.errors import check_number
from pas_train.config.recipe import Recipe
from pas_train.methods.episodic import EpisodicMethod, build_episodic_recipe, compute_query_loss
from pas_train.methods.method import Batch, MethodContext, TrainingStage
from pas_train.models.svm import SvmHead


class MetaOptNet(EpisodicMethod):
    """Cross-entropy of the queries, under the SVM of each episode's references."""

    name = "metaoptnet"

    @dataclass(frozen=True)
    class Settings:
        label_smoothing: float = 0.1

        def __post_init__(self) -> None:
            check_number("label_smoothing", self.label_smoothing, 0, upper_bound=0.5)

    @classmethod
    def build_stages(cls, recipe: Recipe, shots: Sequence[int]) -> list[TrainingStage]:
        return [TrainingStage(cls, build_episodic_recipe(recipe, recipe.metaoptnet), "maps", "svm")]

    def __init__(self, context: MethodContext) -> None:
        super().__init__(context)
        self.pass_sizes = self.sampler.part_sizes

    def build_head(self, context: MethodContext) -> nn.Module:
        return SvmHead()

    def forward(self, episodes: Batch) -> Tensor:
        references, queries = self.sampler.split_features(episodes.features)
        logits = self.head(references, queries.flatten(1, 2))
        return compute_query_loss(logits, self.settings.label_smoothing)
