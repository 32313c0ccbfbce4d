"""miniImageNet (Vinyals et al. 2016), with the class split of Ravi and Larochelle 2017."""

from pathlib import Path

import numpy as np

from pas_store.images.decode import Pixels
from pas_store.images.framing import Framing
from pas_store.layout import VALIDATION
from pas_store.taxonomy import ClassPath
from pas_store.utils.errors import PasError
from pas_train.data.benchmarks.imagenet_files import LAYOUT_HINT, find_class_files, list_wnids
from pas_train.data.benchmarks.pickles import PICKLE_ERRORS, load_pickle
from pas_train.data.benchmarks.standard import assign_class_roles, check_class_sizes
from pas_train.data.cache import decode_all_images, decode_files
from pas_train.data.images import PHOTO_CROP, PHOTO_SIDE, LabelledImages
from pas_train.runtime.progress import Progress

IMAGES_PER_CLASS = 600
DATA_HINT = (
    f"{LAYOUT_HINT} It may instead have the three files mini-imagenet-cache-*.pkl. All of "
    "ImageNet is not accepted, as miniImageNet has only 600 images of each class."
)

_WNIDS_BY_ROLE = {
    "base": (
        "n01532829 n01558993 n01704323 n01749939 n01770081 n01843383 n01910747 n02074367 "
        "n02089867 n02091831 n02101006 n02105505 n02108089 n02108551 n02108915 n02111277 "
        "n02113712 n02120079 n02165456 n02457408 n02606052 n02687172 n02747177 n02795169 "
        "n02823428 n02966193 n03017168 n03047690 n03062245 n03207743 n03220513 n03337140 "
        "n03347037 n03400231 n03476684 n03527444 n03676483 n03838899 n03854065 n03888605 "
        "n03908618 n03924679 n03998194 n04067472 n04243546 n04251144 n04258138 n04275548 "
        "n04296562 n04389033 n04435653 n04443257 n04509417 n04515003 n04596742 n04604644 "
        "n04612504 n06794110 n07584110 n07697537 n07747607 n09246464 n13054560 n13133613"
    ),
    VALIDATION: (
        "n01855672 n02091244 n02114548 n02138441 n02174001 n02950826 n02971356 n02981792 "
        "n03075370 n03417042 n03535780 n03584254 n03770439 n03773504 n03980874 n09256479"
    ),
    "novel": (
        "n01930112 n01981276 n02099601 n02110063 n02110341 n02116738 n02129165 n02219486 "
        "n02443484 n02871525 n03127925 n03146219 n03272010 n03544143 n03775546 n04146614 "
        "n04149813 n04418357 n04522168 n07613480"
    ),
}
ROLE_BY_CLASS = {wnid: role for role, wnids in _WNIDS_BY_ROLE.items() for wnid in wnids.split()}


def load_mini_imagenet(root: Path, class_table: None, progress: Progress) -> LabelledImages:
    """Load all 60,000 images. A class's role follows from its wnid, not from its file or part."""
    pixels = _read_pickles(root)
    files = {} if pixels else find_class_files(root, ROLE_BY_CLASS, DATA_HINT)
    wnids = list_wnids(ids := sorted(pixels or files))
    check_class_sizes(root, wnids, ROLE_BY_CLASS, IMAGES_PER_CLASS, DATA_HINT)
    if pixels:
        originals, framing = [pixels[i] for i in ids], Framing.create_square(PHOTO_SIDE)
        decoded = decode_all_images(str(root.resolve()), ids, originals, framing, progress)
    else:
        decoded = decode_files(root, [files[i] for i in ids], PHOTO_SIDE, progress)
    classes: list[ClassPath] = [(wnid,) for wnid in wnids]
    images = LabelledImages("mini-imagenet", ids, classes, decoded, PHOTO_CROP, ("class",))
    return assign_class_roles(images, lambda path: ROLE_BY_CLASS[path[-1]])


def _read_pickles(root: Path) -> dict[str, Pixels]:
    """Read the files of Ren et al. 2018, if any. An image's id has its index in its class."""
    pixels_by_id = {}
    for path in sorted(root.glob("mini-imagenet-cache-*.pkl")):
        try:
            content = load_pickle(path)
            pixels = content["image_data"]
            if pixels.dtype != np.uint8 or pixels.shape[3:] != (3,):
                raise ValueError(f"image_data is {pixels.dtype} of shape {pixels.shape}")
            for wnid, rows in content["class_dict"].items():
                if wnid not in ROLE_BY_CLASS:
                    raise ValueError(f"it has the class {wnid!r}")
                pixels_by_id |= {f"{wnid}/{i:03}": pixels[row] for i, row in enumerate(rows)}
        except PICKLE_ERRORS as error:
            raise PasError(
                f"{path} is not a valid miniImageNet file ({error}). Download it again."
            ) from error
    return pixels_by_id
