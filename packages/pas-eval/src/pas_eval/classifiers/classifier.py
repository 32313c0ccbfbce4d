"""The base class of classifiers, and the pipeline that one builds for a representation."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

from pas_eval.classifiers.fitted import FittedClassifier, FunctionClassifier
from pas_eval.classifiers.support import Support
from pas_eval.data.evaluation_data import FeatureReader
from pas_eval.kernels.sampling import Ints
from pas_store.representation import Floats
from pas_store.utils.errors import PasError, check_range, create_unknown_name_error

_MAX_INTEGER_SETTING = 100_000


@dataclass(frozen=True)
class Prototypes:
    """The rows that episodes index, and the selection of each class's member rows."""

    rows: Floats
    """The references, then any pool rows. They must have unit norm if they are summed."""
    select_members: Callable[[int, Ints, Ints], Ints] = lambda c, runs, reference_indices: (
        reference_indices
    )
    """Maps a class, run indices and their (runs, shots) references to the class's member rows."""
    is_random: bool = False
    """Whether the members can differ between runs that have the same references."""
    is_euclidean: bool = False
    """Whether the nearest mean is by Euclidean distance instead of cosine."""
    max_added_rows: int = 0
    """The maximum number of members of a class in addition to its references."""
    count_candidate_rows: Callable[[list[int]], int] = lambda classes: 0
    """Returns the number of distinct rows that may be added to the given classes."""


@dataclass(frozen=True)
class ClassifierPipeline:
    """The steps of a classifier that is prepared for one representation."""

    fit: Callable[[Support], FittedClassifier] | None = None
    """If `None`, the nearest-prototype kernel assigns each query to the nearest member mean."""
    transform: Callable[[Floats], Floats] = lambda rows: rows
    """Applied once to all references and queries. It must treat each row independently."""
    build_prototypes: Callable[[Floats], Prototypes] = Prototypes
    """Receives the transformed references, sorted by class."""
    is_single_threaded: bool = False
    """Whether `fit` and its result must be called from a single thread."""


@dataclass(frozen=True)
class Classifier:
    """A classifier, whose fields are its settings.

    A subclass overrides `compute_scores`, `fit` or `prepare`.
    """

    name: ClassVar[str]
    transductive: ClassVar[bool | None] = False
    """Whether a prediction depends on the other queries.

    `None` if a plug-in does not declare it.
    """
    assumes_balance: ClassVar[bool] = False
    """Whether it requires many queries that are distributed evenly over the classes."""
    raw: ClassVar[bool] = False
    """Whether it takes unnormalized features."""
    uses_pool: ClassVar[bool] = False
    """Whether it learns from the base and coarse splits."""
    uses_reference_parents: ClassVar[bool] = False
    """Whether it needs the references' coarse labels, which the main protocol withholds."""
    infers_parents: ClassVar[bool] = False
    """Whether it also works if the references have no coarse labels."""

    def __post_init__(self) -> None:
        """Check that each setting has its default's type and is positive. A weight may be 0."""
        for field in fields(self):
            name, value, default_type = field.name, getattr(self, field.name), type(field.default)
            if default_type is bool and not isinstance(value, bool):
                raise PasError(f"Setting {name} must be true or false, not {value!r}.")
            if default_type is int and not (value == "all" and "all" in str(field.type)):
                if not isinstance(value, Integral):
                    raise PasError(f"Setting {name} must be an integer, not {value!r}.")
                check_range(name, int(value), 1, _MAX_INTEGER_SETTING)
            if default_type is float and not (
                isinstance(value, Real)
                and (0 < float(value) < math.inf or (value == 0 and name.endswith("weight")))
            ):
                raise PasError(f"Setting {name} must be a number above 0, not {value!r}.")

    @property
    def settings(self) -> dict[str, Any]:
        """The settings as JSON-compatible values."""
        return asdict(self)

    def has_setting(self, setting: str) -> bool:
        """Return whether the classifier has a setting named `setting`."""
        return setting in self.settings

    def replace_settings(self, settings: dict[str, Any]) -> Self:
        """Return a copy with the values in `settings`."""
        for key in settings:
            if not self.has_setting(key):
                raise create_unknown_name_error(f"setting of {self.name} named", key, self.settings)
        return replace(self, **settings)

    def prepare(self, features: FeatureReader, seed: int) -> ClassifierPipeline:
        """Build the pipeline for the representation `features`. Called once per representation."""
        return ClassifierPipeline(self.fit)

    def fit(self, support: Support) -> FittedClassifier:
        """Fit to the references of a batch of episodes."""
        return FunctionClassifier(lambda queries: self.compute_scores(support, queries))

    def compute_scores(self, support: Support, queries: Floats) -> Floats:
        """Return (episodes, classes, queries) scores for (episodes, queries, width) `queries`.

        If all episodes share their queries, `queries` has one episode, which broadcasts.
        """
        raise NotImplementedError
