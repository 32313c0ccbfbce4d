"""Resolves a classifier's name, or a user's object, to a `Classifier`."""

import ast
import re
from collections.abc import Sequence
from typing import Any

from pas_eval.classifiers import CLASSIFIERS
from pas_eval.classifiers.classifier import Classifier
from pas_eval.plugins.plugin import Plugin
from pas_store.plugins.loader import import_plugin, parse_literal
from pas_store.utils.errors import PasError, create_unknown_name_error
from pas_store.utils.files import redact_paths

type AnyClassifier = str | Classifier | object
"""A name, `FILE.py:NAME` or `module:NAME`, with an optional `(key=value, …)`; or an object."""

_CALL_PATTERN = re.compile(r"(.*\w)(\(.*\))", re.DOTALL)


def classifier_of(given: AnyClassifier, **settings: Any) -> Classifier:
    """Create a classifier to pass as `classifier=`.

    Args:
        given: A built-in classifier's name, `FILE.py:NAME` or `module:NAME`, each with an optional
            `(key=value, …)`; or a function, a class or a scikit-learn classifier.
        **settings: The classifier's settings. They override those in `given`.

    Returns:
        The classifier with the settings applied.
    """
    name = getattr(given, "__name__", type(given).__name__)
    if isinstance(given, str):
        name = given.strip()
        if call := _CALL_PATTERN.fullmatch(name):
            name, settings = call[1], _parse_keywords(call[2]) | settings
        given = CLASSIFIERS.get(name) or _import_classifier(name)
    if isinstance(given, type) and issubclass(given, Classifier):
        given = given()
    classifier = (
        given if isinstance(given, Classifier) else Plugin.from_target(redact_paths(name), given)
    )
    return classifier.replace_settings(settings) if settings else classifier


def apply_shared_settings(
    specs: Sequence[AnyClassifier | None], settings: dict[str, Any]
) -> list[Classifier | None]:
    """Create the classifiers `specs`, each with the `settings` that it has. All must be used."""
    classifiers = [None if spec is None else classifier_of(spec) for spec in specs]
    explicit_classifiers = [classifier for classifier in classifiers if classifier]
    for key in settings:
        calls = (_CALL_PATTERN.fullmatch(spec.strip()) for spec in specs if isinstance(spec, str))
        if any(key in _parse_keywords(call[2]) for call in calls if call):
            raise PasError(f"Setting {key} is set both in --classifier and in --param. Remove one.")
        if not explicit_classifiers:
            raise PasError(f"--param {key} requires a classifier. Choose one with --classifier.")
        if not any(classifier.has_setting(key) for classifier in explicit_classifiers):
            explicit_classifiers[0].replace_settings({key: settings[key]})
    return [
        classifier
        and classifier.replace_settings(
            {k: v for k, v in settings.items() if classifier.has_setting(k)}
        )
        for classifier in classifiers
    ]


def _parse_keywords(call: str) -> dict[str, Any]:
    try:
        node = ast.parse(f"f{call}", mode="eval").body
    except SyntaxError:
        node = None
    if not isinstance(node, ast.Call) or node.args or not all(k.arg for k in node.keywords):
        raise PasError(f"--classifier settings must have the form (key=value, …), not {call}.")
    return {
        str(keyword.arg): parse_literal(ast.unparse(keyword.value)) for keyword in node.keywords
    }


def _import_classifier(name: str) -> object:
    if not {".", ":"} & set(name):
        valid_names = [*CLASSIFIERS, "FILE.py:NAME", "package.module:NAME"]
        raise create_unknown_name_error("classifier", name, valid_names)
    return import_plugin(name)
