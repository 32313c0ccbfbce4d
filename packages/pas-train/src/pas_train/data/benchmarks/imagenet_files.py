"""Finds the image files of ImageNet classes, each of which is named by its WordNet id (wnid)."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from pas_store.images.scanning import find_images
from pas_store.partitioning import group_by
from pas_store.utils.errors import PasError

PARTS = ("train", "val", "test")
LAYOUT_HINT = (
    "--data must have <wnid>/ directories, alone or under train/, val/ and test/; or images/, with "
    "such directories or with files whose names start with their wnid."
)

_WNID_LENGTH = 9


def find_class_files(root: Path, wnids: Iterable[str], hint: str) -> dict[str, str]:
    """Map each image's id, `<wnid>/<file name>`, to its path relative to `root`."""

    @cache
    def group_loose_files() -> dict[str, list[str]]:
        names = find_images(root / "images") if (root / "images").is_dir() else []
        return group_by(names, lambda name: name[:_WNID_LENGTH])

    files = {}
    for wnid in sorted(wnids):
        # Use only the first match: ILSVRC's val/, beside its train/, is in no benchmark.
        candidates = (wnid, *(f"{part}/{wnid}" for part in (*PARTS, "images")))
        directory = next((name for name in candidates if (root / name).is_dir()), None)
        names = find_images(root / directory) if directory else group_loose_files().get(wnid)
        if not names:
            raise PasError(f"{root} has no images of {wnid}. {hint}")
        files |= {f"{wnid}/{name}": f"{directory or 'images'}/{name}" for name in names}
    return files


def list_wnids(ids: Iterable[str]) -> list[str]:
    """Return the class of each of the image `ids`."""
    return [image_id[:_WNID_LENGTH] for image_id in ids]
