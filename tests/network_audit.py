"""Blocks and records the network access of Python subprocesses, with an audit hook."""

import os
from pathlib import Path

# The hook raises before the operation, so nothing is sent, and no host name is resolved.
_SITECUSTOMIZE = """
import sys

def block_network(event, arguments):
    if event == "urllib.Request" or event.startswith("socket.") and event != "socket.gethostname":
        with open({log_path!r}, "a") as log:
            print(event, file=log)
        raise OSError(f"The test blocked {{event}}.")

sys.addaudithook(block_network)
"""


class NetworkAudit:
    """Applies to each process that has `environment`, and to its Python child processes.

    The environment has an empty home directory and no variable that marks a CI job, so a library's
    telemetry is in its default state.
    """

    def __init__(self):
        (directory := Path("audit").resolve()).mkdir()
        self.home_directory, self._log_path = directory / "home", directory / "events.txt"
        self.home_directory.mkdir()
        self._log_path.touch()
        source = _SITECUSTOMIZE.format(log_path=str(self._log_path))
        (directory / "sitecustomize.py").write_text(source)
        search_path = filter(None, [str(directory), os.environ.get("PYTHONPATH")])
        inherited_names = os.environ.keys() & {"PATH", "LD_LIBRARY_PATH", "OMP_NUM_THREADS"}
        self.environment = {name: os.environ[name] for name in inherited_names} | {
            "HOME": str(self.home_directory),
            "PYTHONPATH": os.pathsep.join(search_path),
        }

    def read_events(self):
        return self._log_path.read_text().split()
