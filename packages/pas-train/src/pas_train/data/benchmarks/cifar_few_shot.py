"""CIFAR-FS (Bertinetto et al. 2019) and FC100 (Oreshkin et al. 2018): two splits of CIFAR-100."""

from dataclasses import replace
from pathlib import Path

from pas_store.layout import VALIDATION
from pas_train.data.benchmarks.cifar import PARENT, load_cifar100
from pas_train.data.benchmarks.standard import assign_class_roles
from pas_train.data.images import LabelledImages
from pas_train.runtime.progress import Progress

_CIFAR_FS_VALIDATION_CLASSES = (
    "beaver beetle butterfly camel cattle crab crocodile flatfish lamp maple_tree motorcycle "
    "otter sea shark television tractor"
)
_CIFAR_FS_NOVEL_CLASSES = (
    "baby bed bicycle chimpanzee fox leopard man pickup_truck plain poppy rocket rose snail "
    "sweet_pepper table telephone wardrobe whale woman worm"
)
_FC100_ROLE_BY_PARENT = {
    "large_carnivores": VALIDATION,
    "large_omnivores_and_herbivores": VALIDATION,
    "non-insect_invertebrates": VALIDATION,
    "small_mammals": VALIDATION,
    "aquatic_mammals": "novel",
    "insects": "novel",
    "medium_mammals": "novel",
    "people": "novel",
}

ROLE_BY_CLASS = {
    "cifar-fs": dict.fromkeys(PARENT, "base")
    | dict.fromkeys(_CIFAR_FS_VALIDATION_CLASSES.split(), VALIDATION)
    | dict.fromkeys(_CIFAR_FS_NOVEL_CLASSES.split(), "novel"),
    "fc100": {name: _FC100_ROLE_BY_PARENT.get(parent, "base") for name, parent in PARENT.items()},
}


def load_cifar_few_shot(
    name: str, root: Path, class_table: None, progress: Progress
) -> LabelledImages:
    """Load all of CIFAR-100, with the class roles of the benchmark `name`."""
    images = replace(load_cifar100(root, class_table, progress), name=name)
    return assign_class_roles(images, lambda path: ROLE_BY_CLASS[name][path[-1]])
