"""Where an engine runs. A GPU is known by its number, and the CPU by None."""

from __future__ import annotations

import os
import sys
import threading
from typing import Any

from lowbeam import _native
from lowbeam._options import Options, quantized


def gpu_named(device: object) -> int | None:
    """A bare "cuda" is PyTorch's current one."""
    gpu = _native.gpu_named(str(device))
    return int(cuda.current_device()) if str(device) == "cuda" and (cuda := _pytorchs_cuda()) else gpu


def current_stream(gpu: int | None) -> int:
    """PyTorch's, as a `cudaStream_t`; else the default one."""
    return 0 if gpu is None or (cuda := _pytorchs_cuda()) is None else int(cuda.current_stream(gpu).cuda_stream)


def run(engine: _native.Engine, arrays: list[Any], gives_torch: bool, gpu: int | None) -> list[Any]:
    """On PyTorch's stream, and so that Ctrl-C stops it."""
    is_main_thread = threading.get_ident() == threading.main_thread().ident
    return engine.run(arrays, gives_torch, current_stream(gpu), is_main_thread)


def find_cuda() -> None:
    """Lets NVIDIA's libraries be found in this environment's wheels."""
    _native.look_for_cuda([os.fsencode(folder) for folder in sys.path if folder and os.path.isabs(folder)])


def compiled(
    model: _native.Model,
    options: Options,
    lender: bytes | None = None,
    memory_limit: int | None = None,
    shares_weights: bool = False,
) -> _native.Engine:
    """`lender` is a loaded library whose OpenMP threads the engine is to use.

    An engine that `shares_weights` with others can neither be saved nor given new ones.
    """
    gpu = gpu_named(options.device or "cpu")
    if gpu is not None:
        find_cuda()
    return _native.Engine.compile(
        quantized(model, options), gpu, options.tf32, options.threads, memory_limit, lender, shares_weights
    )


def _pytorchs_cuda() -> Any:
    torch = sys.modules.get("torch")
    return torch.cuda if torch is not None and torch.cuda.is_initialized() else None
