"""Scores a single run among many classes as a nearest-neighbour search."""

from collections.abc import Sequence

from pas_eval.kernels.nearest_prototype import create_running_argmax
from pas_eval.kernels.neighbours import rank_nearest
from pas_eval.kernels.sampling import Ints
from pas_store.representation import Floats

MIN_CLASSES_FOR_SEARCH = 2048


def search_prototypes(cells: Sequence[tuple[Ints, Floats]], queries: Floats) -> Floats:
    """Return the equivalent of `update_running_argmax` for cells of (classes, unit prototypes)."""
    running_argmax = create_running_argmax(len(cells), 1, len(queries))
    for cell_argmax, (classes, prototypes) in zip(running_argmax, cells, strict=True):
        scores, indices = rank_nearest(queries, prototypes, 1)
        cell_argmax[:, 0, 0].flat[: len(queries)] = scores[:, 0]
        cell_argmax[:, 0, 1].flat[: len(queries)] = classes[indices[:, 0]]
    return running_argmax
