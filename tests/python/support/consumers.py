"""Each target, run by its real consumer. A consumer takes a source and a folder, and gives a function of tensors."""

import os
import subprocess

import lowbeam
import torch
from torch.utils._pytree import tree_leaves

from support import gpu

MLIR_OPT = os.environ.get("MLIR_OPT", "mlir-opt-19")
BESIDE_CORE_ATEN = {
    "reshape.default",
    "_assert_scalar.default",
    "sort.stable",
    "copy_.default",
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


def onnx_runtime(path):
    import onnx
    import onnxruntime

    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def run(*tensors):
        feeds = {entry.name: tensor.numpy() for entry, tensor in zip(session.get_inputs(), tensors, strict=True)}
        return [torch.as_tensor(array) for array in session.run(None, feeds)]

    return run


def onnx(source, folder, **options):
    lowbeam.export(source, folder / "m.onnx", **options)
    return onnx_runtime(folder / "m.onnx")


def onnx_18(source, folder):
    return onnx(source, folder, opset=18)


def onnx_23(source, folder):
    return onnx(source, folder, opset=23)


def iree(path, parameters=None, flags=()):
    import iree.compiler
    import iree.runtime as runtime

    flags = ["--iree-llvmcpu-target-cpu=host", *flags]
    with path.open() as file:
        signature = next(line for line in file if "func.func" in line)
    if "f64" in signature:  # by default IREE turns float64 into float32, and its own math library has nothing else
        flags += ["--iree-input-demote-f64-to-f32=false", "--iree-llvmcpu-link-embedded=false"]
    binary = iree.compiler.compile_file(str(path), target_backends=["llvm-cpu"], extra_args=flags)
    config = runtime.Config("local-sync")
    context = runtime.SystemContext(config=config)
    if parameters:
        index = runtime.ParameterIndex()
        index.load(str(parameters))
        context.add_vm_module(runtime.create_io_parameters_module(config.vm_instance, index.create_provider("model")))
    context.add_vm_module(runtime.VmModule.copy_buffer(config.vm_instance, binary))

    def run(*tensors):
        results = context.modules.module.main(*(tensor.numpy() for tensor in tensors))
        return [torch.tensor(result.to_host()) for result in tree_leaves(results)]

    return run


def verify_mlir(path):
    done = subprocess.run([MLIR_OPT, path, "-o", os.devnull], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:2000]


def linalg(source, folder):
    lowbeam.export(source, folder / "m.mlir")
    verify_mlir(folder / "m.mlir")
    return iree(folder / "m.mlir")
