"""Pillow is configured at first use, not on import, and limits the pixel count."""

import io
import struct
import subprocess
import sys
import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import pytest
from PIL import Image

from pas_store.images.image_file import open_image
from pas_store.images.scanning import find_images

IMPORT_SCRIPT = """
import importlib, pkgutil, warnings
import numpy
from PIL import Image

expected = Image.MAX_IMAGE_PIXELS, list(warnings.filters)
import pas_store.images
for module in pkgutil.iter_modules(pas_store.images.__path__, "pas_store.images."):
    importlib.import_module(module.name)
assert (Image.MAX_IMAGE_PIXELS, list(warnings.filters)) == expected
"""


def create_png_with_header_size(width, height):
    """Return a PNG file of one pixel whose header declares `width` × `height`."""
    Image.new("L", (1, 1)).save(buffer := io.BytesIO(), "PNG")
    content = buffer.getvalue()
    header = b"IHDR" + struct.pack(">2I", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


def test_import_does_not_configure_pillow_or_warnings():
    subprocess.run([sys.executable, "-c", IMPORT_SCRIPT], check=True)


@pytest.mark.parametrize("height", [20_001, 50_000])
def test_pixel_limit_holds_after_warning_filters_change(height):
    for action in ("error", "ignore", "default"):
        with (
            warnings.catch_warnings(action=action),
            pytest.raises(ValueError, match="more than 500,000,000 pixels"),
        ):
            open_image(create_png_with_header_size(25_000, height), 8)


@pytest.mark.parametrize(
    "create_executor",
    [ThreadPoolExecutor, partial(ProcessPoolExecutor, mp_context=get_context("spawn"))],
    ids=["thread", "process"],
)
def test_pixel_limit_holds_in_worker(create_executor):
    with create_executor(1) as executor:
        future = executor.submit(open_image, create_png_with_header_size(25_000, 20_001), 8)
        with pytest.raises(ValueError, match="more than 500,000,000 pixels"):
            future.result()


def test_scan_detects_suffixless_image_above_pillow_default_limit(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 89_478_485)
    Path("download").write_bytes(create_png_with_header_size(25_000, 20_000))
    assert find_images(Path()) == ["download"]
