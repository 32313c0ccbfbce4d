"""Runs commands in separate processes, forked from a server that has imported torch."""

import ctypes
import importlib
import multiprocessing
import os
import resource
import shlex
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["pas_train.cli", "pas_train.pipeline.fit", "torch._dynamo"])


def _run_command(line, directory, log_directory, environment, setup):
    os.chdir(directory)
    os.environ.update(environment)
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(Path(log_directory, name), os.O_WRONLY | os.O_CREAT), descriptor)
    program, *arguments = shlex.split(line)
    if program == "pas-train":
        sys.modules["torch"].set_num_threads(1)
    if setup:
        setup()
    importlib.import_module(f"{program.replace('-', '_')}.cli").app(arguments)


class Command:
    """Starts `line` immediately. `setup` is called first in its process."""

    def __init__(self, line, setup=None, **environment):
        self._log = Path(tempfile.mkdtemp(dir=os.environ["PAS_CACHE"]))
        arguments = (line, Path.cwd(), self._log, dict(os.environ) | environment, setup)
        self.process = _CONTEXT.Process(target=_run_command, args=arguments)
        self.process.start()

    def wait(self):
        self.process.join(120)
        self.status = self.process.exitcode
        self.process.kill()
        self.stdout, self.stderr = ((self._log / n).read_text() for n in ("stdout", "stderr"))
        return self

    def get_output(self):
        """Its stdout. Asserts that it succeeded."""
        assert self.wait().status == 0, self.stderr
        return self.stdout

    def get_error(self):
        """Its only error line. Asserts that it failed with no traceback."""
        self.wait()
        assert (self.status, self.stdout, "Traceback" in self.stderr) == (1, "", False), self.stderr
        (message,) = (line for line in self.stderr.splitlines() if line.startswith("Error: "))
        return message


def drop_root_capabilities():
    """Drop the capabilities that let root ignore file permissions."""
    if os.geteuid() == 0:
        version_3 = (ctypes.c_uint32 * 2)(0x20080522, 0)
        assert ctypes.CDLL(None).capset(version_3, (ctypes.c_uint32 * 6)()) == 0


def limit_file_size(size):
    """Make writes beyond `size` bytes fail, as on a full disk."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
