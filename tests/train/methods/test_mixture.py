import pytest
import torch

from pas_train.methods.mixture import find_base_rows, find_base_rows_by_parent


def draw_features(classes):
    """Classes 0 and 1 are base classes. They overlap with each other, and with 2 and 3."""
    return torch.eye(64)[classes] + torch.eye(64)[9] + 0.25 * torch.randn(len(classes), 64)


@pytest.mark.parametrize(
    "counts", [(0, 0, 100, 100), (60, 0, 70, 70), (50, 50, 50, 50), (100, 100)]
)
def test_base_rows_are_found_in_any_proportion(counts):
    torch.manual_seed(0)
    classes = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    accuracies = []
    for _ in range(20):
        class_rows = [draw_features(torch.full((80,), label)) for label in (0, 1)]
        actual = find_base_rows(draw_features(classes), class_rows)
        accuracies.append((actual == (classes < 2)).float().mean())
    assert torch.stack(accuracies).mean() >= (0.8 if any(counts[:2]) else 1)


def test_too_few_rows_give_no_estimate():
    rows = draw_features(torch.zeros(20, dtype=torch.long))
    assert not find_base_rows(rows, [rows[:3]]).any()
    assert not find_base_rows(rows[:1], [rows]).any()


@pytest.mark.parametrize(
    ("labelled_count", "other_parent_count", "expected"),
    [(200, 1, (0.35, 0.55)), (40, 1, (1, 1)), (200, 5, (0, 0))],
)
def test_found_fraction_depends_on_the_evidence(labelled_count, other_parent_count, expected):
    torch.manual_seed(0)
    labelled = [draw_features(torch.zeros(labelled_count, dtype=torch.long))]
    mixed, novel = (draw_features(torch.tensor(pair).repeat(100)) for pair in ([0, 2], [2, 3]))
    coarse = [mixed, *[novel] * other_parent_count]
    first, *others = find_base_rows_by_parent(coarse, [labelled] * len(coarse))
    assert expected[0] <= first.float().mean() <= expected[1]
    assert not torch.cat(others).any()
