import pytest

import pas_train
from pas_store import PasError


def test_coarse_label_ablation_is_rejected_for_a_method_that_reads_none(fit):
    with pytest.raises(PasError, match="--coarse-labels has no effect on baseline"):
        fit("baseline", ablation=pas_train.Ablation(coarse_labels="1/2"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"freeze": True}, "conv5 starts untrained"),
        ({"weights": "w.pth"}, "--weights has no effect on conv5"),
        ({"backbone": "stored:x"}, "--data has no effect on stored:x"),
        ({"backbone": "dinov2", "freeze": True, "flip": True}, "--flip has no effect"),
    ],
)
def test_option_without_effect_is_rejected(options, message, fit):
    with pytest.raises(PasError, match=message):
        fit(**options)
