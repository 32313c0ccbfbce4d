"""Imports OpenVINO without its model converter, whose import sends telemetry over the network."""

import importlib
import sys
import threading
from types import ModuleType
from typing import Any

_CONVERTER_MODULE = "openvino.tools.ovc"

_import_lock = threading.Lock()


def import_openvino() -> ModuleType:
    """Import and return `openvino`. The converter is imported only if other code accesses it."""
    with _import_lock:
        if "openvino" in sys.modules:
            return importlib.import_module("openvino")
        # `None` makes the converter's import raise ImportError, which `openvino` ignores.
        sys.modules[_CONVERTER_MODULE] = None  # type: ignore[assignment]
        try:
            openvino = importlib.import_module("openvino")
        finally:
            del sys.modules[_CONVERTER_MODULE]
        vars(openvino)["__getattr__"] = _import_converter_attribute
        return openvino


def _import_converter_attribute(name: str) -> Any:
    """Provide the attributes of `openvino` that importing the converter would have defined."""
    if name not in ("convert_model", "tools"):
        raise AttributeError(f"module 'openvino' has no attribute {name!r}")
    converter = importlib.import_module(_CONVERTER_MODULE)
    return sys.modules["openvino.tools"] if name == "tools" else converter.convert_model
