"""Small test data sets, and reference implementations of the product's computations."""

import re
import zipfile
from pathlib import Path

import numpy as np

from pas_eval.classifiers import CLASSIFIERS
from pas_store import Embeddings, Layout, Provenance, Representation, add_representation

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
ROWS_PER_CLASS = {"base": 6, "coarse": 6, "reference": 8, "query": 7}
SPLITS_BY_CHILD = [["base"], ["coarse", "reference", "query"], ["coarse", "reference", "query"]]
SPLITS_BY_CHILD += [["reference", "query"]]
HEADLESS_CLASSIFIERS = [name for name in CLASSIFIERS if name != "feat"]
"""The classifiers that need no trained head."""


def create_arrays(seed=0, parents=4, width=12, noise=1.0, sizes=ROWS_PER_CLASS):
    """Return the arrays of an importable file. A parent has 1 base, 2 seen and 1 unseen class."""
    rows = [
        (f"{split}/p{p}c{c}/{i}", f"p{p}c{c}", f"p{p}", split, len(SPLITS_BY_CHILD) * p + c)
        for p in range(parents)
        for c, splits in enumerate(SPLITS_BY_CHILD)
        for split in splits
        for i in range(sizes[split])
    ]
    ids, fine, coarse, split, class_indices = map(np.array, zip(*rows, strict=True))
    centres = np.random.default_rng(0).normal(size=(len(SPLITS_BY_CHILD) * parents, width))
    centres += (
        np.random.default_rng(1).normal(size=(parents, width)).repeat(len(SPLITS_BY_CHILD), 0)
    )
    embedding = centres[class_indices] + noise * np.random.default_rng([2, seed]).normal(
        size=(len(rows), width)
    )
    return {"embedding": embedding, "id": ids, "fine": fine, "coarse": coarse, "split": split}


def select_rows(arrays, mask):
    return {name: column[mask] for name, column in arrays.items()}


def build_layout_and_representation(arrays, provenance=None, **fields):
    paths = list(zip(arrays["coarse"].tolist(), arrays["fine"].tolist(), strict=True))
    layout, rows = Layout.from_rows(
        arrays["id"].tolist(),
        arrays["split"].tolist(),
        paths,
        [path[:1] for path in paths],
        ranks=("parent", "class"),
    )
    embeddings = Embeddings.from_raw(arrays["embedding"], "a test")
    splits = {split: embeddings.take(indices) for split, indices in rows.items()}
    return layout, Representation(splits, provenance or Provenance("test"), **fields)


def add_test_representation(path, name="x", arrays=None, replace=False, **fields):
    layout, representation = build_layout_and_representation(
        create_arrays() if arrays is None else arrays, **fields
    )
    return add_representation(path, layout, name, representation, replace=replace)


def write_model_file(path):
    """Write a zip archive, which is all that a model file is to pas-eval."""
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("weights", bytes(1000))


def flip_middle_bit(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


def normalize_rows(rows):
    rows = np.asarray(rows, np.float64)
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def compute_expected_accuracy(references_by_class, queries_by_class):
    """Return the per-class accuracy of equations 8 and 9, in percent, computed in float64."""
    prototypes = normalize_rows([normalize_rows(rows).mean(0) for rows in references_by_class])
    return 100 * np.mean(
        [
            np.mean((normalize_rows(rows) @ prototypes.T).argmax(1) == c)
            for c, rows in enumerate(queries_by_class)
            if len(rows)
        ]
    )


def extract_code_blocks(page, language):
    text = (DOCS_DIRECTORY / page).read_text("utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def extract_documented_commands(page):
    """Return the `pas-train` and `pas-eval` command lines in each shell block of `page`."""
    blocks = (re.sub(r"\\\n| +#.*", " ", block) for block in extract_code_blocks(page, "sh"))
    return [re.findall(r"^pas-(?:train|eval) .*", block, re.M) for block in blocks]
