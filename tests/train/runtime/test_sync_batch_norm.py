from copy import deepcopy

import pytest
import torch
from torch import distributed, nn

from pas_train.runtime.sync_batch_norm import convert_batch_norms


@pytest.fixture
def process_group():
    from torch.testing._internal.distributed.fake_pg import FakeStore

    distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


@pytest.mark.usefixtures("process_group")
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.BatchNorm1d(3, momentum=None), (5, 3)),
        (nn.BatchNorm2d(3, affine=False), (5, 3, 4, 2)),
        (nn.BatchNorm3d(3, track_running_stats=False), (5, 3, 2, 2, 2)),
    ],
)
def test_one_process_matches_torch(layer, shape):
    convert_batch_norms(converted := deepcopy(layer))
    assert type(converted) is not type(layer)
    for is_training in (True, True, False):
        inputs = torch.randn(shape)
        actual = converted.train(is_training)(inputs)
        torch.testing.assert_close(actual, layer.train(is_training)(inputs))


@pytest.mark.usefixtures("process_group")
@pytest.mark.filterwarnings("ignore")  # torch.compile warns about its own internals.
def test_network_compiles_as_one_graph():
    layers = [nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3), nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3)]
    convert_batch_norms(network := nn.Sequential(*layers))
    compiled = torch.compile(network, backend="eager", fullgraph=True)
    inputs = torch.randn(4, 3, 2, 2)
    torch.testing.assert_close(compiled(inputs), network(inputs))
