"""A wider and deeper resnet6, at twice its cost."""

from torch import nn

from pas_train.models.backbones.layers import (
    Residual,
    create_conv_norm,
    create_pooled_conv_norm,
    join_blocks,
)


def build_resnet7(channels: int) -> nn.Module:
    """Seven 3×3 convolutions of 32 to 384 channels. The three that keep the width are residual."""
    branch = join_blocks([create_conv_norm(192, 192), create_conv_norm(192, 192)])
    return join_blocks(
        [
            create_pooled_conv_norm(channels, 32),
            create_pooled_conv_norm(32, 128),
            create_conv_norm(128, 192),
            [Residual(list(branch), [])],
            create_pooled_conv_norm(192, 384),
            [Residual(create_conv_norm(384, 384), [])],
        ]
    )
