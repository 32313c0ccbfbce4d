"""Identifies a plug-in by its source, so that an edited one is never taken for a stored one."""

import ast
import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from pas_store.plugins.errors import is_user_file
from pas_store.sealed import compute_digest
from pas_store.utils.errors import PasError

_first_reads: dict[Path, tuple[Any, str]] = {}
"""For each file, its module's spec and its text when this process first read it under that spec."""


def compute_source_digest(plugin: Any) -> str:
    """The digest of the file that defines `plugin`, and of the local modules that it imports.

    A class from a notebook or from inside a function is identified by the code and the values that
    it refers to instead. No path enters the digest, so the files may move.
    """
    module = sys.modules.get(getattr(plugin, "__module__", ""))
    name, file = getattr(plugin, "__qualname__", "<"), getattr(module, "__file__", None)
    if module is None or "<" in name or not file or not Path(file).is_file():
        return compute_digest(_describe_value(plugin, module, set()))
    sources: dict[Path, str] = {}
    pending, package = [Path(file).resolve()], module.__name__.partition(".")[0]
    while pending:
        if (path := pending.pop()) not in sources:
            sources[path] = _read_imported_source(path)
            pending += _find_local_imports(path, package)
    return compute_digest([name, sorted(sources.values())])


def _read_imported_source(path: Path) -> str:
    """The text of `path`. Raises if it was edited while its module stayed in memory."""
    text = path.read_text("utf-8", "replace")
    for name, module in reversed(list(sys.modules.items())):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.endswith(path.name) and Path(file).resolve() == path:
            spec, first_text = _first_reads.setdefault(path, (module.__spec__, text))
            if spec is not module.__spec__:  # It was imported again, or reloaded.
                _first_reads[path] = module.__spec__, text
            elif name == "__main__":  # A running script keeps the code that it started with.
                return first_text
            elif text != first_text:
                raise PasError(
                    f"{path} was edited after it was imported. Call importlib.reload on the module "
                    f"{name}, or restart Python."
                )
            break
    return text


def _find_local_imports(path: Path, package: str) -> Iterator[Path]:
    """The files that `path` imports: the user's own, and those of the plug-in's `package`."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        prefix, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
        roots = [path.parents[level - 1]] if level else list(map(Path, sys.path))
        for alias in node.names:
            parts = f"{prefix}.{alias.name}".strip(".").split(".")
            for root in roots:
                stems = (root.joinpath(*parts[:count]) for count in range(1, len(parts) + 1))
                files = (f for s in stems for f in (Path(f"{s}.py"), s / "__init__.py"))
                for file in (file.resolve() for file in files if file.is_file()):
                    if level or parts[0] == package or is_user_file(str(file)):
                        yield file


def _describe_value(value: Any, module: ModuleType | None, visited: set[int]) -> Any:
    """Plain values that differ whenever the behaviour of `value`, defined in `module`, may."""
    value = getattr(value, "__func__", getattr(value, "fget", value))
    if isinstance(value, ModuleType):
        return value.__name__
    if not isinstance(value, type | FunctionType):
        return repr(value)
    if value.__module__ != getattr(module, "__name__", None) or id(value) in visited:
        return f"{value.__module__}.{value.__qualname__}"
    visited.add(id(value))
    if isinstance(value, type):
        code: Any = value.__name__
        members = {k: v for k, v in vars(value).items() if callable(v) or not k.startswith("__")}
        members |= {f"base {index}": base for index, base in enumerate(value.__bases__)}
    else:
        code = repr([value.__code__.co_code, value.__code__.co_names, value.__code__.co_consts])
        with suppress(OSError):
            code = inspect.getsource(value)
        closure = inspect.getclosurevars(value)
        members = {**closure.globals, **closure.nonlocals, "defaults": value.__defaults__}
    return [code, {key: _describe_value(item, module, visited) for key, item in members.items()}]
