"""The public functions."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from lowbeam import _native
from lowbeam._engine import Engine
from lowbeam._native import Error
from lowbeam._options import Options, bytes_of, check_integer, quantized
from lowbeam._progress import debugging, step
from lowbeam._runtime.arrays import Weights, weight_sources
from lowbeam._runtime.devices import compiled
from lowbeam._sources import Examples, Path, Source, model_of, opened_source, precision_of, strings

if TYPE_CHECKING:
    import torch

Module = TypeVar("Module", bound="torch.nn.Module")


def compile(
    source: Source,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    examples: Examples = (),
    device: str | torch.device = "cpu",
    threads: int | None = None,
    weights: Weights | None = None,
    partial_weights: bool = False,
    quantize: str | None = None,
    precision: str | torch.dtype | None = None,
    keep_float32: Sequence[str] = (),
    memory_limit: int | str | None = None,
    **options: Any,
) -> Engine:
    """Compiles a model, once for all the sizes that it was exported for.

    Args:
        source: A module, an exported program, or the path of a `.pt2` file or an engine file.
        args: For a module, the positional arguments of an example call.
        kwargs: For a module, the keyword arguments of that call.
        dynamic_shapes: For a module, the sizes that may vary, by argument and axis: `{"x": {0: "batch"}}`. A size is a
            string or a `Dim`.
        examples: For a module, further calls, each a tuple of arguments or a dict of keywords. Any size that differs
            between the calls may vary.
        device: Where the engine runs: "cpu", "cuda" or "cuda:N".
        threads: By default, one for each processor that this process may use.
        weights: In place of the model's own, which may then be on the meta device: a state dict; the path of a
            checkpoint, of an index of shards, or of their folder; or a list of those.
        partial_weights: Whether a checkpoint may lack weights, which then keep the model's own values.
        quantize: "int8", "int8-weights" or "int4-weights", to quantize the large float weights, and for "int8" also
            what they multiply. It needs no calibration data, and changes the answer a little.
        precision: "float16" or "bfloat16", to narrow a float32 model. Its inputs and outputs keep their dtypes.
        keep_float32: Modules that compute in float32 in a half-precision model, by path or pattern: "layers.*.mlp".
        memory_limit: For a model larger than memory: the most for the engine to hold, in bytes or as "4GB". Weights
            then stay in their files, and are packed as they are used.
        options: Those of the `torch.compile` backend. With `require_full_compilation=False`, operators that lowbeam
            cannot take stay in PyTorch. With `tf32=True`, float32 products on a GPU may round their factors to TF32.

    Raises:
        Error: If the model cannot be compiled. The message lists every obstacle.
    """
    is_split_asked = bool(options.get("torch_executed_ops") or options.get("dryrun")) or "min_block_size" in options
    given = {"require_full_compilation": not is_split_asked, "device": device, "threads": threads}
    given |= {"quantize": quantize, **options}
    own = ("args", "kwargs", "dynamic_shapes", "examples", "weights", "partial_weights", "precision", "keep_float32")
    chosen = Options.parse(given, (*own, "memory_limit"))
    sources = weight_sources(weights, partial_weights)
    limit = bytes_of(memory_limit)
    floats = precision_of(precision, keep_float32)
    with debugging(chosen.debug):
        opened = opened_source(source, args, kwargs, dynamic_shapes, examples, sources, threads=threads)
        if isinstance(opened, _native.Model):
            if chosen.torch_executed_ops or chosen.dryrun:
                raise Error("a file runs without PyTorch, so torch_executed_ops and dryrun need a module or a program")
        elif chosen.dryrun or not chosen.require_full_compilation:
            from lowbeam._partition.engine import PartitionedEngine
            from lowbeam._partition.partition import placed

            if weights is not None:
                raise Error("weights= does not go with partitioning; load the weights into the module first")
            placement = placed(opened, chosen)
            if placement.steps and any(floats):
                raise Error("precision and keep_float32 do not go with partitioning; cast the module's parts instead")
            if placement.steps and limit is not None:
                raise Error("memory_limit does not go with partitioning, as PyTorch's operators would not keep to it")
            if placement.steps:
                return PartitionedEngine(placement, chosen)
            opened = placement.source
        with step("compiling"):
            return Engine(compiled(model_of(opened, sources).with_precision(*floats), chosen, memory_limit=limit))


def load(
    path: Path,
    *,
    device: str | torch.device = "cpu",
    threads: int | None = None,
    weights: Weights | None = None,
    partial_weights: bool = False,
    tf32: bool = False,
    memory_limit: int | str | None = None,
) -> Engine:
    """Opens an engine file, or a `.pt2` file, for that device. The other arguments are as for `compile`."""
    return compile(
        os.fsdecode(path),
        device=device,
        threads=threads,
        weights=weights,
        partial_weights=partial_weights,
        tf32=tf32,
        memory_limit=memory_limit,
    )


def optimize(module: Module, dynamic_shapes: Any = None, **options: Any) -> Module:
    """Gives a wrapper that has the module's attributes and methods, and compiles it at the first call.

    It follows every change to the module, and compiles again for a call that no earlier compile can take. The
    submodules that its other methods call are compiled too.

    Args:
        dynamic_shapes: As for `compile`. By default, every size that the model lets vary does.
        options: Those of the `torch.compile` backend.
    """
    from lowbeam._jit.wrapper import wrapped

    optimized: Module = wrapped(module, dynamic_shapes, Options.parse(options, ("dynamic_shapes",)))
    return optimized


def register_decomposition(op: Any, function: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """Defines an operator, for every target, by a PyTorch function of the same arguments. It is also a decorator.

    Args:
        op: What `torch.library.custom_op` gave, an overload or a packet from `torch.ops`, or the name of one.
    """
    from lowbeam._tracing.decompositions import register

    def decorate(definition: Callable[..., Any]) -> Callable[..., Any]:
        register(op, definition)
        return definition

    return decorate if function is None else decorate(function)


def export(
    source: Source,
    path: Path,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    examples: Examples = (),
    weights: Weights | None = None,
    partial_weights: bool = False,
    quantize: str | None = None,
    precision: str | torch.dtype | None = None,
    keep_float32: Sequence[str] = (),
    decompose: Sequence[str] = (),
    opset: int | None = None,
    runtime: str | None = None,
    input_names: Sequence[str] = (),
    output_names: Sequence[str] = (),
    external_data: bool = False,
    parameters: Path | None = None,
    memory_limit: int | str | None = None,
    keep_example: bool = False,
) -> None:
    """Writes ONNX, MLIR Linalg or an engine file, as the extension of `path` says: `.onnx`, `.mlir` or `.lbe`.

    A warning says where the file is less precise than the model.

    Args:
        source: With `args`, `kwargs`, `dynamic_shapes`, `examples`, `weights`, `partial_weights`, `quantize`,
            `precision` and `keep_float32`, as for `compile`.
        decompose: Composites to write out even where the target has them, such as "attention".
        opset: For ONNX, from 18 to 23; by default 20, or 21 for weights that are quantized in groups.
        runtime: For ONNX, whom the file must suit: "onnxruntime", the default, or "tensorrt".
        input_names: For ONNX, new names for the first tensor inputs.
        output_names: For ONNX, new names for the first outputs.
        external_data: For ONNX, puts the weights in `path` + ".data" even if they are under 2 GB.
        parameters: For MLIR, a `.safetensors` file for the weights, which become IREE's parameters.
        memory_limit: For an engine file, as for `compile`: it then refers to the checkpoint, rather than copy it.
        keep_example: For an engine file, stores the example's values, and not only its shapes.

    Raises:
        Error: If the target cannot express the model. The message lists every obstacle, and nothing is written.
    """
    if opset is not None:
        check_integer("opset", opset)
    chosen, limit = Options.parse({"quantize": quantize}), bytes_of(memory_limit)
    floats, sources = precision_of(precision, keep_float32), weight_sources(weights, partial_weights)
    opened = opened_source(source, args, kwargs, dynamic_shapes, examples, sources)
    with step(f"writing {os.fsdecode(path)!r}"):
        notes = quantized(model_of(opened, sources).with_precision(*floats), chosen).export(
            os.fsencode(path),
            decompose=strings("decompose", decompose),
            opset=opset,
            runtime=None if runtime is None else str(runtime),
            input_names=strings("input_names", input_names),
            output_names=strings("output_names", output_names),
            external_data=bool(external_data),
            parameters=os.fsencode(parameters or ""),
            memory_limit=limit,
            keep_example=bool(keep_example),
        )
    for note in notes:
        warnings.warn(note, stacklevel=2)


def decompose(
    source: Source,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    examples: Examples = (),
    ops: Sequence[Any] | None = None,
) -> torch.fx.GraphModule:
    """Gives the model as a graph of Core ATen operators, called like the model, with its sizes still symbolic.

    Args:
        source: With `args`, `kwargs`, `dynamic_shapes` and `examples`, as for `compile`.
        ops: If given, only these operators are replaced, and the rest of the graph stays as it is. Each is an overload
            or a packet from `torch.ops`, the name of one, or "attention" for all of that family.

    Raises:
        Error: If an operator cannot be replaced, or a listed one would remain.
    """
    opened = opened_source(source, args, kwargs, dynamic_shapes, examples)
    if ops is None:
        from lowbeam._fx.module import graph_module

        return graph_module(opened)
    if isinstance(opened, _native.Model):
        raise Error("ops needs a module or an exported program, as it keeps the rest of PyTorch's own graph")
    from lowbeam._fx.splice import splice

    return splice(opened, ops)
