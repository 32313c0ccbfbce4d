"""The selection of the FAISS backend."""

import ctypes
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import pas_eval
from pas_eval.classifiers.nn_ext import NNExt
from pas_eval.kernels import neighbours
from pas_store import PasError


def test_missing_faiss_error_names_extra(store, monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    with pytest.raises(PasError, match=r"\[cpu\] extra"):
        pas_eval.all_way(store, classifier=NNExt("all"))


@pytest.fixture
def mock_gpu(monkeypatch):
    """A function that installs a mock FAISS and CUDA driver. A search returns its device."""

    def install_mocks(capability, gpu_count=1):
        def write_attribute(pointer, attribute, _):
            pointer.contents.value = capability[attribute - 75]

        driver = SimpleNamespace(
            cuInit=lambda flags: capability is None,
            cuDeviceGet=lambda pointer, index: 0,
            cuDeviceGetAttribute=write_attribute,
        )
        faiss = SimpleNamespace(
            get_num_gpus=lambda: gpu_count,
            StandardGpuResources=lambda: "gpu",
            METRIC_INNER_PRODUCT=0,
            knn_gpu=lambda resources, queries, rows, count, metric: (resources, count),
            knn=lambda queries, rows, count, metric: ("cpu", count),
            cvar=SimpleNamespace(),
            omp_set_num_threads=lambda count: None,
        )
        monkeypatch.setitem(sys.modules, "faiss", faiss)
        monkeypatch.setattr(ctypes, "CDLL", lambda name: driver)

    monkeypatch.setattr(neighbours, "_get_gpu_resources", neighbours._get_gpu_resources.__wrapped__)
    yield install_mocks
    pas_eval.set_device("auto")


@pytest.mark.parametrize(
    ("device", "capability", "expected", "notice"),
    [
        ("auto", (7, 0), "gpu", None),
        ("cuda", (12, 0), "gpu", None),
        ("cpu", (9, 0), "cpu", None),
        ("auto", (6, 1), "cpu", "compute capability 6.1, and FAISS requires 7.0"),
        ("auto", None, "cpu", "does not report"),
    ],
)
def test_search_uses_only_a_supported_gpu(device, capability, expected, notice, mock_gpu, caplog):
    mock_gpu(capability)
    pas_eval.set_device(device)
    for _ in range(2):
        assert neighbours.search_nearest(np.eye(3), np.eye(3), 10) == (expected, 3)
    assert [notice in message for message in caplog.messages] == [True] * bool(notice)


@pytest.mark.parametrize(("gpu_count", "message"), [(0, "finds no GPU"), (1, "capability 6.1")])
def test_device_cuda_is_rejected_without_a_supported_gpu(gpu_count, message, mock_gpu, cli):
    mock_gpu((6, 1), gpu_count)
    assert message in cli("predict", "--device", "cuda", fails=True)
