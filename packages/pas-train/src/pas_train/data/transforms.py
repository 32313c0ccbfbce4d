"""Batched augmentation on the device. Its random parameters are drawn separately, in advance."""

import math
from dataclasses import dataclass

import torch
from torch import Generator, Tensor
from torch.nn import functional

from pas_train.config.recipe import Recipe

_CROP_ATTEMPT_COUNT = 10
_MAX_SHIFT_STEPS = 2.5
_MIN_SCALED_SIZE = 16


@dataclass(frozen=True)
class Shift:
    """Pad with black by an eighth of the side, the paper's 4 pixels at 32, and crop at random."""

    size: int
    flip: bool = False
    """Whether to mirror at random. That would change the class of a character."""

    def draw(self, shape: tuple[int, ...], generator: Generator) -> Tensor:
        """Draw a (*shape, 3) tensor: each crop's top and left offsets, and its mirror flag."""
        corners = torch.randint(2 * (self.size // 8) + 1, (*shape, 2), generator=generator)
        return torch.cat([corners, _draw_flips(self.flip, shape, generator)[..., None]], -1)

    def __call__(self, images: Tensor, draws: Tensor) -> Tensor:
        """Apply `draws` to `images` of shape (batch, size, size, channels), keeping the shape."""
        padded = functional.pad(images, (0, 0, *[self.size // 8] * 4))
        windows = padded.unfold(1, self.size, 1).unfold(2, self.size, 1).permute(0, 1, 2, 4, 5, 3)
        crops = windows[torch.arange(len(images), device=images.device), draws[:, 0], draws[:, 1]]
        return torch.where(draws[:, 2, None, None, None] > 0, crops.flip(2), crops)


@dataclass(frozen=True)
class ResizedCrop:
    """A random crop of aspect ratio 3/4 to 4/3, resized. The defaults are ImageNet's standard."""

    size: int
    flip: bool = True
    smallest: float = 0.08
    """The minimum fraction of the image's area that a crop covers."""

    def draw(self, shape: tuple[int, ...], generator: Generator) -> Tensor:
        """Draw a (*shape, 4) tensor: each crop's width, height and centre, in [-1, 1] units.

        The width of a mirrored crop is negative.
        """
        sides = torch.ones(*shape, 2)  # The fallback if no attempt fits in the image.
        for _ in range(_CROP_ATTEMPT_COUNT):
            area, aspect = torch.rand(2, *shape, 1, generator=generator)
            stretch = ((2 * aspect - 1) * math.log(4 / 3) / 2).exp()
            area = self.smallest + (1 - self.smallest) * area
            candidate_sides = area.sqrt() * torch.cat([stretch, 1 / stretch], -1)
            sides = torch.where(
                (candidate_sides <= 1).all(-1, keepdim=True), candidate_sides, sides
            )
        centres = (1 - sides) * (2 * torch.rand(*shape, 2, generator=generator) - 1)
        sides[..., 0] *= 1 - 2 * _draw_flips(self.flip, shape, generator)
        return torch.cat([sides, centres], -1)

    def __call__(self, images: Tensor, draws: Tensor) -> Tensor:
        """Crop (batch, side, side, channels) `images` to (batch, size, size, channels) floats."""
        return _resample_crops(images, draws, self.size, "border").permute(0, 2, 3, 1).contiguous()


@dataclass(frozen=True)
class Distortion:
    """A shifted square crop, resized to `size`, with scaled saturation, contrast and brightness.

    The fields but `size` and `flip` are those of the recipe.
    """

    size: int
    flip: bool
    min_crop_area: float
    colour_jitter: float

    def draw(self, shape: tuple[int, ...], generator: Generator) -> Tensor:
        """Draw a (*shape, 7) tensor: the four values of `ResizedCrop`, and three colour factors."""
        area, position, shift, colour = (
            torch.rand(*shape, count, generator=generator) for count in (1, 2, 2, 3)
        )
        side = (self.min_crop_area + (1 - self.min_crop_area) * area).sqrt()
        # Steps of a 32nd of the side, so that a whole 32-pixel image is not blurred.
        offsets = (_MAX_SHIFT_STEPS * (2 * shift - 1)).round() / 16
        width = side * (1 - 2 * _draw_flips(self.flip, shape, generator)[..., None])
        factors = 1 + self.colour_jitter * (2 * colour - 1)
        return torch.cat([width, side, (1 - side) * (2 * position - 1) + offsets, factors], -1)

    def __call__(self, images: Tensor, draws: Tensor) -> Tensor:
        """Map (batch, side, side, channels) `images` to (batch, size, size, channels) floats."""
        planes = _resample_crops(images, draws[:, :4], self.size, "reflection")
        if self.colour_jitter:
            saturation, contrast, brightness = draws[:, 4:, None, None].split(1, 1)
            grey = planes.mean(1, keepdim=True)
            planes = grey.mean((2, 3), keepdim=True).lerp(grey.lerp(planes, saturation), contrast)
            planes = (planes * brightness).clamp(0, 255)
        return planes.permute(0, 2, 3, 1).contiguous()


@dataclass(frozen=True)
class Unchanged:
    """The identity augmentation, for stored features."""

    def draw(self, shape: tuple[int, ...], generator: Generator) -> Tensor:
        """Return an empty tensor of shape (*shape, 0)."""
        return torch.empty(*shape, 0)

    def __call__(self, features: Tensor, draws: Tensor) -> Tensor:
        return features


type Augmentation = Shift | ResizedCrop | Distortion | Unchanged


def adapt_augmentation(default: Augmentation, recipe: Recipe, epoch: int) -> Augmentation:
    """The augmentation of `epoch`: the data's `default`, unless the recipe has its own."""
    if not recipe.has_distortion or isinstance(default, Unchanged):
        return default
    size = default.size
    if size >= 2 * _MIN_SCALED_SIZE:  # Smaller images have no detail to spare.
        size = max(round(recipe.get_image_scale(epoch) * size), _MIN_SCALED_SIZE)
    return Distortion(size, default.flip, recipe.min_crop_area, recipe.colour_jitter)


def compute_relative_area(default: Augmentation, recipe: Recipe, epoch: int) -> float:
    """The pixels of an image in `epoch` as a fraction of the full size, for estimates of time."""
    augmentation = adapt_augmentation(default, recipe, epoch)
    if isinstance(default, Unchanged) or isinstance(augmentation, Unchanged):
        return 1
    return (augmentation.size / default.size) ** 2


def _resample_crops(images: Tensor, boxes: Tensor, size: int, padding_mode: str) -> Tensor:
    """(batch, channels, size, size) crops. A box is a width, a height and a centre in [-1, 1]."""
    offsets = (2 * torch.arange(size, device=images.device) + 1) / size - 1
    coordinates = boxes[:, None, 2:] + boxes[:, None, :2] * offsets[:, None]
    grid = torch.stack(
        torch.broadcast_tensors(coordinates[:, None, :, 0], coordinates[..., 1, None]), -1
    )
    planes = images.permute(0, 3, 1, 2).float()
    return functional.grid_sample(planes, grid, padding_mode=padding_mode, align_corners=False)


def _draw_flips(flip: bool, shape: tuple[int, ...], generator: Generator) -> Tensor:
    return torch.randint(2 if flip else 1, shape, generator=generator)
