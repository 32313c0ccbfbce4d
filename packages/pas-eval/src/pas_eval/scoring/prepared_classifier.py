"""A classifier that is prepared for the references of one representation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from pas_eval.classifiers.classifier import Classifier, ClassifierPipeline, Prototypes
from pas_eval.classifiers.fitted import FittedClassifier, LinearClassifier
from pas_eval.classifiers.support import Support
from pas_eval.data.evaluation_data import EvaluationData, FeatureReader
from pas_eval.data.memory_mapping import load_sorted_features
from pas_eval.kernels.parallel import Executor
from pas_eval.kernels.sampling import Ints
from pas_eval.scoring.span import compute_unit_prototypes
from pas_store.representation import Floats
from pas_store.taxonomy import UNKNOWN, Labels
from pas_store.utils.errors import PasError


@dataclass(frozen=True)
class PreparedClassifier:
    """A classifier with its pipeline. The class `parents` are -1 unless it requires them."""

    classifier: Classifier
    representation: str
    pipeline: ClassifierPipeline
    prototypes: Prototypes
    parents: Labels

    @classmethod
    def create(
        cls, classifier: Classifier, features: FeatureReader, seed: int, references: Floats
    ) -> Self:
        """Prepare `classifier`. `references` are sorted by class, and raw if `classifier.raw`."""
        parents = features.class_parents
        if not classifier.uses_reference_parents:
            parents = np.full_like(parents, UNKNOWN)
        elif (parents == UNKNOWN).all() and not classifier.infers_parents:
            raise PasError(
                f"--classifier {classifier.name} requires the references' coarse labels, but they "
                "have none. Use one that does not, such as calibrated or nn-ext-any."
            )
        pipeline = classifier.prepare(features, seed)
        prototypes = pipeline.build_prototypes(pipeline.transform(references))
        return cls(classifier, features.origin.name, pipeline, prototypes, parents)

    @property
    def uses_member_sums(self) -> bool:
        """Whether prototypes are sums of members, which the nearest-prototype kernel can score."""
        return self.pipeline.fit is None

    def fit_episodes(
        self, members: Ints, classes: Ints, describe_episode: Callable[[int], str]
    ) -> FittedClassifier:
        """Fit to a batch of episodes, given the (episodes, classes, k) `members` of `classes`."""
        support = Support(
            self.prototypes.rows, members, self.parents[classes], describe_episode, classes
        )
        if self.pipeline.fit:
            return self.pipeline.fit(support)
        if self.prototypes.is_euclidean:
            return LinearClassifier.from_euclidean_prototypes(support.compute_means())
        return LinearClassifier(compute_unit_prototypes(support.rows, members))


def prepare_classifier(
    classifier: Classifier,
    data: EvaluationData,
    features: FeatureReader,
    one_pool: bool,
    seed: int,
    executor: Executor,
) -> tuple[PreparedClassifier, Floats]:
    """Prepare `classifier` for `features`, and return it with the queries sorted by class."""
    references, queries = load_sorted_features(
        data, features, classifier.raw, one_pool, executor.map
    )
    with executor.enable_blas_threads():
        prepared = PreparedClassifier.create(classifier, features, seed, references)
        return prepared, prepared.pipeline.transform(queries)
