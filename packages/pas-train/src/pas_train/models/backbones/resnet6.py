"""A network between conv5 and ResNet-18, with most of its work on small maps, where it is fast."""

from torch import nn

from pas_train.models.backbones.layers import (
    Residual,
    create_conv_norm,
    create_pooled_conv_norm,
    join_blocks,
)


def build_resnet6(channels: int) -> nn.Module:
    """Six 3×3 convolutions of 32 to 256 channels. The two that keep the width are residual."""
    blocks: list[list[nn.Module]] = [
        create_pooled_conv_norm(channels, 32),
        create_pooled_conv_norm(32, 64),
        create_conv_norm(64, 128),
        [Residual(create_conv_norm(128, 128), [])],
        create_pooled_conv_norm(128, 256),
        [Residual(create_conv_norm(256, 256), [])],
    ]
    return join_blocks(blocks)
