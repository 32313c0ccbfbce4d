"""Reads and writes recipes as TOML, and applies `--set`. Both give values by dotted key."""

import json
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any, get_type_hints

import msgspec

from pas_store.plugins.loader import parse_assignments
from pas_store.utils.errors import PasError, create_unknown_name_error

type Overrides = dict[str, Any]
"""Values by their dotted key, such as `feat.epochs` or `method.coarse_weight`."""

_NULL = "none"  # TOML has no null.
_INTERNAL_FIELDS = ("episodic",)


def read_recipe_file(path: Path) -> Overrides:
    """The values in a TOML file."""
    if not path.is_file():
        raise PasError(f"--recipe {path} does not exist.")
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise PasError(f"--recipe {path} is not valid UTF-8 TOML: {error}.") from error
    return {key: None if value == _NULL else value for key, value in _flatten(values)}


def format_recipe_file(values: Mapping[str, Any]) -> str:
    """TOML that `read_recipe_file` reads back as the nested `values`."""

    def format_value(value: Any) -> str:
        return json.dumps(_NULL if value is None else value, ensure_ascii=False)

    plain = _flatten(msgspec.to_builtins(values))
    return "".join(f"{k} = {format_value(v)}\n" for k, v in plain if k not in _INTERNAL_FIELDS)


def parse_overrides(assignments: Mapping[str, Any] | Iterable[str] | None) -> Overrides:
    """The values of `--set`: a mapping, or one or more `KEY=VALUE`."""
    if isinstance(assignments, Mapping):
        return dict(_flatten(assignments))
    texts = [assignments] if isinstance(assignments, str) else assignments or ()
    return parse_assignments("--set", texts)


def apply_overrides[T](instance: T, overrides: Overrides, prefix: str = "") -> T:
    """A copy of the dataclass `instance` with the `overrides`, each converted to its field's type.

    `prefix` is the dotted key of `instance`, for errors.
    """
    dataclass: Any = instance
    names = [field.name for field in fields(dataclass) if field.name not in _INTERNAL_FIELDS]
    types, values = get_type_hints(type(instance)), dict[str, Any]()
    for key, value in overrides.items():
        name, _, nested_key = key.partition(".")
        if name not in names or (nested_key and not is_dataclass(getattr(instance, name))):
            raise create_unknown_name_error("setting", prefix + key, (prefix + n for n in names))
        if nested_key:
            nested = values.get(name, getattr(instance, name))
            values[name] = apply_overrides(nested, {nested_key: value}, f"{prefix}{name}.")
        else:
            values[name] = _convert_value(prefix + key, value, types[name], getattr(instance, name))
    try:
        updated: T = replace(dataclass, **values)
    except PasError as error:
        raise PasError(f"{prefix}{error}") from None
    return updated


def _convert_value(key: str, value: Any, annotation: Any, current: Any) -> Any:
    if is_dataclass(value) and type(value) is type(current):
        return value
    if isinstance(current, tuple) and not isinstance(value, tuple | list):
        value = [value]
    try:
        return msgspec.convert(value, annotation)
    except (msgspec.ValidationError, TypeError) as error:
        raise PasError(f"{key} cannot be {value!r}: {error}.") from None


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
