"""lowbeam and its peers, each in float32 with as many threads as torch has."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import lowbeam
import torch
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves
from workloads import Workload

Runner = Callable[..., Any]


@dataclass
class Source:
    """What a contender starts from. The contenders for one model share the folder."""

    workload: Workload
    folder: Path
    export_seconds: float = 0
    saved_seconds: float = 0
    """The time saved by reusing files that another contender made. It counts towards this one's compile time."""

    @cached_property
    def program(self) -> ExportedProgram:
        start = time.perf_counter()
        program = self.workload.export()
        self.export_seconds = time.perf_counter() - start
        return program

    def onnx_file(self) -> str:
        path, cost = self.folder / "model.onnx", self.folder / "seconds"
        if cost.exists():
            self.saved_seconds = float(cost.read_text())
        else:
            program = self.program
            start = time.perf_counter()
            torch.onnx.export(program, (), path, dynamo=True, verbose=False)
            cost.write_text(str(time.perf_counter() - start))
        return str(path)


def _arrays(call: dict[str, Any]) -> list[Any]:
    return [tensor.numpy() for tensor in tree_leaves(call)]


def session_of(path: str) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [entry.name for entry in session.get_inputs()]
    return lambda **call: session.run(None, dict(zip(names, _arrays(call), strict=True)))


def onnx_runtime_fused(source: Source) -> Runner:
    """With the fusions of attention, norms and activations that are written for `torch.onnx.export`'s graphs."""
    import onnx_ir
    from onnxscript.rewriter.ort_fusions import optimize_for_ort

    fused, _counts = optimize_for_ort(onnx_ir.load(source.onnx_file()))
    path = source.folder / "fused.onnx"
    onnx_ir.save(fused, path, external_data="fused.data")
    return session_of(str(path))


def open_vino(source: Source) -> Runner:
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # otherwise importing it reports to Intel's analytics
    import openvino

    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
    }
    request = openvino.Core().compile_model(source.onnx_file(), "CPU", settings).create_infer_request()
    return lambda **call: request.infer(_arrays(call), share_inputs=True, share_outputs=True).to_tuple()


def aot_inductor(source: Source) -> Runner:
    from torch._inductor import aoti_compile_and_package, aoti_load_package

    settings = {"freezing": True, "force_disable_caches": True}
    path = aoti_compile_and_package(
        source.program, package_path=str(source.folder / "model.pt2"), inductor_configs=settings
    )
    return aoti_load_package(path)


CONTENDERS: dict[str, Callable[[Source], Runner]] = {
    "lowbeam": lambda source: lowbeam.compile(source.program, threads=torch.get_num_threads()),
    "ONNX Runtime": lambda source: session_of(source.onnx_file()),
    "ONNX Runtime, fused": onnx_runtime_fused,
    "OpenVINO": open_vino,
    "AOTInductor": aot_inductor,
    "Eager": lambda source: source.workload.model,
}
