"""Output files and the HTML report."""

import csv
import json
import shutil
from html import unescape
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import pas_eval
from pas_eval.report.series import find_ablation_series
from pas_store import Provenance, Store
from support import add_test_representation, create_arrays

SPECIAL_NAMES = ["=1+1", "<script>alert(1)</script>", r"$\input{x}_50%&", "a|b\x1b[2J\n猫"]


def test_output_file_is_overwritten_only_with_replace(store, cli):
    for command, file in (("all-way", "t.md"), ("report", "r.html")):
        Path(file).write_text("existing")
        assert "--replace" in cli(command, "--features", store.path, "--out", file, fails=True)
        assert Path(file).read_text() == "existing"
    cli("all-way", "--features", store.path, "--out", "t.md", "--replace")
    assert f"| good | {pas_eval.all_way(store).get().mean:.2f} |" in Path("t.md").read_text()


@pytest.fixture
def special_name_store():
    arrays = create_arrays(parents=2, noise=3)
    names = dict(zip(["p0c1", "p0c2", "p1c1", "p1c2"], SPECIAL_NAMES, strict=True))
    arrays["fine"] = np.array([names.get(name, name) for name in arrays["fine"]])
    add_test_representation("store.zarr", "a", arrays)
    add_test_representation("store.zarr", "b", arrays | {"embedding": arrays["embedding"][:, :6]})
    return Store("store.zarr")


def test_every_format_escapes_names(special_name_store, cli):
    for file in ("t.csv", "t.tex", "t.md"):
        assert "\x1b" not in cli("all-way", "--breakdown", "--runs", 5, "--out", file)
    with Path("t.csv").open(encoding="utf-8-sig", newline="") as file:
        assert {"'=1+1", *SPECIAL_NAMES[1:]} < {row["class"] for row in csv.DictReader(file)}
    assert r"\$\textbackslash{}input\{x\}\_50\%\& &" in Path("t.tex").read_text("utf-8")
    markdown = Path("t.md").read_text("utf-8")
    assert r"| \<script\>alert(1)\</script\> |" in markdown
    assert r"| a\|b" in markdown


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text += data


def test_report_is_self_contained_and_escapes_names(special_name_store, cli):
    cli("report", "--runs", 20)
    page = ParsedPage("report.html")
    assert "svg" in page.tags
    assert "script" not in page.tags
    assert r"$\input{x}_50%&</text>" in unescape(Path("report.html").read_text("utf-8"))
    assert all(link.startswith("#") for link in page.links)
    score = f"{pas_eval.all_way(special_name_store, runs=20).get('b', shots=5).mean:.2f}"
    for part in (
        *SPECIAL_NAMES,
        score,
        "5-way",
        "A = b against B = a",
        "nn-ext-any",
        "The hardest",
    ):
        assert part in page.text


@pytest.mark.usefixtures("_skip_projection")
def test_report_plots_ablation_series(cli):
    for name, ablation in {
        "a": {},
        "b": {"coarse_labels": 0},
        "c": {"coarse_labels": 0.25},
    }.items():
        add_test_representation(
            "store.zarr", name, provenance=Provenance("pas", 0, {"ablation": ablation})
        )
    add_test_representation(
        "store.zarr",
        "d",
        provenance=Provenance("pas", 0, {"ablation": {"coarse_labels": 0.5}, "epochs": 9}),
    )
    (series,) = find_ablation_series(pas_eval.all_way("store.zarr", runs=2))
    assert (series.labels, series.groups) == (["0%", "25%", "100%"], [("b",), ("c",), ("a",)])
    cli("report", "--runs", 2)
    assert "pas by the amount of coarse labels" in ParsedPage("report.html").text


def test_report_from_records_needs_no_store(special_name_store, cli):
    cli("all-way", "--breakdown", "--runs", 20, "--out", "all.json")
    difference = json.loads(cli("compare", "a", "b", "--ways", 3, "--out", "c.json", "--json"))[0]
    shutil.rmtree("store.zarr")
    cli("report", "all.json", "c.json")
    for part in ("A = b against B = a", "The hardest", f"{difference['difference']:+.2f}"):
        assert part in ParsedPage("report.html").text
