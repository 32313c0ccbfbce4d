"""The classifier of a catalog: class means and a metric from the base and coarse images too."""

from dataclasses import dataclass

import numpy as np

from pas_eval.classifiers.classifier import Classifier, ClassifierPipeline
from pas_eval.classifiers.fitted import LinearClassifier
from pas_eval.classifiers.pool_model import PoolModel
from pas_eval.classifiers.support import Support
from pas_eval.classifiers.whitening import check_width
from pas_eval.data.evaluation_data import FeatureReader
from pas_store.taxonomy import UNKNOWN, Labels

_MAX_POOL_ROWS = 60_000


@dataclass(frozen=True)
class SemiSupervised(Classifier):
    """See `PoolModel`. The hyperparameters are estimated, so there are no settings."""

    name = "semi-supervised"
    uses_pool = True
    uses_reference_parents = True
    infers_parents = True

    def prepare(self, features: FeatureReader, seed: int) -> ClassifierPipeline:
        pool = features.load_shuffled_pool(raw=False).take(slice(_MAX_POOL_ROWS))
        check_width(pool.features.shape[1], f"--classifier {self.name}")
        model = PoolModel.fit(pool)

        base_indices = _find_base_indices(features, len(model.base_sums))

        def fit_support(support: Support) -> LinearClassifier:
            indices = base_indices[support.classes]
            counts = support.count_references() * (indices == UNKNOWN)[..., None]
            fit = model.fit_episodes(support.compute_means() * counts, counts, support.parents)
            novel_indices = len(model.base_sums) + np.arange(support.class_count)
            indices = np.where(indices == UNKNOWN, novel_indices, indices)
            return LinearClassifier(
                np.take_along_axis(fit.compute_weights(), indices[..., None], 1)
            )

        return ClassifierPipeline(fit_support, model.whitening)


def _find_base_indices(features: FeatureReader, base_count: int) -> Labels:
    """For each scored class, its index among the shuffled pool's base classes, or -1."""
    values = features.base_class_indices
    if values is None or (values == UNKNOWN).all():
        return np.full_like(features.class_parents, UNKNOWN)
    pool_values = np.concatenate([pool.classes for pool in features.iter_pools(False)])
    classes = np.setdiff1d(pool_values, [UNKNOWN])[:base_count]
    return np.where(np.isin(values, classes), np.searchsorted(classes, values), UNKNOWN).astype(
        "i4"
    )
