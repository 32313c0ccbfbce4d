"""A run's directory beside the store: its settings, its log and, until it ends, its checkpoint.

The directory's name has a digest of everything that the weights depend on. So the same command
finds its checkpoint, and one with another recipe, data set or teacher cannot resume or replace it.
"""

import json
import shutil
import time
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pas_store.reader import get_models_directory
from pas_store.sealed import compute_digest
from pas_store.utils.errors import PasError, wrap_write_errors
from pas_store.utils.files import StrPath, write_file_atomically
from pas_train.engine.trainer import Trainer
from pas_train.models.files import load_tensors, save_tensors
from pas_train.runtime.progress import Progress

_CHECKPOINT_NAME = "checkpoint.pt"
_TRAINING_TO_SAVING_RATIO = 30


class RunDirectory:
    """Reads and writes one run's checkpoint, log and settings. Only rank 0 uses it."""

    def __init__(self, store_path: StrPath, name: str, settings: dict[str, Any]) -> None:
        directory_name = f"{name}-run-{compute_digest(settings)[:12]}"
        self.path = get_models_directory(store_path) / directory_name
        self._name, self._settings, self._next_save_time = name, settings, 0.0
        self._lock = FileLock(self.path / ".lock")

    def open(self, recipe_toml: str, progress: Progress) -> dict[str, Any] | None:
        """Lock the directory, and return the state to resume from if there is one."""
        with wrap_write_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire(blocking=False)
            except Timeout:
                progress.log(f"Another process is training {self._name} now. Waiting for it.")
                self._lock.acquire()
        for temporary_directory in self.path.glob(".*/"):
            shutil.rmtree(temporary_directory, ignore_errors=True)
        settings_json = json.dumps(self._settings, indent=2) + "\n"
        write_file_atomically(self.path / "settings.json", settings_json)
        write_file_atomically(self.path / "recipe.toml", recipe_toml)
        if not (checkpoint := self.path / _CHECKPOINT_NAME).exists():
            for other in self.path.parent.glob(f"{self._name}-run-{'?' * 12}/{_CHECKPOINT_NAME}"):
                progress.log(
                    f"Starting from epoch 1: the unfinished run in {other.parent} differs in "
                    f"{self._format_differences(other.parent)}. It is kept."
                )
            return None
        if "log" not in (state := load_tensors(checkpoint)):
            raise PasError(f"{checkpoint} is damaged. Remove it to train from the start.")
        progress.log(f"Resuming {self._name} after epoch {len(state['log'])}.")
        return state

    def record_epoch(self, trainer: Trainer) -> None:
        """Write the log, and a checkpoint if this is the last epoch or saving costs under 3%."""
        is_last = len(trainer.log) == trainer.config.recipe.epochs
        if is_last or time.monotonic() >= self._next_save_time:
            start = time.monotonic()
            save_tensors(trainer.get_state(), self.path / _CHECKPOINT_NAME)
            self._next_save_time = start + _TRAINING_TO_SAVING_RATIO * (time.monotonic() - start)
        keys = list(dict.fromkeys(key for row in trainer.log for key in row))
        lines = [keys, *([str(row.get(key, "")) for key in keys] for row in trainer.log)]
        write_file_atomically(self.path / "log.csv", "".join(",".join(x) + "\n" for x in lines))

    def read_encoder_weights(self) -> dict[str, Any]:
        """The encoder's state dictionary in the checkpoint."""
        weights = load_tensors(self.path / _CHECKPOINT_NAME)["weights"].items()
        return {k.removeprefix("encoder."): v for k, v in weights if k.startswith("encoder.")}

    def get_features_path(self, model_digest: str) -> Path:
        """The file that has the trained model's features until they are stored."""
        return self.path / f"features-{model_digest[:12]}.sqlite"

    def remove_checkpoint(self) -> None:
        """Remove the checkpoint and the features. Call this once the representation is stored."""
        for path in self.path.glob("features-*.sqlite*"):
            path.unlink()
        (self.path / _CHECKPOINT_NAME).unlink(missing_ok=True)

    def close(self) -> None:
        """Release the lock, if it is held."""
        self._lock.release()

    def _format_differences(self, directory: Path) -> str:
        stored = json.loads((directory / "settings.json").read_bytes())
        current = json.loads(json.dumps(self._settings))
        return ", ".join(key for key in current | stored if current.get(key) != stored.get(key))
