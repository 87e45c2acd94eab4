"""The public functions that say what is wrong, and where."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from lowbeam import _native
from lowbeam._checking.consumers import consumer_of
from lowbeam._checking.inspection import Inspection
from lowbeam._checking.report import CheckReport
from lowbeam._native import Error
from lowbeam._options import ENGINES, FORMATS, Options
from lowbeam._progress import debugging, show, step
from lowbeam._runtime.calls import files_and_calls, flat_calls
from lowbeam._runtime.devices import on_its_device
from lowbeam._sources import Examples, Request, Source

# The most arithmetic for one call. The reference evaluator is some fifty times as slow as PyTorch.
_FLOPS_FOR_PYTORCH = 2**36
_FLOPS_FOR_EVALUATOR = 2**32


def check(
    source: Source,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    examples: Examples = (),
    memory_budget: int = 2**30,
    **options: Any,
) -> CheckReport:
    """Compares a target with PyTorch at many sizes, and locates the first difference.

    A module is also compared with its exported program. A file, or a model that is given `weights` or is quantized, is
    compared with lowbeam's reference evaluator.

    With `quantize`, the report's `loss` compares the results with the float model's, on `examples` or else on the one
    example. Then a file or a program may have `examples` too.

    Args:
        source: With `args`, `kwargs`, `dynamic_shapes` and `examples`, as for `compile`.
        memory_budget: About how many bytes a call may take, less the weights. It limits the largest sizes.
        options: `target` is "cpu" or "cuda", or a format. "onnx" and "tensorrt" run on ONNX Runtime, "qonnx" on qonnx,
            "linalg" and "tosa" on IREE, and "stablehlo" on XLA. The others are those that `compile` or `export` takes
            for that target.

    Raises:
        Error: If the model cannot be compiled at all. `inspect` lists the reasons.
    """
    if not isinstance(memory_budget, int) or not 0 <= memory_budget < 2**63:
        raise Error(f"memory_budget must be a number of bytes, not {memory_budget!r}")
    request = Request.parse(source, args, kwargs, dynamic_shapes, examples, options, ("memory_budget",))
    request.refuse_partitioning("check compiles the whole model")
    target = request.options.target_among([*ENGINES, *FORMATS])
    with debugging(request.options.debug), tempfile.TemporaryDirectory() as folder:
        chosen = on_its_device(request.options)
        if chosen.get("parameters"):  # a check writes nothing that lasts
            chosen = chosen.with_settings(parameters=os.path.join(folder, "parameters.safetensors"))
        return _check(request, chosen, target, memory_budget)


def _check(request: Request, options: Options, target: _native.Target, memory_budget: int) -> CheckReport:
    consumer = consumer_of(target, options.get("parameters"))

    def checker_of(model: _native.Model, example: list[Any] | None) -> _native.Checker:
        return _native.Checker(model, options.applied_to(model, target), consumer, example)

    def by_evaluator(checker: _native.Checker, model: _native.Model) -> CheckReport:
        calls = flat_calls("examples", typical, model)
        for inputs in checker.calls(memory_budget, _FLOPS_FOR_EVALUATOR):
            checker.check(inputs)
        checker.measure_loss(model, list(map(os.fsencode, files)), calls, show)
        return CheckReport(checker.report())

    files, typical = files_and_calls("examples", request.examples) if options.get("quantize") else ([], [])
    if files or typical:  # only a module takes its sizes from them
        request = replace(request, examples=typical if request.is_module else ())
    opened = request.opened(is_guarded=False)
    with step("checking"):
        if isinstance(opened, _native.Model):
            return by_evaluator(checker_of(opened, None), opened)
        from lowbeam._checking.against_pytorch import PyTorchReference, example_arrays

        captured, model = opened.imported(request.weights, options.native())
        checker = checker_of(model, arrays := example_arrays(captured))
        if arrays is None:  # a program that has lost its example
            return by_evaluator(checker, model)
        reference = PyTorchReference(captured, checker)
        if reason := _why_not_pytorch(options, model) or reference.refusal_of_example():
            checker.set_reference(f"the reference evaluator, and not PyTorch: {reason}")
            return by_evaluator(checker, model)
        checker.set_reference(reference.name)
        for inputs in checker.calls(memory_budget, _FLOPS_FOR_PYTORCH):
            reference.check(inputs)
        return CheckReport(checker.report(), reference.save_reproducer)


def _why_not_pytorch(options: Options, model: _native.Model) -> str | None:
    if options.get("weights") is not None:
        return "it does not have the given weights"
    if options.get("quantize"):
        return "its model is not quantized"
    return "it draws other random numbers" if "random_seed" in model.state_names else None


def inspect(
    source: Source,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    examples: Examples = (),
    **options: Any,
) -> Inspection:
    """A dry run: lists every obstacle for a target, and the model's inputs, outputs, sizes and costs.

    Args:
        source: With `args`, `kwargs`, `dynamic_shapes` and `examples`, as for `compile`.
        options: `target` is "cpu" by default, and needs neither its device nor its runtime. The others are those that
            `compile`, `export` or `decompose` takes for that target.
    """
    request = Request.parse(source, args, kwargs, dynamic_shapes, examples, options)
    request.refuse_partitioning("inspect lists what stands in the way of the whole model")
    target = request.options.target_among()
    path = os.fsencode(source) if isinstance(source, str | os.PathLike) else b""
    title = os.path.basename(path).decode(errors="replace") or type(source).__name__
    try:
        with debugging(request.options.debug):
            compiled = request.compiled(request.opened(), target)
    except Error as error:
        if not hasattr(error, "failed_import"):
            raise
        native = _native.Inspection.of(error.failed_import, request.options.native())
        return Inspection(native, title, _native.InputFiles.of(path, request.weights))
    return Inspection(_native.Inspection.of(compiled), title, compiled.model.files)
