"""SimpleShot (Wang et al. 2019): subtract the base mean, normalize, and take the nearest mean."""

from dataclasses import dataclass

from pas_eval.classifiers.classifier import Classifier, ClassifierPipeline
from pas_eval.classifiers.euclidean import EUCLIDEAN_PROTOTYPES
from pas_eval.data.evaluation_data import FeatureReader
from pas_eval.kernels.norms import normalize_rows
from pas_store.utils.errors import PasError


@dataclass(frozen=True)
class SimpleShot(Classifier):
    """SimpleShot, with the mean of the raw base features."""

    name = "simpleshot"
    raw = True
    uses_pool = True

    def prepare(self, features: FeatureReader, seed: int) -> ClassifierPipeline:
        if (base := next(features.iter_pools(True), None)) is None:
            raise PasError(
                "--classifier simpleshot subtracts the mean of the base split, but representation "
                f"{features.origin.name!r} has none. Use --classifier euclidean."
            )
        mean = base.features.mean(0, "float64").astype("float32")
        return ClassifierPipeline(
            transform=lambda rows: normalize_rows(rows - mean),
            build_prototypes=EUCLIDEAN_PROTOTYPES,
        )
