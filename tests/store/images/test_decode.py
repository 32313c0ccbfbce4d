"""Decoding of unusual image files, and detection of copies."""

import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps

from pas_store.images.decode import decode_and_identify, decode_images
from pas_store.images.framing import Framing

RNG = np.random.default_rng(0)
LEVELS = RNG.permutation(256).astype(np.uint8).reshape(16, 16)
PHOTO = Image.fromarray(RNG.integers(0, 256, (6, 9, 3), np.uint8)).resize((90, 60))


def encode_image(image, file_format="PNG", **options):
    image.save(buffer := io.BytesIO(), file_format, **options)
    return buffer.getvalue()


def encode_chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def decode_image(content):
    pixels, errors = decode_images([content], Framing.create_square(16))
    assert not errors
    return pixels[0]


def group_images(contents):
    return (
        decode_and_identify(contents, Framing.create_square(8))[0]
        .identities.group_copies()
        .tolist()
    )


@pytest.mark.parametrize(
    ("scale", "offset", "dtype"),
    [(257, 0, "u2"), (1, 0, "u2"), (16, 0, "u2"), (1, 30_000, "u2"), (8, -1000, "i4")],
)
def test_high_bit_depth_grey_image_keeps_its_levels(scale, offset, dtype):
    image = Image.fromarray((LEVELS.astype(int) * scale + offset).astype(dtype))
    np.testing.assert_equal(decode_image(encode_image(image, "TIFF"))[..., 0], LEVELS)


@pytest.mark.parametrize("scale", [1, 16, 257])
def test_16_bit_colour_png_keeps_its_levels(scale):
    expected = np.dstack([LEVELS, LEVELS.T, LEVELS[::-1]])
    rows = b"".join(b"\0" + (row * np.uint16(scale)).astype(">u2").tobytes() for row in expected)
    chunks = {b"IHDR": struct.pack(">2I5B", 16, 16, 16, 2, 0, 0, 0), b"IDAT": zlib.compress(rows)}
    body = b"".join(encode_chunk(*chunk) for chunk in (chunks | {b"IEND": b""}).items())
    np.testing.assert_equal(decode_image(b"\x89PNG\r\n\x1a\n" + body), expected)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("file_format", ["JPEG", "TIFF", "PNG"])
def test_orientation_is_applied_once(orientation, file_format):
    (exif := Image.Exif())[274] = orientation
    content = encode_image(Image.fromarray(LEVELS), file_format, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    np.testing.assert_equal(decode_image(content)[..., 0], np.asarray(expected))


@pytest.mark.parametrize(
    "chunk",
    [
        encode_chunk(b"zTXt", b"key\0\0" + zlib.compress(bytes(5 << 20))),
        encode_chunk(b"eXIf", b"not exif"),
        encode_chunk(b"tEXt", b"key\0value")[:-1] + b"?",
        encode_chunk(b"pHYs", b"\0"),
    ],
    ids=["large text", "bad exif", "bad checksum", "short chunk"],
)
def test_image_with_invalid_metadata_is_decoded(chunk):
    content = encode_image(Image.fromarray(LEVELS))
    np.testing.assert_equal(decode_image(content[:33] + chunk + content[33:])[..., 0], LEVELS)


@pytest.mark.parametrize(
    "file_format", ["PNG", "JPEG", "GIF", "TIFF", "WEBP", "BMP", "AVIF", "PPM"]
)
def test_truncated_file_is_reported_and_never_raises(file_format):
    content = encode_image(PHOTO, file_format)
    lengths = np.linspace(0, 0.7 * len(content), 25).astype(int)
    errors = decode_images([content[:length] for length in lengths], Framing.create_square(8))[1]
    assert list(errors) == list(range(25))


def test_resized_and_reencoded_images_are_copies_but_edited_ones_are_not():
    copies = [
        encode_image(PHOTO),
        encode_image(PHOTO, "JPEG"),
        encode_image(PHOTO.resize((45, 30)), "WEBP"),
    ]
    edited = PHOTO.copy()
    edited.paste("white", (0, 0, 14, 60))  # Outside the central square.
    edited_images = [
        encode_image(image) for image in (edited, ImageOps.mirror(PHOTO), PHOTO.convert("L"))
    ]
    groups = group_images(copies + edited_images)
    assert (len(set(groups[:3])), len(set(groups))) == (1, 4)


def test_images_with_a_shared_background_are_not_copies():
    pixels = np.asarray(PHOTO).astype(int) + np.random.default_rng(1).integers(
        -40, 40, (30, 60, 90, 3)
    )
    images = [Image.fromarray(image) for image in pixels.clip(0, 255).astype(np.uint8)]
    assert len(set(group_images(list(map(encode_image, images))))) == 30


def test_every_image_mode_decodes_to_its_displayed_pixels():
    expected = np.zeros((8, 8), np.uint8)
    expected[:2, :5] = 255
    grey, exif = Image.fromarray(expected), Image.Exif()
    exif[0x0112] = 6
    transparent = np.zeros((8, 8, 4), np.uint8)
    transparent[..., 3] = 255 - expected
    images_by_file = {
        "grey.png": grey,
        "one-bit.png": grey.convert("1"),
        "palette.gif": grey.convert("P"),
        "cmyk.tif": grey.convert("CMYK"),
        "sixteen.png": Image.fromarray(np.where(expected, 65535, 200).astype(np.uint16)),
        "transparent.png": Image.fromarray(transparent),
        "wide.png": Image.fromarray(np.pad(expected, ((0, 0), (4, 4)), "edge")),
    }
    for name, image in images_by_file.items():
        image.save(name)
    grey.rotate(90).save("rotated.png", exif=exif)
    for pixels in decode_images([*images_by_file, "rotated.png"], Framing(8, 8))[0]:
        np.testing.assert_equal(pixels, expected[..., None].repeat(3, 2))


@pytest.mark.parametrize("file_format", ["HEIF", "AVIF"])
@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_heic_and_avif_decode_upright(file_format, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    options = {"exif": exif.tobytes(), "quality": 95}
    if file_format == "HEIF":
        pillow_heif.from_pillow(PHOTO).save(buffer := io.BytesIO(), **options)
    content = buffer.getvalue() if file_format == "HEIF" else encode_image(PHOTO, "AVIF", **options)
    expected = decode_image(encode_image(PHOTO, exif=exif))
    assert abs(decode_image(content).astype(int) - expected).mean() < 3
    assert decode_images([content[:-200]], Framing.create_square(8))[1].keys() == {0}
