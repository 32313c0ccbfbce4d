"""Each classifier's counterpart in EasyFSL or scikit-learn, and the settings that match it."""

from typing import Any

import numpy as np
import torch
from easyfsl import methods
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier

from peer_evaluation import Array

MATCHING_SETTINGS: dict[str, dict[str, Any]] = {
    "bd-cspn": {"shifted": False},
    "laplacian-shot": {"shifted": False},
    "pt-map": {"signed": False, "centred": False},
}


def create_peer_model(name: str, base_mean: Array, shots: int) -> Any:
    """The peer of the classifier `name`, or `None`. All but simpleshot's take normalized rows."""

    def create_tuned_model(
        model_class: Any, steps: int, learning_rate: float, **options: float
    ) -> Any:
        return model_class(fine_tuning_steps=steps, fine_tuning_lr=learning_rate, **options)

    return {
        "prototype": methods.SimpleShot(),
        "euclidean": methods.PrototypicalNetworks(),
        "simpleshot": methods.PrototypicalNetworks(
            feature_centering=torch.from_numpy(base_mean), feature_normalization=2
        ),
        "knn": KNeighborsClassifier(min(5, shots), weights="distance"),
        "ridge": RidgeClassifier(),
        "logistic": LogisticRegression(tol=1e-6, max_iter=1000),
        "finetune": create_tuned_model(methods.Finetune, 50, 1e-4, temperature=10),
        "bd-cspn": methods.BDCSPN(),
        "laplacian-shot": methods.LaplacianShot(
            inference_steps=10, knn=3, lambda_regularization=0.1
        ),
        "tim": create_tuned_model(
            methods.TIM, 50, 1e-3, temperature=10, conditional_entropy_weight=0.5
        ),
        "transductive-finetuning": create_tuned_model(
            methods.TransductiveFinetuning, 10, 1e-4, temperature=10
        ),
        "pt-map": create_tuned_model(methods.PTMAP, 30, 0.3, lambda_regularization=10),
    }.get(name)


def predict_episode(model: Any, references: Array, labels: Array, queries: Array) -> Array:
    """Fit `model` to `references` and `labels`, and return its labels for `queries`."""
    if hasattr(model, "fit"):
        return np.asarray(model.fit(references, labels).predict(queries))
    if isinstance(model, methods.PTMAP):  # In float32, its exp(−λ distance²) underflows.
        references, queries = references.astype(float), queries.astype(float)
    with torch.no_grad():
        model.process_support_set(torch.from_numpy(references), torch.from_numpy(labels))
        return np.asarray(model(torch.from_numpy(queries)).argmax(1))
