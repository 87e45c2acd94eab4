"""Where an engine runs. A GPU is known by its number, and the CPU by None."""

from __future__ import annotations

import os
import sys
import threading
from typing import Any

from lowbeam import _native
from lowbeam._options import ENGINES, Options


def current_stream(gpu: int | None) -> int:
    """PyTorch's current stream as a `cudaStream_t`, or the default stream if PyTorch has not used CUDA."""
    return 0 if gpu is None or (cuda := _pytorchs_cuda()) is None else int(cuda.current_stream(gpu).cuda_stream)


def run(engine: _native.Engine, arrays: list[Any], gives_torch: bool, gpu: int | None) -> list[Any]:
    """Runs the engine on PyTorch's stream, in such a way that Ctrl-C stops it."""
    is_main_thread = threading.get_ident() == threading.main_thread().ident
    return engine.run(arrays, gives_torch, current_stream(gpu), is_main_thread)


def on_its_device(options: Options) -> Options:
    """Makes a GPU ready for use. If the options name no particular one, the result names PyTorch's current GPU."""
    if options.native().gpu is None:
        return options
    _native.look_for_cuda([os.fsencode(folder) for folder in sys.path if folder and os.path.isabs(folder)])
    if str(options.get("device") or "cuda") == "cuda" and (cuda := _pytorchs_cuda()):
        return options.with_settings(device=f"cuda:{cuda.current_device()}")
    return options


def make_engine(model: _native.Model, options: Options, embedding: tuple[bytes, bool] | None = None) -> _native.Engine:
    """`embedding` is as for `Options.applied_to`."""
    options = on_its_device(options)
    return _native.Engine.of(options.applied_to(model, options.target_among(ENGINES), embedding))


def _pytorchs_cuda() -> Any:
    torch = sys.modules.get("torch")
    return torch.cuda if torch is not None and torch.cuda.is_initialized() else None
