import torch

from pas_train.data.transforms import Shift
from pas_train.sampling.samplers import BatchSampler, draw_epoch


def test_epoch_is_one_pass_over_fine_rows_and_coarse_rows_repeat():
    samplers = [BatchSampler(torch.arange(35), 8), BatchSampler(torch.arange(40, 46), 3)]
    first, repeated, second = (draw_epoch(samplers, Shift(8), 0, epoch)[0] for epoch in (0, 0, 1))
    assert first.shape == (4, 11)
    assert len(first[:, :8].unique()) == 32
    for one_pass in first[:, 8:].reshape(2, 6):
        assert sorted(one_pass.tolist()) == list(range(40, 46))
    assert torch.equal(first, repeated)
    assert not torch.equal(first, second)
