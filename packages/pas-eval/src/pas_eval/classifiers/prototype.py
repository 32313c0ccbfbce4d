"""Nearest prototype (Snell et al. 2017), as in equations 8 and 9 of the paper.

A class's prototype is the mean of its unit-norm references, and a query is assigned to the
prototype with the highest cosine.
"""

from dataclasses import dataclass

from pas_eval.classifiers.classifier import Classifier, ClassifierPipeline
from pas_eval.data.evaluation_data import FeatureReader


@dataclass(frozen=True)
class Prototype(Classifier):
    """The paper's classifier. It has no settings."""

    name = "prototype"

    def prepare(self, features: FeatureReader, seed: int) -> ClassifierPipeline:
        return ClassifierPipeline()
