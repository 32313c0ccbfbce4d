from pathlib import Path

import numpy as np
import pytest

import pas_eval
from pas_eval.report.published import PUBLISHED
from pas_store import PasError
from pas_train import Ablation


def test_paper_tables_average_seeds_and_cite_published_figures(fit, monkeypatch):
    monkeypatch.setitem(
        PUBLISHED, (store := fit("feat", shots=[1]).store).source["name"], PUBLISHED["cifar100-cl"]
    )
    with pytest.raises(PasError, match="none of the paper's six"):
        pas_eval.paper_tables()
    fit(), fit(seed=1), fit(ablation=Ablation(coarse_labels=0.5))
    all_way, five_way, agreements, extended = pas_eval.paper_tables(store.path, "tables.md")
    assert [row[0] for row in all_way.rows] == ["baseline", "  published", "pas", "  published"]
    scores = [pas_eval.all_way(store, name, shots=1).get().mean for name in ("pas", "pas-seed1")]
    cell = f"{np.mean(scores):.1f} ± {np.std(scores, ddof=1):.1f}"
    assert all_way.rows[2][1:3] == extended.rows[1][1:3] == ["2", cell]
    assert (all_way.rows[3][2], agreements.rows[1][2:]) == ("35.0", ["0.37", "0.83", "-"])
    assert [row[3] for row in five_way.rows[:2]] == ["-", "-"]
    assert cell in Path("tables.md").read_text("utf-8")
