"""Writes through views, to inputs and to buffers."""

import copy

import lowbeam
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import assert_same, consumers
from support.small_models import Function
from torch import nn
from torch.export import Dim

SIZES = {"args": ({0: Dim.DYNAMIC},)}


def through_views(x):
    y = x * 2
    row, older = y[0], y.t()[1:3]
    y += 1
    row.zero_()
    y[:, 1::2].mul_(3)
    y.view(-1, 2, 2)[:, 0].neg_()
    y.chunk(2, 1)[1].add_(x[:, :2])
    y.diagonal().fill_(7)
    return y, row + 1, older * 1


def view_or_copy(x):
    y = x * 2
    y.reshape(-1).add_(1)
    y.t().reshape(-1).add_(10)
    y.contiguous().add_(100)
    y.t().contiguous().add_(1000)
    y.to(torch.float32).mul_(2)
    y.to(torch.float32, copy=True).mul_(3)
    y.double().mul_(5)
    y.clone().mul_(7)
    return y


def equal_values_are_apart(x):
    first, second = torch.zeros_like(x), torch.zeros_like(x)
    first[1] = x[0]
    second[:, 2] = 5
    return first, second


def by_index(x):
    y = x.clone()
    y[y > 0] = 0.5
    y[torch.tensor([1, 0]), torch.tensor([-1, 2])] = x[0, :2]
    y[:, 1:].index_add_(1, torch.tensor([0, 0]), x[:, :2])
    y.scatter_(1, x.argmax(1, keepdim=True), -3.0)
    y.masked_fill_(x < -1, 9)
    return y


def out_arguments(x):
    y, best, place = torch.empty(2, 4), torch.empty(2), torch.empty(2, dtype=torch.int64)
    torch.add(x[:2], 1, alpha=2, out=y)
    torch.max(y, 1, out=(best, place))
    torch.sum(x[1:3], 1, out=best)
    return y, best, place


def changing_shape(x):
    y = x * 2
    y.unsqueeze_(0).transpose_(1, 2)
    y[0, 1] = 4
    return y


def by_strides(x):
    y = x * 2
    y[1:].as_strided((2, 2), (3, 1)).add_(1)
    return y, y.t().as_strided((3,), (2,), 1) * 1


def complex_parts(x):
    z = torch.zeros(x.shape, dtype=torch.complex64)
    z[:, :2] = torch.complex(x[:, :2], x[:, 2:])
    z.imag.mul_(2)
    z *= 1j
    return torch.view_as_real(z)


@pytest.mark.parametrize("consumer", [consumers.cpu, consumers.cuda, consumers.fx, consumers.onnx])
@pytest.mark.parametrize(
    "function",
    [
        through_views,
        view_or_copy,
        equal_values_are_apart,
        by_index,
        out_arguments,
        changing_shape,
        by_strides,
        complex_parts,
    ],
)
def test_writes_reach_what_they_reach_in_pytorch(function, consumer, tmp_path):
    run = consumer(torch.export.export(Function(function), (torch.randn(5, 4),), dynamic_shapes=SIZES), tmp_path)
    for x in (torch.randn(5, 4), torch.randn(7, 4)):
        assert_same(run(x), function(x))


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.keys, self.calls, self.last = (
            nn.Buffer(torch.randn(2, 8, 3)),
            nn.Buffer(torch.tensor(0)),
            nn.Buffer(torch.ones(3)),
        )

    def forward(self, entries, slots):
        before = self.last.clone()
        self.keys[:, slots] = entries
        self.calls += 1
        self.last.copy_(entries[0, 0] + self.last.flip(0))
        entries.mul_(2)
        return self.keys.sum(1) * self.calls, before


def cache_calls():
    return [(torch.randn(2, len(slots), 3), torch.tensor(slots)) for slots in ([0, 1, 2], [3], [7, 4, -8])]


def export_cache(model, functional=False):
    count = Dim("count", min=1, max=8)
    program = torch.export.export(model, cache_calls()[0], dynamic_shapes=({1: count}, {0: count}))
    return program.run_decompositions() if functional else program


@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize("make", [lowbeam.compile, lowbeam.decompose])
def test_state_lasts_and_inputs_change(make, functional):
    model = Cache()
    run = make(export_cache(copy.deepcopy(model), functional))
    for call in cache_calls():
        given = (call[0].transpose(0, 2).contiguous().transpose(0, 2), call[1])
        assert_same(run(*given), model(*call))
        assert_same(given, call)


@pytest.mark.parametrize("consumer", [consumers.onnx, pytest.param(consumers.linalg, marks=pytest.mark.slow)])
def test_a_file_takes_state_and_gives_it_back(consumer, tmp_path):
    model = Cache()
    run = consumer(export_cache(copy.deepcopy(model)), tmp_path)
    state = [buffer.clone() for buffer in model.buffers()]
    for entries, slots in cache_calls():
        *results, new_entries, state[0], state[1], state[2] = run(entries.clone(), slots, *state)
        assert_same([results, new_entries, state], [model(entries, slots), entries, list(model.buffers())])


def test_the_command_takes_state_and_gives_it_back(command, tmp_path):
    model, state = Cache(), {}
    torch.export.save(export_cache(copy.deepcopy(model)), tmp_path / "m.pt2")
    command.output("compile", tmp_path / "m.pt2", "-o", tmp_path / "m.lbe")
    for entries, slots in cache_calls():
        save_file({"entries": entries, "slots": slots} | state, tmp_path / "in.safetensors")
        command.output(
            "run", tmp_path / "m.lbe", "--inputs", tmp_path / "in.safetensors", "-o", tmp_path / "out.safetensors"
        )
        outputs = [tensor.clone() for _, tensor in sorted(load_file(tmp_path / "out.safetensors").items())]
        assert_same(outputs, [model(entries, slots), entries, list(model.buffers())])
        state = dict(zip(["b_keys", "b_calls", "b_last"], outputs[3:], strict=True))


def test_state_can_be_read_set_and_reset(tmp_path):
    model = Cache()
    initial = copy.deepcopy(model.state_dict())
    engine = lowbeam.compile(export_cache(model))
    engine(*cache_calls()[0])
    assert engine.state()["calls"] == 1
    assert_same(dict(model.state_dict()), dict(initial))
    engine.save(tmp_path / "m.lbe")
    assert_same(lowbeam.load(tmp_path / "m.lbe").state(), dict(initial))
    engine.reset_state({"calls": torch.tensor(5)})
    assert_same(engine.state(), dict(initial) | {"calls": torch.tensor(5)})
    with pytest.raises(lowbeam.Error, match=r"the buffer 'last' is float32\[3\], not float32\[2\]"):
        engine.reset_state({"last": torch.ones(2)})


def test_an_input_that_cannot_be_written_to_is_refused():
    engine = lowbeam.compile(Function(lambda x, y: x.add_(y).sum()), (torch.ones(3), torch.ones(3)))
    shared, frozen = torch.ones(3), np.ones(3, np.float32)
    frozen.flags.writeable = False
    for call in [(shared, shared), (torch.ones(1).expand(3), shared)]:
        with pytest.raises(lowbeam.Error, match="writes to input 'args_0', which shares memory"):
            engine(*call)
    with pytest.raises(lowbeam.Error, match="must be a plain, writeable array"):
        engine(frozen, shared)


def test_running_statistics_are_kept():
    model = nn.BatchNorm1d(3)
    engine = lowbeam.compile(copy.deepcopy(model), (torch.randn(4, 3),))
    for x in (torch.randn(4, 3), torch.randn(4, 3)):
        assert_same(engine(x), model(x))
    assert_same(engine.state(), dict(model.named_buffers()))


@pytest.mark.parametrize("is_contiguous", [True, False])
@pytest.mark.parametrize(
    "function",
    [lambda x: x.reshape(-1).add_(1) * 2, lambda x: [x.flatten(), x.mul_(2)][0] + 1],
    ids=["through the reshape", "beside it"],
)
def test_another_layout_is_refused_where_it_changes_what_a_write_reaches(function, is_contiguous, tmp_path):
    def made(is_contiguous):
        return torch.arange(12.0).view(3, 4) if is_contiguous else torch.arange(12.0).view(4, 3).T

    lowbeam.export(Function(function), tmp_path / "m.lbe", (made(is_contiguous),))
    engine, ours, theirs = lowbeam.load(tmp_path / "m.lbe"), made(is_contiguous), made(is_contiguous)
    assert_same((engine(ours), ours), (function(theirs), theirs))
    with pytest.raises(lowbeam.Error, match="contiguous, unlike the example"):
        engine(made(not is_contiguous))


def test_any_layout_will_do_where_a_reshape_follows_the_writes():
    def function(x):
        return x.float().add_(1).reshape(-1) * 2

    ours, theirs = torch.arange(12.0).view(4, 3).T, torch.arange(12.0).view(4, 3).T
    assert_same((lowbeam.compile(Function(function), (torch.ones(3, 4),))(ours), ours), (function(theirs), theirs))
