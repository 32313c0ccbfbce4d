"""Validates and writes the files outside a store: models, checkpoints, splits and results."""

import csv
import io
import os
import re
import shutil
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Any

from pas_store.utils.errors import PasError, wrap_write_errors
from pas_store.utils.urls import Url, is_url

type StrPath = str | os.PathLike[str]

FORMULA_PREFIXES = ("=", "+", "-", "@")
BYTE_ORDER_MARK = "\ufeff"
"""Makes a spreadsheet application read a CSV file as UTF-8."""

_ABSOLUTE_DIRECTORY = re.compile(r"""(?<![^\s'"=(])(?:[A-Za-z]:|\.\.)?[/\\](?:[^/\\'"]*[/\\])*""")


def write_file_atomically(path: StrPath, content: str | bytes | Iterator[str | bytes]) -> None:
    """Write `content` (text, bytes or an iterator of such chunks) to `path` atomically.

    A file that is replaced keeps its permissions.
    """
    target = Path(path).resolve()
    with wrap_write_errors(path), TemporaryDirectory(prefix=".", dir=target.parent) as directory:
        staged_path = Path(directory, "staged")
        with staged_path.open("wb") as file:
            for chunk in content if isinstance(content, Iterator) else [content]:
                file.write(chunk.encode() if isinstance(chunk, str) else chunk)
            file.flush()
            os.fsync(file)
        with suppress(FileNotFoundError):
            with suppress(PermissionError, AttributeError):  # Windows has no chown.
                os.chown(staged_path, (status := target.stat()).st_uid, status.st_gid)
            shutil.copymode(target, staged_path)
        staged_path.replace(target)


def check_output(
    path: StrPath,
    suffixes: Collection[str],
    replace: bool,
    inputs: Iterable[StrPath | None] = (),
    option: str = "--out",
) -> None:
    """Reject an output `path` that is invalid, one of `inputs` or in a store. Call this early.

    The messages name the command-line `option` that has `path`.
    """
    if is_url(path):
        raise PasError(f"{option} {Url.parse(path)} is a URL. Pass a local path.")
    path = Path(path)
    if path.suffix.lower() not in suffixes:
        raise PasError(f"{path} must end in one of: {', '.join(suffixes)}.")
    if not path.parent.is_dir():
        raise PasError(
            f"There is no directory {path.parent} to write {path.name} in. Create it, or pass "
            f"another path as {option}."
        )
    check_outside_stores(path)
    if path.is_dir():
        raise PasError(f"{option} {path} is a directory. Pass a file path.")
    input_paths = [Path(input_path) for input_path in inputs if input_path]
    if path.exists() and any(other.exists() and path.samefile(other) for other in input_paths):
        raise PasError(f"{option} {path} is an input of this command. Pass another path.")
    if path.exists() and not replace:
        raise PasError(
            f"{path} exists. Pass another path as {option}, or overwrite it with --replace."
        )
    check_writable(path.parent)


def save_csv_chunks(path: StrPath, chunks: Iterable[str], replace: bool) -> None:
    """Check the output `path`, and write `chunks` of CSV text to it for a spreadsheet."""
    check_output(path, (".csv",), replace)
    write_file_atomically(path, chain([BYTE_ORDER_MARK], chunks))


def check_outside_stores(path: Path) -> None:
    """Reject a `path` inside a store or inside its models directory."""
    for directory in path.resolve().parents:
        store = Path(str(directory).removesuffix(".models"))
        if (store / "representations" / "zarr.json").exists():
            raise PasError(
                f"{path} is inside {directory}, which belongs to a store. Choose a path outside it."
            )


def check_writable(directory: Path) -> None:
    """Raise `OSError` if `directory` exists and no file can be created in it."""
    if directory.is_dir():
        with wrap_write_errors(f"in {directory.absolute()}"):
            TemporaryFile(dir=directory).close()


def is_valid_archive(path: StrPath) -> bool:
    """Return whether `path` is a zip archive, such as a torch file, with valid checksums."""
    with Path(path).open("rb") as file:
        return has_valid_checksums(file)


def has_valid_checksums(file: IO[bytes]) -> bool:
    """Like `is_valid_archive`, for an open `file`."""
    try:
        return zipfile.ZipFile(file).testzip() is None
    except Exception:  # zipfile has no common exception class for corrupt files.
        return False


def redact_paths(value: Any) -> Any:
    """Reduce each absolute path in `value` (text, lists or dicts) to its last component."""
    if isinstance(value, dict):
        return {key: redact_paths(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(redact_paths, value))
    return _ABSOLUTE_DIRECTORY.sub("", value) if isinstance(value, str) else value


def escape_csv_formula(value: Any) -> Any:
    """Prefix `value` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(FORMULA_PREFIXES)
    return f"'{value}" if is_formula else value


def format_csv(rows: Iterable[Iterable[Any]]) -> str:
    """Format `rows` as CSV. The caller must apply `escape_csv_formula` to the cells."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def format_spreadsheet_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """Format `rows` as CSV for a spreadsheet, with a byte order mark and formulas escaped."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    cells = ([escape_csv_formula(row.get(key)) for key in columns] for row in rows)
    return BYTE_ORDER_MARK + format_csv([columns, *cells])
