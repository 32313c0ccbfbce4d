"""Each script in benchmarks/ runs to completion on tiny inputs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from synthetic_images import write_noise_images

BENCHMARK_DIRECTORY = Path(__file__).parents[2] / "benchmarks"
SCRIPTS = {
    "catalog.py": ([], "| Unrelated photos"),
    "classifiers.py": ([], "| `pt-map` |"),
    "curation.py": ([], "| Synthetic, 80 |"),
    "embedding.py": ([], "of its speed"),
    "evaluation.py": ([], "MB excluding the inputs"),
    "everything.py": ([], "| report |"),
    "gpu.py": (
        ["tests", "pas", "controls", "scores", "--recipe=small", "--epochs=1", "--data=images"],
        "pas-plus ",
    ),
    "heads.py": ([], "| `feat`, 20 5-way"),
    "prediction.py": ([], "| The estimator |"),
    "recipes.py": (["fast", "--data=images"], "| fast | pas-plus |"),
    "reproduction.py": (
        ["--studies=built-in", "--seeds=1", "--workers=1", "--data=images"],
        "tables.md",
    ),
    "scaling.py": ([], "| A plug-in, 5-way, 15 queries |"),
    "training.py": ([], "| Embedding,"),
}
"""Each script's arguments, and a substring of the last result that it prints."""


def run_script(name, *arguments):
    command = [sys.executable, BENCHMARK_DIRECTORY / name, *arguments]
    environment = os.environ | {"PAS_SMOKE": "1"}
    return subprocess.run(command, capture_output=True, text=True, env=environment)


def test_every_script_has_a_smoke_test():
    scripts = {f.name for f in BENCHMARK_DIRECTORY.glob("*.py") if '== "__main__"' in f.read_text()}
    assert {name for name in scripts if not name.startswith("peer_")} == SCRIPTS.keys()


@pytest.mark.parametrize("name", SCRIPTS)
def test_script_completes(name):
    arguments, expected_output = SCRIPTS[name]
    if "--data=images" in arguments:
        write_noise_images("images", *(f"p{c // 5}/c{c}" for c in range(15)), count=25)
    result = run_script(name, *arguments)
    assert result.returncode == 0, result.stderr
    assert expected_output in result.stdout


def test_gpu_script_skips_completed_steps_and_exits_at_timeout():
    Path("tests.md").write_text("An earlier result")
    result = run_script("gpu.py", "tests", "pas", "--out=.", "--timeout=0.1")
    assert (result.returncode, Path("pas.md").exists()) == (os.EX_TEMPFAIL, False)
    assert "An earlier result" in result.stdout
