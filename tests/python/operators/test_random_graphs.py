"""The C++ tests' random graphs on the other targets, against the reference evaluator."""

import subprocess

import lowbeam
import pytest
from safetensors.torch import load_file
from support import ROOT, assert_same, consumers

COUNT = 120
BREAK_IREE = {2, 4, 8, 9, 13, 20, 26, 28, 32}


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graphs")
    subprocess.run([ROOT / "build/release/lowbeam_random_graphs", folder, str(COUNT)], check=True)
    return folder


def check(consumer, graphs, seed, folder):
    run, tensors = consumer(graphs / f"{seed}.lbe", folder), load_file(graphs / f"{seed}.safetensors")
    for call in range(2):
        inputs, outputs = (
            [t for name, t in sorted(tensors.items()) if name.startswith(f"{call}.{side}")] for side in ("in", "out")
        )
        assert_same(run(*inputs), outputs)


@pytest.mark.parametrize("consumer", [consumers.fx, consumers.onnx_18, consumers.onnx_23])
def test_consumer_agrees_with_the_reference(consumer, graphs, tmp_path):
    for seed in range(COUNT):
        print("seed", seed)
        check(consumer, graphs, seed, tmp_path)


def test_mlir_opt_verifies_them(graphs, tmp_path):
    for seed in range(COUNT):
        lowbeam.export(graphs / f"{seed}.lbe", tmp_path / "m.mlir")
        consumers.verify_mlir(tmp_path / "m.mlir")


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 40))])
def test_iree_agrees_with_the_reference(seed, graphs, tmp_path, request):
    if seed in BREAK_IREE:
        from iree.compiler import CompilerToolError

        reason = "IREE's own passes break a loop or a reshape that mlir-opt verifies"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=CompilerToolError, strict=True))
    check(consumers.linalg, graphs, seed, tmp_path)
