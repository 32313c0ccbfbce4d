"""The contents of a report, which `templates/report.html` lays out."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pas_eval.evaluation.results import Evaluation
from pas_eval.report.figures import Plot
from pas_eval.report.table import Table
from pas_store.utils.errors import DamagedStoreError, PasError
from pas_store.utils.files import redact_paths


@dataclass(frozen=True)
class ConfusedClass:
    """One of a pair of classes that are taken for each other."""

    name: str
    parent: str | None
    query_count: int
    error_rate: float | None
    """The percentage of its queries that are taken for the other class, or `None` if unknown."""
    example_ids: tuple[str, ...] = ()


type ConfusedPair = tuple[ConfusedClass, ConfusedClass]


@dataclass
class Section:
    """A heading, and what is shown below it in the order of the fields."""

    title: str
    paragraphs: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    pairs: list[ConfusedPair] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    plot_notes: list[str] = field(default_factory=list)
    details: dict[str, list[Table]] = field(default_factory=dict)
    """Collapsed tables, by their summary line."""


@dataclass
class Report:
    """The findings, and the sections that support them."""

    findings: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    omissions: dict[str, str] = field(default_factory=dict)
    """The reason for each part that the data does not support, by its title."""
    sources: list[str] = field(default_factory=list)
    image_uris: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def omit_on_error(self, title: str) -> Iterator[None]:
        """Record a `PasError` as the reason for omitting a part, unless the store is damaged."""
        try:
            yield
        except DamagedStoreError:
            raise
        except PasError as error:
            self.omissions[title] = redact_paths(str(error))

    def add_source(self, evaluation: Evaluation) -> None:
        """Record the stores, the seed and the versions of `evaluation`."""
        stores = {"": evaluation.store, "pool ": evaluation.pool}
        parts = [
            f"{role}{Path(store['path']).name}, digest {store['digest'][:12]}"
            for role, store in stores.items()
            if store
        ] or ["arrays"]
        versions = ", ".join(f"{name} {version}" for name, version in evaluation.versions.items())
        text = f"From {'; '.join(parts)}; seed {evaluation.protocol.seed}; {versions}."
        if text not in self.sources:
            self.sources.append(text)
