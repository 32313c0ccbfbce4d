"""Selects the device, and the precision, compilation and allocator settings that save time."""

import ctypes
import os
import platform
import re
import shutil
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch

from pas_store.utils.errors import PasError

# Compilation takes about a minute, which a shorter run does not recover.
_MIN_STEPS_TO_COMPILE = 10_000
# A shorter run takes seconds, and in float32 its weights depend less on the processor.
_MIN_STEPS_FOR_CPU_BF16 = 500

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_MAX = -1, -2, -4


@dataclass(frozen=True)
class ComputeOptions:
    """They change a run's results only by rounding. The field names are keys of the provenance."""

    bf16: bool
    compile: bool

    @classmethod
    def resolve(
        cls, device: torch.device, step_count: int, bf16: bool | None, compile: bool | None
    ) -> Self:
        """The explicit values, and for `None` the default for `device` and `step_count`."""
        is_cuda, has_bf16 = device.type == "cuda", has_bf16_instructions(device)
        if bf16 is None:
            bf16 = has_bf16 and (is_cuda or step_count >= _MIN_STEPS_FOR_CPU_BF16)
        if compile is None:
            is_long_run = step_count >= _MIN_STEPS_TO_COMPILE
            is_supported = is_cuda and has_bf16 and platform.system() == "Linux"
            compile = is_supported and is_long_run and not _find_missing_build_tool(device)
        elif compile and (tool := _find_missing_build_tool(device)):
            raise PasError(f"--compile needs {tool}. Install that, or remove --compile.")
        return cls(bf16, compile)


def _find_missing_build_tool(device: torch.device) -> str | None:
    """What `torch.compile` needs for `device` and this machine lacks, if anything."""
    language, variable, programs = (
        ("C", "CC", ["gcc", "clang", "cl"])
        if device.type == "cuda"
        else ("C++", "CXX", ["g++", "clang++", "cl"])
    )
    if not any(map(shutil.which, os.environ.get(variable, "").split()[:1] or programs)):
        return f"a {language} compiler"
    return None if Path(sysconfig.get_path("include"), "Python.h").exists() else "Python's headers"


def select_device(name: str, local_rank: int | None = None) -> torch.device:
    """The device of `--device`. Under torchrun, each `local_rank` has the GPU of that index."""
    if not (match := re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", name)):
        raise PasError(f"--device must be auto, cpu, cuda or cuda:INDEX, not {name!r}.")
    gpu_count = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    if not gpu_count and not name.startswith("cuda"):
        return torch.device("cpu")
    if match[1] and local_rank is not None:
        raise PasError(f"--device {name} would give all processes one GPU. Pass --device cuda.")
    if (index := int(match[1] or local_rank or 0)) >= gpu_count:
        subject = f"LOCAL_RANK {local_rank}" if local_rank else f"--device {name}"
        hint = "Lower torchrun's --nproc-per-node." if local_rank else "Pass --device auto."
        raise PasError(f"{subject} needs GPU {index}, but torch finds {gpu_count} GPUs. {hint}")
    if cause := _probe_gpu(device := torch.device("cuda", index)):
        message = f"torch {torch.__version__} cannot compute on GPU {index} ({cause})."
        if name != "auto" or local_rank is not None:  # All processes must have one backend.
            raise PasError(f"{message} Pass --device cpu, or install a torch that supports it.")
        print(f"{message} Using the CPU.", file=sys.stderr)
        return torch.device("cpu")
    torch.cuda.set_device(device)
    return device


def _probe_gpu(device: torch.device) -> str | None:
    """The error of a small convolution, as on a GPU that is too old for torch's build."""
    try:
        with warnings.catch_warnings(action="ignore"):
            maps = torch.ones(1, 1, 3, 3, device=device)
            torch.conv2d(maps, maps).item()
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return None


def configure_device(device: torch.device) -> None:
    """Configure the process for many steps with the same tensor shapes."""
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
    else:
        retain_freed_memory()


def retain_freed_memory() -> None:
    """Stop glibc from unmapping each large tensor, which the kernel must then zero again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(_M_TOP_PAD, 64 << 20)  # The size of a thread's heap, which is then kept too.


def has_bf16_instructions(device: torch.device) -> bool:
    """Whether `device` multiplies in bfloat16 faster than in float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(torch.cpu._is_avx512_bf16_supported())


@contextmanager
def disable_tf32() -> Iterator[None]:
    """Make float32 exact on a GPU, where torch's default rounds a convolution's inputs."""
    cudnn: Any = torch.backends.cudnn
    backends = [cudnn.conv, torch.backends.cuda.matmul]
    precisions = [backend.fp32_precision for backend in backends]
    try:
        for backend in backends:
            backend.fp32_precision = "ieee"
        yield
    finally:
        for backend, precision in zip(backends, precisions, strict=True):
            backend.fp32_precision = precision
