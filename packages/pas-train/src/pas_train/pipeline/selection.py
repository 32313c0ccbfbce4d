"""Resolves `--method` and `--teacher` to classes. No other module reads the registry."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, get_args

import msgspec

from pas_store.plugins.digest import compute_source_digest
from pas_store.plugins.errors import wrap_plugin_errors
from pas_store.plugins.loader import import_plugin, is_plugin_spec
from pas_store.utils.errors import PasError, create_unknown_name_error, get_registry_entry
from pas_store.utils.parsing import split_values
from pas_train.config.config_loader import Overrides, apply_overrides
from pas_train.config.recipe import Recipe
from pas_train.methods import METHODS, TABLE_2, TEACHER_METHODS
from pas_train.methods.method import Method, Supervision
from pas_train.pipeline.model_identity import encode_fields

type AnyMethod = str | type[Method]


@dataclass(frozen=True)
class SelectedMethod:
    """A method with its settings and its teacher."""

    method: type[Method]
    settings: Any
    teacher: "SelectedMethod | None" = None
    source_digest: str | None = None
    """Of a plug-in."""
    is_optional: bool = False
    """Whether only "all" selected it, so that it is skipped if the data does not suit it."""

    @property
    def name(self) -> str:
        """The method's name."""
        return self.method.name

    @property
    def uses_parents(self) -> bool:
        """Whether it, or its teacher, reads coarse labels."""
        return self.method.supervision == "coarse" or bool(
            self.teacher and self.teacher.uses_parents
        )

    @property
    def changed_settings(self) -> dict[str, Any]:
        """The settings that differ from their defaults, as plain values."""
        values: dict[str, Any] = msgspec.json.decode(
            msgspec.json.encode(encode_fields(self.settings))
        )
        return values

    def drop_unneeded_teacher(self, recipe: Recipe, is_explicit: bool = False) -> "SelectedMethod":
        """A copy without the teachers that `recipe` does not need, unless `--teacher` named one."""
        teacher = self.teacher if is_explicit or self.method.needs_teacher(recipe) else None
        return replace(self, teacher=teacher and teacher.drop_unneeded_teacher(recipe))


def select_methods(
    method: AnyMethod | Sequence[AnyMethod], teacher: str | None, overrides: Overrides
) -> list[SelectedMethod]:
    """The methods in order, each once, and each with those `overrides` that its `Settings` have."""
    requested = split_values(method) or [""]
    named = [_resolve_class(value) for value in requested if value != "all"]
    remaining = iter(named)
    classes = [c for value in requested for c in (TABLE_2 if value == "all" else [next(remaining)])]
    classes = list(dict.fromkeys(classes))
    if len({cls.name for cls in classes}) < len(classes):
        raise PasError("--method names two classes of one name. Set `name` in one of them.")
    if teacher is not None:
        get_registry_entry("teacher", teacher, TEACHER_METHODS)
        if not any(cls.teacher_method for cls in classes):
            raise PasError(f"{classes[0].name} has no teacher. Remove --teacher {teacher}.")
    selected = [_select_method(cls, teacher, overrides, cls not in named) for cls in classes]
    known = {key for method in selected for key in vars(method.settings)}
    for key in (key for key in overrides if key.partition(".")[0] not in known):
        raise create_unknown_name_error("setting", f"method.{key}", _add_prefix(sorted(known)))
    return selected


def _select_method(
    cls: type[Method], teacher: str | None, overrides: Overrides, is_optional: bool = False
) -> SelectedMethod:
    with wrap_plugin_errors(cls.name, lambda: "its settings were being set", (PasError,)):
        defaults = cls.Settings()
        own = {k: v for k, v in overrides.items() if k.partition(".")[0] in vars(defaults)}
        settings = apply_overrides(defaults, own, "method.")
    selected_teacher = None
    if cls.teacher_method:
        teacher_class = get_registry_entry(
            "teacher", teacher or cls.teacher_method, TEACHER_METHODS
        )
        selected_teacher = _select_method(teacher_class, None, {})
    digest = None if cls in METHODS.values() else compute_source_digest(cls)
    return SelectedMethod(cls, settings, selected_teacher, digest, is_optional)


def _resolve_class(value: Any) -> type[Method]:
    if isinstance(value, str) and not is_plugin_spec(value):
        if value not in METHODS:
            raise create_unknown_name_error("method", value, [*METHODS, "all", "FILE.py:CLASS"])
        return METHODS[value]
    cls = import_plugin(value) if isinstance(value, str) else value
    if not (
        isinstance(cls, type) and issubclass(cls, Method) and cls.forward is not Method.forward
    ):
        raise PasError(f"--method {value} must be a subclass of pas_train.Method with a `forward`.")
    if cls.name in (*METHODS, "all", "embed", "import") and cls is not METHODS.get(cls.name):
        raise PasError(
            f"--method {value} is named {cls.name!r}, which is a built-in name. Rename the class, "
            "or set its `name`."
        )
    get_registry_entry(
        "supervision", cls.supervision, dict.fromkeys(get_args(Supervision.__value__))
    )
    if not is_dataclass(cls.Settings):
        raise PasError(
            f"{cls.__name__}.Settings must be a dataclass, with a default for each field."
        )
    return cls


def _add_prefix(keys: Iterable[str]) -> list[str]:
    return [f"method.{key}" for key in keys]
