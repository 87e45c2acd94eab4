"""The runtimes that written files are checked on. Each opens a file, and returns a function of NumPy arrays."""

from __future__ import annotations

import importlib
import io
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from lowbeam._native import Compilation, Error, Target

Runner = Callable[[list[Any]], list[Any]]


def open_in_onnx_runtime(path: Path, settings: Mapping[str, str] | None = None) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    for key, value in (settings or {}).items():
        options.add_session_config_entry(key, value)
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [entry.name for entry in session.get_inputs()]
    return lambda arrays: session.run(None, dict(zip(names, arrays, strict=True)))


def open_in_iree(path: Path, parameters: str | Path | None = None, flags: Sequence[str] = ()) -> Runner:
    from iree import compiler, runtime

    flags = ["--iree-llvmcpu-target-cpu=host", *flags]
    with path.open(errors="replace") as file:
        # By default IREE turns float64 into float32, and its own math library has no float64 functions.
        if "f64" in next(line for line in file if "func.func" in line):
            flags += ["--iree-input-demote-f64-to-f32=false", "--iree-llvmcpu-link-embedded=false"]
    binary = compiler.compile_file(str(path), target_backends=["llvm-cpu"], extra_args=flags)
    config = runtime.Config("local-sync")
    context = runtime.SystemContext(config=config)
    if parameters:
        index = runtime.ParameterIndex()
        index.load(str(parameters))
        context.add_vm_module(runtime.create_io_parameters_module(config.vm_instance, index.create_provider("model")))
    context.add_vm_module(runtime.VmModule.copy_buffer(config.vm_instance, binary))

    def run(arrays: list[Any]) -> list[Any]:
        results = context.modules.module.main(*arrays)
        return [result.to_host().copy() for result in (results if isinstance(results, tuple | list) else [results])]

    return run


def open_tosa_in_iree(path: Path) -> Runner:
    """The file has int32 in place of int64, and int8 for the bits of uint8. Its results keep those dtypes."""
    run = open_in_iree(path)
    stand_ins = {"int64": "int32", "uint8": "int8"}
    return lambda arrays: run([array.astype(stand_ins.get(array.dtype.name, array.dtype)) for array in arrays])


def open_in_xla(path: Path) -> Runner:
    """XLA takes only static shapes, so each call specializes the module by StableHLO's own passes, and compiles it."""
    import jax
    import numpy as np
    from jax.extend import backend, mlir
    from jax.extend.mlir import ir, passmanager
    from jax.extend.mlir.dialects import stablehlo
    from jax.interpreters.mlir import dtype_to_ir_type, make_ir_context

    stablehlo.register_stablehlo_passes()
    text = path.read_text()

    def run(arrays: list[Any]) -> list[Any]:
        with make_ir_context(), ir.Location.unknown():
            module = ir.Module.parse(text)
            if types := ",".join(str(ir.RankedTensorType.get(a.shape, dtype_to_ir_type(a.dtype))) for a in arrays):
                passes = f"builtin.module(stablehlo-refine-arguments{{types={types}}})"
                passmanager.PassManager.parse(passes).run(module.operation)
            module.operation.write_bytecode(bytecode := io.BytesIO())
        static = mlir.refine_polymorphic_shapes(
            bytecode.getvalue(), enable_shape_assertions=True, validate_static_shapes=True
        )
        cpu = backend.get_backend("cpu")
        with jax.enable_x64():
            inputs = [jax.device_put(array, cpu.devices()[0]) for array in arrays]
            return [np.array(result) for result in cpu.compile_and_load(static, cpu.devices()[:1]).execute(inputs)]

    return run


def open_in_qonnx(path: Path) -> Runner:
    """Its executor takes only static shapes, so each call fixes the inputs' and cleans the model up anew."""
    import onnx
    from qonnx.core.modelwrapper import ModelWrapper
    from qonnx.core.onnx_exec import execute_onnx
    from qonnx.util.cleanup import cleanup_model

    saved = onnx.load(path)

    def run(arrays: list[Any]) -> list[Any]:
        model = ModelWrapper(saved, make_deepcopy=True)
        for entry, array in zip(list(model.graph.input), arrays, strict=True):
            for dimension, size in zip(entry.type.tensor_type.shape.dim, array.shape, strict=True):
                dimension.dim_value = size
        model = cleanup_model(model)
        results = execute_onnx(
            model, {entry.name: array for entry, array in zip(model.graph.input, arrays, strict=True)}
        )
        return [results[entry.name] for entry in model.graph.output]

    return run


def consumer_of(target: Target, parameters: str | None) -> Callable[[Compilation], Runner] | None:
    """A function that writes a model for the target and opens it, or None if the target is an engine."""
    open_file: Callable[[Path], Runner]
    if target.name == "qonnx":
        _require_modules(target, ["qonnx"], "qonnx")
        open_file = open_in_qonnx
    elif target.extension == ".onnx":
        _require_modules(target, ["onnxruntime"], "onnxruntime")
        # By default it rounds the input of a weight-only matmul to int8, which the file does not ask for.
        open_file = partial(open_in_onnx_runtime, settings={"session.qdq_matmulnbits_accuracy_level": "1"})
    elif target.name == "stablehlo":
        _require_modules(target, ["jax"], "jax")
        open_file = open_in_xla
    elif target.extension == ".mlir":
        _require_modules(target, ["iree.compiler", "iree.runtime"], "iree-base-compiler iree-base-runtime")
        open_file = open_tosa_in_iree if target.name == "tosa" else partial(open_in_iree, parameters=parameters)
    else:
        return None

    def consume(compiled: Compilation) -> Runner:
        with tempfile.TemporaryDirectory() as folder:
            compiled.write(os.fsencode(path := Path(folder, f"model{target.extension}")))
            return open_file(path)

    return consume


def _require_modules(target: Target, modules: list[str], packages: str) -> None:
    try:
        for module in modules:
            importlib.import_module(module)
    except ImportError:
        raise Error(f"checking the {target.name} target needs its runtime; pip install {packages}") from None
