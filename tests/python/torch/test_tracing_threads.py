"""A trace on one thread disturbs no other."""

import copy
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import lowbeam
import pytest
import torch
from lowbeam._tracing.recorder import Recorder
from support import arithmetic_in_pytorch, assert_same
from torch import nn


def layers():
    return nn.Sequential(*[nn.Sequential(nn.Linear(32, 32), nn.GELU()) for _ in range(4)]).eval().requires_grad_(False)


def test_threads_compile_separate_models():
    ways = [
        lambda model, x: lowbeam.compile(model, (x,), dynamic_shapes={0: "n"}),
        lambda model, x: lowbeam.optimize(model),
        lambda model, x: torch.compile(model, backend="lowbeam"),
    ]

    def job(way):
        model, x = layers(), torch.randn(4, 32)
        compiled = way(model, x)
        assert_same(compiled(x), model(x))
        return lambda: compiled(x)

    torch.compiler.reset()
    with ThreadPoolExecutor(3) as pool:
        for call in list(pool.map(job, ways * 2)):
            assert not arithmetic_in_pytorch(call)


@pytest.mark.parametrize("caller", ["wrapper", "other_wrapper", "module", "other_module"])
def test_calls_during_a_compile(caller):
    fast, x = lowbeam.optimize(model := layers()), torch.randn(4, 32)
    callers = {"wrapper": fast, "other_wrapper": lowbeam.optimize(model), "module": model}
    call, expected = callers.get(caller, copy.deepcopy(model)), model(x)
    call(x)
    compiling = threading.Thread(target=lambda: [fast(torch.randn(*[2] * rank, 32)) for rank in (2, 3)])
    compiling.start()
    results = []
    while compiling.is_alive():
        results.append(call(x))
        time.sleep(0.001)
    assert {type(result) for result in results} == {torch.Tensor}
    assert_same(results, [expected] * len(results))
    assert fast.compile_count == 2 + (caller == "wrapper")


def test_what_another_thread_changes_during_a_compile_stands():
    is_tracing, has_changed = threading.Event(), threading.Event()

    model = nn.Sequential(nn.Linear(4, 4), nn.LeakyReLU(0.5))
    model.history = history = []
    traced = Recorder._add_code

    def pausing(*args):
        is_tracing.set()
        has_changed.wait()
        traced(*args)

    fast, x = lowbeam.optimize(model.requires_grad_(False)), torch.randn(3, 4)
    with mock.patch.object(Recorder, "_add_code", pausing), ThreadPoolExecutor(1) as pool:
        result = pool.submit(fast, x)
        is_tracing.wait()
        model[1].negative_slope = 2.0
        history.append(1)
        has_changed.set()
        assert_same(result.result(), model(x))
    assert (model[1].negative_slope, model.history) == (2.0, [1])
