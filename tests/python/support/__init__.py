"""Paths, subprocesses, and the comparison with eager PyTorch."""

import subprocess
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves

ROOT = Path(__file__).parents[3]
DATA = ROOT / "tests/data"
TOLERANCE = {torch.float64: 1e-10, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 6e-2}


def output_of(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=3600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def arithmetic_in_pytorch(call):
    """The matmuls and convolutions that PyTorch does in a call that has been made before."""
    call()
    with torch.autograd.profiler.profile() as profile:
        call()
    return {event.name for event in profile.function_events} & {"aten::addmm", "aten::mm", "aten::convolution"}


def assert_same(actual, expected, tolerance=None):
    """Each float may differ by the tolerance times its own size plus the typical size in its tensor."""
    for got, want in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        got, want = torch.as_tensor(got), torch.as_tensor(want)
        if want.is_complex():
            got, want = torch.view_as_real(got.resolve_conj()), torch.view_as_real(want.resolve_conj())
        share = (tolerance or TOLERANCE[want.dtype]) if want.is_floating_point() else 0
        ordinary = want[want.double().abs() < 6e4].double()
        typical = float(ordinary.square().mean().sqrt()) if ordinary.numel() else 0
        torch.testing.assert_close(got, want, rtol=share, atol=share * typical, equal_nan=True)
