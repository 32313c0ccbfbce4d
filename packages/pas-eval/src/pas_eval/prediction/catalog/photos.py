"""The image files that a catalog names: finding them, embedding them, and their parents."""

import logging
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from pas_store.layout import Strings
from pas_store.representation import Floats
from pas_store.taxonomy import UNKNOWN, ClassPath, Labels
from pas_store.utils.errors import PasError, format_name_list
from pas_store.utils.files import StrPath

_log = logging.getLogger("pas_eval")


def list_photos(arguments: Sequence[StrPath]) -> list[str]:
    """List the files in `arguments` and the images under its directories, each once."""
    try:
        from pas_store.images.scanning import describe_skipped_files, scan_directory
    except ModuleNotFoundError:
        raise PasError("Reading image files requires the extra pas-eval[images].") from None
    files = []
    for path in map(Path, arguments):
        if not path.exists():
            raise PasError(f"There is no file or directory at {path}.")
        if not path.is_dir():
            files.append(path.as_posix())
            continue
        if (path / "zarr.json").exists():
            raise PasError(f"{path} is a store, not a directory of photos. Pass it as --queries.")
        images, skipped = scan_directory(path)
        for notice in describe_skipped_files(path, skipped):
            _log.warning(notice)
        if not images:
            raise PasError(f"There are no images in {path}.")
        prefix = f"{path.as_posix()}/".removeprefix("./")
        files += [prefix + image for image in images]
    return list(dict.fromkeys(files))


def embed_photos(
    model: bytes,
    files: list[str],
    errors: dict[int, str],
    skip_unreadable: bool,
    threads: int | None,
) -> Iterator[Floats]:
    """Yield blocks with a row for each of `files`. An unreadable one's is 0, and joins `errors`."""
    from pas_eval.prediction.image_encoder import ImageEncoder

    start = 0
    for embeddings, batch_errors in ImageEncoder(model, threads).embed_files(files):
        rows = np.arange(start, start := start + len(embeddings) + len(batch_errors))
        block = np.zeros((len(rows), embeddings.shape[1]), np.float32)
        block[~np.isin(rows, list(batch_errors))] = embeddings
        errors |= batch_errors
        if errors and not skip_unreadable:
            break
        yield block
    if errors:
        lines = "".join(f"\n  {files[row]}: {error}" for row, error in errors.items())
        if not skip_unreadable or len(errors) == len(files):
            raise PasError(
                f"These images cannot be read. Fix them, or pass --skip-unreadable:{lines}"
            )
        _log.warning(f"Skipping these images, which cannot be read:{lines}")


def find_directory_parents(ids: Strings, parents: Labels, parent_paths: list[ClassPath]) -> Labels:
    """Fill each unknown entry of `parents` from the nearest directory in its id that names one."""
    from pas_eval.data.path_labels import create_path_matcher, split_directories

    match_parent = create_path_matcher(parent_paths)

    @cache
    def find_parent(names: ClassPath) -> int:
        if not names or (parent := match_parent(names)) != UNKNOWN:
            return parent if names else UNKNOWN
        return find_parent(names[:-1])

    parents, rows = parents.copy(), np.flatnonzero(parents == UNKNOWN)
    parents[rows] = [find_parent(split_directories(image_id)) for image_id in ids[rows].tolist()]
    if len(unmatched_ids := ids[parents == UNKNOWN].tolist()) == len(ids):
        raise PasError(
            "--known-parents has no effect: no photo has a coarse label or a directory that is one "
            f"of the catalog's parents ({format_name_list(map('/'.join, parent_paths)) or 'none'})."
        )
    if unmatched_ids:
        _log.warning(
            f"All classes compete for the {len(unmatched_ids):,} photos that have no parent of the "
            f"catalog: {format_name_list(unmatched_ids)}."
        )
    return parents
