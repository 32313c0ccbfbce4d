"""The `pas-train` command."""

import typer

from pas_store.utils.errors import report_errors
from pas_train.cli.cache import run_cache
from pas_train.cli.embed import run_embed
from pas_train.cli.export import run_export
from pas_train.cli.fit import run_fit
from pas_train.cli.options import Command
from pas_train.cli.split import run_split

app = typer.Typer(
    help="Learn representations from fine and coarse labels, and store their embeddings.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for _function in (run_fit, run_embed, run_export, run_split, run_cache):
    app.command(_function.__name__.removeprefix("run_"), cls=Command)(report_errors()(_function))
