"""The runtimes that written files are checked on. Each opens a file, and returns a function of NumPy arrays."""

from __future__ import annotations

import importlib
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


def consumer_of(target: Target, parameters: str | None) -> Callable[[Compilation], Runner] | None:
    """A function that writes a model for the target and opens it, or None if the target is an engine."""
    open_file: Callable[[Path], Runner]
    if target.extension == ".onnx":
        _require_modules(target, ["onnxruntime"], "onnxruntime")
        # By default it rounds the input of a weight-only matmul to int8, which the file does not ask for.
        open_file = partial(open_in_onnx_runtime, settings={"session.qdq_matmulnbits_accuracy_level": "1"})
    elif target.extension == ".mlir":
        _require_modules(target, ["iree.compiler", "iree.runtime"], "iree-base-compiler iree-base-runtime")
        open_file = partial(open_in_iree, parameters=parameters)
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
