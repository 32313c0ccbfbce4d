"""Prototypical networks (Snell et al. 2017): the nearest mean by Euclidean distance."""

from dataclasses import dataclass
from functools import partial

from pas_eval.classifiers.classifier import Classifier, ClassifierPipeline, Prototypes
from pas_eval.data.evaluation_data import FeatureReader

EUCLIDEAN_PROTOTYPES = partial(Prototypes, is_euclidean=True)


@dataclass(frozen=True)
class Euclidean(Classifier):
    """The nearest mean of unit-norm features, by Euclidean distance."""

    name = "euclidean"

    def prepare(self, features: FeatureReader, seed: int) -> ClassifierPipeline:
        return ClassifierPipeline(build_prototypes=EUCLIDEAN_PROTOTYPES)
