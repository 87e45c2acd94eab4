"""Branches, loops, and sizes that depend on data."""

import math

import lowbeam
import pytest
import torch
from support import assert_same, consumers
from support.small_models import Function
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim

TABLE = torch.arange(12.0).view(3, 4)


def branch_on_data(x):
    return torch.cond(
        x.sum() > 0, lambda v: (v.sin(), v.argmax(1)), lambda v: (v @ TABLE.t() @ TABLE, v.argmin(1)), (x,)
    )


def branch_on_size(x):
    return torch.cond(x.shape[0] > 4, lambda v: v + v.shape[0], lambda v: v - 1, (x,))


def untaken_branch_would_fail(x):
    row = torch.where(x.sum() > 0, 1, 99)[None]
    return torch.cond(row[0] < 3, lambda i: TABLE[i] * 2, lambda i: TABLE[:1] + i, (row,))


def halving(x):
    def turn(count, v, previous):
        return (
            count + 1,
            torch.cond(count % 2 == 0, lambda w: w / 2, lambda w: w / 3, (v,)) + previous * 0.01,
            v.clone(),
        )

    return while_loop(lambda count, v, previous: v.abs().max() > 0.5, turn, (torch.tensor(0), x * 5, x.clone()))


def no_turns(x):
    return while_loop(lambda v: v.sum() > 1e9, lambda v: (v + 1,), (x.clone(),))


def index_from_a_counter(x):
    def turn(i, total):
        row = i.item()
        torch._check(row >= 0)
        torch._check(row < 3)
        return i + 1, total + x[:3].select(0, row)

    return while_loop(lambda i, total: i < 3, turn, (torch.tensor(0), torch.zeros(4)))


def scanning(x):
    return scan(lambda total, row: ((total + row).tanh(), total * row), torch.zeros(4), x)


def mapping(x):
    return map_rows(lambda row, other: row.cos() @ other, x, TABLE.t())


def masks(x):
    kept = x[x[:, 0] > 0]
    written = x.clone()
    written[x > 0] = x[x > 0] * 2
    return torch.cat([x, kept * 2]), kept.sum(0), x.gt(1).nonzero(), written, x.round().unique(return_counts=True)


def from_items(x):
    count = (x[:, 0] > 0).sum().item()
    torch._check(count <= x.shape[0])
    return x[:count] * x.max().item(), torch.arange(count), torch.arange(3).repeat_interleave((x[0, :3] > 0) + 1)


def through_floats(x):
    n = x.shape[0]
    return (
        torch.arange(torch.sym_int(n * 0.7)),
        torch.ones(math.ceil(n / 3)),
        x.new_ones(torch.sym_int(torch.sym_sqrt(n * 5))),
    )


FUNCTIONS = [
    branch_on_data,
    branch_on_size,
    untaken_branch_would_fail,
    halving,
    no_turns,
    index_from_a_counter,
    scanning,
    mapping,
    masks,
    from_items,
    through_floats,
]


def engine_file(source, folder):
    lowbeam.export(source, folder / "m.lbe")
    return lowbeam.load(folder / "m.lbe")


@pytest.mark.parametrize(
    "consumer",
    [engine_file, consumers.cuda, consumers.fx, consumers.onnx, pytest.param(consumers.linalg, marks=pytest.mark.slow)],
)
@pytest.mark.parametrize("function", FUNCTIONS)
def test_each_path_gives_pytorchs_answer(function, consumer, tmp_path, request):
    if consumer is consumers.linalg and function in (branch_on_size, halving):
        from iree.compiler import CompilerToolError

        reason = "IREE's own passes break these loops, which mlir-opt verifies"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=CompilerToolError, strict=True))
    calls = [torch.randn(6, 4) + 0.5, -torch.rand(4, 4), torch.rand(9, 4)]
    program = torch.export.export(Function(function), (calls[0],), dynamic_shapes={"args": ({0: Dim.DYNAMIC},)})
    run = consumer(program, tmp_path)
    for x in calls:
        assert_same(run(x), program.module()(x))


@pytest.mark.parametrize("consumer", [consumers.cpu, consumers.cuda, consumers.fx, consumers.onnx])
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(4, 6, 2, bidirectional=True, proj_size=3),
        lambda: nn.GRU(4, 5, 2, batch_first=True),
        lambda: nn.RNN(4, 5, nonlinearity="relu", bias=False, bidirectional=True),
        lambda: nn.RNN(4, 5),
    ],
)
def test_recurrent_layers(make, consumer, tmp_path):
    model, x = make().eval(), torch.randn(5, 3, 4)
    assert_same(consumer(torch.export.export(model, (x,)), tmp_path)(x), model(x))


def test_an_int_may_be_an_input():
    def model(x, count):
        return x[:count] * count if count % 2 == 0 else x

    engine = lowbeam.compile(Function(model), (torch.ones(9), 4), dynamic_shapes={"args": (None, Dim.DYNAMIC)})
    assert_same(engine(torch.ones(9), 6), torch.full((6,), 6.0))
    with pytest.raises(lowbeam.Error, match="to be even"):
        engine(torch.ones(9), 5)


def test_an_assertion_on_data_keeps_its_message():
    def model(x):
        torch._assert_async((x > 0).all(), "the weights must be positive")
        return x.log()

    engine = lowbeam.compile(Function(model), (torch.ones(3),))
    with pytest.raises(lowbeam.Error, match="the weights must be positive"):
        engine(torch.zeros(3))
    assert_same(engine(torch.ones(3)), torch.zeros(3))


def test_regions_are_inlined_with_their_casts():
    layer = nn.Linear(4, 4)

    def model(x):
        with torch.no_grad():
            x = x + 1
        with torch.autocast("cpu", torch.bfloat16):
            low = layer(x).softmax(-1)
            with torch.autocast("cpu", enabled=False):
                return low, low.float() @ x.t()

    x = torch.randn(3, 4)
    with torch.enable_grad():
        program = torch.export.export(Function(model), (x,))
    assert_same(lowbeam.compile(program)(x), model(x), 2e-2)
