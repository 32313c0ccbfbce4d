"""The docs are complete, with valid links and commands. test_main_job.py runs their examples."""

import re
import shlex

import pytest
import write_commands
from typer.main import get_command

import everything
import pas_eval.cli
import pas_store
import pas_train.cli
from support import DOCS_DIRECTORY, extract_documented_commands

PAGES = [
    DOCS_DIRECTORY.parent / "README.md",
    DOCS_DIRECTORY.parent / "CHANGELOG.md",
    *sorted(DOCS_DIRECTORY.glob("*.md")),
]


def test_command_reference_is_current():
    assert write_commands.PAGE.read_text("utf-8") == write_commands.render_page(), "nox -s commands"


def test_every_public_name_is_described():
    documented_names = set(
        re.findall(r"`([\w.]+)`", (DOCS_DIRECTORY / "python.md").read_text("utf-8"))
    )
    names = {*pas_train.__all__, *pas_eval.__all__, *pas_store.__all__}
    assert not names - {name.rpartition(".")[2] for name in documented_names}


def test_readme_lists_every_page():
    listed_pages = re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", PAGES[0].read_text("utf-8"), re.M)
    assert sorted(listed_pages) == [page.name for page in PAGES[2:]]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#(.*?))?\)", page.read_text("utf-8")):
        text = (page.parent / (file or page.name)).read_text("utf-8")
        headings = re.findall(r"^#+ (.*)", text.lower(), re.M)
        anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
        assert anchor in ["", *anchors], file


def test_every_documented_or_benchmarked_command_parses():
    apps = {"pas-train": pas_train.cli.app, "pas-eval": pas_eval.cli.app}
    lines = [
        line for page in PAGES for block in extract_documented_commands(page) for line in block
    ]
    assert len(lines) > 30
    lines += [job.command for job in everything.JOBS.values() if job.command]
    for program, name, *arguments in map(shlex.split, lines):
        get_command(apps[program]).commands[name].make_context(name, arguments)
