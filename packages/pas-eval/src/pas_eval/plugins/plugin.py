"""Adapts a user's function, class or scikit-learn classifier (see docs/classifiers.md)."""

import inspect
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, Self

from pas_eval.classifiers.classifier import Classifier, ClassifierPipeline
from pas_eval.data.evaluation_data import FeatureReader
from pas_eval.plugins.steps import (
    apply_transform_step,
    fit_estimators,
    wrap_classify_step,
    wrap_prototypes_step,
)
from pas_store.plugins.errors import wrap_plugin_errors
from pas_store.utils.errors import PasError
from pas_store.utils.files import redact_paths

_STEP_BY_ARITY = {1: "transform", 2: "prototypes", 3: "classify"}
"""The step that a function implements, by its number of required arguments."""


@dataclass(frozen=True)
class Plugin(Classifier):
    """A user's classifier. The class variables of `Classifier` are read from `target`."""

    label: str
    target: Any
    parameters: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_target(cls, name: str, target: object) -> Self:
        """Check that `target` is a supported kind of plug-in, and wrap it without parameters."""
        if isinstance(target, list | tuple):
            raise PasError(
                f"classifier takes one classifier, not a {name}. For several, use "
                "evaluate_classifiers."
            )
        if not callable(target) and not _is_estimator(target) and not _get_steps(target):
            raise PasError(
                f"Classifier {name} is not a function, a scikit-learn classifier, or an object "
                f"with any of the methods {', '.join(_STEP_BY_ARITY.values())}."
            )
        return cls(name, target)

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.label

    @property
    def raw(self) -> bool:  # type: ignore[override]
        return bool(getattr(self._instance, "raw", False))

    @property
    def transductive(self) -> bool | None:  # type: ignore[override]
        default = None if hasattr(self._instance, "classify") else False
        return getattr(self._instance, "transductive", default)

    @property
    def uses_pool(self) -> bool:  # type: ignore[override]
        return hasattr(self._instance, "prepare")

    @property
    def uses_reference_parents(self) -> bool:  # type: ignore[override]
        steps = {} if _is_estimator(self.target) else _get_steps(self._instance)
        return any("parents" in inspect.signature(step).parameters for step in steps.values())

    @property
    def settings(self) -> dict[str, Any]:
        values = self.parameters
        if _is_estimator(self.target):
            values = (
                self._instance.get_params(deep=False)
                if hasattr(self._instance, "get_params")
                else values
            )
            signature_parameters = inspect.signature(type(self._instance)).parameters
            values = {
                k: v
                for k, v in values.items()
                if k not in signature_parameters or repr(signature_parameters[k].default) != repr(v)
            }
        return {key: encode_setting(value) for key, value in values.items()}

    def has_setting(self, setting: str) -> bool:
        if not isinstance(self.target, type) and hasattr(self.target, "get_params"):
            return setting in self.target.get_params()
        if not callable(self.target):
            return hasattr(self.target, setting)
        signature_parameters = inspect.signature(self.target).parameters
        return setting in signature_parameters or any(
            p.kind == p.VAR_KEYWORD for p in signature_parameters.values()
        )

    def replace_settings(self, settings: dict[str, Any]) -> Self:
        for key in settings:
            if not self.has_setting(key):
                raise PasError(f"Classifier {self.label} has no parameter {key!r}.")
        return replace(self, parameters=self.parameters | settings)

    def prepare(self, features: FeatureReader, seed: int) -> ClassifierPipeline:
        instance, representation = self._create_instance(), repr(features.origin.name)
        if _is_estimator(instance):
            return ClassifierPipeline(
                partial(fit_estimators, self.label, instance, seed), is_single_threaded=True
            )
        if hasattr(instance, "prepare"):
            pool = features.load_shuffled_pool(self.raw)
            with wrap_plugin_errors(self.label, lambda: f"it was preparing for {representation}"):
                instance.prepare(pool)
        steps, pipeline = _get_steps(instance), ClassifierPipeline()
        if step := steps.get("classify"):
            pipeline = ClassifierPipeline(
                wrap_classify_step(self.label, step), is_single_threaded=True
            )
        elif step := steps.get("prototypes"):
            pipeline = ClassifierPipeline(
                wrap_prototypes_step(self.label, step), is_single_threaded=True
            )
        if transform := steps.get("transform"):
            should_normalize = pipeline.fit is None
            return replace(
                pipeline,
                transform=partial(apply_transform_step, self.label, transform, should_normalize),
            )
        return pipeline

    @cached_property
    def _instance(self) -> Any:
        return self._create_instance()

    def _create_instance(self) -> Any:
        """Create an object whose methods are the steps, so representations share no state."""
        target, parameters = self.target, self.parameters
        with wrap_plugin_errors(self.label, lambda: "it was being instantiated"):
            if isinstance(target, type):
                instance = target(**parameters)
            elif _is_estimator(target) or _get_steps(target):
                instance = deepcopy(target)
                if hasattr(instance, "set_params"):
                    instance.set_params(**parameters)
                else:
                    vars(instance).update(parameters)
            else:
                instance = _wrap_function(target, parameters)
        if not _is_estimator(instance) and not _get_steps(instance):
            raise PasError(
                f"{self.label} must be classify(references, labels, queries), "
                "prototypes(references, labels) or transform(features), or a class with such a "
                "method. Any other parameter needs a default or a --param."
            )
        return instance


def encode_setting(value: object) -> Any:
    """Return a scalar as it is and any other value as its `repr`, without absolute paths."""
    is_scalar = isinstance(value, bool | int | float | str | None)
    return redact_paths(value if is_scalar else " ".join(repr(value).split()))


def _wrap_function(function: Any, parameters: dict[str, Any]) -> SimpleNamespace:
    bound = partial(function, **parameters)
    required = [
        p
        for p in inspect.signature(bound).parameters.values()
        if p.default is p.empty and p.name != "parents"
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    flags = {
        key: getattr(function, key) for key in ("raw", "transductive") if hasattr(function, key)
    }
    return SimpleNamespace(
        **flags, **{_STEP_BY_ARITY.get(len(required), "unsupported_step"): bound}
    )


def _is_estimator(target: object) -> bool:
    return hasattr(target, "fit") and hasattr(target, "predict")


def _get_steps(instance: object) -> dict[str, Any]:
    return {
        step_name: getattr(instance, step_name)
        for step_name in _STEP_BY_ARITY.values()
        if hasattr(instance, step_name)
    }
