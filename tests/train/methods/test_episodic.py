from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import log_softmax
from torch.nn.functional import layer_norm, scaled_dot_product_attention

import pas_train
from pas_train import MethodContext, Teacher, TrainingLabels
from pas_train.methods import METHODS
from synthetic_images import TINY_RECIPE
from train_fixtures import build_episode_sampler


def compute_episode_loss(method):
    torch.manual_seed(0)
    (sampler, fine), method_class = build_episode_sampler([9] * 3), METHODS[method]
    labels = TrainingLabels(fine, fine, fine >= 0, np.arange(3), torch.empty(3, 0))
    teacher, settings = Teacher(torch.empty(27, 0)), method_class.Settings()
    loss = method_class(MethodContext(labels, [sampler], TINY_RECIPE, 6, settings, teacher))
    features, rows = 3 * torch.rand(sampler.batch_size, 6), torch.zeros(sampler.batch_size).long()
    actual = loss.eval().requires_grad_(False).compute_loss(features, rows).item()
    return loss, actual, *sampler.split_features(features)


def test_metaoptnet_loss_uses_label_smoothing():
    loss, actual, references, queries = compute_episode_loss("metaoptnet")
    log_p = log_softmax(loss.head(references, queries.flatten(1, 2)).numpy(), 2)
    targets = np.where(np.eye(3).repeat(4, 0), 0.9, 0.05)
    assert actual == pytest.approx(-(targets * log_p).sum(2).mean(), rel=1e-5)


def test_feat_loss_matches_paper():
    loss, actual, references, queries = compute_episode_loss("feat")
    head = loss.head

    def apply_attention(x):
        attended = scaled_dot_product_attention(head.query(x), head.key(x), head.value(x))
        return layer_norm(x + head.output(attended), [6])

    def compute_distance_loss(rows, centres, temperature):
        log_p = (-(torch.cdist(rows.flatten(1, 2), centres) ** 2) / temperature).log_softmax(2)
        return -log_p.view(2, 3, -1, 3).diagonal(0, 1, 3).mean().item()

    full = torch.cat([references, queries], 2)
    main = compute_distance_loss(queries, apply_attention(references.mean(2)), 32)
    assert actual == pytest.approx(
        main + 0.1 * compute_distance_loss(full, apply_attention(full).mean(2), 64)
    )


def test_feat_models_share_one_pretraining_checkpoint(fit):
    fixed_backbone_recipe = replace(TINY_RECIPE, feat=replace(TINY_RECIPE.feat, backbone_rate=0))
    first = pas_train.load_model(fit("feat", shots=[1], recipe=fixed_backbone_recipe).model_path)
    (checkpoint,) = Path("store.zarr.models").rglob("checkpoint.pt")
    modified_time, weights = checkpoint.stat().st_mtime_ns, torch.load(checkpoint)["weights"]
    assert "loss.head.bias" in weights
    assert torch.equal(first.backbone[0].weight, weights["encoder.backbone.0.weight"])
    assert fit("feat", shots=[3], seed=0).name == "feat-3shot"
    assert checkpoint.stat().st_mtime_ns == modified_time
