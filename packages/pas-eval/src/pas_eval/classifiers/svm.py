"""MetaOptNet's head (Lee et al. 2019): a multi-class SVM on raw features, with no intercept."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pas_eval.classifiers.classifier import Classifier, ClassifierPipeline
from pas_eval.classifiers.fitted import LinearClassifier
from pas_eval.classifiers.support import Support
from pas_eval.data.evaluation_data import FeatureReader
from pas_eval.kernels.norms import compute_squared_norms
from pas_eval.kernels.svm import solve_dual
from pas_store.utils.errors import PasError

_MAX_REFERENCES = 20_000
_TARGET_NORM = 10.0


@dataclass(frozen=True)
class SVM(Classifier):
    """A multi-class SVM, where `cost` is C.

    A representation that was trained with this head keeps its feature scale and its learned logit
    scale. Otherwise each episode's references are scaled to a root mean square norm of
    `_TARGET_NORM`.
    """

    name = "svm"
    raw = True

    cost: float = 0.1

    def prepare(self, features: FeatureReader, seed: int) -> ClassifierPipeline:
        is_trained = features.origin.classifier == self.name
        scale: Any = features.read_head()["scale"] if is_trained else 1

        def fit_support(support: Support) -> LinearClassifier:
            if len(labels := support.get_labels()) > _MAX_REFERENCES:
                raise PasError(
                    f"--classifier svm supports at most {_MAX_REFERENCES:,} references per task, "
                    f"not {len(labels):,}. Reduce --shots, or use --classifier ridge."
                )
            rows, factor = support.gather_references(), scale
            if not is_trained:
                factor = _TARGET_NORM / np.sqrt(compute_squared_norms(rows).mean(1, keepdims=True))
                rows *= factor
            alpha = solve_dual(rows @ rows.mT, labels, support.class_count, float(self.cost))
            return LinearClassifier(factor * alpha @ rows)

        return ClassifierPipeline(fit_support)
