"""PT-MAP (Hu et al. 2021): a power transform, then soft k-means with equal class sizes.

At each step, optimal transport distributes the queries evenly over the prototypes, and each
prototype moves by `rate` toward the mean of its references and its assigned queries.
"""

from dataclasses import dataclass

import numpy as np

from pas_eval.classifiers.algebra import compute_safe_log, compute_softmax
from pas_eval.classifiers.classifier import Classifier, ClassifierPipeline
from pas_eval.classifiers.fitted import LinearClassifier
from pas_eval.classifiers.support import Support
from pas_eval.data.evaluation_data import FeatureReader
from pas_eval.kernels.norms import normalize_rows
from pas_eval.kernels.transport import balance_transport_plan
from pas_store.representation import Floats

_MIN_PROBABILITY = np.float32(1e-18)  # Keeps the Sinkhorn factors within float32.


@dataclass(frozen=True)
class PTMAP(Classifier):
    """PT-MAP. EasyFSL's version corresponds to `signed=False, centred=False`."""

    name = "pt-map"
    transductive = True
    assumes_balance = True

    steps: int = 30
    rate: float = 0.3
    sharpness: float = 10.0
    """The authors' λ."""
    power: float = 0.5
    signed: bool = True
    """Preserve each feature's sign in the power transform, instead of clipping at 0."""
    centred: bool = True
    """Normalize, centre the references and the queries separately, and normalize again."""

    def prepare(self, features: FeatureReader, seed: int) -> ClassifierPipeline:
        def apply_power_transform(rows: Floats) -> Floats:
            magnitudes = (abs(rows) if self.signed else rows.clip(0)) + np.float32(1e-6)
            powers: Floats = np.copysign(
                magnitudes**self.power, rows if self.signed else magnitudes
            )
            return normalize_rows(powers) if self.centred else powers

        return ClassifierPipeline(self.fit, apply_power_transform)

    def compute_scores(self, support: Support, queries: Floats) -> Floats:
        references, sizes = support.gather_references(), support.count_references()
        if self.centred:
            references, queries = (
                normalize_rows(x - x.mean(1, keepdims=True)) for x in (references, queries)
            )
        sums, factors = support.build_one_hot() @ references, np.ones(sizes.shape[:2], np.float32)

        def compute_assignments(prototypes: Floats) -> Floats:
            plan = compute_softmax(
                2
                * self.sharpness
                * LinearClassifier.from_euclidean_prototypes(prototypes).compute_scores(queries)
            )
            balance_transport_plan(np.maximum(plan, _MIN_PROBABILITY, out=plan), factors)
            return plan

        prototypes = sums / sizes
        step = self.rate / (sizes + queries.shape[1] / support.class_count)
        for _ in range(self.steps):
            update = compute_assignments(prototypes) @ queries
            update += sums
            update *= step
            prototypes *= 1 - self.rate
            prototypes += update
        return compute_safe_log(compute_assignments(prototypes)) / self.sharpness
