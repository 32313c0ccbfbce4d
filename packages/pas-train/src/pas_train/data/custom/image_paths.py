"""Resolves the image paths in a table, which another system or tool may have written."""

import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from pas_store.images.scanning import is_image
from pas_store.partitioning import group_by
from pas_store.utils.tables import normalize_unicode

_URL_PREFIX = re.compile(r"/data/local-files/\?d=|file://(localhost)?(/(?=\w:))?")
_SAMPLE_COUNT = 50


class FileFinder:
    """Matches despite accents, letter case, separators, percent-encoding or a missing suffix."""

    def __init__(self, root: Path) -> None:
        self._root = str(root.resolve())
        self._get_name_index = cache(self._build_name_index)
        self._find_directory = cache(self._resolve_directory)

    def find_files(self, paths: Sequence[str], may_strip: bool) -> list[tuple[str, str]]:
        """Return (id, absolute path) for each of `paths`. The id is root-relative if possible.

        With `may_strip`, the same number of leading directories is dropped from every path, as the
        root replaces them.
        """
        paths = [_URL_PREFIX.sub("", path.replace("\\", "/"), 1) for path in paths]
        sample = paths[:: 1 + len(paths) // _SAMPLE_COUNT]

        def has_existing_file(depth: int) -> bool:
            return any(os.path.isfile(self._find_file(path, depth)) for path in sample)  # noqa: PTH113

        depths = range(1 + may_strip * max(path.count("/") for path in sample))
        depth = next(filter(has_existing_file, depths), 0)
        files = (self._find_file(path, depth) for path in paths)
        return [
            (file.removeprefix(self._root + os.sep).replace(os.sep, "/"), file) for file in files
        ]

    def _find_file(self, path: str, stripped_depth: int) -> str:
        directory, separator, name = path.split("/", stripped_depth)[-1].rpartition("/")
        return self._find_child(self._find_directory(directory or separator), name)

    def _resolve_directory(self, directory: str) -> str:
        directory = os.path.expanduser(directory)  # noqa: PTH111
        anchor = PureWindowsPath(directory).anchor
        path = anchor.replace("\\", "/") or self._root
        for name in directory[len(anchor) :].split("/"):
            path = self._find_child(path, name)
        return os.path.normpath(path)

    def _find_child(self, directory: str, name: str) -> str:
        by_name, by_stem = self._get_name_index(directory)
        key = normalize_unicode(name).lower()
        decoded_key = normalize_unicode(unquote(name.partition("?")[0])).lower()
        matches = by_name.get(key) or by_name.get(decoded_key) or by_stem.get(key, [])
        best_matches = [
            match for match in matches if normalize_unicode(match) == normalize_unicode(name)
        ] or matches
        return os.path.join(directory, best_matches[0] if len(best_matches) == 1 else name)  # noqa: PTH118

    @staticmethod
    def _build_name_index(directory: str) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        try:
            names = os.listdir(directory)  # noqa: PTH208
        except (OSError, ValueError):
            names = []
        return (
            group_by(names, lambda name: normalize_unicode(name).lower()),
            group_by(
                filter(is_image, names),
                lambda name: normalize_unicode(name).lower().rpartition(".")[0],
            ),
        )
