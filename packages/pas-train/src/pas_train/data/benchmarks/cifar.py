"""CIFAR-100 (Krizhevsky 2009), from class directories, torchvision's files or parquet files.

An image's id is `<train or test>/<class>/<file name>`. Hugging Face's parquet files have no file
names, so the row number is used instead. The split is drawn from the pixels, so that it is the same
for all three formats.
"""

import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from pas_store.images.decode import DecodedImages, Pixels
from pas_store.images.framing import Framing
from pas_store.images.scanning import find_images
from pas_store.utils.errors import PasError
from pas_train.data.benchmarks.pickles import PICKLE_ERRORS, load_pickle
from pas_train.data.benchmarks.standard import check_class_sizes
from pas_train.data.cache import decode_all_images, decode_files
from pas_train.data.cache_directory import get_cache_directory
from pas_train.data.images import LabelledImages
from pas_train.data.transforms import Shift
from pas_train.runtime.progress import Progress

IMAGES_PER_CLASS = 600

_CLASSES_BY_PARENT = {
    "aquatic_mammals": "beaver dolphin otter seal whale",
    "fish": "aquarium_fish flatfish ray shark trout",
    "flowers": "orchid poppy rose sunflower tulip",
    "food_containers": "bottle bowl can cup plate",
    "fruit_and_vegetables": "apple mushroom orange pear sweet_pepper",
    "household_electrical_devices": "clock keyboard lamp telephone television",
    "household_furniture": "bed chair couch table wardrobe",
    "insects": "bee beetle butterfly caterpillar cockroach",
    "large_carnivores": "bear leopard lion tiger wolf",
    "large_man-made_outdoor_things": "bridge castle house road skyscraper",
    "large_natural_outdoor_scenes": "cloud forest mountain plain sea",
    "large_omnivores_and_herbivores": "camel cattle chimpanzee elephant kangaroo",
    "medium_mammals": "fox porcupine possum raccoon skunk",
    "non-insect_invertebrates": "crab lobster snail spider worm",
    "people": "baby boy girl man woman",
    "reptiles": "crocodile dinosaur lizard snake turtle",
    "small_mammals": "hamster mouse rabbit shrew squirrel",
    "trees": "maple_tree oak_tree palm_tree pine_tree willow_tree",
    "vehicles_1": "bicycle bus motorcycle pickup_truck train",
    "vehicles_2": "lawn_mower rocket streetcar tank tractor",
}
PARENT = {name: parent for parent, names in _CLASSES_BY_PARENT.items() for name in names.split()}

_ARCHIVE_DIRECTORY = "cifar-100-python"
DATA_HINT = (
    f"--data must contain all of CIFAR-100: class directories, {_ARCHIVE_DIRECTORY} or "
    "parquet files."
)


def load_cifar100(root: Path | None, class_table: None, progress: Progress) -> LabelledImages:
    """Load all 60,000 images: CIFAR-100-CL pools the original training and test images."""
    root = root or _download_cifar100(progress)
    pickle_directory = next(
        (path for path in (root, root / _ARCHIVE_DIRECTORY) if (path / "meta").is_file()), None
    )
    if pickle_directory:
        ids, pixels = _read_pickles(pickle_directory)
        names, decoded = _parse_class_names(root, ids), DecodedImages.from_pixels(pixels)
    elif tables := sorted([*root.glob("*.parquet"), *root.glob("[!.]*/*.parquet")]):
        ids, files = _read_parquet(tables)
        names = _parse_class_names(root, ids)
        decoded = decode_all_images(
            str(root.resolve()), ids, files, Framing.create_square(32), progress
        )
    else:
        ids = find_images(root)
        names, decoded = _parse_class_names(root, ids), decode_files(root, ids, 32, progress)
    classes: list[tuple[str, ...]] = [(PARENT[name], name) for name in names]
    return LabelledImages(
        "cifar100-cl", ids, classes, decoded, Shift(32, flip=True), shuffles_by_content=True
    )


def _parse_class_names(root: Path, ids: list[str]) -> list[str]:
    """Return the class of each of `ids`, after checking that they are the complete data set."""
    names = [f"/{image_id}".split("/")[-2] for image_id in ids]
    if unknown_names := set(names) - PARENT.keys():
        unknown_id = ids[names.index(min(unknown_names))]
        raise PasError(
            f"{root / unknown_id} is not in the directory of a CIFAR-100 class. {DATA_HINT}"
        )
    check_class_sizes(root, names, PARENT, IMAGES_PER_CLASS, DATA_HINT)
    return names


def _download_cifar100(progress: Progress) -> Path:
    from torchvision.datasets import CIFAR100

    root = get_cache_directory()
    progress.log(f"Using CIFAR-100 in {root}; it is downloaded (161 MB) if it is absent.")
    try:
        with redirect_stdout(sys.stderr):
            CIFAR100(root, download=True)
    except (OSError, RuntimeError) as error:
        raise PasError(
            f"CIFAR-100 could not be downloaded ({error}). Pass a local copy as --data."
        ) from error
    return root


def _read_pickles(directory: Path) -> tuple[list[str], Pixels]:
    ids, planes = [], []
    try:
        names = load_pickle(directory / (part := "meta"))["fine_label_names"]
        for part in ("train", "test"):
            batch = load_pickle(directory / part)
            rows = zip(batch["fine_labels"], batch["filenames"], strict=True)
            ids += [f"{part}/{names[label]}/{file}" for label, file in rows]
            planes.append(batch["data"].reshape(len(batch["filenames"]), 3, 32, 32))
    except PICKLE_ERRORS as error:
        raise PasError(
            f"{directory / part} is not a valid CIFAR-100 file ({error}). Download it again."
        ) from error
    return ids, np.ascontiguousarray(np.concatenate(planes).transpose(0, 2, 3, 1))


def _read_parquet(tables: list[Path]) -> tuple[list[str], list[bytes]]:
    import pyarrow.parquet

    names = dict(enumerate(sorted(PARENT)))  # Labels index the sorted class names.
    ids, files = [], list[bytes]()
    for table in tables:
        part = "test" if "test" in table.name else "train"
        try:
            for row in pyarrow.parquet.read_table(table, columns=["img", "fine_label"]).to_pylist():
                ids.append(f"{part}/{names[row['fine_label']]}/{len(files):05}")
                files.append(bytes(row["img"]["bytes"]))
        except (ValueError, LookupError, TypeError) as error:
            raise PasError(
                f"{table} is not a valid CIFAR-100 table of img and fine_label. Download it again."
            ) from error
    return ids, files
