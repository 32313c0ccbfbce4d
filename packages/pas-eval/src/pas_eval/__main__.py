"""The `pas-eval` program, which is also `python -m pas_eval`."""

from pas_eval.cli import app
from pas_store.utils.process import configure_process


def main() -> None:
    """Run the command in `sys.argv`."""
    configure_process()
    app(prog_name="pas-eval")


if __name__ == "__main__":
    main()
