"""Defines how an image of any shape is resized and cropped to a network's square input."""

from dataclasses import dataclass, fields
from typing import Any, Self


@dataclass(frozen=True)
class Framing:
    """Scale the shorter side to `resize` and centre-crop to `size`, as torchvision does.

    Images are cached as squares of side `resize`, which leaves a margin for augmentation.
    """

    size: int
    resize: int
    channels: int = 3
    interpolation: str = "bilinear"
    squash: bool = False
    """Scale both sides to `resize`, ignoring the aspect ratio."""

    @classmethod
    def create_square(cls, side: int) -> Self:
        """Create a framing of `side` pixels with no margin."""
        return cls(side, side)

    def encode(self) -> dict[str, Any]:
        """Serialize for a model file and its digest: format 1's keys, and non-default fields."""
        keys = ["size", "resize", "channels", "interpolation", "squash"]
        keys += [field.name for field in fields(self) if getattr(self, field.name) != field.default]
        return {key: getattr(self, key) for key in keys}

    def scale_length(self, length: Any, shorter_length: Any) -> Any:
        """Return `length` after scaling. The arguments may be symbolic, for `torch.export`."""
        return self.resize if self.squash else self.resize * length // shorter_length

    def compute_margin(self, length: Any) -> Any:
        """Return the crop offset on a side of `length`: half the excess, rounded to even."""
        excess = length - self.size
        return (excess + excess // 2 % 2) // 2
