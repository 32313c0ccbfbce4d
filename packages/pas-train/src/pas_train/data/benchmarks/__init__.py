"""The registry of the benchmarks, their loaders, and the built-in data."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from pas_train.data.benchmarks import cifar, cub, inat, mini_imagenet, tiered
from pas_train.data.benchmarks.cifar_few_shot import load_cifar_few_shot
from pas_train.data.images import LabelledImages
from pas_train.runtime.progress import Progress


@dataclass(frozen=True)
class Benchmark:
    """The loader of a data set, and the options that it needs."""

    load_images: Callable[[Any, Any, Progress], LabelledImages]
    """Takes the values of --data and --class-table."""
    data_hint: str
    """A sentence that says what --data must be."""
    is_standard: bool = False
    """Whether it has a published split, with validation classes and no coarse images."""
    is_downloadable: bool = False
    has_class_table: bool = False
    paper_epochs: int = 300


BENCHMARKS = {
    "cifar100-cl": Benchmark(cifar.load_cifar100, cifar.DATA_HINT, is_downloadable=True),
    "inat2019-cl": Benchmark(inat.load_inat2019, inat.DATA_HINT),
    "tiered-imagenet-cl": Benchmark(
        tiered.load_tiered_imagenet_cl, tiered.DATA_HINT, has_class_table=True, paper_epochs=90
    ),
    "cifar-fs": Benchmark(
        partial(load_cifar_few_shot, "cifar-fs"), cifar.DATA_HINT, is_standard=True
    ),
    "fc100": Benchmark(partial(load_cifar_few_shot, "fc100"), cifar.DATA_HINT, is_standard=True),
    "mini-imagenet": Benchmark(
        mini_imagenet.load_mini_imagenet, mini_imagenet.DATA_HINT, is_standard=True
    ),
    "tiered-imagenet": Benchmark(
        tiered.load_tiered_imagenet, tiered.DATA_HINT, is_standard=True, paper_epochs=90
    ),
    "cub": Benchmark(cub.load_cub, cub.DATA_HINT, is_standard=True),
}
