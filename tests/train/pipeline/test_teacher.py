import numpy as np


def test_stored_guesses_are_teacher_predictions(fit):
    student = fit("pas", epochs=60)
    store, guesses = student.store, student.guesses()
    teacher = store["baseline"]
    weight = teacher.head()["weight"]

    def compute_top_classes(split):
        scores = teacher.embeddings(split) @ weight.T / np.linalg.norm(weight, axis=1)
        return teacher.head_classes()[scores.argmax(1)]

    assert (compute_top_classes("base") == store.fine("base")).mean() > 0.9
    np.testing.assert_equal(guesses.unfiltered, compute_top_classes("coarse"))
    np.testing.assert_equal(store.taxonomy.parents[guesses.filtered], store.coarse("coarse"))
