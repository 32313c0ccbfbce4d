import pytest
from typer.testing import CliRunner

from pas_eval.cli import app
from support import add_test_representation, create_arrays


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """A store with the representations "good" and "noisy". Tests must not modify it."""
    path = tmp_path_factory.mktemp("store") / "s.zarr"
    add_test_representation(path, "good", create_arrays(noise=1.0))
    return add_test_representation(path, "noisy", create_arrays(seed=1, noise=3.0)).store


@pytest.fixture
def cli():
    def invoke_command(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

    def run_command(*arguments, fails=False):
        result = invoke_command(*arguments)
        assert result.exit_code == fails, result.stderr
        if fails:
            assert (result.stdout, result.stderr.count("\n")) == ("", 1)
        return result.stderr if fails else result.stdout

    run_command.invoke = invoke_command
    return run_command
