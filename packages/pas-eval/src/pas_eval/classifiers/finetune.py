"""Finetune (Chen et al. 2019): fits a cosine head, initialized with the prototypes."""

from dataclasses import dataclass

from pas_eval.classifiers.fitted import LinearClassifier
from pas_eval.classifiers.support import Support
from pas_eval.classifiers.tuning import PrototypeTuner
from pas_eval.kernels.norms import normalize_rows


@dataclass(frozen=True)
class Finetune(PrototypeTuner):
    """Finetune, with the defaults of EasyFSL's benchmark."""

    name = "finetune"

    def fit(self, support: Support) -> LinearClassifier:
        return LinearClassifier(normalize_rows(self.tune_prototypes(support)))
