"""The options --html and --images, which `suggest`, `discover` and `audit` share."""

from pathlib import Path

import pytest


@pytest.mark.parametrize("command", ["suggest", "discover", "audit"])
def test_page_options_are_checked_alike(store, cli, command):
    arguments = command, "--features", store.path, "--representation", "good"
    Path("page.htm").write_text("existing")
    for options, message in {
        "--html page.htm": "page.htm exists. Pass another path as --html",
        "--html page.txt": "must end in one of: .html, .htm",
        "--images .": "--images has no effect without --html",
        "--html new.html --images absent": "no directory at absent",
    }.items():
        assert message in cli(*arguments, *options.split(), fails=True)
    cli(*arguments, "--html", "page.htm", "--replace")
    assert Path("page.htm").read_text("utf-8").startswith("<!doctype html>")
