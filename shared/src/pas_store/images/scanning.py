"""Lists the image files in a directory tree, and reports every file that is skipped."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from pas_store.images.image_file import configure_pillow
from pas_store.partitioning import group_by
from pas_store.utils.errors import PasError, format_name_list

# Includes formats that Pillow cannot read, so that such files are reported instead of skipped.
_IMAGE_SUFFIX = re.compile(
    r"\.(avif|bmp|gif|hei[cf]|hif|jfif|jp2|jpe?g?|jxl|png|p[bgnp]m|tiff?|webp)$", re.I
)
_ANY_SUFFIX = re.compile(r"\.[A-Za-z][A-Za-z0-9]{0,7}$")
# Excludes TIFF: camera raw files are TIFF containers, and Pillow would read their thumbnails.
_DETECTED_FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP"]
_HIDDEN_PREFIXES = (".", "__MACOSX", "@eaDir")


class ScanResult(NamedTuple):
    """The sorted paths of the images and of the skipped files, relative to the root."""

    images: list[str]
    skipped: list[str]


def is_image(name: str) -> bool:
    """Return whether the file `name` has an image suffix."""
    return bool(_IMAGE_SUFFIX.search(name))


def find_images(root: Path) -> list[str]:
    """Return the sorted relative paths of the images under `root`."""
    return scan_directory(root).images


def scan_directory(root: Path) -> ScanResult:
    """Scan `root` recursively, following links. Detect suffixless images by their header."""
    if not root.is_dir():
        raise PasError(f"There is no directory at {root}.")
    images: list[str] = []
    skipped: list[str] = []

    def visit_directory(directory: Path, prefix: str, ancestors: frozenset[Path]) -> None:
        if (target := directory.resolve()) in ancestors:
            raise PasError(f"{directory} links to a directory that contains it. Remove the link.")
        for entry in list(os.scandir(directory)):
            if entry.name.startswith(_HIDDEN_PREFIXES):
                skipped.append(prefix + entry.name)
            elif os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
                visit_directory(Path(entry), f"{prefix}{entry.name}/", ancestors | {target})
            else:
                is_image_file = is_image(entry.name) or _has_image_header(Path(entry))
                (images if is_image_file else skipped).append(prefix + entry.name)

    visit_directory(root, "", frozenset(root.resolve().parents))
    try:
        "".join(images).encode()
    except UnicodeEncodeError:
        invalid_name = next(file for file in images if not file.isprintable())
        raise PasError(
            f"The name {os.fsencode(root / invalid_name)!r} is not UTF-8. Rename it."
        ) from None
    return ScanResult(sorted(images), sorted(skipped))


def describe_skipped_files(root: Path, skipped: list[str]) -> list[str]:
    """Return a notice that counts the `skipped` files by suffix and lists examples, if any."""

    def get_kind(path: str) -> str:
        is_hidden = Path(path).name.startswith(_HIDDEN_PREFIXES)
        return "hidden" if is_hidden else Path(path).suffix.lower() or "no suffix"

    kinds = sorted(group_by(skipped, get_kind).items())
    lines = "".join(
        f"\n  {kind} ({len(files):,}): {format_name_list(files, 5)}" for kind, files in kinds
    )
    return [f"Skipping hidden files and unsupported formats in {root}:{lines}"] * bool(kinds)


def _has_image_header(file: Path) -> bool:
    if not _ANY_SUFFIX.search(file.name) and file.is_file():
        configure_pillow()
        with suppress(Exception), Image.open(file, formats=_DETECTED_FORMATS):
            return True
    return False
