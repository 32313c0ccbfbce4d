"""Selects the CPU or the first GPU for FAISS, which aborts the process on an unsupported GPU."""

import ctypes
import logging
from functools import cache
from typing import Any, Literal, get_args

from pas_store.utils.errors import PasError, create_unknown_name_error

Device = Literal["auto", "cpu", "cuda"]

MIN_COMPUTE_CAPABILITY = (7, 0)
"""faiss-gpu 1.15 has kernels for 7.0 to 9.0, and PTX that the driver compiles for newer GPUs."""

_CAPABILITY_ATTRIBUTES = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR

_log = logging.getLogger("pas_eval")
_device: Device = "auto"


def set_device(device: Device) -> None:
    """Select where this process runs nearest-neighbour searches. All other work uses the CPU.

    Args:
        device: "cpu"; "cuda", which is rejected unless FAISS supports the first GPU; or the initial
            value "auto", which uses that GPU if it does.
    """
    global _device
    if device not in get_args(Device):
        raise create_unknown_name_error("device", device, get_args(Device))
    if device == "cuda" and (error := _find_gpu_error()):
        raise PasError(f"--device is cuda, but {error}. Pass --device cpu.")
    _device = device
    is_gpu_selected.cache_clear()


@cache
def is_gpu_selected() -> bool:
    """Return whether searches use the GPU. Log a notice once if there is one that cannot."""
    if _device == "cpu" or not import_faiss().get_num_gpus():
        return False
    if error := _find_gpu_error():
        _log.warning(f"Searching on the CPU, since {error}.")
    return error is None


def import_faiss() -> Any:
    """Import FAISS, or raise a `PasError` that names the extra to install."""
    try:
        import faiss
    except ModuleNotFoundError:
        raise PasError(
            "Nearest-neighbour search requires FAISS. Install pas-eval with its [cpu] extra, or "
            "with [gpu] on Linux x86-64."
        ) from None
    return faiss


def _find_gpu_error() -> str | None:
    """Return the reason that FAISS cannot use the first GPU, or `None` if it can."""
    if not import_faiss().get_num_gpus():
        return "FAISS finds no GPU"
    if (capability := _read_compute_capability()) is None:
        return "the CUDA driver does not report the GPU's compute capability"
    if capability < MIN_COMPUTE_CAPABILITY:
        actual, minimum = (".".join(map(str, c)) for c in (capability, MIN_COMPUTE_CAPABILITY))
        return f"the GPU has compute capability {actual}, and FAISS requires {minimum}"
    return None


def _read_compute_capability() -> tuple[int, ...] | None:
    """Query the CUDA driver, whose functions return 0 on success."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    device, values = ctypes.c_int(), [ctypes.c_int() for _ in _CAPABILITY_ATTRIBUTES]
    if driver.cuInit(0) or driver.cuDeviceGet(ctypes.pointer(device), 0):
        return None
    for value, attribute in zip(values, _CAPABILITY_ATTRIBUTES, strict=True):
        if driver.cuDeviceGetAttribute(ctypes.pointer(value), attribute, device):
            return None
    return tuple(value.value for value in values)
