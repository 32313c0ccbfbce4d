"""Conv-4 (Vinyals et al. 2016)."""

from torch import nn

from pas_train.models.backbones.layers import create_conv_norm


def build_conv4(channels: int) -> nn.Module:
    """Four blocks of a 3×3 convolution with 64 channels, batch norm, max-pooling and ReLU."""
    layers: list[nn.Module] = []
    for in_channels in (channels, 64, 64, 64):
        layers += [*create_conv_norm(in_channels, 64), nn.MaxPool2d(2), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1])
