"""3 × 3 convolutions by Winograd's F(4 × 4, 3 × 3), which needs a quarter of the multiplications.

The matrices are those of Lavin and Gray (2016). The relative error in float32 is about 10⁻⁶.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

# With fewer channels or tiles, the transforms and the larger filters cost more than they save.
_MIN_CHANNELS, _MIN_TILE_COUNT = 128, 16
_MIN_TRAINING_CHANNELS, _MIN_TRAINING_BATCH_SIZE, _TRAINING_SIDES = 64, 32, (3, 4, 6, 7, 8)

_AXIS_TRANSFORMS = (
    torch.tensor(
        [
            [4.0, 0, -5, 0, 1, 0],
            [0, -4, -4, 1, 1, 0],
            [0, 4, -4, -1, 1, 0],
            [0, -2, -1, 2, 1, 0],
            [0, 2, -1, -2, 1, 0],
            [0, 4, 0, -5, 0, 1],
        ]
    ),
    torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
    torch.tensor(
        [[1.0, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
    ),
)
"""Of the input, the filter and the output, along one axis."""
_INPUT_TRANSFORM, _FILTER_TRANSFORM, _OUTPUT_TRANSFORM = (
    torch.kron(x, x) for x in _AXIS_TRANSFORMS
)


class _InferenceConv2d(nn.Conv2d):
    """For maps of any size, with its filters transformed once."""

    filters: Tensor

    def forward(self, input: Tensor) -> Tensor:
        batch_size, channels, height, width = input.shape
        row_count, column_count = -(-height // 4), -(-width // 4)
        if batch_size * row_count * column_count < _MIN_TILE_COUNT or min(height, width) < 4:
            return super().forward(input)
        margins = 0, 0, 1, 4 * column_count + 1 - width, 1, 4 * row_count + 1 - height
        tiles = pad(input.permute(0, 2, 3, 1), margins).unfold(1, 6, 4).unfold(2, 6, 4)
        spectra = _INPUT_TRANSFORM @ tiles.permute(4, 5, 0, 1, 2, 3).reshape(36, -1)
        products = spectra.view(36, -1, channels) @ self.filters
        blocks = _OUTPUT_TRANSFORM @ products.view(36, -1)
        maps = blocks.view(4, 4, batch_size, row_count, column_count, -1).permute(2, 3, 0, 4, 1, 5)
        maps = maps.reshape(batch_size, 4 * row_count, 4 * column_count, -1)[:, :height, :width]
        return (maps if self.bias is None else maps + self.bias).contiguous().permute(0, 3, 1, 2)


class _TrainingConv2d(nn.Conv2d):
    """For small square maps. Every step is a matrix product, so its gradient is as fast."""

    def forward(self, input: Tensor) -> Tensor:
        batch_size, channels, side, width = input.shape
        if side != width or side not in _TRAINING_SIDES or batch_size < _MIN_TRAINING_BATCH_SIZE:
            return super().forward(input)
        to_spectra, to_pixels = _build_side_transforms(side)
        count = len(to_spectra)  # 6 frequencies for each tile along a side
        spectra = (to_spectra @ input.permute(2, 3, 0, 1).reshape(side, -1)).view(count, side, -1)
        spectra = torch.bmm(to_spectra.expand(count, -1, -1), spectra)
        filters = _transform_filters(self.weight).unflatten(0, (6, 1, 6))
        filters = filters.expand(-1, count // 6, -1, -1, -1).flatten(0, 2)
        products = torch.bmm(spectra.view(6 * count, -1, channels), filters).view(count, count, -1)
        maps = to_pixels @ torch.bmm(to_pixels.expand(count, -1, -1), products).view(count, -1)
        maps = maps.view(side, side, batch_size, -1).permute(2, 0, 1, 3)
        return (maps if self.bias is None else maps + self.bias).contiguous().permute(0, 3, 1, 2)


def is_winograd_faster(device: torch.device, is_bf16: bool) -> bool:
    """With AVX-512, the direct convolution has twice the throughput that it has with AVX2."""
    return (
        device.type == "cpu" and not is_bf16 and torch.backends.cpu.get_cpu_capability() == "AVX2"
    )


def convert_convolutions[T: nn.Module](model: T) -> T:
    """Return a copy of `model` for float32 inference on a CPU, which shares its parameters."""
    converted = deepcopy(model, {id(parameter): parameter for parameter in model.parameters()})
    for layer in _find_convolutions(converted, _MIN_CHANNELS):
        layer.__class__, layer.filters = _InferenceConv2d, _transform_filters(layer.weight.detach())
    return converted


@contextmanager
def use_training_convolutions(model: nn.Module) -> Iterator[None]:
    """Convert the convolutions of `model` in place, for float32 training on a CPU."""
    layers = _find_convolutions(model, _MIN_TRAINING_CHANNELS)
    try:
        for layer in layers:
            layer.__class__ = _TrainingConv2d
        yield
    finally:
        for layer in layers:
            layer.__class__ = nn.Conv2d


def _find_convolutions(model: nn.Module, min_channels: int) -> list[nn.Conv2d]:
    return [
        layer
        for layer in model.modules()
        if type(layer) is nn.Conv2d
        and (layer.kernel_size, layer.padding_mode, layer.groups) == ((3, 3), "zeros", 1)
        and layer.stride == layer.padding == layer.dilation == (1, 1)
        and min(layer.in_channels, layer.out_channels) >= min_channels
        and layer.weight.dtype == torch.float32
    ]


def _transform_filters(weight: Tensor) -> Tensor:
    """(36, in_channels, out_channels) spectra."""
    spectra = _FILTER_TRANSFORM @ weight.permute(2, 3, 1, 0).reshape(9, -1)
    return spectra.view(36, weight.shape[1], -1)


@cache
def _build_side_transforms(side: int) -> tuple[Tensor, Tensor]:
    """The input and output transforms of a whole side, which include its padding and tiling."""
    tile_count = -(-side // 4)
    to_spectra = torch.zeros(6, tile_count, 4 * tile_count + 2)
    to_pixels = torch.zeros(4 * tile_count, 6, tile_count)
    for tile in range(tile_count):
        to_spectra[:, tile, 4 * tile : 4 * tile + 6] = _AXIS_TRANSFORMS[0]
        to_pixels[4 * tile : 4 * tile + 4, :, tile] = _AXIS_TRANSFORMS[2]
    return to_spectra[..., 1 : side + 1].flatten(0, 1).contiguous(), to_pixels[:side].flatten(1)
