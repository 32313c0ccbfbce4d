"""The cache directory: its location, its size, and clearing it."""

import os
import shutil
from pathlib import Path

from platformdirs import user_cache_path

from pas_store.utils.errors import wrap_write_errors

DECODER_VERSION = 3
"""Part of every cache's name. Increment it when the same file decodes to other pixels."""

_DIGEST_PATTERN = "[0-9a-f]" * 16
# `PAS_CACHE` may have other files too, so only these names are counted and removed.
_PATTERNS_BY_KIND = {
    "embeddings": [f"embeddings/{_DIGEST_PATTERN}*.sqlite*"],
    "image signatures": ["signatures/v[0-9]*.sqlite*"],
    "decoded images": [f"images/{_DIGEST_PATTERN}/", f"images/{_DIGEST_PATTERN}.staged/"],
}


def get_cache_directory() -> Path:
    """Return the directory of the caches and downloads: `PAS_CACHE`, or the user's cache."""
    return Path(os.environ.get("PAS_CACHE") or user_cache_path("pas"))


def measure_cache() -> dict[str, int]:
    """Return the size in bytes of each kind of cached data, by its name."""
    return {
        kind: sum(
            file.stat().st_size
            for path in _list_entries(kind)
            for file in (path.iterdir() if path.is_dir() else [path])
        )
        for kind in _PATTERNS_BY_KIND
    }


def clear_cache() -> None:
    """Delete everything that `measure_cache` counts. Stores, models and downloads are kept."""
    with wrap_write_errors(f"in {get_cache_directory()}"):
        for kind in _PATTERNS_BY_KIND:
            for path in _list_entries(kind):
                shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def _list_entries(kind: str) -> list[Path]:
    root = get_cache_directory()
    return [path for pattern in _PATTERNS_BY_KIND[kind] for path in root.glob(pattern)]
