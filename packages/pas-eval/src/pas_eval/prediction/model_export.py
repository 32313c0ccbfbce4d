"""Exports a stored model to ONNX by running pas-train in a subprocess."""

import importlib.util
import logging
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from pas_store.utils.errors import wrap_temporary_file_errors

if TYPE_CHECKING:
    from pas_store.reader import StoredRepresentation

_log = logging.getLogger("pas_eval")


def export_stored_model(stored: "StoredRepresentation") -> bytes | None:
    """Return the model of `stored` as an ONNX file's bytes.

    Return `None` if `stored` never had a model, or, with a warning, if it cannot be exported.
    """
    if stored.model_location is None:
        return None
    if importlib.util.find_spec("pas_train") is None:
        _log_failure(stored, "pas-train is not installed")
        return None
    if (model_file := stored.open_model_file()) is None:
        _log_failure(stored, f"its model file, {stored.model_location}, is absent")
        return None
    with model_file, wrap_temporary_file_errors(), TemporaryDirectory() as directory:
        model_path, onnx_path = Path(directory, "model.pt"), Path(directory, "model.onnx")
        with model_path.open("wb") as copy:
            shutil.copyfileobj(model_file, copy)
        # -P and a nonexistent --features keep it from reading anything in the working directory.
        command = [sys.executable, "-P", "-m", "pas_train", "export", f"--model={model_path}"]
        command += [f"--out={onnx_path}", f"--features={Path(directory, 'store.zarr')}"]
        process = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
        if process.returncode == 0:
            return onnx_path.read_bytes()
    lines = process.stderr.replace(str(model_path), "it").strip().splitlines()
    reason = lines[-1] if lines else f"pas-train exited with status {process.returncode}"
    _log_failure(stored, reason.removeprefix("Error: ").removesuffix("."))
    return None


def _log_failure(stored: "StoredRepresentation", reason: str) -> None:
    _log.warning(
        f"The model of {stored.name!r} was not exported: {reason}. To classify image files, run "
        "`pas-train export --out model.onnx`, then `enroll --model model.onnx`."
    )
