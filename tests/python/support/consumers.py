"""Each target, run by its real consumer. A consumer takes a source and a folder, and gives a function of tensors."""

import os
import re
import subprocess

import lowbeam
import pytest
import torch
from lowbeam._checking.consumers import (
    open_in_iree,
    open_in_onnx_runtime,
    open_in_qonnx,
    open_in_xla,
    open_tosa_in_iree,
)

from support import assert_same, gpu
from support.small_models import Function

MLIR_OPT = os.environ.get("MLIR_OPT", "mlir-opt-19")
BESIDE_CORE_ATEN = {
    "reshape.default",
    "_assert_scalar.default",
    "sort.stable",
    "copy_.default",
    "view.dtype",
    "view_as_real.default",
    "view_as_complex.default",
}


def cpu(source, folder):
    return lowbeam.compile(source)


def cuda(source, folder):
    gpu.require()
    engine = lowbeam.compile(source, device="cuda")
    return lambda *args, **kwargs: gpu.back(engine(*gpu.there(args), **gpu.there(kwargs)))


def check_with_nvrtc(source, command, folder):
    gpu.require()
    lowbeam.export(source, folder / "m.lbe")
    assert command.output("precompile", folder / "m.lbe", "--sm", "80,90").endswith(" for sm_80, sm_90\n")


def fx(source, folder):
    module = lowbeam.decompose(source)
    for target in (node.target for node in module.graph.nodes if hasattr(node.target, "tags")):
        assert torch.Tag.core in target.tags or target.__name__ in BESIDE_CORE_ATEN
    return module


def on_tensors(run):
    return lambda *tensors: [
        torch.as_tensor(array.view(array.dtype.name)) for array in run([tensor.numpy() for tensor in tensors])
    ]


def onnx_runtime(path):
    import onnx

    onnx.checker.check_model(path, full_check=True)
    return on_tensors(open_in_onnx_runtime(path))


def onnx(source, folder, **options):
    lowbeam.export(source, folder / "m.onnx", **options)
    return onnx_runtime(folder / "m.onnx")


def onnx_17(source, folder):
    return onnx(source, folder, opset=17)


def onnx_18(source, folder):
    return onnx(source, folder, opset=18)


def onnx_23(source, folder):
    return onnx(source, folder, opset=23)


def iree(path, parameters=None, flags=()):
    return on_tensors(open_in_iree(path, parameters, flags))


def verify_mlir(path):
    done = subprocess.run([MLIR_OPT, path, "-o", os.devnull], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:2000]


def linalg(source, folder):
    lowbeam.export(source, folder / "m.mlir")
    verify_mlir(folder / "m.mlir")
    return iree(folder / "m.mlir")


def stablehlo(source, folder, **options):
    lowbeam.export(source, folder / "m.mlir", target="stablehlo", **options)
    assert dialects_in(folder / "m.mlir") <= {"stablehlo"}
    return on_tensors(open_in_xla(folder / "m.mlir"))


def tosa(source, folder, *args, **options):
    """Integers come back as the int32 that stands for int64."""
    lowbeam.export(source, folder / "m.mlir", *args, target="tosa", **options)
    assert dialects_in(folder / "m.mlir") <= {"tosa"}
    return on_tensors(open_tosa_in_iree(folder / "m.mlir"))


def dialects_in(path):
    return set(re.findall(r'^ *(?:%.*? = )?"?(\w+)\.\w+"?[( ]', path.read_text(), re.MULTILINE)) - {"func"}


def qonnx(source, folder, *args, **options):
    lowbeam.export(source, folder / "m.onnx", *args, target="qonnx", **options)
    return on_tensors(open_in_qonnx(folder / "m.onnx"))


def saved(source, folder):
    """From a `.pt2` file, through an engine file, so that no Python can have helped the import."""
    torch.export.save(source, folder / "m.pt2")
    lowbeam.load(folder / "m.pt2").save(folder / "m.lbe")
    return lowbeam.load(folder / "m.lbe")


EVERY_TARGET = [saved, cuda, fx, onnx, pytest.param(linalg, marks=pytest.mark.slow)]


def expect_iree_to_fail(consumer, request):
    """For a file that `mlir-opt` verifies, and that IREE's own passes break."""
    if consumer is linalg:
        from iree.compiler import CompilerToolError

        request.applymarker(pytest.mark.xfail(reason="IREE cannot compile it", raises=CompilerToolError, strict=True))


def assert_agrees(consumer, function, calls, folder, axes=None, tolerance=None):
    """Exports the function at its first call, and compares every call. `axes` has the dynamic ones of each argument."""
    shapes = axes and {"args": tuple(dict.fromkeys(each, torch.export.Dim.DYNAMIC) for each in axes)}
    run = consumer(torch.export.export(Function(function), calls[0], dynamic_shapes=shapes), folder)
    for call in calls:
        assert_same(run(*call), function(*call), tolerance)
    return run
