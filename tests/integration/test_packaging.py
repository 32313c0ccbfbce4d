import tomllib
from pathlib import Path

from packaging.requirements import Requirement

from pas_store.versions import RELEASE

ROOT = Path(__file__).parents[2]
BUNDLE, *MEMBERS = (
    tomllib.loads((ROOT / directory / "pyproject.toml").read_text("utf-8"))["project"]
    for directory in (".", "shared", "packages/pas-train", "packages/pas-eval")
)


def test_bundle_dependencies_equal_those_of_its_members():
    extras = [extra for m in MEMBERS for extra in m.get("optional-dependencies", {}).values()]
    expected = {
        line for lines in [*(m["dependencies"] for m in MEMBERS), *extras] for line in lines
    }
    expected -= {f"pas-store=={RELEASE}+pas", f"pas-store[images]=={RELEASE}+pas"}
    actual = {line.split(";")[0] for line in BUNDLE["dependencies"]}
    assert actual == {line.split(";")[0] for line in expected}


def test_all_packages_have_the_release_version():
    assert {project["version"].removesuffix("+pas") for project in (BUNDLE, *MEMBERS)} == {RELEASE}


def test_lock_file_pins_every_dependency_within_its_range():
    lines = (ROOT / "requirements.lock").read_text().splitlines()
    pins = dict(line.split()[0].split("==") for line in lines)
    for requirement in map(Requirement, BUNDLE["dependencies"]):
        assert pins[requirement.name] in requirement.specifier
