"""`info`."""

import json


def test_info_describes_the_store(store, cli):
    text = " ".join(cli("info", "--features", store.path).split())
    assert "reference 96 12 4 8 8" in text
    assert "12 novel, 8 novel-seen, 4 novel-unseen" in text
    description = json.loads(cli("info", "--features", store.path, "--json"))
    assert description["representations"]["good"]["digest"] == store["good"].digest
