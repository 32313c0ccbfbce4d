"""A small network for CPUs."""

from torch import nn

from pas_train.models.backbones.layers import create_conv_norm, create_pooled_conv_norm


def build_conv5(channels: int) -> nn.Module:
    """Five 3×3 convolutions. The first, second and fourth are pooled."""
    layers: list[nn.Module] = []
    for width, is_pooled in [(32, True), (64, True), (64, False), (128, True), (128, False)]:
        create_block = create_pooled_conv_norm if is_pooled else create_conv_norm
        layers += [*create_block(channels, width), nn.ReLU(inplace=True)]
        channels = width
    return nn.Sequential(*layers[:-1])
