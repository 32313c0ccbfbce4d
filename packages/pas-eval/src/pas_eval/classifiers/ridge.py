"""Ridge regression to one-hot targets, with an unpenalized intercept.

With centred references X and targets Y, the weights are Y (X Xᵀ + λ I)⁻¹ X, which equals Y X (Xᵀ X
+ λ I)⁻¹. The smaller of the two systems is solved.
"""

from dataclasses import dataclass

import numpy as np

from pas_eval.classifiers.classifier import Classifier
from pas_eval.classifiers.fitted import LinearClassifier
from pas_eval.classifiers.support import Support


@dataclass(frozen=True)
class Ridge(Classifier):
    """`penalty` is λ, scikit-learn's alpha."""

    name = "ridge"

    penalty: float = 1.0

    def fit(self, support: Support) -> LinearClassifier:
        rows, targets = support.gather_references(), support.build_one_hot()
        centre, target_means = rows.mean(1, keepdims=True), targets.mean(1, keepdims=True)
        rows -= centre
        targets -= target_means
        use_dual = rows.shape[1] <= rows.shape[2]
        gram = rows @ rows.mT if use_dual else rows.mT @ rows
        gram += np.float32(self.penalty) * np.eye(gram.shape[1], dtype=np.float32)
        solution = np.linalg.solve(gram, (targets if use_dual else targets @ rows).mT).mT
        weights = np.ascontiguousarray(solution @ rows if use_dual else solution, np.float32)
        return LinearClassifier(weights, target_means - weights @ centre.mT)
