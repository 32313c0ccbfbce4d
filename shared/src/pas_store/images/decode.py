"""Decodes image files to pixels. Worker processes import this, so keep its imports cheap."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pas_store.images.framing import Framing
from pas_store.images.identity import HASH_BYTES, THUMBNAIL_SIDE, ImageIdentities
from pas_store.images.image_file import open_image

type Pixels = NDArray[np.uint8]
"""Images of one size: (rows, height, width, channels)."""

type Original = str | bytes | Pixels
"""An image's path, its file's contents, or its pixels."""

_MIN_SIDE_FOR_THUMBNAIL = 4 * THUMBNAIL_SIDE  # Decoding a JPEG smaller changes its thumbnail.


@dataclass(frozen=True)
class DecodedImages:
    """Decoded pixels, which may be memory-mapped, with their hashes and their originals."""

    pixels: Pixels
    fingerprints: list[bytes]
    """The SHA-256 of each image's `pixels`, which depends on the framing."""
    identities: ImageIdentities
    originals: Sequence[Original] = ()

    @classmethod
    def from_pixels(cls, pixels: Pixels) -> Self:
        """Compute the fingerprints and identities of in-memory `pixels`."""
        hashes = _hash_rows(pixels)
        thumbnails = [_create_thumbnail(Image.fromarray(image.squeeze())) for image in pixels]
        return cls(pixels, hashes, ImageIdentities.from_thumbnails(hashes, np.array(thumbnails)))

    def get_original(self, row: int) -> Original:
        """Return the input from which to decode image `row` at another framing."""
        return self.originals[row] if self.originals else self.pixels[row]


def read_content(original: Original) -> bytes:
    """Return the bytes whose SHA-256 identifies `original`."""
    if isinstance(original, str):
        with open(original, "rb", buffering=0) as file:  # noqa: PTH123 (twice as fast as pathlib)
            return file.readall()
    return original if isinstance(original, bytes) else original.tobytes()


def decode_images(
    originals: Sequence[Original], framing: Framing, hashes: NDArray[np.uint8] | None = None
) -> tuple[Pixels, dict[int, str]]:
    """Decode and frame `originals`. Return the pixels, and an error message by failed row.

    With `hashes`, a file that no longer has its hash is an error.
    """
    pixels, errors = _allocate_pixels(len(originals), framing), dict[int, str]()
    for row, content, image in _open_images(originals, framing, errors):
        if hashes is not None and hashlib.sha256(content).digest() != hashes[row].tobytes():
            errors[row] = "it was modified during this command"
        pixels[row] = np.atleast_3d(np.asarray(_apply_framing(image, framing)))
    return pixels, errors


def decode_and_identify(
    originals: Sequence[Original], framing: Framing
) -> tuple[DecodedImages, dict[int, str]]:
    """Like `decode_images`, but also compute fingerprints and identities. Runs in a worker."""
    pixels, errors = _allocate_pixels(len(originals), framing), dict[int, str]()
    thumbnails = _allocate_pixels(len(originals), Framing.create_square(THUMBNAIL_SIDE))
    hashes = [bytes(HASH_BYTES)] * len(originals)
    for row, content, image in _open_images(originals, framing, errors):
        pixels[row] = np.atleast_3d(np.asarray(_apply_framing(image, framing)))
        is_file = not isinstance(originals[row], np.ndarray)
        if is_file and 2 * framing.resize < _MIN_SIDE_FOR_THUMBNAIL:
            image = open_image(content, _MIN_SIDE_FOR_THUMBNAIL).convert("RGB")
        hashes[row], thumbnails[row] = hashlib.sha256(content).digest(), _create_thumbnail(image)
    identities = ImageIdentities.from_thumbnails(hashes, thumbnails)
    return DecodedImages(pixels, _hash_rows(pixels), identities), errors


def _open_images(
    originals: Sequence[Original], framing: Framing, errors: dict[int, str]
) -> Iterator[tuple[int, bytes, Image.Image]]:
    """Yield (row, file content, image) for each readable image. Record failures in `errors`."""
    for row, original in enumerate(originals):
        try:
            content = read_content(original)
            if isinstance(original, np.ndarray):
                image = Image.fromarray(original.squeeze())
            else:
                # A JPEG decodes faster at a fraction of its size; twice the target side suffices.
                image = open_image(content, 2 * framing.resize)
            if image.mode not in ("RGB", "L"):
                image = image.convert("RGB" if framing.channels == 3 else "L")
        except Exception as error:  # Pillow's decoders have no common error class.
            errors[row] = getattr(error, "strerror", None) or str(error) or type(error).__name__
        else:
            yield row, content, image


def _allocate_pixels(image_count: int, framing: Framing) -> Pixels:
    return np.zeros((image_count, framing.resize, framing.resize, framing.channels), np.uint8)


def _hash_rows(pixels: Pixels) -> list[bytes]:
    return [hashlib.sha256(image.tobytes()).digest() for image in pixels]


def _create_thumbnail(image: Image.Image) -> Pixels:
    thumbnail = image.resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BILINEAR, reducing_gap=4)
    return np.asarray(thumbnail if thumbnail.mode == "RGB" else thumbnail.convert("RGB"))


def _apply_framing(image: Image.Image, framing: Framing) -> Image.Image:
    if image.mode != (mode := "RGB" if framing.channels == 3 else "L"):
        image = image.convert(mode)
    side, bounds = framing.resize, []
    for length in image.size:
        scaled_length = framing.scale_length(length, min(image.size))
        start = min(
            max(framing.compute_margin(scaled_length) - framing.compute_margin(side), 0),
            scaled_length - side,
        )
        bounds.append((start * length / scaled_length, (start + side) * length / scaled_length))
    (left, right), (top, bottom) = bounds
    resampling = Image.Resampling[framing.interpolation.upper()]
    return image.resize((side, side), resampling, (left, top, right, bottom))
