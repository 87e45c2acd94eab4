"""Threads, sessions, pickles, forks and Ctrl-C."""

import copy
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import lowbeam
import numpy as np
import pytest
import torch
from support import assert_same, custom_ops
from support.small_models import Countdown, Tagger, Tally, export_tagger, tagger_inputs
from torch import nn

FOREVER = torch.tensor(2**62)


def clip(x):
    return custom_ops.soft_clip(x, 50.0)


@pytest.fixture(scope="module")
def tagger():
    model = Tagger().eval()
    return model, export_tagger(model)


def test_threads_get_the_answers_of_one(tagger):
    engine = lowbeam.compile(tagger[1], threads=2)
    calls = [tagger_inputs(1 + i % 8, 1 + i * 7 % 32) for i in range(16)]
    expected = [engine(**call) for call in calls]
    assert_same(expected, [tagger[0](**call) for call in calls])
    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(lambda i: torch.equal(engine(**calls[i % 16]), expected[i % 16]), range(2000)))


@pytest.mark.parametrize("is_partitioned", [False, True])
@pytest.mark.filterwarnings("ignore::lowbeam.FallbackWarning")
def test_a_session_has_its_own_state_and_shares_the_weights(is_partitioned):
    model, x = Tally(clip if is_partitioned else torch.sin).eval(), torch.randn(4)
    engine = lowbeam.compile(model, (x,), require_full_compilation=False)
    assert bool(engine.pytorch_operators) == is_partitioned
    assert_same([engine(x), engine(x)], [(twin := copy.deepcopy(model))(x), twin(x)])
    session = engine.session()
    assert_same(session(x), model(x))
    assert_same(engine(x), twin(x))

    model.layer.weight.normal_()
    engine.update_weights({"layer.weight": model.layer.weight})
    del engine
    assert_same(session(x), model(x))


@pytest.mark.parametrize("memory_limit", [None, "1MB"])
def test_a_pickle_has_the_weights_the_state_and_the_settings(memory_limit):
    model, x = Tally().eval(), torch.randn(4)
    engine = lowbeam.compile(model, (x,), threads=3, memory_limit=memory_limit)
    model.layer.bias.normal_()
    engine.update_weights({"layer.bias": model.layer.bias})
    first = engine(x)
    twins = [pickle.loads(pickle.dumps(engine)), copy.deepcopy(engine)]
    assert_same(first, model(x))
    second = model(x)
    for twin in twins:
        assert twin.threads == 3
        assert_same(twin(x), second)
        twin.reset_state()
        assert torch.equal(twin(x), first)
    assert_same(engine(x), second)


def test_a_pickle_opens_without_torch(tagger):
    inputs = {name: value.numpy() for name, value in tagger_inputs(3, 4).items()}
    script = """import pickle, sys
sys.modules["torch"] = None
engine, inputs = pickle.load(sys.stdin.buffer)
pickle.dump(engine(**inputs), sys.stdout.buffer)"""
    sent = pickle.dumps((lowbeam.compile(tagger[1]), inputs))
    result = pickle.loads(
        subprocess.run([sys.executable, "-c", script], input=sent, capture_output=True, check=True).stdout
    )
    assert_same(result, tagger[0](**{name: torch.from_numpy(value) for name, value in inputs.items()}))


@pytest.mark.filterwarnings("ignore::lowbeam.FallbackWarning")
def test_a_partitioned_engine_says_why_it_does_not_pickle():
    engine = lowbeam.compile(Tally(clip).eval(), (torch.randn(4),), require_full_compilation=False)
    with pytest.raises(lowbeam.Error, match="a pickle cannot hold the operators that run in PyTorch"):
        pickle.dumps(engine)


def holds_in_a_child(condition):
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)  # a deadlock fails the test
        try:
            os._exit(0 if condition() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("memory_limit", [None, "1.5MB"])
def test_an_engine_works_in_a_child_whatever_other_threads_were_doing(memory_limit):
    model = nn.Sequential(*(nn.Linear(256, 256) for _ in range(8))).eval()
    x = np.random.default_rng(0).standard_normal((96, 256), np.float32)
    engine = lowbeam.compile(model, (torch.from_numpy(x),), threads=3, memory_limit=memory_limit)
    expected, is_done, same_weights = engine(x), threading.Event(), {"3.bias": model[3].bias.detach().numpy()}

    def keep(doing):
        while not is_done.is_set():
            doing()

    def works():
        threads = len(os.listdir("/proc/self/task"))
        is_right = np.array_equal(engine(x), expected)
        engine.update_weights(same_weights)
        return is_right and np.array_equal(engine(x), expected) and len(os.listdir("/proc/self/task")) == threads + 2

    with ThreadPoolExecutor(3) as threads:
        jobs = [
            threads.submit(keep, job) for job in (*[lambda: engine(x)] * 2, lambda: engine.update_weights(same_weights))
        ]
        try:
            assert all(holds_in_a_child(works) for _ in range(8))
        finally:
            is_done.set()
        assert [job.result() for job in jobs] == [None] * 3
    assert np.array_equal(engine(x), expected)


def test_a_child_can_drop_an_engine_that_it_never_used(tagger):
    engines = [lowbeam.compile(tagger[1], threads=2)]
    assert holds_in_a_child(lambda: engines.clear() is None)


@contextmanager
def soon(handler):
    previous = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_a_call_and_the_engine_goes_on(threads):
    engine = lowbeam.compile(Countdown(), (torch.tensor(3),), threads=threads)
    with soon(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        engine(FOREVER)
    assert engine(torch.tensor(5)) == 10


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_a_single_long_operator(threads):
    class Product(nn.Module):
        def forward(self, x):
            return torch.nn.functional.scaled_dot_product_attention(x, x, x)

    engine = lowbeam.compile(Product(), (torch.ones(1, 1, 9, 8),), dynamic_shapes={2: "length"}, threads=threads)
    with soon(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        engine(torch.ones(1, 1, 2_000_000, 8))  # this would take hours


def test_state_that_an_interruption_may_have_torn_must_be_reset():
    engine = lowbeam.compile(Countdown(has_state=True), (torch.tensor(3),))

    def interrupt(*_):
        assert holds_in_a_child(lambda: is_refused(lambda: engine(torch.tensor(1))))
        raise KeyboardInterrupt

    def is_refused(use):
        with pytest.raises(lowbeam.Error, match="may have left the state half written; reset the state"):
            use()
        return True

    with soon(interrupt), pytest.raises(KeyboardInterrupt):
        engine(FOREVER)
    assert is_refused(lambda: engine(torch.tensor(1)))
    assert is_refused(engine.state)
    engine.reset_state()
    assert (engine(torch.tensor(1)), engine.state()["calls"]) == (2, 1)


class LeftPadded(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(1100, 64)

    def forward(self, x, padding):
        positions = torch.arange(x.shape[1])
        mask = (positions >= padding[:, None, None]) & (positions <= positions[:, None])
        heads = self.project(x).unflatten(2, (2, 32)).transpose(1, 2)
        return nn.functional.scaled_dot_product_attention(heads, heads, heads, mask[:, None])


@pytest.mark.parametrize("quantize", [None, "int8-weights"])
@pytest.mark.parametrize("length", [13, 195, 600])
def test_how_threads_share_the_work_changes_no_bit(quantize, length):
    model, call = LeftPadded(), (torch.randn(1, length, 1100), torch.tensor([length // 3]))
    program = torch.export.export(model, call)
    alone, *shared = (lowbeam.compile(program, quantize=quantize, threads=count)(*call) for count in (1, 2, 3, 7))
    assert all(torch.equal(result, alone) for result in shared)
