"""The runtimes that files are checked on. Each takes a model, and gives a function of NumPy arrays."""

from __future__ import annotations

import importlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lowbeam._native import Error, Model

Runner = Callable[[list[Any]], list[Any]]


def _written(model: Model, path: Path) -> Path:
    model.export(os.fsencode(path), [], None, None, [], [], False, b"")
    return path


def onnx_runtime(model: Model) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    with tempfile.TemporaryDirectory() as folder:
        session = onnxruntime.InferenceSession(
            _written(model, Path(folder, "m.onnx")), options, ["CPUExecutionProvider"]
        )
    names = [entry.name for entry in session.get_inputs()]
    return lambda arrays: session.run(None, dict(zip(names, arrays, strict=True)))


def iree(model: Model) -> Runner:
    from iree import compiler, runtime

    flags = ["--iree-llvmcpu-target-cpu=host"]
    with tempfile.TemporaryDirectory() as folder:
        path = _written(model, Path(folder, "m.mlir"))
        with path.open(errors="replace") as file:
            if "f64" in next(line for line in file if "func.func" in line):
                flags += ["--iree-input-demote-f64-to-f32=false", "--iree-llvmcpu-link-embedded=false"]
        binary = compiler.compile_file(str(path), target_backends=["llvm-cpu"], extra_args=flags)
    config = runtime.Config("local-sync")
    context = runtime.SystemContext(config=config)
    context.add_vm_module(runtime.VmModule.copy_buffer(config.vm_instance, binary))

    def run(arrays: list[Any]) -> list[Any]:
        results = context.modules.module.main(*arrays)
        return [result.to_host().copy() for result in (results if isinstance(results, tuple | list) else [results])]

    return run


def consumer_of(target: str) -> Callable[[Model], Runner] | None:
    """None for an engine."""
    if target not in ("onnx", "linalg"):
        return None
    modules, packages = (
        (["onnxruntime"], "onnxruntime")
        if target == "onnx"
        else (["iree.compiler", "iree.runtime"], "iree-base-compiler iree-base-runtime")
    )
    try:
        for module in modules:
            importlib.import_module(module)
    except ImportError:
        raise Error(f"checking the {target} target needs its runtime; pip install {packages}") from None
    return onnx_runtime if target == "onnx" else iree
