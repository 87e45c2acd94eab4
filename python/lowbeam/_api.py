"""The public functions."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from lowbeam import _native
from lowbeam._engine import Engine
from lowbeam._native import Error

if TYPE_CHECKING:
    import torch

    from lowbeam._capture import Captured

Path: TypeAlias = "str | os.PathLike[str]"
Source: TypeAlias = "torch.nn.Module | torch.export.ExportedProgram | Path"


def compile(
    source: Source,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    device: str | torch.device = "cpu",
    threads: int | None = None,
) -> Engine:
    """Compiles a model, once for all the sizes that it was exported for.

    Args:
        source: A module, an exported program, or the path of a `.pt2` file or an engine file.
        args: For a module, the positional arguments of an example call.
        kwargs: For a module, the keyword arguments of that call.
        dynamic_shapes: For a module, the sizes that may vary, as `torch.export.export` takes them. A plain string
            may stand for a `Dim` of that name.
        device: Where the engine runs. Only "cpu" exists.
        threads: By default, one for each processor that this process may use.

    Raises:
        Error: If the model cannot be compiled. The message lists every obstacle.
    """
    if str(device) != "cpu":
        raise Error(f"there is no engine for the device {str(device)!r}; use 'cpu'")
    if threads is not None:
        _check_integer("threads", threads)
    return Engine(_model(_open(source, args, kwargs, dynamic_shapes)).compile(threads))


def load(path: Path, *, device: str | torch.device = "cpu", threads: int | None = None) -> Engine:
    """Opens an engine file, or a `.pt2` file, for this processor. `device` and `threads` are as for `compile`."""
    return compile(os.fsdecode(path), device=device, threads=threads)


def export(
    source: Source,
    path: Path,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    decompose: Sequence[str] = (),
    opset: int | None = None,
    runtime: str | None = None,
    input_names: Sequence[str] = (),
    output_names: Sequence[str] = (),
    external_data: bool = False,
    parameters: Path | None = None,
) -> None:
    """Writes ONNX, MLIR Linalg or an engine file, as the extension of `path` says: `.onnx`, `.mlir` or `.lbe`.

    A warning says where the file is less precise than the model.

    Args:
        source: With `args`, `kwargs` and `dynamic_shapes`, as for `compile`.
        decompose: Composites to write out even where the target has them, such as "attention".
        opset: For ONNX, from 18 to 23; 20 by default.
        runtime: For ONNX, whom the file must suit: "onnxruntime", the default, or "tensorrt".
        input_names: For ONNX, new names for the first tensor inputs.
        output_names: For ONNX, new names for the first outputs.
        external_data: For ONNX, puts the weights in `path` + ".data" even if they are under 2 GB.
        parameters: For MLIR, a `.safetensors` file for the weights, which become IREE's parameters.

    Raises:
        Error: If the target cannot express the model. The message lists every obstacle, and nothing is written.
    """
    if opset is not None:
        _check_integer("opset", opset)
    notes = _model(_open(source, args, kwargs, dynamic_shapes)).export(
        os.fsencode(path),
        decompose=_strings("decompose", decompose),
        opset=opset,
        runtime=None if runtime is None else str(runtime),
        input_names=_strings("input_names", input_names),
        output_names=_strings("output_names", output_names),
        external_data=bool(external_data),
        parameters=os.fsencode(parameters or ""),
    )
    for note in notes:
        warnings.warn(note, stacklevel=2)


def decompose(
    source: Source,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    ops: Sequence[Any] | None = None,
) -> torch.fx.GraphModule:
    """Gives the model as a graph of Core ATen operators, called like the model, with its sizes still symbolic.

    Args:
        source: With `args`, `kwargs` and `dynamic_shapes`, as for `compile`.
        ops: If given, only these operators are replaced, and the rest of the graph stays as it is. Each is an overload
            or a packet from `torch.ops`, the name of one, or "attention" for all of that family.

    Raises:
        Error: If an operator cannot be replaced, or a listed one would remain.
    """
    opened = _open(source, args, kwargs, dynamic_shapes)
    if ops is None:
        from lowbeam._fx_module import graph_module

        return graph_module(opened)
    if isinstance(opened, _native.Model):
        raise Error("ops needs a module or an exported program, as it keeps the rest of PyTorch's own graph")
    from lowbeam._splice import splice

    return splice(opened, ops)


def _open(
    source: Source, args: Sequence[Any], kwargs: Mapping[str, Any] | None, sizes: Any
) -> _native.Model | Captured:
    has_example = bool(kwargs) or sizes is not None or not isinstance(args, Sequence) or len(args) > 0
    if isinstance(source, str | os.PathLike):
        if has_example:
            raise Error("a file fixes its own inputs and sizes; leave out args, kwargs and dynamic_shapes")
        return _native.Model.load(os.fsencode(source))
    try:
        from lowbeam._capture import capture
    except ImportError as error:
        raise Error(f"source must be a path, since torch cannot be imported: {error}") from error
    return capture(source, args, kwargs, sizes, has_example)


def _model(opened: _native.Model | Captured) -> _native.Model:
    return opened if isinstance(opened, _native.Model) else opened.model()


def _check_integer(name: str, value: object) -> None:
    if not isinstance(value, int) or abs(value) >= 2**31:
        raise Error(f"{name} must be a small integer or None, not {value!r}")


def _strings(name: str, values: Sequence[str] | None) -> list[str]:
    if isinstance(values, str) or not all(isinstance(value, str) for value in values or ()):
        raise Error(f"{name} must be a list of strings, not {values!r}")
    return list(values or ())
