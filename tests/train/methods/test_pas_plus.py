from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import log_softmax, rel_entr
from torch.nn.functional import normalize

import pas_eval
from pas_train import RECIPES, MethodContext, Teacher, load_model
from pas_train.methods.pas_plus import PASPlus
from pas_train.sampling.samplers import BatchSampler
from pas_train.sampling.training_set import TrainingLabels
from synthetic_images import TINY_RECIPE

# Two base classes; three novel ones of unequal sizes under parent 7; one image under 8; no parent.
SIZES, PARENTS = [20, 20, 60, 25, 12, 1, 5], [7, 8, 7, 7, 7, 8, -1]


TRUE_LABELS = torch.arange(7).repeat_interleave(torch.tensor(SIZES))
TEACHER_LOGITS = torch.randn(143, 2, generator=torch.Generator().manual_seed(0))


def create_features(classes):
    return normalize(torch.eye(7)[classes] + 0.1 * torch.randn(len(classes), 7))


def create_method(teacher, counts=(2, 3)):
    fine, parents = TRUE_LABELS.where(TRUE_LABELS < 2, -1), torch.tensor(PARENTS)[TRUE_LABELS]
    labels = TrainingLabels(fine, parents, TRUE_LABELS >= 0, np.arange(2), torch.tensor([[7], [8]]))
    samplers = [BatchSampler(labels.fine_rows, 2), BatchSampler(labels.coarse_rows, 4)]
    recipe = replace(TINY_RECIPE, head_std=1, spare_rows=counts)
    outputs = (
        Teacher(torch.empty(143, 0))
        if teacher is None
        else Teacher(TEACHER_LOGITS, lambda: teacher)
    )
    loss = PASPlus(MethodContext(labels, samplers, recipe, 7, PASPlus.Settings(), outputs))
    loss.on_epoch_start(0, 4)
    return loss


def compute_ami(loss):
    return pas_eval.ami_of(TRUE_LABELS[40:137], loss.targets[40:137, 2:].argmax(1))


def test_teacher_features_separate_classes_of_unequal_size():
    torch.manual_seed(0)
    loss = create_method(create_features(TRUE_LABELS))
    assert compute_ami(loss) == pytest.approx(1)
    assert loss.targets.sum(1).tolist() == pytest.approx([0] * 40 + [2] * 98 + [0] * 5)
    assert loss.targets[137].tolist() == pytest.approx([1 / 2] * 2 + [1 / 3] * 3)


def test_student_features_refine_clusters_and_keep_their_order():
    torch.manual_seed(0)
    loss = create_method(
        create_features(TRUE_LABELS.clamp(max=3))
    )  # The teacher merges two classes.
    first, before = compute_ami(loss), loss.targets.clone()
    loss.seen.copy_(create_features(TRUE_LABELS))
    loss.on_epoch_start(1, 4)
    assert first < 0.9
    assert compute_ami(loss) == pytest.approx(1)
    assert loss.targets[40:100, :2].argmax(1).equal(before[40:100, :2].argmax(1))


def test_loss_is_mean_over_granularities():
    torch.manual_seed(0)
    loss, rows = (
        create_method(create_features(TRUE_LABELS)),
        torch.tensor([0, 20, 40, 110, 137, 140]),
    )
    features = normalize(torch.randn(6, 7))
    class_logits, spare_logits = (
        10 * features @ normalize(w.detach()).T for w in (loss.head.weight, loss.spare)
    )
    expected = (
        rel_entr(TEACHER_LOGITS[140].softmax(0).numpy(), class_logits[5].softmax(0).numpy()).sum()
        / 4
    )
    for logits, targets in zip(
        spare_logits.split([4, 6], 1), loss.targets.split([2, 3], 1), strict=True
    ):
        log_p, count = log_softmax(np.hstack([class_logits, logits]), 1), targets.shape[1]
        expected -= (log_p[0, 0] + log_p[1, 1]) / 2 / 2
        for index, parent in ((2, 0), (3, 0), (4, 1)):
            probabilities = np.exp(log_p[index, 2 + parent * count :][:count])
            expected += rel_entr(targets[rows[index]].numpy(), probabilities).sum() / 4 / 2
    assert loss.compute_loss(features, rows).item() == pytest.approx(float(expected), rel=1e-4)
    torch.testing.assert_close(loss.seen[rows], features)


def test_controls_share_store_and_teacher(fit, trained_names):
    plus = fit("pas-plus")
    assert fit("pas-plus", spare_rows=[1], name="one").model_digest != plus.model_digest
    assert fit("pas", teacher="pas").provenance.details["teacher"] == "pas"
    assert trained_names == ["baseline", "pas-plus", "one", "pas", "pas-from-pas"]


def test_fine_batch_is_halved_unless_student_batch_is_explicit(fit, trained_names):
    def get_fine_batch(stored):
        return stored.provenance.settings["recipe"]["fine_batch"]

    full, plus, pas = TINY_RECIPE.fine_batch, fit("pas-plus"), fit("pas")
    matched = fit("pas", student_batch=full // 2, name="matched")
    unhalved = fit("pas-plus", student_batch=full, name="unhalved")
    assert [get_fine_batch(plus), get_fine_batch(matched)] == [full // 2] * 2
    assert [
        get_fine_batch(pas),
        get_fine_batch(unhalved),
        get_fine_batch(plus.store["baseline"]),
    ] == [full] * 3
    assert matched.model_digest != pas.model_digest
    assert fit("pas", student_batch=full).name == "pas"
    assert trained_names == ["baseline", "pas-plus", "pas", "matched", "unhalved"]


def test_pretrained_backbone_keeps_full_fine_batch():
    batches = {
        name: PASPlus.build_stages(RECIPES[name], ())[0].recipe.fine_batch
        for name in ("paper", "small", "finetune", "adapter")
    }
    assert batches == {"paper": 128, "small": 64, "finetune": 32, "adapter": 128}


def test_second_generation_has_first_as_teacher(fit, trained_names):
    second = fit("pas-plus", teacher="pas-plus")
    first = second.store["pas-plus"]
    assert trained_names == ["baseline", "pas-plus", "pas-plus-from-pas-plus"]
    assert second.provenance.details["teacher_digest"] == first.model_digest != second.model_digest


def test_coarse_images_of_base_classes_get_the_target_of_pas():
    torch.manual_seed(0)
    # The 60 coarse images of class 2 have the features of base class 0, which has their parent.
    loss = create_method(create_features(TRUE_LABELS.where(TRUE_LABELS != 2, 0)))
    is_clustered = loss.targets.sum(1) > 0
    assert torch.where(is_clustered)[0].tolist() == [137]  # The one image of the other parent.
    rows = torch.tensor([0, 20, 40, 41, 42, 43])
    features = torch.randn(6, 7, requires_grad=True)
    (gradient,) = torch.autograd.grad(loss.compute_loss(features, rows), features)
    expected = torch.nn.functional.cross_entropy(loss.head(features[2:]), torch.zeros(4).long())
    torch.testing.assert_close(gradient[2:], torch.autograd.grad(expected, features)[0][2:])


def test_method_without_teacher_trains_on_parents_until_a_quarter_of_the_run():
    torch.manual_seed(0)
    loss = create_method(None)
    assert loss.targets[40].tolist() == pytest.approx([1 / 2] * 2 + [1 / 3] * 3)
    assert not loss.pseudo_label_weight
    loss.seen[:137] = create_features(TRUE_LABELS[:137])
    loss.on_epoch_start(1, 4)
    assert compute_ami(loss) == pytest.approx(1)
    assert loss.pseudo_label_weight


def test_fast_recipe_trains_no_teacher_and_averages_mirror_views(fit, trained_names):
    stored = fit("pas-plus", recipe="fast", epochs=3, image_size=8, flip=True)
    assert (trained_names, stored.provenance.details["teacher"]) == (["pas-plus"], None)
    fit("pas-plus", recipe="fast", epochs=3, image_size=8, flip=True, teacher="pas-plus")
    assert trained_names == ["pas-plus", "pas-plus-from-pas-plus"]
    model, images = load_model(stored.model_path), torch.randint(256, (2, 8, 8, 3))
    torch.testing.assert_close(model(images), model(images.flip(2)))
    model = load_model(fit("baseline", recipe="fast", epochs=1, image_size=8).model_path)
    assert not torch.allclose(model(images), model(images.flip(2)))
