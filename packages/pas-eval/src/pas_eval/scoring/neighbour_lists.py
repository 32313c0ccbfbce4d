"""Scores all-way k-NN with one search for all runs.

Each query's nearest references are listed once per class set. A run's neighbours are the first
entries of that list that the run includes. The classifier itself predicts the few queries that
their list does not resolve, so the list length affects only the time.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from pas_eval.classifiers.algebra import find_most_similar
from pas_eval.classifiers.knn import KNN, compute_votes
from pas_eval.kernels.sampling import Ints
from pas_eval.kernels.sums import PADDING
from pas_eval.kernels.voting import select_listed_members, select_voted_classes
from pas_eval.scoring.episodes import EpisodeScorer
from pas_store.representation import Floats

type _NeighbourLists = tuple[Floats, Ints]
"""Each query's highest cosines in descending order, and their references: (queries, length)."""

_QUERIES_PER_BLOCK = 512
_MAX_LIST_ENTRIES = 1 << 25
# The cost of keeping a list sorted, in BLAS multiply-adds per squared list length.
_INSERTION_COST = 40


@dataclass(frozen=True)
class NeighbourListScorer(EpisodeScorer):
    """An `EpisodeScorer` for `KNN` on the all-way protocol, where all runs share their queries."""

    _lists_by_task: dict[bytes, _NeighbourLists] = field(default_factory=dict)

    def predict_batches(
        self, title: str, runs: Ints, tasks: Ints, members: list[Ints], rows: Ints
    ) -> Iterator[list[Ints]]:
        classifier, (run_members,) = self.prepared.classifier, members
        assert isinstance(classifier, KNN)
        voter_count = classifier.count_voters(run_members[:1])
        is_member = run_members[0] != PADDING
        lists = self._find_lists(tasks[0], rows[0], voter_count, int(is_member.sum()), len(runs))
        if lists is None:
            yield from super().predict_batches(title, runs, tasks, members, rows)
            return
        member_labels = np.nonzero(is_member)[0]

        def predict_run(episode_members: Ints) -> list[Ints]:
            labels = np.full(len(self.prepared.prototypes.rows), -1, np.int32)
            labels[episode_members[is_member]] = member_labels
            cosines, voter_labels, is_unresolved = select_listed_members(
                *lists, labels, voter_count
            )
            predictions = select_voted_classes(compute_votes(cosines), voter_labels, tasks.shape[1])
            if is_unresolved.any():
                fitted = self.prepared.fit_episodes(episode_members[None], tasks[:1], str)
                queries = self.queries[rows[:, is_unresolved]]
                predictions[is_unresolved] = fitted.predict_classes(queries)[0]
            return [predictions[None]]

        yield from self.executor.map(predict_run, run_members)

    def _find_lists(
        self, task: Ints, rows: Ints, voter_count: int, member_count: int, run_count: int
    ) -> _NeighbourLists | None:
        """Return lists for the queries `rows`, or `None` if a search per run is cheaper."""
        references = np.concatenate([self.protocol.classes.get_reference_rows(c) for c in task])
        # At most half, so that an all-shot run's lists also serve the runs of its image interval.
        member_fraction = min(member_count / len(references), 0.5)
        # With this mean number of members in a list, fewer than 1 in 200 lists have too few.
        mean_member_count = voter_count + 3 * math.sqrt(voter_count) + 4
        length = min(math.ceil(mean_member_count / member_fraction), len(references))
        if (lists := self._lists_by_task.get(task.tobytes())) and lists[0].shape[1] >= length:
            return lists
        width = self.queries.shape[1]
        cost = len(references) * width + _INSERTION_COST * length**2
        # A single run would use one thread, so lists may cost twice as much.
        if cost > 2 * run_count * member_count * width or length * len(rows) > _MAX_LIST_ENTRIES:
            return None
        reference_rows = self.prepared.prototypes.rows[references][None]

        def search_block(block: Ints) -> _NeighbourLists:
            cosines, indices = find_most_similar(self.queries[block][None], reference_rows, length)
            return cosines[0], references[indices[0]]

        blocks = np.array_split(rows, -(-len(rows) // _QUERIES_PER_BLOCK))
        cosines, neighbours = zip(*self.executor.map(search_block, blocks), strict=True)
        lists = np.concatenate(cosines), np.concatenate(neighbours)
        self._lists_by_task[task.tobytes()] = lists
        return lists
