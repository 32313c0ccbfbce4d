"""Generate commands.md from the commands' help texts: `nox -s commands`."""

from pathlib import Path

from typer.main import get_command

import pas_eval.cli
import pas_train.cli

PAGE = Path(__file__).with_name("commands.md")
HEADER = """# Commands

Results go to stdout, and progress and notices to stderr. An error gives one message and exit
status 1. Each command calls a [Python function](python.md). `nox -s commands` writes this page from
their `--help`.
"""


def format_option_row(option):
    names = " / ".join(option.opts + option.secondary_opts)
    if option.param_type_name == "argument":
        names = names.upper()
    default = "" if option.default is None or option.default is False else f"`{option.default}`"
    text = (option.help or "").replace("<", r"\<")
    return f"| `{names}` | {'required' if option.required else default} | {text} |\n"


def render_page():
    """Render the page. An option that is identical in several commands is described once."""
    parts = [HEADER]
    for program, module in (("pas-train", pas_train.cli), ("pas-eval", pas_eval.cli)):
        command_by_row = {}
        for name, command in get_command(module.app).commands.items():
            parts.append(f"## {program} {name}\n\n{command.help}\n")
            rows, shared_options = [], {}
            for option in command.params:
                row = format_option_row(option)
                if (first_command := command_by_row.setdefault(row, name)) == name:
                    rows.append(row)
                else:
                    shared_options.setdefault(first_command, []).append(f"`{option.opts[0]}`")
            parts += ["| | Default | |\n|---|---|---|\n" + "".join(rows)] * bool(rows)
            for first_command, options in shared_options.items():
                parts.append(
                    f"As in [{first_command}](#{program}-{first_command}): {', '.join(options)}.\n"
                )
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
