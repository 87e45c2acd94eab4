"""The ways to make an engine."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from lowbeam import _native
from lowbeam._engine import Engine
from lowbeam._native import Error

if TYPE_CHECKING:
    import torch


def compile(
    source: torch.nn.Module | torch.export.ExportedProgram | str | os.PathLike[str],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    device: str | torch.device = "cpu",
    threads: int | None = None,
) -> Engine:
    """Compiles a model, once for all the sizes that it was exported for.

    Args:
        source: A module, an exported program, or the path of a `.pt2` file.
        args: For a module, the positional arguments of an example call.
        kwargs: For a module, the keyword arguments of that call.
        dynamic_shapes: For a module, the sizes that may vary, as `torch.export.export` takes them.
        device: Where the engine runs. Only "cpu" exists.
        threads: By default, one for each processor that this process may use.

    Raises:
        Error: If the model cannot be compiled. The message lists every obstacle.
    """
    _check_options(device, threads)
    has_example = bool(kwargs) or dynamic_shapes is not None or not isinstance(args, Sequence) or len(args) > 0
    if isinstance(source, str | os.PathLike):
        if has_example:
            raise Error("a file fixes its own inputs and sizes; leave out args, kwargs and dynamic_shapes")
        return load(source, threads=threads)

    try:
        from lowbeam import _capture
    except ImportError as error:
        raise Error(f"source must be a path, since torch cannot be imported: {error}") from error
    return Engine(_capture.compile_in_memory(source, args, kwargs, dynamic_shapes, has_example, threads))


def load(path: str | os.PathLike[str], *, device: str | torch.device = "cpu", threads: int | None = None) -> Engine:
    """Opens an engine file, or a `.pt2` file, for this processor. `device` and `threads` are as for `compile`."""
    _check_options(device, threads)
    return Engine(_native.load_file(os.fsencode(path), threads))


def _check_options(device: object, threads: object) -> None:
    if str(device) != "cpu":
        raise Error(f"there is no engine for the device {str(device)!r}; use 'cpu'")
    if threads is not None and (not isinstance(threads, int) or abs(threads) >= 2**31):
        raise Error(f"threads must be a small integer or None, not {threads!r}")
