"""Determines whether a classifier reads the store that is passed as --pool."""

from collections.abc import Sequence

from pas_eval.classifiers.classifier import Classifier
from pas_eval.data.evaluation_data import Origin
from pas_store.utils.errors import PasError


def is_pool_used(classifier: Classifier, origin: Origin) -> bool:
    """Return whether `classifier` reads the pool's rows, or the head that `origin` trained."""
    return classifier.uses_pool or origin.classifier == classifier.name


def check_pool_is_used(classifiers: Sequence[Classifier], origins: Sequence[Origin]) -> None:
    """Raise `PasError` unless one of `classifiers` reads the pool of its entry in `origins`."""
    if not any(map(is_pool_used, classifiers, origins)):
        raise PasError(
            f"--pool has no effect on {classifiers[0].name}, which reads only the references."
        )
