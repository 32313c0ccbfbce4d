"""A small residual network on the features of a frozen model."""

from typing import Any

from torch import Tensor, nn
from torch.nn.functional import normalize

from pas_store.images.framing import Framing
from pas_store.sealed import compute_digest
from pas_train.data.leakage import TrainingRecord
from pas_train.models.encoder import Encoder, hash_weights

_HIDDEN_WIDTH = 512
_DROPOUT = 0.2


class Adapter(nn.Module):
    """Starts as the identity, up to length. It takes images with a `base`, and features without."""

    def __init__(
        self, width: int, base_digest: str, hidden: int = _HIDDEN_WIDTH, base: "Model | None" = None
    ) -> None:
        super().__init__()
        self.width, self.base, self._base_digest, self._hidden = width, base, base_digest, hidden
        self.training_record = TrainingRecord.create_empty()
        output_layer = nn.Linear(hidden, width)
        nn.init.zeros_(output_layer.weight)
        nn.init.zeros_(output_layer.bias)
        self.branch = nn.Sequential(
            nn.Linear(width, hidden), nn.ReLU(), nn.Dropout(_DROPOUT), output_layer
        )

    @property
    def framing(self) -> Framing | None:
        """The framing of its input images, or `None` if it takes features."""
        return None if self.base is None else self.base.framing

    @property
    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments, as a model file stores them."""
        return {
            "width": self.width,
            "hidden": self._hidden,
            "base_digest": self._base_digest if self.base is None else self.base.compute_digest(),
            "base": None if self.base is None else self.base.architecture,
        }

    def forward(self, inputs: Tensor) -> Tensor:
        return self.adapt_features(inputs if self.base is None else self.base(inputs))

    def adapt_features(self, features: Tensor) -> Tensor:
        """Apply the adapter alone, to the frozen model's `features`."""
        # Each feature is then about 1 in magnitude, whatever the frozen model's own scale.
        features = normalize(features) * self.width**0.5
        adapted: Tensor = features + self.branch(features)
        return adapted

    def compute_digest(self) -> str:
        """Covers the frozen model too, and is the same whether or not that is attached."""
        base = self.architecture["base_digest"]
        return compute_digest({"base": base, "adapter": hash_weights(self.branch)})


type Model = Encoder | Adapter


def split_adapters(model: Model) -> tuple[Model, list[Adapter]]:
    """Return the network under all adapters of `model`, and those in the order of their use."""
    adapters: list[Adapter] = []
    while isinstance(model, Adapter) and model.base is not None:
        adapters.insert(0, model)
        model = model.base
    return model, adapters
