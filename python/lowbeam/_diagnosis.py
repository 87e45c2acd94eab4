"""The public functions that say what is wrong, and where."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from lowbeam import _native
from lowbeam._checking.consumers import consumer_of
from lowbeam._checking.inspection import Inspection
from lowbeam._checking.report import CheckReport
from lowbeam._native import Error
from lowbeam._options import Options, quantized
from lowbeam._progress import step
from lowbeam._runtime.arrays import Weights, weight_sources
from lowbeam._runtime.devices import find_cuda, gpu_named
from lowbeam._sources import Examples, Source, model_of, opened_source, precision_of

if TYPE_CHECKING:
    import torch

# For one call. The reference evaluator is some fifty times as slow as PyTorch.
_FLOPS_FOR_PYTORCH = 2**36
_FLOPS_FOR_EVALUATOR = 2**32


def check(
    source: Source,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    examples: Examples = (),
    target: str = "cpu",
    weights: Weights | None = None,
    partial_weights: bool = False,
    precision: str | torch.dtype | None = None,
    keep_float32: Sequence[str] = (),
    memory_budget: int = 2**30,
) -> CheckReport:
    """Holds a target against PyTorch at many sizes, and tracks down the first difference.

    A module is also held against its exported program. A file, or a model that is given `weights`, is held against
    lowbeam's reference evaluator.

    Args:
        source: With `args`, `kwargs`, `dynamic_shapes`, `examples`, `weights`, `partial_weights`, `precision` and
            `keep_float32`, as for `compile`.
        target: "cpu", "cuda", "onnx", which runs on ONNX Runtime, or "linalg", which runs on IREE.
        memory_budget: About how many bytes a call may take, less the weights. It limits the largest sizes.

    Raises:
        Error: If the model cannot be compiled at all. `inspect` lists the reasons.
    """
    if target not in ("cpu", "cuda", "onnx", "linalg"):
        raise Error(f"target must be 'cpu', 'cuda', 'onnx' or 'linalg', not {target!r}")
    if not isinstance(memory_budget, int) or not 0 <= memory_budget < 2**63:
        raise Error(f"memory_budget must be a number of bytes, not {memory_budget!r}")
    floats, consumer = precision_of(precision, keep_float32), consumer_of(target)
    if (gpu := gpu_named("cuda" if target == "cuda" else "cpu")) is not None:
        find_cuda()
    sources = weight_sources(weights, partial_weights)
    opened = opened_source(source, args, kwargs, dynamic_shapes, examples, sources, is_guarded=False)
    with step("checking"):
        if isinstance(opened, _native.Model):
            return _by_evaluator(_native.Checker(opened, target, gpu, consumer, *floats, None), memory_budget)
        from lowbeam._checking.against_pytorch import PyTorchReference, example_arrays

        captured, model = opened.imported(sources)
        arrays = example_arrays(captured)
        checker = _native.Checker(model, target, gpu, consumer, *floats, arrays)
        if arrays is None:  # a program that has lost its example
            return _by_evaluator(checker, memory_budget)
        reference = PyTorchReference(captured, checker)
        if weights is not None:
            reason: str | None = "it does not have the given weights"
        elif "random_seed" in model.state_names:
            reason = "it draws other random numbers"
        else:
            reason = reference.refusal_of_example()
        if reason:
            checker.set_reference(f"the reference evaluator, and not PyTorch: {reason}")
            return _by_evaluator(checker, memory_budget)
        checker.set_reference(reference.name)
        for inputs in checker.calls(memory_budget, _FLOPS_FOR_PYTORCH):
            reference.check(inputs)
        return CheckReport(checker.report(), reference.save_reproducer)


def inspect(
    source: Source,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    examples: Examples = (),
    target: str = "cpu",
    weights: Weights | None = None,
    partial_weights: bool = False,
    quantize: str | None = None,
    precision: str | torch.dtype | None = None,
    keep_float32: Sequence[str] = (),
) -> Inspection:
    """A dry run: all that stands in the way of a target, and the model's inputs, sizes and costs.

    Args:
        source: With all but `target`, as for `compile`.
        target: "cpu", "cuda", "onnx", "tensorrt" or "linalg". None of them needs its device or runtime.
    """
    chosen, floats = Options.parse({"quantize": quantize}), precision_of(precision, keep_float32)
    path = os.fsencode(source) if isinstance(source, str | os.PathLike) else b""
    title = os.path.basename(path).decode(errors="replace") or type(source).__name__
    sources = weight_sources(weights, partial_weights)
    try:
        model = model_of(opened_source(source, args, kwargs, dynamic_shapes, examples, sources), sources)
    except Error as error:
        if not hasattr(error, "failed_import"):
            raise
        files = _native.InputFiles.of(path, sources)
        return Inspection(_native.Inspection.of(error.failed_import, str(target)), title, files)
    native = _native.Inspection.of(quantized(model.with_precision(*floats), chosen), str(target))
    return Inspection(native, title, model.files)


def _by_evaluator(checker: _native.Checker, memory_budget: int) -> CheckReport:
    for inputs in checker.calls(memory_budget, _FLOPS_FOR_EVALUATOR):
        checker.check(inputs)
    return CheckReport(checker.report())
