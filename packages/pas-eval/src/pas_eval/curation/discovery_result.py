"""The result of `discover`, and its CSV form."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from pas_eval.curation.clustering_accuracy import ClusteringScore
from pas_eval.curation.results import Cluster
from pas_store.layout import Strings
from pas_store.taxonomy import Labels
from pas_store.utils.files import (
    StrPath,
    escape_csv_formula,
    format_csv,
    save_csv_chunks,
)

_ROWS_PER_CHUNK = 1 << 14


@dataclass(frozen=True)
class Discovery:
    """The result of `discover_classes`.

    Attributes:
        representation: The name of the representation that was clustered.
        clusters: The clusters, by parent and then by decreasing size.
        ids: The coarse images, in the store's order.
        cluster_indices: For each of `ids`, the index of its entry in `clusters`.
        sibling_separation: How well the representation separates base classes of one parent, from
            0 (chance) to 1, or `None` if there are no such classes.
        score: The agreement with the withheld labels, or `None` if the store has none or the
            representation was trained on them.
        notes: Sentences that summarize the result.
    """

    representation: str
    clusters: tuple[Cluster, ...] = field(repr=False)
    ids: Strings = field(repr=False)
    cluster_indices: Labels = field(repr=False)
    sibling_separation: float | None
    score: ClusteringScore | None
    notes: tuple[str, ...]

    def describe(self) -> dict[str, Any]:
        """Return everything but the per-image arrays, as `--json` prints it."""
        return {
            "representation": self.representation,
            "image_count": len(self.ids),
            "sibling_separation": self.sibling_separation,
            "score": asdict(self.score) if self.score else None,
            "notes": list(self.notes),
            "clusters": list(map(asdict, self.clusters)),
        }

    def iter_csv(self) -> Iterator[str]:
        """Yield each image's id, parent and cluster number as chunks of CSV text."""
        yield format_csv([["id", "parent", "cluster"]])
        cells = [(escape_csv_formula(cluster.parent), cluster.cluster) for cluster in self.clusters]
        for start in range(0, len(self.ids), _ROWS_PER_CHUNK):
            chunk = slice(start, start + _ROWS_PER_CHUNK)
            rows = zip(self.ids[chunk].tolist(), self.cluster_indices[chunk].tolist(), strict=True)
            yield format_csv((escape_csv_formula(key), *cells[index]) for key, index in rows)

    def save(self, path: StrPath, *, replace: bool = False) -> None:
        """Write each image's cluster as CSV, atomically.

        Args:
            path: The `.csv` file.
            replace: Overwrite an existing file.
        """
        save_csv_chunks(path, self.iter_csv(), replace)
