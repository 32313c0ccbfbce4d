"""Transductive fine-tuning (Dhillon et al. 2020) of the prototypes, on Euclidean logits.

The loss is the references' cross-entropy plus the mean entropy of the queries' predictions.
"""

from dataclasses import dataclass

from pas_eval.classifiers.algebra import compute_safe_log
from pas_eval.classifiers.fitted import LinearClassifier
from pas_eval.classifiers.support import Support
from pas_eval.classifiers.tuning import PrototypeTuner
from pas_store.representation import Floats


@dataclass(frozen=True)
class TransductiveFinetuning(PrototypeTuner):
    """Transductive fine-tuning, with the defaults of EasyFSL's benchmark."""

    name = "transductive-finetuning"
    transductive = True

    steps: int = 10

    def compute_scores(self, support: Support, queries: Floats) -> Floats:
        prototypes = self.tune_prototypes(
            support,
            (queries, lambda probabilities: -compute_safe_log(probabilities)),
            euclidean=True,
        )
        return LinearClassifier.from_euclidean_prototypes(prototypes).compute_scores(queries)
