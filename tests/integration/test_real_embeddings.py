import json
import subprocess
import sys

import pytest

import pas_train


@pytest.mark.slow
def test_pas_adapter_reaches_47_on_cifar_embeddings(real_data):
    archive = real_data / "cifar100-embeddings" / "resnet18.npz"
    pas_eval = [sys.executable, "-m", "pas_eval"]
    subprocess.run([*pas_eval, "import", archive], check=True)
    pas_train.fit(backbone="stored:resnet18", quiet=True)
    options = ["all-way", "--representation", "pas", "--shots", "5", "--json"]
    assert json.loads(subprocess.check_output([*pas_eval, *options]))[0]["mean"] >= 47
