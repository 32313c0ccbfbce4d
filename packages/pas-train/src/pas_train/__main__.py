"""The `pas-train` program, which is also `python -m pas_train`."""

import os

from pas_store.utils.process import configure_process


def main() -> None:
    """Run the command that the arguments name."""
    # A spinning thread keeps its core from a peer that shares one with another process. OpenMP
    # reads this when torch is imported.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    configure_process()
    from pas_train.cli import app

    app(prog_name="pas-train")


if __name__ == "__main__":
    main()
