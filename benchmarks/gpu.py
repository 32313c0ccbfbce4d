"""Run the GPU tests, the training benchmark and two recipes on CIFAR-100-CL: `nox -s gpu`.

Each completed step writes STEP.md in --out and is not run again. After --timeout, the script exits
with status 75, and the same command resumes. It uses the source tree, so PAS need not be installed.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from harness import IS_SMOKE_RUN, select_size

ROOT = Path(__file__).resolve().parents[1]
SOURCE_DIRECTORIES = [str(path) for path in (ROOT / "shared/src", *ROOT.glob("packages/*/src"))]
CONTROL_METHODS = select_size(
    ["upper-bound", "pas-plus", "repr-multi", "repr-coarse", "self-training"], smoke=["pas-plus"]
)


def run_python(commands: Sequence[Sequence[str | Path]], options: argparse.Namespace) -> str:
    """Run Python once for each argument list, concurrently, and return their combined stdout."""
    processes = [
        subprocess.Popen(
            [sys.executable, *arguments], stdout=subprocess.PIPE, text=True, process_group=0
        )
        for arguments in commands
    ]
    try:
        output = "".join(
            process.communicate(timeout=options.deadline - time.monotonic())[0]
            for process in processes
        )
    finally:
        for process in processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    for process in processes:
        if process.returncode:
            sys.exit(f"{output}Exit status {process.returncode}: {process.args!r}")
    return output


def run_tests(options: argparse.Namespace) -> str:
    """All of pas-train's tests, since `fit` and `embed` use a GPU wherever there is one."""
    selection = select_size(["-n", "logical", "--maxprocesses=12"], smoke=["-k", "test_split"])
    selection += [f"--ignore-glob={ROOT}/tests/*onnx*"]  # The machine may lack onnx.
    return run_python([["-m", "pytest", "-q", *selection, ROOT / "tests/train"]], options)


def time_training(options: argparse.Namespace) -> str:
    data_option = ["--data", options.data] if options.data else []
    return run_python([[ROOT / "benchmarks/training.py", *data_option]], options)


def run_accurate_recipe(options: argparse.Namespace) -> str:
    data_option = ["--data", options.data] if options.data else []
    start, script = time.monotonic(), ROOT / "benchmarks/recipes.py"
    table = run_python([[script, "accurate", "--out", options.out, *data_option]], options)
    return f"{table}\nBoth splits: {time.monotonic() - start:.0f} s since the last restart.\n"


def train_methods(methods: Sequence[str], options: argparse.Namespace) -> str:
    arguments = ["-m", "pas_train", "fit", "--features", options.store, "--recipe", options.recipe]
    arguments += [] if IS_SMOKE_RUN else ["--benchmark", "cifar100-cl"]
    arguments += ["--data", options.data] if options.data else []
    arguments += ["--epochs", options.epochs] if options.epochs else []
    start = time.monotonic()
    run_python([[*arguments, "--method", method] for method in methods], options)
    return f"{', '.join(methods)}: {time.monotonic() - start:.0f} s since the last restart.\n"


def score_store(options: argparse.Namespace) -> str:
    commands = [["all-way"], ["n-way"], ["ami"], ["compare", "pas-plus", "pas"]]
    argument_lists = [
        ["-m", "pas_eval", *command, "--features", options.store] for command in commands
    ]
    return run_python(argument_lists[: select_size(None, smoke=1)], options)


STEPS: dict[str, Callable[[argparse.Namespace], str]] = {
    "tests": run_tests,
    "training": time_training,
    "accurate": run_accurate_recipe,
    # PAS and its teacher run with no concurrent process, so that their time is representative.
    "pas": lambda options: train_methods(["pas"], options),
    # Concurrent processes compile while the others train.
    "controls": lambda options: train_methods(CONTROL_METHODS, options),
    "scores": score_store,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", choices=STEPS, help="default: all, in this order")
    parser.add_argument(
        "--data", type=Path, help="CIFAR-100's class directories; default: download"
    )
    parser.add_argument("--out", type=Path, default=Path("gpu-results"), help="output directory")
    parser.add_argument("--timeout", type=float, default=570, help="in seconds")
    parser.add_argument("--recipe", choices=["paper", "small"], default="paper")
    parser.add_argument("--epochs", help="default: the recipe's")
    options = parser.parse_args()
    options.deadline, options.store = time.monotonic() + options.timeout, options.out / "store.zarr"
    options.out.mkdir(parents=True, exist_ok=True)
    inherited_paths = filter(None, [os.environ.get("PYTHONPATH")])
    os.environ["PYTHONPATH"] = os.pathsep.join([*SOURCE_DIRECTORIES, *inherited_paths])
    for step in options.steps or STEPS:
        if not (result_file := options.out / f"{step}.md").exists():
            try:
                result_file.write_text(STEPS[step](options), "utf-8")
            except subprocess.TimeoutExpired:
                print(f"Step {step!r} exceeded --timeout {options.timeout:g}. Run it again.")
                sys.exit(os.EX_TEMPFAIL)
        print(f"## {step}\n\n{result_file.read_text('utf-8')}", flush=True)


if __name__ == "__main__":
    main()
