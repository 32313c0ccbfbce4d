"""Atomic writes, output path checks and path redaction."""

import stat
from pathlib import Path

import pytest

from pas_store import PasError
from pas_store.utils.files import check_output, redact_paths, write_file_atomically
from support import add_test_representation


def test_replaced_file_keeps_its_mode_and_its_link():
    Path("a.csv").touch(0o600)
    Path("link.csv").symlink_to("a.csv")
    write_file_atomically("link.csv", "new")
    assert (Path("a.csv").read_text(), stat.S_IMODE(Path("a.csv").stat().st_mode)) == ("new", 0o600)
    assert Path("link.csv").is_symlink()


def test_output_is_never_an_input_or_inside_a_store():
    add_test_representation("s.zarr")
    Path("s.zarr.models").mkdir()
    Path("in.json").touch()
    Path("alias.json").hardlink_to("in.json")
    Path("link.json").symlink_to("s.zarr/zarr.json")
    for path in ("s.zarr/zarr.json", "s.zarr/splits/new.json", "s.zarr.models/a.json", "link.json"):
        with pytest.raises(PasError, match="belongs to a store"):
            check_output(path, [".json"], replace=True)
    with pytest.raises(PasError, match="is an input"):
        check_output("alias.json", [".json"], True, ["in.json"])
    with pytest.raises(PasError, match="belongs to a store"):
        add_test_representation("s.zarr/representations/y")


def test_redact_paths_keeps_only_the_last_component_of_absolute_paths():
    values = ["/home/a b/m.pt", "C:\\Users\\a\\m.pt", "Path('/a/m.pt')", "../../a/m.pt", "timm/x"]
    assert redact_paths({"k": values}) == {"k": ["m.pt", "m.pt", "Path('m.pt')", "m.pt", "timm/x"]}
