"""`suggest_samples`: the coarse images whose labels would teach most."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from pas_eval.classifiers.whitening import sum_by_class
from pas_eval.curation.coarse_images import CoarseImages, open_coarse_images
from pas_eval.curation.coverage import Selector
from pas_eval.curation.neighbourhoods import find_neighbours
from pas_eval.curation.results import Annotation, LabelRequest, Neighbour
from pas_eval.data.annotations import AnnotationFiles, read_annotations
from pas_eval.data.stored import select_representation
from pas_eval.kernels.norms import normalize_rows
from pas_eval.kernels.parallel import create_executor
from pas_store.layout import Rows
from pas_store.reader import Store
from pas_store.taxonomy import ClassPath
from pas_store.utils.errors import PasError, check_range
from pas_store.utils.files import (
    StrPath,
    check_output,
    format_spreadsheet_csv,
    write_file_atomically,
)

MAX_LABEL_BUDGET = 5000
_NEIGHBOUR_COUNT, _MAX_NEIGHBOUR_CANDIDATES = 6, 5000

_log = logging.getLogger("pas_eval")


@dataclass(frozen=True)
class Suggestions:
    """The result of `suggest_samples`. Iterating over it yields the requests.

    Attributes:
        representation: The name of the representation that was used.
        requests: The images to label, grouped by parent.
        annotations: Those of earlier rounds.
        classes_by_parent: The base and annotated classes of each parent that has a request.
    """

    representation: str
    requests: list[LabelRequest]
    annotations: list[Annotation]
    classes_by_parent: dict[str, list[str]]

    def __iter__(self) -> Iterator[LabelRequest]:
        return iter(self.requests)

    def __len__(self) -> int:
        return len(self.requests)

    def format_csv(self) -> str:
        """Return the table to fill in: `id`, `parent` and an empty `class`."""
        return format_spreadsheet_csv([{"id": r.id, "parent": r.parent, "class": ""} for r in self])

    def save(self, path: StrPath, *, replace: bool = False) -> None:
        """Write the table to fill in, atomically.

        Args:
            path: The `.csv` file.
            replace: Overwrite an existing file.
        """
        check_output(path, (".csv",), replace)
        write_file_atomically(path, self.format_csv())


def suggest_samples(
    features: StrPath | Store = "store.zarr",
    label_budget: int = 40,
    *,
    annotations: AnnotationFiles | None = None,
    representation: str | None = None,
    seed: int = 0,
    threads: int | None = None,
) -> Suggestions:
    """Select the coarse images for an expert to label. No withheld label is read.

    Args:
        features: The store, or its path.
        label_budget: The number of images to select, at most 5,000.
        annotations: The tables of earlier rounds. Their images are not selected again, and the new
            ones lie far from those that have a class.
        representation: The representation's name. The default is the frozen one, or else PAS's.
        seed: The seed of the sample that is taken from a parent of thousands of images.
        threads: The number of threads; by default one per core. The result does not depend on it.

    Returns:
        The images, each with its neighbours and its likely classes.
    """
    check_range("--label-budget", label_budget, 1, MAX_LABEL_BUDGET)
    check_range("seed", seed, 0, 2**32 - 1)
    stored = select_representation(features, representation)
    with open_coarse_images(stored) as images, create_executor(threads) as executor:
        answers = read_annotations(stored.store, annotations)
        is_candidate = stored.visibility("coarse").image.copy()
        is_candidate[list(answers)] = False
        is_annotated = np.zeros(len(is_candidate), bool)
        is_annotated[[row for row, path in answers.items() if path]] = True
        selector = Selector(images, is_candidate, is_annotated, label_budget, seed, executor)
        if not len(rows := selector.select_rows(label_budget)):
            raise PasError(f"Every coarse image of {stored.store.path} is already annotated.")
        if len(rows) < label_budget:
            _log.warning(f"Only {len(rows):,} coarse images are left to label.")
        requests = [
            request
            for parent, members in images.group_by_parent().items()
            if len(selected := rows[images.parents[rows] == parent])
            for request in _build_requests(images, selected, members, answers)
        ]
    earlier = [
        Annotation(images.ids[row], _format_parent(images, row, path), path[-1] if path else "")
        for row, path in answers.items()
    ]
    classes_by_parent = {request.parent: sorted(request.likely_classes) for request in requests}
    return Suggestions(stored.name, requests, earlier, classes_by_parent)


def _format_parent(images: CoarseImages, row: int, path: ClassPath) -> str:
    """The row's coarse label, unless the expert has changed it."""
    parent = int(images.parents[row])
    is_changed = path and path[:-1] != images.stored.store.taxonomy.path(parent)
    return "/".join(path[:-1]) if is_changed else images.get_parent_name(parent)


def _build_requests(
    images: CoarseImages, selected: Rows, members: Rows, answers: Mapping[int, ClassPath]
) -> list[LabelRequest]:
    """The requests for the `selected` rows of one parent, all of whose rows are `members`."""
    parent, base = int(images.parents[selected[0]]), images.base
    base_rows = images.find_base_rows(parent)
    annotated = [row for row, path in answers.items() if path and images.parents[row] == parent]
    sample = np.random.default_rng(0).permutation(np.setdiff1d(members, annotated))
    coarse_rows = np.concatenate([np.array(annotated, np.intp), sample[:_MAX_NEIGHBOUR_CANDIDATES]])
    candidates = np.concatenate([base.rows[base_rows], images.rows[coarse_rows]])
    ids = np.concatenate([images.base_ids[base_rows], images.ids[coarse_rows]]).tolist()
    labels = [base.paths[label][-1] for label in base.labels[base_rows]]
    labels += [answers[row][-1] for row in annotated]
    names, name_indices = np.unique(np.array(labels, object), return_inverse=True)
    means = normalize_rows(
        sum_by_class(candidates[: len(labels)], name_indices.astype("i4"), len(names))[0]
    )
    queries = images.rows[selected]
    return [
        LabelRequest(
            images.ids[row],
            images.get_parent_name(parent),
            tuple(names[ranking].tolist()),
            tuple(
                Neighbour(ids[index], labels[index] if index < len(labels) else "")
                for index in neighbours
                if ids[index] != images.ids[row]
            )[:_NEIGHBOUR_COUNT],
        )
        for row, ranking, neighbours in zip(
            selected,
            find_neighbours(queries, means, len(names)),
            find_neighbours(queries, candidates, _NEIGHBOUR_COUNT + 1),
            strict=True,
        )
    ]
