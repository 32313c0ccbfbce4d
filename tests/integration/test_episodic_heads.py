import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import pas_eval
from pas_eval.data import open_evaluation_data
from pas_eval.scoring.prepared_classifier import PreparedClassifier
from pas_store import PasError
from pas_train.methods.feat import FeatHead
from pas_train.models.svm import SvmHead


@pytest.mark.parametrize("method", ["feat", "metaoptnet"])
def test_stored_head_reproduces_torch_logits(method, fit):
    stored = fit(method, epochs=8)
    head = FeatHead(stored.width) if method == "feat" else SvmHead()
    head.load_state_dict({key: torch.from_numpy(value) for key, value in stored.head().items()})
    references, queries = stored.raw("reference")[:12], stored.raw("query")
    assert references.min() >= 0
    members = np.array([np.arange(12), np.arange(12)[::-1]], np.int32).reshape(2, 4, 3)
    expected = head.eval()(torch.from_numpy(references[members]), torch.from_numpy(queries)[None])
    (features,) = open_evaluation_data(stored.store, stored.name).representations
    prepared = PreparedClassifier.create(
        pas_eval.classifier_of(stored.classifier), features, 0, references
    )
    actual = prepared.fit_episodes(members, np.zeros((2, 4), np.int32), str).compute_scores(
        queries[None]
    )
    np.testing.assert_allclose(actual.mT, expected.detach(), atol=2e-3, rtol=1e-3)
    assert expected.std(2).mean() > 0.02


def test_n_way_uses_each_representations_head_and_shots(fit, trained_names):
    store = fit("baseline,metaoptnet,feat", shots=[1, 2]).store
    assert trained_names == [
        "baseline",
        "metaoptnet",
        "feat-pretraining",
        "feat-1shot",
        "feat-2shot",
    ]
    actual = pas_eval.n_way(store, shots=[1, 2], runs=20)
    assert [(r.representation, r.classifier, r.shots) for r in actual] == [
        ("baseline", "prototype", 1),
        ("baseline", "prototype", 2),
        ("feat-1shot", "feat", 1),
        ("feat-2shot", "feat", 2),
        ("metaoptnet", "svm", 1),
        ("metaoptnet", "svm", 2),
    ]
    pas_eval.save(actual, "table.md")
    assert "feat-1shot:feat" in Path("table.md").read_text("utf-8")
    assert len(pas_eval.n_way(store, classifier="svm", shots=[1, 2], runs=2)) == 8
    (difference,) = pas_eval.compare("feat-1shot", "baseline", store, ways=5, runs=20)
    assert difference.mean_a == actual.get("feat-1shot").mean
    with pytest.raises(PasError, match="'baseline' has none"):
        pas_eval.n_way(store, classifier="feat")
    with pytest.raises(PasError, match="trained for --shots 2"):
        pas_eval.n_way(store, "feat-2shot", shots=1)
    with pytest.raises(PasError, match="one count as --shots"):
        fit("feat", name="mine")
    pytest.importorskip("faiss")
    assert len(pas_eval.predict(store, representation="feat-2shot", classifier="feat")) == 18


def test_size_is_logged_before_training_and_no_pool_omits_splits(
    fit, trained_names, capsys, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
        with pytest.raises(PasError, match=r"128 wide.*55\.3 kB.*--no-pool.*18\.4 kB.*only 1\.0"):
            fit("metaoptnet")
    assert trained_names == []
    stored = fit("baseline,metaoptnet", pool=False, quiet=False)
    assert "They take 18.4 kB" in capsys.readouterr().err
    assert (stored.splits, len(stored.store["baseline"].splits)) == (["reference", "query"], 4)
    assert "nn-ext" in pas_eval.write_report(stored.store).read_text("utf-8")
