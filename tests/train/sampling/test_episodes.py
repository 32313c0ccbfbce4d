import pytest
import torch

from pas_store import PasError
from train_fixtures import build_episode_sampler


def test_episode_has_distinct_classes_and_disjoint_references_and_queries():
    sampler, fine = build_episode_sampler([20, 7, 3, 2, 1])
    batches = sampler.draw_rows(sampler.steps_per_pass, 0, 0, torch.Generator().manual_seed(0))
    assert batches.shape == (50, 2 * 3 * 7)
    assert set(batches.flatten().tolist()) == set(torch.where(fine < 4)[0].tolist())
    for batch in batches:
        for references, queries in zip(*sampler.split_features(batch[:, None]), strict=True):
            assert len(fine[references].unique()) == 3
            for class_references, class_queries in zip(
                references[..., 0], queries[..., 0], strict=True
            ):
                (label,) = fine[
                    (class_rows := torch.cat([class_references, class_queries]))
                ].unique()
                assert len(class_rows.unique()) == min(7, (fine == label).sum())
                assert not torch.isin(class_queries, class_references).any()
    assert build_episode_sampler([9, 9, 1])[0].ways == 2
    with pytest.raises(PasError, match="at least 2 finely labelled images"):
        build_episode_sampler([9, 1])
