"""How accurate a catalog is expected to be, from cross-validation or from validation photos."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from pas_eval.prediction.catalog.calibration import Trial
from pas_eval.prediction.predictions import Predictions
from pas_store.partitioning import group_by
from pas_store.taxonomy import ClassPath


def estimate_accuracy(trial: Trial | None, classes: tuple[ClassPath, ...]) -> dict[str, Any] | None:
    """Per-class accuracy on `classes` in percent, with a 95% interval. `None` if none was tested.

    The variance is that between the classes, and at least that of sampling their images.
    """
    if trial is None:
        return None
    rows_by_class = group_by(np.flatnonzero(trial.is_known).tolist(), trial.paths.__getitem__)
    outcomes = [trial.classes.is_correct[rows_by_class[c]] for c in classes if c in rows_by_class]
    if not outcomes:
        return None
    hits, counts = np.array([(x.sum(), len(x)) for x in outcomes]).T
    accuracies, smoothed = hits / counts, (hits.sum() + 2) / (counts.sum() + 4)
    half_width = 1.96 * np.sqrt(smoothed * (1 - smoothed) * np.mean(1 / counts) / len(counts))
    if len(counts) > 2:
        error = accuracies.std(ddof=1) / len(counts) ** 0.5
        half_width = max(half_width, stdtrit(len(counts) - 1, 0.975) * error)
    mean = float(accuracies.mean())
    return {
        "mean": 100 * mean,
        "ci95_low": 100 * max(mean - float(half_width), 0),
        "ci95_high": 100 * min(mean + float(half_width), 1),
        "classes": len(counts),
        "images": int(counts.sum()),
    }


def summarize_validation(trial: Trial, predictions: Predictions) -> dict[str, Any]:
    """The accuracy on validation photos, and that of the answers at each level, in percent."""

    def compute_percent(values: NDArray[np.bool_]) -> float | None:
        return 100 * float(values.mean()) if len(values) else None

    levels = predictions.levels
    return {
        "photos": len(levels),
        "unknown_photos": int((~trial.is_known).sum()),
        "accuracy": compute_percent(trial.classes.is_correct[trial.is_known]),
        "min_confidence": predictions.min_confidence,
        "answered_as_class": int((levels == "class").sum()),
        "class_accuracy": compute_percent(trial.classes.is_correct[levels == "class"]),
        "answered_as_parent": int((levels == "parent").sum()),
        "parent_accuracy": compute_percent(trial.parents.is_correct[levels == "parent"]),
    }
