import numpy as np
import pytest
import torch

from pas_train import METHODS, Ablation, MethodContext, Teacher
from pas_train.data.split import draw_split
from pas_train.data.transforms import Shift
from pas_train.methods import TABLE_2
from pas_train.methods.pseudo_labels import filter_by_parent
from pas_train.sampling.samplers import draw_epoch
from pas_train.sampling.training_set import TrainingSet
from synthetic_images import TINY_RECIPE, create_images


def test_filter_by_parent_matches_equations_6_and_7():
    logits = torch.tensor([[0.1, 0.2, 0.3, 0.4]]).log().repeat(4, 1)
    logits[3, 2:] = 500  # The probabilities of the correct parent underflow.
    actual = filter_by_parent(
        logits, torch.tensor([7, -1, 9, 7]), torch.tensor([[7], [7], [8], [-1]])
    )
    filtered, full = [1 / 3, 2 / 3, 0, 0], [0.1, 0.2, 0.3, 0.4]
    torch.testing.assert_close(actual, torch.tensor([filtered, full, full, filtered]))


def compute_log_probabilities(head, features):
    weight = head.weight.detach().numpy()
    cosines = (
        features @ weight.T / np.outer(*(np.linalg.norm(m, axis=1) for m in (features, weight)))
    )
    return 10 * cosines - np.log(np.exp(10 * cosines).sum(1, keepdims=True))


def compute_cross_entropy(log_p, labels):
    return -log_p[np.arange(len(labels)), labels].mean()


def compute_divergence(log_p, targets):
    return (targets * (np.log(np.maximum(targets, 1e-30)) - log_p)).sum(1).mean()


def compute_expected_loss(name, loss, features, rows, true_labels, parents, teacher):
    """The paper's equations, from the true class and the parent of every row."""
    base, coarse = rows[:16], rows[16:]

    def compute_label_loss(head, classes, labels):
        log_p = compute_log_probabilities(head, features[: len(labels)])
        return compute_cross_entropy(log_p, [list(classes).index(label) for label in labels])

    if name == "repr-coarse":
        return compute_label_loss(loss.head, np.unique(parents), parents[rows])
    fine = compute_label_loss(loss.head, loss.classes, true_labels[base])
    if name == "repr-multi":
        return fine + compute_label_loss(loss.by_parent.head, np.unique(parents), parents[rows])
    if name in ("baseline", "upper-bound"):
        assert (len(coarse), len(loss.classes)) == (0, 6 if name == "baseline" else 12)
        return fine
    targets = teacher[coarse].softmax(1).numpy()
    if name != "self-training":
        targets *= parents[coarse, None] == [parents[true_labels == c][0] for c in loss.classes]
    targets /= targets.sum(1, keepdims=True)
    return fine + compute_divergence(compute_log_probabilities(loss.head, features[16:]), targets)


@pytest.mark.parametrize("name", [method.name for method in TABLE_2])
def test_loss_matches_paper(name):
    torch.manual_seed(0)
    split = draw_split(create_images(), 0)
    data, method = TrainingSet.from_layout(split.layout, split.rows), METHODS[name]
    layout = data.layout
    true_labels = data.join_splits({"base": layout.splits["base"].fine, "coarse": layout.withheld})
    visibility = Ablation().draw_visibility(layout, 0)
    labels = data.build_labels(visibility, None, method.supervision == "withheld")
    samplers, teacher = method.build_samplers(labels, TINY_RECIPE), torch.randn(len(true_labels), 6)
    loss = method(
        MethodContext(labels, samplers, TINY_RECIPE, 5, method.Settings(), Teacher(teacher))
    )
    rows = draw_epoch(samplers, Shift(8), 0, 0)[0][0]
    assert len(rows) == (16 if name in ("baseline", "upper-bound") else 24)
    features, parents = torch.randn(len(rows), 5), layout.taxonomy.parents[true_labels]
    expected = compute_expected_loss(
        name, loss, features.numpy(), rows.numpy(), true_labels, parents, teacher
    )
    assert loss.compute_loss(features, rows).item() == pytest.approx(expected, rel=1e-5)
