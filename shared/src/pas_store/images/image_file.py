"""Decodes one image file to upright, opaque 8-bit pixels, tolerating invalid metadata."""

import io
import struct
import threading
import warnings
from contextlib import suppress
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

MAX_PIXELS = 500_000_000

_TRANSPOSE_BY_ORIENTATION = dict(enumerate(map(Image.Transpose, (0, 3, 1, 5, 4, 6, 2)), 2))
_PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_JPEG_METADATA_MARKERS = {*range(0xE1, 0xEE), 0xEF, 0xFE}  # 0xEE defines the colour space.
_MIN_LEVEL_COUNT = 64

_configuration_lock = threading.Lock()
_installed_filters: list[object] = []


def configure_pillow() -> None:
    """Make Pillow reject a header of more than `MAX_PIXELS`, and ignore its metadata warnings.

    Pillow's default limit is below the resolution of phone cameras. Call this before each
    `Image.open`: a worker process starts unconfigured, and `warnings.catch_warnings` discards
    filters. That context manager is not thread-safe, so the filters stay installed.
    """
    with _configuration_lock:
        Image.MAX_IMAGE_PIXELS = MAX_PIXELS
        # Reinstalling a filter briefly removes it, which would affect other decoding threads.
        if not _installed_filters or list(warnings.filters[:2]) != _installed_filters:
            warnings.filterwarnings("error", category=Image.DecompressionBombWarning)
            warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")
            _installed_filters[:] = warnings.filters[:2]


def open_image(content: bytes, min_side: int) -> Image.Image:
    """Decode `content`. A JPEG may be decoded at reduced size, but not below `min_side`."""
    configure_pillow()
    try:
        return _load_image(content, min_side)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise ValueError(f"it has more than {MAX_PIXELS:,} pixels; scale it down") from None
    except Exception as error:
        with suppress(Exception):
            return _load_image(_strip_metadata(content), min_side)
        if isinstance(error, UnidentifiedImageError):
            raise ValueError("it is not an image in a supported format") from None
        raise


@cache
def _register_heif_plugin() -> None:
    from pillow_heif import register_heif_opener

    register_heif_opener(depth_images=False, aux_images=False)


def _load_image(content: bytes, min_side: int) -> Image.Image:
    if content[4:8] == b"ftyp":  # HEIC or AVIF. Pillow itself reads only the latter.
        _register_heif_plugin()
    file = Image.open(io.BytesIO(content))
    file.draft("RGB", (min_side, min_side))
    if file.mode == "F":
        raise ValueError("its pixels are floats with no defined range; save it with 8 or 16 bits")
    low_bytes = _load_low_bytes(file, content)
    file.load()
    image: Image.Image = file
    if file.mode.startswith("I"):
        image = Image.fromarray(_scale_to_8_bits(np.asarray(file)))
    elif low_bytes is not None:
        pixels = np.array(file)
        pixels[..., :3] = _scale_to_8_bits(pixels[..., :3].astype("i4") << 8 | low_bytes[..., :3])
        image = Image.fromarray(pixels)
    with suppress(Exception):  # Without a valid orientation tag, assume it is upright.
        image = image.transpose(
            _TRANSPOSE_BY_ORIENTATION[file.getexif()[ExifTags.Base.Orientation]]
        )
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image


def _load_low_bytes(file: ImageFile.ImageFile, content: bytes) -> NDArray[np.uint8] | None:
    """Load the low bytes of 16-bit colour, which Pillow drops, by swapping the byte order."""

    def swap_byte_order(value: object) -> object:
        if isinstance(value, tuple):
            return swap_byte_order(value[0]), *value[1:]
        if isinstance(value, str) and value.startswith(("RGB;16", "RGBA;16")):
            return value[:-1] + ("L" if value.endswith("B") else "B")
        return value

    if file.format not in ("PNG", "TIFF"):
        return None
    tiles = [tile._replace(args=swap_byte_order(tile.args)) for tile in file.tile]  # type: ignore[arg-type]
    if tiles == file.tile:
        return None
    swapped = Image.open(io.BytesIO(content))
    swapped.tile = tiles
    return np.asarray(swapped)


def _scale_to_8_bits(values: NDArray[np.integer]) -> NDArray[np.uint8]:
    """Return the high or the low byte if it alone holds the image, else rescale the range."""
    min_value, max_value = int(values.min()), int(values.max())
    if min_value >= 0 and max_value < 1 << 16:
        is_widened = np.array_equal(values >> 8, values & 0xFF)  # From 8 bits, as value × 257.
        if is_widened or min_value == max_value or max_value - min_value >= _MIN_LEVEL_COUNT << 8:
            return (values >> 8).astype(np.uint8)
        if max_value < 1 << 8 and max_value - min_value >= _MIN_LEVEL_COUNT:
            return values.astype(np.uint8)
    scaled = (values.astype(np.float32) - min_value) * (255 / max(max_value - min_value, 1))
    return scaled.round().astype(np.uint8)


def _strip_metadata(content: bytes) -> bytes:
    """Remove the chunks or segments of a PNG or JPEG file that do not affect its pixels."""
    is_png = content.startswith(b"\x89PNG")
    parts = [content[: (offset := 8 if is_png else 2)]]
    while offset < len(content):
        if is_png:
            length, name = struct.unpack_from(">I4s", content, offset)
            length, affects_pixels = length + 12, name in _PNG_PIXEL_CHUNKS
        else:
            _, marker, length = struct.unpack_from(">BBH", content, offset)
            length = len(content) if marker == 0xDA else length + 2  # 0xDA starts the pixels.
            affects_pixels = marker not in _JPEG_METADATA_MARKERS
        parts += [content[offset : offset + length]] * affects_pixels
        offset += length
    return b"".join(parts)
