import pytest
import torch

from pas_store import PasError
from pas_train.runtime.device import ComputeOptions, select_device


def test_bf16_and_compile_defaults_depend_on_device_and_step_count(monkeypatch):
    cpu, gpu = torch.device("cpu"), torch.device("cuda")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr("platform.system", lambda: "Linux")
    for has_bf16 in (False, True):
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda x=has_bf16: x)
        assert ComputeOptions.resolve(cpu, 16_800, None, None) == ComputeOptions(has_bf16, False)
        assert ComputeOptions.resolve(cpu, 260, None, None) == ComputeOptions(False, False)
    assert ComputeOptions.resolve(gpu, 16_800, None, None) == ComputeOptions(
        bf16=True, compile=True
    )
    assert ComputeOptions.resolve(gpu, 260, None, None) == ComputeOptions(bf16=True, compile=False)
    assert ComputeOptions.resolve(gpu, 260, False, True) == ComputeOptions(bf16=False, compile=True)


def test_missing_compiler_disables_the_default_and_rejects_the_option(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setenv("PATH", "")
    assert not ComputeOptions.resolve(torch.device("cuda"), 10**6, None, None).compile
    with pytest.raises(PasError, match=r"--compile needs a C\+\+ compiler"):
        ComputeOptions.resolve(torch.device("cpu"), 1, None, True)


@pytest.fixture
def unsupported_gpu(monkeypatch):
    def raise_kernel_error(*arguments, **options):
        raise RuntimeError("CUDA error: no kernel image is available\nMore advice.")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", raise_kernel_error)


@pytest.mark.usefixtures("unsupported_gpu")
def test_unsupported_gpu_falls_back_with_a_notice(capsys):
    assert select_device("cpu") == torch.device("cpu")
    assert not capsys.readouterr().err
    assert select_device("auto") == torch.device("cpu")
    assert "no kernel image is available). Using the CPU." in capsys.readouterr().err


@pytest.mark.usefixtures("unsupported_gpu")
@pytest.mark.parametrize(
    ("name", "local_rank", "message"),
    [
        ("cuda", None, "cannot compute on GPU 0"),
        ("auto", 0, "cannot compute on GPU 0"),
        ("cuda:1", None, "--device cuda:1 needs GPU 1, but torch finds 1"),
        ("auto", 1, "LOCAL_RANK 1 needs GPU 1"),
        ("cuda:0", 1, "all processes one GPU"),
        ("gpu", None, "--device must be auto, cpu, cuda or cuda:INDEX, not 'gpu'"),
    ],
)
def test_unusable_device_is_rejected(name, local_rank, message):
    with pytest.raises(PasError, match=message):
        select_device(name, local_rank)
