import numpy as np
import pytest
from scipy.cluster.hierarchy import cut_tree, linkage

import pas_eval
from pas_eval.classifiers.grouping import assign_groups
from pas_eval.classifiers.pool_model import COARSE_CONTENTS, PoolModel
from pas_eval.data.evaluation_data import Pool
from support import normalize_rows

WIDTH, PARENT_COUNT = 48, 6
CENTRES = np.random.default_rng(0).normal(size=(PARENT_COUNT, 3, WIDTH))
CENTRES += np.random.default_rng(1).normal(size=(PARENT_COUNT, 1, WIDTH))
PARENTS = np.arange(PARENT_COUNT, dtype=np.int32)


def draw_rows(child, count, seed):
    """(parents, count, width) rows of each parent's class `child`. Child 0 is the base class."""
    noise = np.random.default_rng([child, seed]).normal(size=(PARENT_COUNT, count, WIDTH))
    return normalize_rows(CENTRES[:, child, None] + noise).astype(np.float32)


def fit_model(*coarse_children):
    parts = [draw_rows(0, 40, 0), *(draw_rows(child, 40, 1) for child in coarse_children)]
    parents = np.tile(PARENTS.repeat(40), len(parts))
    classes = np.where(np.arange(len(parents)) < 40 * PARENT_COUNT, parents, -1)
    return PoolModel.fit(Pool(np.concatenate(parts).reshape(-1, WIDTH), classes, parents))


def fit_novel_classes(model, child, shots, parents=PARENTS):
    """The coarse content, and the mean cosine of the novel means with the true ones."""
    sums = model.whitening(draw_rows(child, shots, 2)).sum(1)
    fit = model.fit_episodes(sums[None], np.full((1, PARENT_COUNT, 1), shots, "f4"), parents[None])
    expected = normalize_rows(model.whitening(draw_rows(child, 500, 3)).mean(1))
    cosines = np.vecdot(normalize_rows(fit.means[0, PARENT_COUNT:]), expected)
    return COARSE_CONTENTS[fit.contents[0]], cosines.mean()


@pytest.mark.parametrize(
    ("children", "expected_content"), [((1,), "novel"), ((0, 1), "both"), ((0,), "base")]
)
def test_content_of_coarse_images_is_detected(children, expected_content):
    content, cosine = fit_novel_classes(fit_model(*children), 1, 1)
    assert content == expected_content
    _, one_shot_cosine = fit_novel_classes(fit_model(), 1, 1)
    assert one_shot_cosine < 0.85
    assert cosine > 0.97 if 1 in children else cosine == pytest.approx(one_shot_cosine, abs=0.02)


def test_unknown_parents_are_inferred():
    model = fit_model(1)
    assert fit_novel_classes(model, 1, 3, np.full_like(PARENTS, -1)) == fit_novel_classes(
        model, 1, 3
    )


def test_class_without_coarse_images_keeps_its_references():
    assert fit_novel_classes(fit_model(1), 2, 20)[1] > 0.95


def test_episodes_of_a_batch_are_independent():
    model = fit_model(1, 2)
    sums = model.whitening(np.concatenate([draw_rows(child, 1, 2)[:, 0] for child in (1, 2)]))
    tasks, counts = np.array([[0, 1, 6], [2, 3, 4], [5, 11, 7]]), np.ones((3, 3, 1), "f4")
    parents = np.tile(PARENTS, 2)[tasks]
    batch = model.fit_episodes(sums[tasks], counts, parents)
    for index in range(3):
        single = model.fit_episodes(sums[tasks[[index]]], counts[:1], parents[[index]])
        np.testing.assert_allclose(batch.means[index], single.means[0], atol=1e-4)
        np.testing.assert_allclose(batch.metrics[index], single.metrics[0], atol=1e-3)


def test_groups_are_ward_clusters():
    rows = np.random.default_rng(0).normal(size=(30, 5)).astype(np.float32)
    actual = assign_groups(rows, np.zeros(30, np.int32), 3, dependence=1)
    expected = cut_tree(linkage(rows, "ward"), 3)[:, 0]
    np.testing.assert_equal(actual[:, None] == actual, expected[:, None] == expected)


def test_real_classes_gain_from_their_coarse_images_and_ignore_those_of_siblings(real_data):
    stored = pas_eval.import_embeddings(real_data / "cifar100-embeddings/resnet18.npz", "s.zarr")
    actual, plain = (
        pas_eval.all_way(stored.store, classifier=name, shots=5, runs=6, image_intervals=False)
        for name in ("semi-supervised", "prototype")
    )
    assert actual.get(classes="novel-seen").mean > plain.get(classes="novel-seen").mean + 15
    assert actual.get(classes="novel-unseen").mean > plain.get(classes="novel-unseen").mean - 4
