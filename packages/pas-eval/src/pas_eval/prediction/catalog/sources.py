"""Reads the embeddings to enroll from stores."""

import logging
from collections import Counter
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from pas_eval.data.classes import rank_within_labels
from pas_eval.data.masked_rows import read_stored_rows
from pas_eval.data.path_labels import create_path_matcher, split_directories
from pas_eval.prediction.catalog.enrolled import EnrolledImages, LabelledRows, list_parents
from pas_eval.prediction.validation_notice import log_validation_notice
from pas_store.labels import fold_name
from pas_store.layout import Rows
from pas_store.reader import StoredRepresentation
from pas_store.taxonomy import UNKNOWN, ClassPath, Labels
from pas_store.utils.errors import PasError, format_name_list

_MAX_ROWS_PER_CLASS, _MAX_ROWS_PER_PARENT = 500, 5000
_MAX_VALIDATION_ROWS = 20_000
_MIN_COPY_COSINE = 1 - 1e-5

_log = logging.getLogger("pas_eval")


def read_pool(
    stored: StoredRepresentation, annotated_rows: list[int]
) -> tuple[LabelledRows, LabelledRows]:
    """The base and the coarse images, with only the labels that training was allowed.

    The `annotated_rows` of the coarse split are left out.
    """
    base = coarse = LabelledRows.create_empty(stored.width)
    for split in (name for name in ("base", "coarse") if name in stored.splits):
        visible = stored.visibility(split)
        fine = np.where(visible.image & visible.fine, stored.store.fine(split), UNKNOWN)
        has_only_parent = visible.image & visible.coarse & (fine == UNKNOWN)
        parents = np.where(has_only_parent, stored.store.coarse(split), UNKNOWN)
        parents[annotated_rows if split == "coarse" else []] = UNKNOWN
        base += read_labelled_rows(stored, split, fine, _MAX_ROWS_PER_CLASS)[0]
        coarse += read_labelled_rows(stored, split, parents, _MAX_ROWS_PER_PARENT)[0]
    return base, coarse


def read_annotated_rows(
    stored: StoredRepresentation, answers: dict[int, ClassPath]
) -> LabelledRows:
    """The coarse rows that are the ascending keys of `answers`, under their values."""
    return LabelledRows.from_paths(
        read_stored_rows(stored, "coarse", list(answers)), [*answers.values()]
    )


def read_references(stored: StoredRepresentation) -> LabelledRows:
    """The reference split."""
    if "reference" not in stored.splits:
        raise PasError(
            f"{stored.store.path} has no reference split. Create one with `pas-train embed "
            "--references EXAMPLES`, or `pas-eval import --split reference`."
        )
    log_validation_notice(stored.store)
    labels = stored.store.fine("reference")
    return read_labelled_rows(stored, "reference", labels, _MAX_ROWS_PER_CLASS)[0]


def resolve_classes(examples: LabelledRows, images: EnrolledImages) -> LabelledRows:
    """Give `examples` the spelling and the ancestors that `images` has for their classes."""
    classes = images.base.paths + images.novel.paths
    parents = sorted({*list_parents(classes), *images.coarse.paths})
    match_class, match_parent = map(create_path_matcher, (classes, parents))
    name_counts = Counter(fold_name(path[-1]) for path in classes)

    def resolve_path(path: ClassPath) -> ClassPath:
        if (index := match_parent(path[:-1])) != UNKNOWN:
            path = (*parents[index], path[-1])
        index = match_class(path)
        if index != UNKNOWN and (len(path) == 1 or path[:-1] == classes[index][:-1]):
            return classes[index]
        if len(path) == 1 and name_counts[fold_name(path[0])] > 1:
            raise PasError(
                f"Several parents have a class {path[0]!r}. Put its examples in PARENT/CLASS/."
            )
        return path

    paths = list(map(resolve_path, examples.paths))
    return LabelledRows.from_paths(examples.rows, [paths[label] for label in examples.labels])


def read_validation(stored: StoredRepresentation, images: EnrolledImages) -> LabelledRows:
    """The labelled rows of every split. A query with no label has its directories as one."""
    store, validation = stored.store, LabelledRows.create_empty(stored.width)
    match_class, match_parent = map(
        create_path_matcher, (images.classes, list_parents(images.classes))
    )
    for split in (name for name in stored.splits if name != "coarse"):
        paths = [
            store.taxonomy.path(label)
            or _get_class_directories(image_id, match_class, match_parent)
            for label, image_id in zip(store.fine(split), store.ids(split).tolist(), strict=True)
        ]
        rows = np.flatnonzero(list(map(bool, paths)))
        rows = np.sort(np.random.default_rng(0).permutation(rows)[:_MAX_VALIDATION_ROWS])
        validation += LabelledRows.from_paths(
            stored.embeddings(split)[rows], [paths[r] for r in rows]
        )
    if all(match_class(path) == UNKNOWN for path in validation.paths):
        raise PasError(
            f"--validation {store.path} has no photo of the catalog's classes, such as "
            f"{format_name_list(path[-1] for path in images.classes)}. Put the photos in CLASS/ "
            "directories, and embed them with --references."
        )
    is_enrolled = _find_enrolled_rows(validation, images)
    if is_enrolled.all():
        raise PasError(f"--validation {store.path} has only enrolled images. Use later photos.")
    if is_enrolled.any():
        _log.warning(f"Ignoring {is_enrolled.sum():,} validation photos that are also enrolled.")
    return validation.select_rows(~is_enrolled)


def _get_class_directories(
    image_id: str, match_class: Callable[[ClassPath], int], match_parent: Callable[[ClassPath], int]
) -> ClassPath:
    """None for a photo that is directly in its parent's directory, or in the top one."""
    names = split_directories(image_id)
    is_class = match_class(names) != UNKNOWN or (len(names) > 1 and match_parent(names) == UNKNOWN)
    return names[-2:] if is_class else ()


def _find_enrolled_rows(photos: LabelledRows, images: EnrolledImages) -> NDArray[np.bool_]:
    enrolled = np.concatenate([images.base.rows, images.novel.rows, images.coarse.rows])
    blocks = np.array_split(photos.rows, 1 + len(photos) * len(enrolled) // (1 << 24))
    return np.concatenate([(block @ enrolled.T).max(1) > _MIN_COPY_COSINE for block in blocks])


def read_labelled_rows(
    stored: StoredRepresentation, split: str, labels: Labels, limit: int
) -> tuple[LabelledRows, Rows]:
    """The rows that have a label, and at most a random `limit` of each, with their indices."""
    keep_mask = (rank_within_labels(labels) < limit) & (labels != UNKNOWN)
    if not keep_mask.any():
        return LabelledRows.create_empty(stored.width), np.empty(0, np.intp)
    paths = list(map(stored.store.taxonomy.path, labels[keep_mask]))
    indices = np.flatnonzero(keep_mask)[np.argsort(labels[keep_mask], kind="stable")]
    return LabelledRows.from_paths(read_stored_rows(stored, split, indices), paths), indices
