"""Python code that does more than compute a result runs at each call, or is refused by name."""

import collections
import copy
import functools
import itertools
import logging
import random

import lowbeam
import numpy as np
import pytest
import torch
from support import arithmetic_in_pytorch, assert_same
from support.small_models import Function
from torch import nn

SEEN = []


@pytest.fixture(autouse=True)
def _nothing_seen():
    SEEN.clear()


def layers():
    return nn.Sequential(nn.Linear(8, 8), nn.Sequential(nn.GELU(), nn.Linear(8, 8))).eval()


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.step, self.body = 0, layers()

    def forward(self, x):
        self.step += 1
        return self.body(x) * self.step


def test_a_counter_advances_and_the_submodules_are_compiled():
    fast, twin, x = lowbeam.optimize(model := Counter()), copy.deepcopy(model), torch.randn(3, 8)
    with pytest.warns(lowbeam.FallbackWarning, match=r"Python code of Counter in PyTorch.*it changes self\.step"):
        assert_same(fast(x), twin(x))
    assert_same([fast(x), fast(x)], [twin(x), twin(x)])
    assert (model.step, fast.compile_count) == (3, 1)
    assert not arithmetic_in_pytorch(lambda: fast(x))


def test_a_counter_is_refused_where_the_model_must_be_whole():
    with pytest.raises(lowbeam.Error, match=r"changes self\.step"):
        lowbeam.optimize(Counter(), require_full_compilation=True)(torch.ones(3, 8))
    with pytest.raises(lowbeam.Error, match=r"changes self\.step, and so answers a second call differently"):
        lowbeam.compile(model := Counter(), (torch.ones(3, 8),))
    assert model.step == 0


def in_a_closure():
    seen = collections.deque()
    return (lambda module, args, y: seen.append(y)), lambda: list(seen)


def in_a_dict():
    seen = {}
    return functools.partial(lambda table, module, args, y: table.update({len(table): y}), seen), seen.values


def in_a_global():
    return (lambda module, args, y: SEEN.append(y)), SEEN.copy


@pytest.mark.filterwarnings("ignore::lowbeam.FallbackWarning")
@pytest.mark.parametrize("make", [in_a_closure, in_a_dict, in_a_global])
def test_a_hook_sees_every_call_and_no_trace(make):
    (hook, seen), model, inputs = make(), layers(), torch.randn(3, 2, 8)
    expected = [model[0](x) for x in inputs]
    handle = model[0].register_forward_hook(hook)
    engine = lowbeam.compile(model, (inputs[0],))
    assert not seen()
    fast = lowbeam.optimize(model)
    assert_same([fast(x) for x in inputs], [engine(x) for x in inputs])
    assert [type(y) for y in seen()] == [torch.Tensor] * 3
    assert_same(list(seen()), expected)
    handle.remove()
    assert not arithmetic_in_pytorch(lambda: fast(inputs[0]))


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: x + random.random(), "random"),
        (lambda x: x + np.random.rand(), "rand"),
        (functools.partial(lambda counter, x: x + next(counter), itertools.count()), "advances"),
        (lambda x: print("called") or x, "calls print"),
        (lambda x: logging.getLogger("model").warning("called") or x, "logs a message"),
    ],
)
def test_calls_that_no_graph_repeats(function, name, capsys, caplog):
    def outcome(model):
        random.seed(0), np.random.seed(0), caplog.clear()
        return [model(torch.ones(2)).tolist() for _ in range(3)], capsys.readouterr().out, caplog.text.count("called")

    expected = outcome(copy.deepcopy(model := Function(function)))
    with pytest.warns(lowbeam.FallbackWarning, match=name):
        assert outcome(lowbeam.optimize(model)) == expected


def test_a_list_that_is_an_argument_is_appended_to():
    fast, seen, x = lowbeam.optimize(Function(lambda x, seen: seen.append(x + 1) or x)), [], torch.ones(2)
    with pytest.warns(lowbeam.FallbackWarning, match="changes a list or a dict that it is given"):
        fast(x, seen)
    fast(x, seen)
    assert_same(seen, [x + 1] * 2)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.hidden, self.attention, self.table = nn.Linear(8, 8), nn.Buffer(torch.zeros(8)), None, None

    def forward(self, x):
        if self.table is None:
            self.table = torch.arange(8.0)
        self.attention = x.softmax(-1)
        before, self.hidden = self.hidden, self.mix(self.hidden + x.sum(0)).tanh()
        return self.attention * self.table + self.hidden, before


def test_assigned_tensors_and_filled_caches_stay_compiled():
    fast, twin = lowbeam.optimize(model := nn.Sequential(Recurrent())), copy.deepcopy(model)
    for rows in 2, 3, 5, 2:
        x = torch.randn(rows, 8)
        assert_same([fast(x), model[0].attention, model[0].hidden], [twin(x), twin[0].attention, twin[0].hidden])
    assert fast.compile_count == 1


def test_a_submodules_assigned_buffer_is_an_engines_state():
    engine = lowbeam.compile(model := nn.Sequential(Recurrent()), (x := torch.randn(2, 8),))
    assert (model[0].table, model[0].attention) == (None, None)
    assert_same([engine(x) for _ in range(3)], [model(x) for _ in range(3)])


@pytest.mark.parametrize("make", [lambda: nn.utils.weight_norm(nn.Linear(8, 8)), lambda: nn.GRU(8, 8)])
def test_layers_that_refresh_their_weights_at_each_call(make):
    fast, x = lowbeam.optimize(model := make()), torch.randn(3, 2, 8)
    for parameter in model.parameters():
        assert_same(fast(x), model(x))
        parameter.data.mul_(1.5)
    assert fast.compile_count == 1


def test_a_tensor_that_is_no_buffer_is_written_once_a_call():
    model = Function(lambda x: x + model.total.add_(1) if x.shape[0] == 1 else model.total.add_(1) + x)
    model.total = torch.zeros(3)
    fast = lowbeam.optimize(model)
    assert [fast(torch.zeros(1, 3))[0, 0].item() for _ in range(3)] == [1, 2, 3]
    assert model.total.tolist() == [3] * 3


@functools.cache
def ramp(length):
    return torch.arange(length)


def test_a_trace_leaves_the_users_objects_as_they_were():
    model = Function(lambda x: x * ramp(3) * model.gains[0])
    model.gains = gains = [2]
    lowbeam.compile(model, (torch.ones(3),))
    assert model.gains is gains
    assert type(ramp(3)) is torch.Tensor


def test_a_call_that_fails_halfway_is_not_made_again():
    def step(x, length):
        model.calls.add_(1)
        count = length.item()
        torch._check(count >= 0), torch._check(count <= 4)
        return x.new_ones(count) * model.calls

    model = Function(step)
    model.register_buffer("calls", torch.zeros(()))
    fast, x = lowbeam.optimize(model), torch.ones(2)
    fast(x, torch.tensor(2))
    with pytest.raises(lowbeam.Error):
        fast(x, torch.tensor(9))
    assert model.calls <= 2
    assert fast.compile_count == 1


class Writer(nn.Module):
    def __init__(self, write):
        super().__init__()
        self.write, self.gain, self.total = write, nn.Parameter(torch.ones(2)), nn.Buffer(torch.zeros(2))
        self.plain, self.before, self.calls = torch.zeros(2), None, 0

    def forward(self, x):
        return self.write(self, x) + x * self.gain + self.total + self.plain


def assign_data(model, x):
    model.total.data = model.total + x
    return 0


def add_to_data(model, x):
    model.total.data += x
    model.gain.data.mul_(2)
    return 0


def write_to_out(model, x):
    return torch.add(model.plain, 1, out=model.plain)


@pytest.mark.parametrize("write", [add_to_data, write_to_out])
def test_other_ways_to_write(write):
    fast, twin = lowbeam.optimize(model := Writer(write)), copy.deepcopy(model)
    inputs = torch.randn(3, 2)
    assert_same([fast(x) for x in inputs], [twin(x) for x in inputs])


def smooth(model, x):
    model.before = x if model.before is None else (x + model.before) / 2
    return model.before


def warm_up(model, x):
    model.calls += 1
    return int(model.calls > 5)


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (assign_data, r"assigns to a tensor's \.data"),
        (smooth, r"changes self\.before"),
        (warm_up, r"changes self\.calls"),
        (lambda model, x: int(random.random() > 2), r"calls random\.random"),
    ],
)
@pytest.mark.filterwarnings("ignore::lowbeam.FallbackWarning")
def test_what_an_engine_would_freeze_is_refused_there_and_run_by_optimize(write, name):
    model, inputs = Writer(write), torch.randn(7, 2)
    with pytest.raises(lowbeam.Error, match=name):
        lowbeam.compile(model, (inputs[0],))
    fast, twin = lowbeam.optimize(model), copy.deepcopy(model)
    assert_same([fast(x) for x in inputs], [twin(x) for x in inputs])


def test_a_hook_that_takes_arrays():
    fast, x = lowbeam.optimize(model := layers()), torch.randn(2, 8)
    model.register_forward_hook(lambda module, args, y: SEEN.append(y.numpy()))
    with pytest.warns(lowbeam.FallbackWarning, match=r"numpy\(\)"):
        assert_same([fast(x), fast(x)], SEEN)
