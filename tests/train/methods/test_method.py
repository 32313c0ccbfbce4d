"""What a subclass of `Method` receives, and how a class without a file is identified."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from pas_store import PasError
from pas_train import Method
from pas_train.data import source_split
from pas_train.methods.pas import PAS


@pytest.mark.parametrize("level", ["fine", "unlabelled", "coarse", "withheld"])
def test_supervision_determines_visible_labels(level, fit):
    contexts, steps = [], []

    class Recorder(Method):
        supervision = level

        def __init__(self, context):
            super().__init__(context)
            contexts.append(context)

        def forward(self, *batches):
            steps.append(batches)
            return self.head(batches[0].features).square().mean()

    assert fit(Recorder).saw_withheld == (level == "withheld")
    labels = contexts[-1].labels
    assert len(labels.classes) == (12 if level == "withheld" else 6)
    assert (labels.fine == -1).any() == (level != "withheld")
    assert (labels.parents != -1).any() == (labels.class_parents != -1).any() == (level == "coarse")
    assert {len(batches) for batches in steps} == {2 if level in ("unlabelled", "coarse") else 1}
    for batch in steps[0]:
        assert batch.fine_labels.cpu().equal(labels.fine[batch.row_indices.cpu()])
        assert batch.parent_labels.cpu().equal(labels.parents[batch.row_indices.cpu()])


def test_row_order_does_not_leak_withheld_labels(fit, monkeypatch):
    splits, draw_split = [], source_split.draw_split
    monkeypatch.setattr(
        source_split, "draw_split", lambda *a: splits.append(draw_split(*a)) or splits[0]
    )
    teachers = []

    class Recorder(PAS):
        def __init__(self, context):
            super().__init__(context)
            teachers.append(context.teacher.features[context.labels.coarse_rows].numpy())

    stored = fit(Recorder).store["baseline"].embeddings("coarse")
    true_labels = splits[0].layout.withheld[(teachers[0] @ stored.T).argmax(1)]
    assert np.mean(true_labels[1:] == true_labels[:-1]) < 0.4  # Chance is 1/6; sorted is 0.86.


def test_subclass_of_builtin_method_gets_its_teacher_and_weights(fit, trained_names):
    class SamePAS(PAS):
        pass

    actual = fit(SamePAS)
    assert trained_names == ["baseline", "same-pas"]
    assert actual.model_digest == fit(PAS).model_digest
    assert actual.guesses() is not None


def test_class_without_file_is_identified_by_its_code_and_values(fit, trained_names):
    def define_method(smoothing):
        class Smoothed(Method):
            def forward(self, base):
                logits = self.head(base.features)
                return cross_entropy(logits, base.fine_labels, label_smoothing=smoothing)

        return Smoothed

    fit(define_method(0.1)), fit(define_method(0.1))
    assert trained_names == ["smoothed"]
    with pytest.raises(PasError, match="different representation"):
        fit(define_method(0.2))


def test_buffers_and_random_draws_resume_exactly(fit, epoch_counter):
    class Stateful(Method):
        def build_head(self, context):
            self.centre = nn.Buffer(torch.zeros(width := context.feature_width))
            return nn.Sequential(nn.BatchNorm1d(width), nn.Linear(width, 6))

        def on_epoch_start(self, epoch, epoch_count):
            self.centre += torch.randn_like(self.centre)

        def forward(self, base):
            noisy = base.features - self.centre + torch.randn_like(base.features)
            return cross_entropy(self.head(noisy), base.fine_labels)

    expected = fit(Stateful, epochs=3, features="uninterrupted.zarr")
    epoch_counter.interrupted = (5,)
    with pytest.raises(KeyboardInterrupt):
        fit(Stateful, epochs=3)
    actual = fit(Stateful, epochs=3)
    assert actual.model_digest == expected.model_digest
    np.testing.assert_equal(actual.head(), expected.head())
