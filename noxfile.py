# /// script
# requires-python = ">=3.15"
# dependencies = ["nox>=2026.12.24", "uv>=0.14"]
# ///
"""The development sessions. They share one environment, so torch is installed once."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nox

nox.options.default_venv_backend = "none"
nox.options.sessions = ["tests"]

VERSION = nox.project.load_toml("pyproject.toml")["project"]["version"]
LOCK_FILE = "requirements.lock"
BIN_DIRECTORY = "Scripts" if os.name == "nt" else "bin"
TORCH_FREE_TESTS = ["tests/store", "tests/eval"]
ASSERT_NO_TORCH = "import importlib.util as u; assert not u.find_spec('torch')"


def run_uv(session: nox.Session, *arguments: str | Path) -> None:
    session.run(sys.executable, "-m", "uv", "--quiet", *arguments)


def install_environment(
    session: nox.Session, name: str, *requirements: str, clear: bool = False
) -> Path:
    """Install `requirements` in .nox/NAME at the locked versions, and return its bin directory."""
    directory = Path(".nox", name).resolve()
    mode = "--clear" if clear else "--allow-existing"
    run_uv(session, "venv", mode, "--python", sys.executable, directory)
    options = ["--python", directory, "--compile-bytecode", "--constraints", LOCK_FILE]
    run_uv(session, "pip", "install", *options, *requirements)
    return directory / BIN_DIRECTORY


def install_product(session: nox.Session) -> Path:
    return install_environment(session, "pas", "-e", ".", "--group=dev")


@nox.session
def demo(session: nox.Session) -> None:
    """Train PAS on the built-in data and score it."""
    bin_directory = install_product(session)
    session.run(bin_directory / "pas-train", "fit", "--method", "pas")
    session.run(bin_directory / "pas-eval", "all-way", "--features", "store.zarr")


@nox.session
def tests(session: nox.Session) -> None:
    """Run lint, mypy, the import contracts and all tests. pas-eval's tests run without torch."""
    bin_directory = install_product(session)
    session.run(bin_directory / "ruff", "check")
    session.run(bin_directory / "ruff", "format", "--check")
    session.run(bin_directory / "mypy")
    session.run(bin_directory / "lint-imports")
    parallel, single_thread = ["-n", "logical", "--maxprocesses=8"], {"OMP_NUM_THREADS": "1"}
    ignore_options = (f"--ignore={directory}" for directory in TORCH_FREE_TESTS)
    session.run(bin_directory / "pytest", *parallel, *ignore_options, env=single_thread)
    # --no-sources: the workspace declares pas-store as not editable, which conflicts with -e.
    members = ["--no-sources", "-e", "shared", "-e", "packages/pas-eval[cpu,images]"]
    torch_free_bin_directory = install_environment(session, "pas-eval", *members, "--group=test")
    session.run(torch_free_bin_directory / "python", "-c", ASSERT_NO_TORCH)
    session.run(
        torch_free_bin_directory / "pytest", *parallel, *TORCH_FREE_TESTS, env=single_thread
    )


@nox.session
def faults(session: nox.Session) -> None:
    """Run the slow tests: SIGKILL, a full disk, compilation, and others that take long."""
    # The full-disk test mounts a tmpfs in a private mount namespace, and is skipped without one.
    unshare = ["unshare", "--map-root-user", "--mount"]
    has_namespaces = shutil.which(unshare[0]) and not subprocess.run([*unshare, "true"]).returncode
    pytest = [install_product(session) / "pytest", "-m", "slow", *session.posargs]
    session.run(*(unshare if has_namespaces else []), *pytest)


@nox.session
def intervals(session: nox.Session) -> None:
    """Check by simulation that the image intervals have 93 to 97% coverage.

    Also check that `compare` has a false-positive rate of at most 5%.
    """
    session.run(install_product(session) / "python", "tests/simulation.py", *session.posargs)
    session.run(install_product(session) / "python", "tests/verdict_simulation.py")


@nox.session
def benchmark(session: nox.Session) -> None:
    """Time evaluation against peer implementations."""
    session.run(install_product(session) / "python", "benchmarks/evaluation.py", *session.posargs)


@nox.session
def everything(session: nox.Session) -> None:
    """Time every command and public function on small and large inputs, with peak memory."""
    session.run(install_product(session) / "python", "benchmarks/everything.py", *session.posargs)


@nox.session
def scaling(session: nox.Session) -> None:
    """Time the slowest evaluation jobs against their peers or floors."""
    session.run(install_product(session) / "python", "benchmarks/scaling.py", *session.posargs)


@nox.session
def classifiers(session: nox.Session) -> None:
    """Score and time every classifier, against EasyFSL or scikit-learn."""
    session.run(install_product(session) / "python", "benchmarks/classifiers.py", *session.posargs)


@nox.session
def heads(session: nox.Session) -> None:
    """Time the heads of FEAT and MetaOptNet against qpth and torch."""
    session.run(install_product(session) / "python", "benchmarks/heads.py")


@nox.session
def prediction(session: nox.Session) -> None:
    """Time predictions for a million photos against `faiss.knn` alone."""
    session.run(install_product(session) / "python", "benchmarks/prediction.py")


@nox.session
def training(session: nox.Session) -> None:
    """Time training against a standard PyTorch loop."""
    session.run(install_product(session) / "python", "benchmarks/training.py", *session.posargs)


@nox.session
def embedding(session: nox.Session) -> None:
    """Time `embed` against a timm loop, and measure its memory on a million images."""
    session.run(install_product(session) / "python", "benchmarks/embedding.py", *session.posargs)


@nox.session
def catalog(session: nox.Session) -> None:
    """Score catalogs against a NumPy recipe on your photos, and time naming one photo."""
    session.run(install_product(session) / "python", "benchmarks/catalog.py", *session.posargs)


@nox.session
def curation(session: nox.Session) -> None:
    """Score and time `suggest`, `discover` and `audit`."""
    bin_directory = install_environment(session, "pas", "-e", ".", "--group=dev", "cleanlab>=2.9")
    session.run(bin_directory / "python", "benchmarks/curation.py", *session.posargs)


@nox.session
def gpu(session: nox.Session) -> None:
    """Run the GPU tests, the training benchmark and the `paper` recipe. Resumable."""
    session.run(install_product(session) / "python", "benchmarks/gpu.py", *session.posargs)


@nox.session
def reproduce(session: nox.Session) -> None:
    """Train every method on CIFAR-100-CL and write the paper's tables. Resumable."""
    session.run(install_product(session) / "python", "benchmarks/reproduction.py", *session.posargs)


@nox.session
def recipes(session: nox.Session) -> None:
    """Measure each recipe's accuracy and training time on CIFAR-100-CL. Resumable."""
    session.run(install_product(session) / "python", "benchmarks/recipes.py", *session.posargs)


@nox.session
def install(session: nox.Session) -> None:
    """Run the main job in an empty directory, installed from a wheel and then from the git URL."""
    run_uv(session, "build", "--wheel", "--out-dir", ".nox/wheel")
    sources = [f".nox/wheel/pas_fewshot-{VERSION}-py3-none-any.whl", f"git+{Path.cwd().as_uri()}"]
    for source in sources:
        bin_directory = install_environment(session, "installed", source, clear=True)
        (working_directory := bin_directory.parent / "empty").mkdir()
        with session.chdir(working_directory):
            session.run(bin_directory / "pas-train", "fit", "--method", "pas")
            session.run(bin_directory / "pas-eval", "all-way", "--features", "store.zarr")


@nox.session
@nox.parametrize("installer", ["pip", "uv"])
def alone(session: nox.Session, installer: str) -> None:
    """Install pas-eval without torch, at the newest dependencies, and use a released store."""
    with TemporaryDirectory() as name:
        directory, members = Path(name), ["./shared", "./packages/pas-eval[cpu]"]
        bin_directory = directory / "env" / BIN_DIRECTORY
        run_uv(session, "venv", "--seed", "--python", sys.executable, bin_directory.parent)
        session.run("git", "clone", "-q", ".", directory / "clone")
        with session.chdir(directory / "clone"):
            if installer == "pip":
                session.run(bin_directory / "python", "-m", "pip", "install", "-q", *members)
            else:
                run_uv(session, "pip", "install", "--python", bin_directory.parent, *members)
        shutil.rmtree(directory / "clone")
        shutil.unpack_archive("tests/integration/released/v1.tar.xz", directory)
        with session.chdir(directory):
            session.run(bin_directory / "python", "-c", ASSERT_NO_TORCH)
            for command in ("verify", "report", "predict --representation vit --out names.csv"):
                session.run(bin_directory / "pas-eval", *command.split())


@nox.session
def commands(session: nox.Session) -> None:
    """Regenerate the command reference from the commands' help."""
    session.run(install_product(session) / "python", "docs/write_commands.py")


@nox.session
def lock(session: nox.Session) -> None:
    """Update the lock file. Pass `-- --upgrade` for newer versions."""
    options = ["--universal", "--no-header", "--no-annotate", "--group=dev", "-o", LOCK_FILE]
    run_uv(session, "pip", "compile", "pyproject.toml", *options, *session.posargs)
