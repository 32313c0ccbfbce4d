"""Which files identify a plug-in."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from pas_store.plugins.digest import compute_source_digest
from pas_store.plugins.errors import is_user_file
from pas_store.plugins.loader import import_plugin

FILES = {
    "plugin.py": "import json, numpy\ndef run():\n    from helpers.outer import VALUE\n",
    "helpers/__init__.py": "",
    "helpers/outer.py": "from .inner import VALUE\n",
    "helpers/inner.py": "VALUE = 1\n",
    "unrelated.py": "",
}


@pytest.fixture
def compute_digest_in(monkeypatch):
    for name, text in FILES.items():
        Path("a", name).parent.mkdir(exist_ok=True)
        Path("a", name).write_text(text)

    def compute_digest(directory):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "path", list(sys.path))
            return compute_source_digest(import_plugin(f"{directory}/plugin.py:run"))

    return compute_digest


@pytest.mark.parametrize("name", FILES)
def test_digest_covers_imported_local_files_and_not_their_location(name, compute_digest_in):
    expected = compute_digest_in("a")
    assert compute_digest_in(shutil.copytree("a", "moved")) == expected
    Path(shutil.copytree("a", "edited"), name).write_text(FILES[name] + "# An edit.\n")
    assert (compute_digest_in("edited") == expected) == (name == "unrelated.py")


@pytest.mark.parametrize("module", [json, np])
def test_library_is_no_user_file_under_any_path(module):
    Path("link").symlink_to((file := Path(module.__file__)).parent)
    assert not any(is_user_file(str(p)) for p in (file, file.resolve(), Path("link", file.name)))
    assert is_user_file(str(Path("script.py").resolve()))
