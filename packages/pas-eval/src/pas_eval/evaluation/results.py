"""The results of an evaluation. Accuracies and intervals are in percent."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np

from pas_eval.data.evaluation_data import Origin
from pas_eval.protocols.protocol import Protocol, Shots
from pas_eval.scoring.breakdown import Breakdown
from pas_eval.scoring.scores import Scores, Task
from pas_store.utils.errors import PasError


@dataclass(frozen=True)
class Result:
    """The score of one representation on one class set at one shot count, in percent.

    Attributes:
        representation: The representation's name.
        classifier: The classifier's name.
        classes: The class set.
        shots: The number of references per class, or "all".
        runs: The number of runs that were scored.
        mean: The mean accuracy over the runs.
        ci95: The half-width of the paper's 95% interval, which covers only the draw of the runs.
        ci95_images: The half-width that also covers the sampling of the images. `None` if it cannot
            be estimated, or if the interval is asymmetric.
        exact: Whether `mean` is over every possible run instead of the drawn ones.
        uses_reference_parents: Whether the classifier used the references' coarse labels.
        transductive: Whether a prediction depends on the other queries. `None` if a plug-in does
            not declare it.
        breakdown: The scores by class, parent and error type, if requested.
        scores: The per-run and per-query scores.
        ci95_images_low: The lower bound of the image interval.
        ci95_images_high: Its upper bound.
        trained_queries: The number of scored queries that the model was trained on, or on copies
            of.
        copied_queries: The number of scored queries that are copies of references.
        saw_withheld: Whether training used the withheld fine labels of the coarse split.
        uses_pool: Whether the classifier learns from the base and coarse splits.
    """

    representation: str
    classifier: str
    classes: str
    shots: Shots
    runs: int
    mean: float
    ci95: float | None
    ci95_images: float | None
    exact: bool
    uses_reference_parents: bool
    transductive: bool | None
    breakdown: Breakdown | None = field(repr=False)
    scores: Scores = field(repr=False, compare=False)
    ci95_images_low: float | None = None
    ci95_images_high: float | None = None
    trained_queries: int = 0
    copied_queries: int = 0
    saw_withheld: bool = False
    uses_pool: bool = False

    @property
    def task(self) -> Task:
        """The class set and the shot count."""
        return self.classes, self.shots


@dataclass(frozen=True)
class SeedSummary:
    """The mean and standard deviation over training seeds, on one task."""

    representations: tuple[str, ...]
    mean: float
    sd: float


@dataclass(frozen=True)
class Trial:
    """One combination of settings that `tune_classifier` scored.

    Attributes:
        settings: The value of each tuned setting.
        means: The accuracy in percent at each of `Search.shots`.
    """

    settings: dict[str, Any]
    means: list[float]

    @property
    def mean(self) -> float:
        """The accuracy in percent, averaged over the shot counts. The highest is selected."""
        return float(np.mean(self.means))


@dataclass(frozen=True)
class Search:
    """The settings that `tune_classifier` tried for the training seeds of one method.

    Attributes:
        source: "validation" for the validation classes, or "base" for cross-validation over the
            images of the base classes.
        class_count: The number of classes that were scored.
        query_count: The number of their queries.
        chance: The accuracy of random guessing, in percent.
        shots: The shot counts that were scored.
        runs: The number of runs for each trial and shot count.
        trials: A `Trial` for each combination of settings, averaged over the training seeds.
    """

    source: Literal["validation", "base"]
    class_count: int
    query_count: int
    chance: float
    shots: list[Shots]
    runs: int
    trials: list[Trial]

    @property
    def best_index(self) -> int:
        """The index of the selected trial: the first of those with the highest mean."""
        return int(np.argmax([round(trial.mean, 9) for trial in self.trials]))

    @property
    def best_trial(self) -> Trial:
        """The selected trial."""
        return self.trials[self.best_index]


@dataclass(frozen=True)
class Evaluation:
    """The result of `all_way`, `n_way` or `tune_classifier`. Iterating yields the results.

    Attributes:
        protocol: The protocol, with its settings.
        classifiers: For each representation, its classifier's `name` and `settings`.
        origins: For each representation, its digest and training settings.
        results: A `Result` for each representation, class set and shot count.
        store: The store's path, digest, source and ranks. Empty for `Arrays`.
        versions: The versions of PAS and its libraries.
        seconds: The wall-clock duration.
        pool: Like `store`, for the store that was passed as `pool`, with the digest of each
            representation's match as `representations`. Empty if there was none.
        searches: For each representation, the `Search` that selected its classifier's settings.
            Empty unless this is a result of `tune_classifier`.
    """

    protocol: Protocol = field(repr=False)
    classifiers: dict[str, dict[str, Any]]
    origins: dict[str, Origin] = field(repr=False)
    results: list[Result]
    store: dict[str, Any]
    versions: dict[str, str] = field(repr=False)
    seconds: float = field(compare=False)
    pool: dict[str, Any] = field(default_factory=dict, repr=False)
    searches: dict[str, Search] = field(default_factory=dict, repr=False)

    def __iter__(self) -> Iterator[Result]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    @property
    def tasks(self) -> list[Task]:
        """The (class set, shot count) pairs that have a result."""
        scored_tasks, protocol = {result.task for result in self}, self.protocol
        return [
            (c, k) for c in protocol.classes.sets for k in protocol.shots if (c, k) in scored_tasks
        ]

    def get_tasks(self, representation: str) -> list[Task]:
        """Return the tasks on which a representation was scored.

        Args:
            representation: The representation's name.
        """
        return [result.task for result in self if result.representation == representation]

    def format_classifier(self, representation: str) -> str:
        """Return a representation's classifier and settings in the syntax of `--classifier`.

        Args:
            representation: The representation's name.
        """
        classifier = self.classifiers[representation]
        name, arguments = classifier["name"], format_settings(classifier["settings"])
        return f"{name}({arguments})" if arguments else str(name)

    def get(
        self,
        representation: str | None = None,
        classes: str | None = None,
        shots: Shots | None = None,
    ) -> Result:
        """Return the first result that matches all arguments that are not `None`.

        Args:
            representation: The representation's name.
            classes: The class set.
            shots: The shot count, or "all".
        """
        criteria = {"representation": representation, "classes": classes, "shots": shots}
        criteria = {key: value for key, value in criteria.items() if value is not None}
        for result in self:
            if all(getattr(result, key) == value for key, value in criteria.items()):
                return result
        tasks = ", ".join(f"{name} at {k}" for name, k in self.tasks)
        raise PasError(
            f"No result matches {criteria}. The representations are {', '.join(self.origins)}, and "
            f"the tasks are: {tasks}."
        )

    @property
    def seed_groups(self) -> list[tuple[str, ...]]:
        """The representations' names, grouped if they differ only in their training seed."""
        return group_by_seed(list(self.origins.values()))

    def summarize_seeds(self, group: tuple[str, ...], task: Task) -> SeedSummary:
        """Return the mean and the standard deviation over training seeds.

        Args:
            group: An entry of `seed_groups` with at least two names.
            task: The (class set, shot count).
        """
        means = [self.get(name, *task).mean for name in group]
        return SeedSummary(group, float(np.mean(means)), float(np.std(means, ddof=1)))

    def records(self) -> list[dict[str, Any]]:
        """Return the results as JSON-compatible dictionaries, as `--json` prints them."""
        groups = {name: group for group in self.seed_groups for name in group}
        records = []
        for result in self:
            record = {k: v for k, v in vars(result).items() if k not in ("scores", "breakdown")}
            record["settings"] = dict(self.classifiers[result.representation]["settings"])
            if search := self.searches.get(result.representation):
                record["search"] = asdict(search)
            if len(group := groups[result.representation]) > 1:
                record["seeds"] = asdict(self.summarize_seeds(group, result.task))
            if result.breakdown:
                record["breakdown"] = asdict(result.breakdown)
            records.append(record)
        return records


@dataclass(frozen=True)
class EvaluationSet:
    """The result of `evaluate_classifiers`. Iterating over it yields the results.

    Attributes:
        evaluations: An `Evaluation` for each classifier, all on the same episodes.
    """

    evaluations: list[Evaluation]

    def __iter__(self) -> Iterator[Result]:
        return (result for evaluation in self.evaluations for result in evaluation)

    def records(self) -> list[dict[str, Any]]:
        """Return the results as JSON-compatible dictionaries, as `--json` prints them."""
        return [record for evaluation in self.evaluations for record in evaluation.records()]


def format_settings(settings: dict[str, Any]) -> str:
    """Format `settings` as `key=value, …`."""
    return ", ".join(f"{key}={value}" for key, value in settings.items())


def group_by_seed(origins: list[Origin]) -> list[tuple[str, ...]]:
    """Group names by `seed_group_key`, sorted by seed. A duplicate seed forms its own group."""
    groups: dict[str, dict[int, str]] = {}
    for origin in origins:
        seeds = groups.setdefault(origin.seed_group_key or origin.name, {})
        if seeds.setdefault(origin.seed or 0, origin.name) != origin.name:
            groups[origin.name] = {0: origin.name}
    return [tuple(seeds[seed] for seed in sorted(seeds)) for seeds in groups.values()]
