"""The `pas-eval` command. Imports are deferred, so that `--help` and `info` start quickly."""

import typer

from pas_eval.cli import (
    audit,
    discovery,
    evaluation,
    labelling,
    maintenance,
    methods,
    prediction,
    report,
)

app = typer.Typer(
    help="Score stored embeddings on few-shot tasks, name photos, and choose what to label.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (evaluation, methods, prediction, labelling, discovery, audit, report, maintenance):
    app.add_typer(module.app)
