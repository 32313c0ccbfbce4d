"""The paper's ResNet-18."""

from torch import nn

from pas_train.models.backbones.layers import Residual, create_conv_norm, initialize_convolutions


def build_resnet18(channels: int) -> nn.Module:
    """It has a 3×3 stem of stride 1, no max-pool, and no ReLU after the last sum."""
    layers, channels = create_conv_norm(channels, 64), 64
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = width // channels
        branch = create_conv_norm(channels, width, stride=stride)
        branch += [nn.ReLU(inplace=True), *create_conv_norm(width, width)]
        shortcut = create_conv_norm(channels, width, 1, stride) if stride > 1 else []
        layers += [nn.ReLU(inplace=True), Residual(branch, shortcut)]
        channels = width
    return initialize_convolutions(nn.Sequential(*layers))
