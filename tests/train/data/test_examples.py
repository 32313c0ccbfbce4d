"""Directories of references and queries."""

import pytest

from pas_train import Source
from pas_train.data.examples import load_references_and_queries
from pas_train.runtime.distributed import SINGLE_PROCESS
from pas_train.runtime.progress import Progress
from synthetic_images import write_noise_images


@pytest.mark.parametrize(
    ("references", "queries"), [("{}/{}", "{1}"), ("{1}", "{}/{}"), ("{}/{}", "test/{1}/images")]
)
def test_queries_match_references_with_or_without_parents(references, queries):
    write_noise_images("r", references.format("p", "rose"), references.format("q", "iris"))
    write_noise_images("q", queries.format("p", "Rose"), "holiday")
    split = load_references_and_queries("r", "q", Source(), Progress(), SINGLE_PROCESS)
    assert sorted(split.images.classes[row][-1] for row in split.rows["query"]) == ["", "rose"]
