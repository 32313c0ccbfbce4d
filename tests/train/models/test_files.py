import pytest

import pas_train
from pas_store import PasError


def test_damaged_model_file_is_rejected(fit):
    path = fit("baseline").model_path
    data = bytearray(path.read_bytes())
    path.write_bytes(data[: len(data) // 2])
    with pytest.raises(PasError, match="not a valid PAS model file"):
        pas_train.load_model(path)
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(PasError, match="damaged"):
        pas_train.load_model(path)
