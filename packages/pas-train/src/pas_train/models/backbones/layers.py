"""Layers that several backbones use."""

from collections.abc import Sequence

from torch import Tensor, nn


class Residual(nn.Module):
    """The sum of `branch` and `shortcut`, with no activation."""

    def __init__(self, branch: Sequence[nn.Module], shortcut: Sequence[nn.Module]) -> None:
        super().__init__()
        self.branch, self.shortcut = nn.Sequential(*branch), nn.Sequential(*shortcut)

    def forward(self, maps: Tensor) -> Tensor:
        total: Tensor = self.branch(maps) + self.shortcut(maps)
        return total


def create_conv_norm(
    in_channels: int, out_channels: int, size: int = 3, stride: int = 1
) -> list[nn.Module]:
    """A padded convolution and its batch norm."""
    convolution = nn.Conv2d(in_channels, out_channels, size, stride, size // 2, bias=False)
    return [convolution, nn.BatchNorm2d(out_channels)]


def create_pooled_conv_norm(in_channels: int, out_channels: int) -> list[nn.Module]:
    """Max-pooling precedes the batch norm and any activation, which quarters their work."""
    convolution, norm = create_conv_norm(in_channels, out_channels)
    return [convolution, nn.MaxPool2d(2), norm]


def join_blocks(blocks: Sequence[Sequence[nn.Module]]) -> nn.Sequential:
    """The layers of all `blocks`, with a ReLU between consecutive blocks."""
    layers = [layer for block in blocks for layer in (*block, nn.ReLU(inplace=True))]
    return nn.Sequential(*layers[:-1])


def initialize_convolutions(network: nn.Module) -> nn.Module:
    """Apply He initialization to every convolution of `network`, and return it."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return network
