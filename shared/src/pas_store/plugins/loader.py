"""Imports the object that `FILE.py:NAME` or `MODULE:NAME` names."""

import ast
import hashlib
import pkgutil
import re
import sys
from collections.abc import Iterable
from importlib import util
from pathlib import Path
from typing import Any

from pas_store.plugins.errors import wrap_plugin_errors
from pas_store.utils.errors import PasError

FILE_MODULE_PREFIX = "pas_plugin_"


def is_plugin_spec(text: str) -> bool:
    """Whether `text` names code, and not a registered name or a data file."""
    names_object = re.fullmatch(r"(.+\.py|[\w.]+):[\w.]+", text) and not Path(text).exists()
    return text.endswith(".py") or bool(names_object)


def import_plugin(spec: str) -> Any:
    """The object that `spec` names. A file is executed again at each call."""
    source, _, attribute = spec.rpartition(":")
    if spec.endswith(".py"):
        raise PasError(f"{spec} names no function or class. Write it as {spec}:NAME.")
    file = Path(source) if source.endswith(".py") else None
    if file and not file.is_file():
        raise PasError(f"There is no file at {file}.")
    # As for `python FILE.py` or `python -m`, but last, so that it shadows no installed package.
    if (directory := str(file.resolve().parent if file else Path.cwd())) not in sys.path:
        sys.path.append(directory)
    with wrap_plugin_errors(spec, lambda: "it was being loaded"):
        if file is None:
            return pkgutil.resolve_name(spec)
        content = file.read_bytes()
        # One module for each version of the file, so that its classes stay picklable.
        name = f"{FILE_MODULE_PREFIX}{hashlib.sha256(content).hexdigest()[:16]}"
        module_spec = util.spec_from_file_location(name, file.resolve())
        assert module_spec is not None
        sys.modules.pop(name, None)  # So that the latest version of a file is the last entry.
        module = sys.modules[name] = util.module_from_spec(module_spec)
        # Not through the loader, whose bytecode cache can miss an edit made within a second.
        exec(compile(content, file, "exec"), vars(module))
    if not hasattr(module, attribute):
        raise PasError(f"{file} defines no {attribute!r}.")
    return getattr(module, attribute)


def parse_assignments(option: str, texts: Iterable[str]) -> dict[str, Any]:
    """The values of a repeatable `option` that takes KEY=VALUE, by key."""
    values: dict[str, Any] = {}
    for text in texts:
        key, separator, value = text.partition("=")
        if not separator:
            raise PasError(f"{option} takes KEY=VALUE, not {text!r}.")
        if (key := key.strip().replace("-", "_")) in values:
            raise PasError(f"{option} sets {key} twice. Remove one value.")
        values[key] = parse_literal(value)
    return values


def parse_literal(text: str) -> Any:
    """A Python literal, `true`, `false` or `none`; or else `text` itself."""
    text = text.strip()
    try:
        return ast.literal_eval(text.title() if text in ("true", "false", "none") else text)
    except (ValueError, SyntaxError):
        return text
