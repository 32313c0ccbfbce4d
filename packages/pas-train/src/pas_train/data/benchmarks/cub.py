"""CUB-200-2011 (Wah et al. 2011), with the class split of Chen et al. 2019."""

import re
from pathlib import Path

from pas_store.images.scanning import find_images
from pas_store.layout import VALIDATION
from pas_store.taxonomy import ClassPath
from pas_store.utils.errors import PasError
from pas_train.data.benchmarks.standard import assign_class_roles, check_image_count
from pas_train.data.cache import decode_files
from pas_train.data.images import PHOTO_CROP, PHOTO_SIDE, LabelledImages
from pas_train.runtime.progress import Progress

IMAGE_COUNT = 11_788
DATA_HINT = (
    "--data must be CUB_200_2011, or have its class directories, such as "
    "001.Black_footed_Albatross."
)

_IMAGE_DIRECTORIES = ("CUB_200_2011/images", "images")
_IMAGE_ID = re.compile(r"(?:^|/)(?P<id>\d{3}\.[^/]+/[^/]+)$")


def load_cub(root: Path, class_table: None, progress: Progress) -> LabelledImages:
    """Load all the images, uncropped. The data set's own training and test images are pooled."""
    directory = next((root / name for name in _IMAGE_DIRECTORIES if (root / name).is_dir()), root)
    files = {}
    for file in find_images(directory):
        if not (match := _IMAGE_ID.search(file)):
            raise PasError(f"{directory / file} is not in a CUB class's directory. {DATA_HINT}")
        files[match["id"]] = file
    check_image_count(directory, len(ids := sorted(files)), IMAGE_COUNT, DATA_HINT)
    classes: list[ClassPath] = [(image_id.partition("/")[0],) for image_id in ids]
    decoded = decode_files(directory, [files[i] for i in ids], PHOTO_SIDE, progress)
    images = LabelledImages("cub", ids, classes, decoded, PHOTO_CROP, ("class",))
    return assign_class_roles(images, _get_role)


def _get_role(path: ClassPath) -> str:
    """The roles repeat every 4 classes, which are numbered from 001."""
    return ("base", VALIDATION, "base", "novel")[(int(path[-1][:3]) - 1) % 4]
