"""The public functions that compile a model."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from lowbeam import _native
from lowbeam._engine import Engine
from lowbeam._native import Error
from lowbeam._options import ENGINES, FORMATS, Options, options_help
from lowbeam._progress import debugging, step
from lowbeam._runtime.devices import make_engine
from lowbeam._sources import Examples, Path, Request, Source
from lowbeam._spellings import as_torch_onnx_calls_it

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
    **options: Any,
) -> Engine:
    """Compiles a model into an engine, once for all the sizes that it was exported for.

    Operators stay in PyTorch only if `require_full_compilation=False`, `torch_executed_ops`, `torch_executed_modules`,
    `min_block_size` or `dryrun` asks for that.

    Raises:
        Error: If the model cannot be compiled. The message lists every obstacle.

    Args:
        source: A module, an exported program, or the path of a `.pt2` file or an engine file.
        args: For a module, the positional arguments of an example call.
        kwargs: For a module, the keyword arguments of that call.
        dynamic_shapes: For a module, the sizes that may vary, by argument and axis: `{"x": {0: "batch"}}`. A size is a
            string or a `Dim`.
        examples: For a module, further calls, each a tuple of arguments or a dict of keywords. Any size that differs
            between the calls may vary."""
    if options.get("require_full_compilation") is None:
        lists_something = any(map(options.get, ("torch_executed_ops", "torch_executed_modules", "dryrun")))
        options["require_full_compilation"] = not lists_something and options.get("min_block_size") is None
    request = Request.parse(source, args, kwargs, dynamic_shapes, examples, options)
    chosen = request.options
    chosen.target_among(ENGINES)
    with debugging(chosen.debug):
        opened = request.opened()
        if isinstance(opened, _native.Model):
            request.refuse_partitioning("a file runs without PyTorch; give a module or an exported program")
        elif chosen.dryrun or not chosen.require_full_compilation:
            from lowbeam._partition.engine import partitioned

            chosen.require_no_calibration("the model may run in parts")
            engine_or_program = partitioned(opened, chosen, source)
            if isinstance(engine_or_program, Engine):
                return engine_or_program
            opened = engine_or_program
        with step("compiling"):
            return Engine(make_engine(request.imported(opened), chosen), chosen)


def load(path: Path, **options: Any) -> Engine:
    """Opens an engine file or a `.pt2` file, and compiles it. The options are those of `compile`."""
    return compile(os.fsdecode(path), **options)


def optimize(module: Module, dynamic_shapes: Any = None, **options: Any) -> Module:
    """Returns a wrapper that has the module's attributes and methods, and compiles it at the first call.

    It follows every change to the module, and compiles again for a call that no earlier compile can take. The
    submodules that its other methods call are compiled too.

    Args:
        dynamic_shapes: As for `compile`. By default, every size that the model lets vary does.
        options: Those of `compile`, but for `weights`. By default, what lowbeam cannot take stays in PyTorch.
    """
    from lowbeam._jit.wrapper import wrapped

    optimized: Module = wrapped(
        module, dynamic_shapes, Options.parse(options, ("dynamic_shapes",)).require_live_weights()
    )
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
    source: Source | Any = None,
    path: Path | Any = None,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    examples: Examples = (),
    **options: Any,
) -> None:
    """Writes ONNX, MLIR Linalg or an engine file. A warning says where the file is less precise than the model.

    The arguments may also come as for `torch.onnx.export`: the example first, and then the path, which it calls `f`.
    A module is then exported in eval mode, as it is there.

    Raises:
        Error: If the target cannot express the model. The message lists every obstacle, and nothing is written.

    Args:
        source: With `args`, `kwargs`, `dynamic_shapes` and `examples`, as for `compile`.
        path: Its extension chooses the target: `.onnx`, `.mlir` or `.lbe`."""
    if isinstance(path, str | bytes | os.PathLike) and "f" not in options:
        _write(os.fsdecode(path), Request.parse(source, args, kwargs, dynamic_shapes, examples, options, ("path",)))
        return
    with as_torch_onnx_calls_it(source, path, args, kwargs, options) as (model, file, example, keywords):
        _write(file, Request.parse(model, example, keywords, dynamic_shapes, examples, options, ("path",)))


def _write(path: Path, request: Request) -> None:
    request.refuse_partitioning("a file cannot hold operators that run in PyTorch")
    target = request.options.native().choose_target_for_file(os.fsencode(path))
    with debugging(request.options.debug):
        opened = request.opened()
        with step(f"writing {os.fsdecode(path)!r}"):
            notes = request.compiled(opened, target).write(os.fsencode(path))
    for note in notes:
        warnings.warn(note, stacklevel=3)


def decompose(
    source: Source,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    examples: Examples = (),
    ops: Sequence[Any] | None = None,
    **options: Any,
) -> torch.fx.GraphModule:
    """Returns the model as a graph of Core ATen operators, called like the model, with its sizes still symbolic.

    Raises:
        Error: If an operator cannot be replaced, or a listed one would remain.

    Args:
        source: With `args`, `kwargs`, `dynamic_shapes` and `examples`, as for `compile`.
        ops: If given, only these operators are replaced, and the rest of the graph stays as it is. Each is an overload
            or a packet from `torch.ops`, the name of one, or "attention" for all of that family."""
    request = Request.parse(source, args, kwargs, dynamic_shapes, examples, {"target": "fx"} | options, ("ops",))
    request.refuse_partitioning("ops says what to replace")
    target = request.options.target_among(["fx"])
    with debugging(request.options.debug):
        opened = request.opened()
        if ops is None:
            from lowbeam._fx.module import graph_module

            shares_weights = not request.options.changes_model
            live = None if isinstance(opened, _native.Model) else opened
            return graph_module(request.compiled(opened, target), live, shares_weights)
        if isinstance(opened, _native.Model):
            raise Error("ops needs a module or an exported program, as it keeps the rest of PyTorch's own graph")
        if request.options.changes_model or request.options.get("decompose"):
            raise Error("ops keeps the rest of PyTorch's graph as it is, so it goes with no option that changes that")
        from lowbeam._fx.splice import splice

        return splice(opened, ops)


compile.__doc__ = f"{compile.__doc__}{options_help(*ENGINES)}"
export.__doc__ = f"{export.__doc__}{options_help('lbe', *FORMATS)}"
decompose.__doc__ = f"{decompose.__doc__}{options_help('fx')}"
