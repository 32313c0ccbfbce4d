"""The cache of decoded images."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from pas_store import PasError
from pas_store.images.decode import DecodedImages
from pas_train.data import cache, parallel
from pas_train.data.source import Source
from pas_train.data.source_images import load_source_images
from pas_train.runtime.progress import Progress

QUIET = Progress(quiet=True)


def load_images(data, benchmark=None):
    return load_source_images(Source(data, benchmark), 8, QUIET)


def get_contents(images):
    return dict(
        zip(images.ids, zip(images.classes, images.decoded.fingerprints, strict=True), strict=True)
    )


def test_error_lists_all_unreadable_images(image_directory):
    shutil.copytree(image_directory, "copy")
    Path("copy/p0/c0/1.png").write_text("<html>")
    Path("copy/p2/c1/x.JPG").write_bytes(Path("copy/p0/c0/0.png").read_bytes()[:60])
    for _ in range(2):  # The second call checks that the cache did not store them.
        with pytest.raises(PasError, match=r"(?s)p0/c0/1\.png.*p2/c1/x\.JPG"):
            load_images("copy")


@pytest.mark.parametrize("min_files_for_processes", [1, 10**6])
def test_cache_decodes_only_changed_files(image_directory, min_files_for_processes, monkeypatch):
    monkeypatch.setattr(parallel, "_MIN_FILES_FOR_PROCESSES", min_files_for_processes)
    decode_counts, decode = [], cache._decode_in_parallel
    monkeypatch.setattr(
        cache,
        "_decode_in_parallel",
        lambda *args: decode_counts.append(len(args[1])) or decode(*args),
    )
    changed_file = shutil.copytree(image_directory, Path("copy")) / "p1/c1/3.png"
    expected = get_contents(load_images("copy"))
    assert (get_contents(load_images("copy")), decode_counts) == (expected, [150])

    original_status = changed_file.stat()
    shutil.copy(image_directory / "p0/c0/0.png", changed_file)
    os.utime(changed_file, ns=(original_status.st_atime_ns, original_status.st_mtime_ns))
    Path("copy/p0/c0/5.png").unlink()
    expected["p1/c1/3.png"] = ("p1", "c1"), expected["p0/c0/0.png"][1]
    del expected["p0/c0/5.png"]
    images = load_images("copy")
    assert (get_contents(images), decode_counts) == (expected, [150, 1])
    assert (
        DecodedImages.from_pixels(images.decoded.pixels).fingerprints == images.decoded.fingerprints
    )


def test_truncated_cache_is_rebuilt(image_directory, monkeypatch):
    monkeypatch.setenv("PAS_CACHE", "cache")
    expected = load_images(image_directory).decoded.pixels.copy()
    os.truncate(next(Path("cache").rglob("pixels")), 100)
    np.testing.assert_equal(load_images(image_directory).decoded.pixels, expected)
