"""FEAT's head (Ye et al. 2020): the nearest raw prototype after self-attention."""

from dataclasses import dataclass

import numpy as np

from pas_eval.classifiers.algebra import compute_dot_products, compute_softmax
from pas_eval.classifiers.classifier import Classifier, ClassifierPipeline
from pas_eval.classifiers.fitted import LinearClassifier
from pas_eval.classifiers.support import Support
from pas_eval.data.evaluation_data import FeatureReader
from pas_eval.kernels.norms import compute_squared_norms
from pas_store.utils.errors import PasError

_EPSILON = np.float32(1e-5)  # The default of torch's LayerNorm.


@dataclass(frozen=True)
class FEAT(Classifier):
    """FEAT, with weights from the store. Scores are the logits up to a per-query constant."""

    name = "feat"
    raw = True

    def prepare(self, features: FeatureReader, seed: int) -> ClassifierPipeline:
        if features.origin.classifier != self.name:
            raise PasError(
                "--classifier feat requires the head that `pas-train fit --method feat` stores, "
                f"but representation {features.origin.name!r} has none. Select another with "
                "--representation or, with predict, its store with --pool."
            )
        head = features.read_head()
        width, sharpness = len(head["norm.bias"]), 2 / head["temperature"]
        # No nonlinearity separates the two matrices of each pair, so multiply them once.
        key_query = (head["key.weight"].T @ head["query.weight"] / width**0.5)[None]
        value_output = (head["output.weight"] @ head["value.weight"])[None]

        def fit_support(support: Support) -> LinearClassifier:
            rows = support.compute_means()
            attention = compute_softmax(rows @ compute_dot_products(rows, key_query).mT)
            rows += attention.mT @ compute_dot_products(rows, value_output)
            rows += head["output.bias"]
            rows -= rows.mean(2, keepdims=True)
            rows *= 1 / np.sqrt(compute_squared_norms(rows) / width + _EPSILON)
            rows *= head["norm.weight"]
            rows += head["norm.bias"]
            bias = compute_squared_norms(rows) * (sharpness / -2)
            rows *= sharpness
            return LinearClassifier(rows, bias)

        return ClassifierPipeline(fit_support)
