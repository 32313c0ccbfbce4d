"""The registry of untrained backbones, which map images to feature maps.

None ends in an activation, so the features are signed.
"""

from collections.abc import Callable

from torch import nn

from pas_train.models.backbones.conv4 import build_conv4
from pas_train.models.backbones.conv5 import build_conv5
from pas_train.models.backbones.resnet6 import build_resnet6
from pas_train.models.backbones.resnet7 import build_resnet7
from pas_train.models.backbones.resnet12 import build_resnet12
from pas_train.models.backbones.resnet18 import build_resnet18

BACKBONES: dict[str, Callable[[int], nn.Module]] = {
    "conv4": build_conv4,
    "conv5": build_conv5,
    "resnet6": build_resnet6,
    "resnet7": build_resnet7,
    "resnet12": build_resnet12,
    "resnet18": build_resnet18,
}
"""Each takes the number of channels of the images."""
