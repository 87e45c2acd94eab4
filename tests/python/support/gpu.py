"""The GPU that tests run on: a real one if PyTorch sees one, and otherwise the simulator of tests/simulator."""

import contextlib
import ctypes
import os

import pytest
import torch
from torch.utils._pytree import tree_map_only

from support import ROOT

IS_REAL = torch.cuda.is_available()
SIMULATOR = ROOT / "build/release/simulator"
if not IS_REAL:
    os.environ |= {"LOWBEAM_CUDA_PATH": str(SIMULATOR), "LOWBEAM_CACHE": str(SIMULATOR / "cache")}

only_real = pytest.mark.skipif(not IS_REAL, reason="it needs PyTorch's CUDA tensors")
only_simulated = pytest.mark.skipif(IS_REAL, reason="it looks inside the simulator")


def require():
    if not IS_REAL and not (SIMULATOR / "libcuda.so.1").exists():
        pytest.skip("there is no GPU, and the simulator has not been built")


def there(values):
    """PyTorch cannot use the simulator, so with that they stay on the host, and the engine copies them."""
    return tree_map_only(torch.Tensor, torch.Tensor.cuda, values) if IS_REAL else values


def back(values):
    return tree_map_only(torch.Tensor, torch.Tensor.cpu, values)


def simulator():
    return ctypes.CDLL(str(SIMULATOR / "libcuda.so.1"))


def simulated_counter(name):
    find = simulator().simulated_counter
    find.restype = ctypes.POINTER(ctypes.c_int64)
    return find(name.encode())


def simulated_count(name):
    return simulated_counter(name)[0]


@contextlib.contextmanager
def simulating(trouble):
    simulated_counter(trouble)[0] = 1
    try:
        yield
    finally:
        simulated_counter(trouble)[0] = 0
