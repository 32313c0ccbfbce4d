"""Input sizes, timing and process isolation for the benchmark scripts.

With PAS_SMOKE=1, every script runs on tiny inputs. That tests the script; its timings are
meaningless.
"""

import os
import runpy
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

IS_SMOKE_RUN = os.environ.get("PAS_SMOKE") == "1"


def select_size[T](full: T, *, smoke: T) -> T:
    return smoke if IS_SMOKE_RUN else full


def measure_time[T](function: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def run_in_subprocess[T](function: Callable[..., T], *arguments: object) -> T:
    """Call `function` in a new process, so that it inherits no settings or memory.

    A smoke run calls it in this process, which avoids importing torch again.
    """
    if IS_SMOKE_RUN:
        return function(*arguments)
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


def measure_process(*command: str | Path, directory: Path | None = None) -> tuple[float, float]:
    """Seconds from start to exit, and the peak megabytes of its largest process."""
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=directory, stdout=log, stderr=log)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            log.seek(0)
            sys.exit(log.read())
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def measure_module(module: str, *arguments: str | Path) -> tuple[float, float]:
    """`measure_process` for `python -m module`. A smoke run stays in this process."""
    if not IS_SMOKE_RUN:
        search_path = f"PYTHONPATH={os.pathsep.join(sys.path)}"
        return measure_process("env", search_path, sys.executable, "-m", module, *arguments)
    start, sys.argv = time.perf_counter(), [module, *map(str, arguments)]
    try:
        runpy.run_module(module, run_name="__main__")
    except SystemExit as exit_request:
        if exit_request.code:
            raise
    return time.perf_counter() - start, 0


def describe_processor() -> str:
    """The processor's name, family and core count, on Linux."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    fields = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    name, family = fields.get("model name", "Unknown"), fields.get("cpu family", "unknown")
    return f"{name} (family {family}), {len(os.sched_getaffinity(0))} cores"
