"""Transductive information maximization (Boudiaf et al. 2020).

Finetune, with a loss that also rewards confident query predictions and a uniform marginal:
cross-entropy − H(mean prediction) + weight × mean H(prediction).
"""

from dataclasses import dataclass

from pas_eval.classifiers.algebra import compute_dot_products, compute_safe_log
from pas_eval.classifiers.support import Support
from pas_eval.classifiers.tuning import PrototypeTuner
from pas_eval.kernels.norms import normalize_rows
from pas_store.representation import Floats


@dataclass(frozen=True)
class TIM(PrototypeTuner):
    """TIM, with the defaults of EasyFSL's benchmark."""

    name = "tim"
    assumes_balance = True
    transductive = True

    rate: float = 1e-3
    conditional_weight: float = 0.5
    marginal_weight: float = 1.0

    def compute_scores(self, support: Support, queries: Floats) -> Floats:
        def compute_gradient(probabilities: Floats) -> Floats:
            marginal = compute_safe_log(probabilities.mean(2, keepdims=True))
            return self.marginal_weight * marginal - self.conditional_weight * compute_safe_log(
                probabilities
            )

        return compute_dot_products(
            normalize_rows(self.tune_prototypes(support, (queries, compute_gradient))), queries
        )
