"""ResNet-12 at the widths of Lee et al. 2019, without DropBlock."""

from torch import nn

from pas_train.models.backbones.layers import Residual, create_conv_norm, initialize_convolutions

_NEGATIVE_SLOPE = 0.1


def build_resnet12(channels: int) -> nn.Module:
    """Four residual blocks of three 3×3 convolutions, each followed by max-pooling."""
    layers: list[nn.Module] = []
    for width in (64, 160, 320, 640):
        branch = create_conv_norm(channels, width)
        for _ in range(2):
            branch += [nn.LeakyReLU(_NEGATIVE_SLOPE, inplace=True), *create_conv_norm(width, width)]
        block = Residual(branch, create_conv_norm(channels, width, size=1))
        layers += [block, nn.MaxPool2d(2), nn.LeakyReLU(_NEGATIVE_SLOPE, inplace=True)]
        channels = width
    return initialize_convolutions(nn.Sequential(*layers[:-1]))
