"""iNat2019-CL, from the files of the iNaturalist 2019 competition."""

import json
from collections import Counter
from pathlib import Path

from pas_store.taxonomy import ClassPath
from pas_store.utils.errors import PasError
from pas_train.data.cache import decode_files
from pas_train.data.images import PHOTO_CROP, PHOTO_SIDE, LabelledImages
from pas_train.runtime.progress import Progress

RANKS = ("kingdom", "order", "family", "genus", "species")
NOVEL_FRACTION = 0.4
MIN_IMAGES_PER_SPECIES = 100
MIN_SPECIES_PER_GENUS = 10

DATA_HINT = "--data must be the directory with train2019.json, val2019.json and train_val2019/."


def load_inat2019(root: Path, class_table: None, progress: Progress) -> LabelledImages:
    """Load the pooled training and validation images of the species that the paper selects."""
    # torchvision renames the image directory.
    image_directory = next(
        (root / name for name in ("train_val2019", "2019") if (root / name).is_dir()), None
    )
    if image_directory is None:
        raise PasError(f"{root} has no iNat2019 images. {DATA_HINT}")
    classes = read_image_classes(root)
    ids = sorted(classes)
    if missing_ids := [image for image in ids if not (image_directory / image).exists()]:
        raise PasError(
            f"{len(missing_ids):,} of the listed images are missing, such as "
            f"{image_directory / missing_ids[0]}. Extract the archive again."
        )
    decoded = decode_files(image_directory, ids, PHOTO_SIDE, progress)
    paths = [classes[image] for image in ids]
    return LabelledImages("inat2019-cl", ids, paths, decoded, PHOTO_CROP, RANKS, NOVEL_FRACTION)


def read_image_classes(root: Path) -> dict[str, ClassPath]:
    """Map each image to its class, for species with enough images in genera with enough species."""
    classes = _read_annotations(root / "train2019.json") | _read_annotations(root / "val2019.json")
    frequent_species = {
        path for path, count in Counter(classes.values()).items() if count >= MIN_IMAGES_PER_SPECIES
    }
    species_counts = Counter(path[:-1] for path in frequent_species)
    selected_species = {
        path for path in frequent_species if species_counts[path[:-1]] >= MIN_SPECIES_PER_GENUS
    }
    if not selected_species:
        raise PasError(
            f"No genus in {root} has {MIN_SPECIES_PER_GENUS} species of {MIN_IMAGES_PER_SPECIES} "
            f"images. {DATA_HINT}"
        )
    return {image: path for image, path in classes.items() if path in selected_species}


def _read_annotations(file: Path) -> dict[str, ClassPath]:
    if not file.is_file():
        raise PasError(f"There is no {file}, which gives each species' genus. {DATA_HINT}")
    try:
        content = json.loads(file.read_bytes())
        # The id, which names the class directory, distinguishes species with equal names.
        lineages = {
            category["id"]: (
                category["order"],
                category["family"],
                category["genus"],
                f"{category['name']} ({category['id']})",
            )
            for category in content["categories"]
        }
        files = {image["id"]: image["file_name"].split("/")[-3:] for image in content["images"]}
        # The paper's "kingdoms" are the top-level directories, such as Birds and Insects.
        return {
            "/".join(files[annotation["image_id"]]): (
                files[annotation["image_id"]][0],
                *lineages[annotation["category_id"]],
            )
            for annotation in content["annotations"]
        }
    except (ValueError, LookupError, TypeError) as error:
        raise PasError(
            f"{file} is not a valid iNat2019 annotation file ({error!r}). Download it again."
        ) from error
