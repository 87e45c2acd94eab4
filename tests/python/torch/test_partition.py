"""Operators that lowbeam lacks: left to PyTorch, or taught by a decomposition."""

import copy
import random
import warnings

import lowbeam
import pytest
import torch
from support import assert_same, consumers, custom_ops
from support.custom_ops import Sandwich, halve_, positive_rows, soft_clip
from support.small_models import Function, Tally
from torch import nn

AXES = {0: "batch", 1: "length"}


def split(model, *args, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lowbeam.FallbackWarning)
        return lowbeam.compile(model, args, require_full_compilation=False, **options)


def test_a_custom_operator_runs_between_two_engines():
    model = Sandwich()
    with pytest.warns(lowbeam.FallbackWarning, match="in 2 engines") as caught:
        engine = lowbeam.compile(model, (torch.randn(2, 5, 4),), dynamic_shapes=AXES, require_full_compilation=False)
    assert len(caught) == 1
    assert caught.pop().message.args[0].splitlines()[1].startswith("  testing.soft_clip.default (custom_ops.py:")
    assert (engine.engine_count, engine.pytorch_operators) == (2, ["testing.soft_clip.default"])
    with torch.autograd.profiler.profile() as profile:
        result = engine(x := torch.randn(3, 7, 4))
    assert not {"aten::linear", "aten::tanh"} & {event.name for event in profile.function_events}
    assert_same(result, model(x))

    with pytest.raises(lowbeam.Error, match="axis 2 must be 4"):
        engine(torch.randn(3, 7, 5))
    with pytest.raises(lowbeam.Error, match=r"input 'x' is torch\.float64"):
        engine(x.double())
    with pytest.raises(lowbeam.Error, match="a file cannot hold"):
        engine.save("m.lbe")
    engine.update_weights((model := Sandwich()).state_dict())
    assert_same(engine(x), model(x))


def test_it_is_refused_unless_partitioning_is_asked_for():
    with pytest.raises(lowbeam.Error, match=r"testing.soft_clip.default \(custom_ops.py:\d+\): this operator is not"):
        lowbeam.compile(Sandwich(), (torch.randn(2, 5, 4),))
    assert type(split(nn.ReLU(), torch.ones(2))) is lowbeam.Engine


def test_operators_on_parallel_paths_share_their_engines():
    model = Function(lambda x: sum(soft_clip(x.sin() * k, 0.5).exp() for k in range(4)))
    engine = split(model, x := torch.randn(5))
    assert (engine.engine_count, len(engine.pytorch_operators)) == (2, 4)
    assert_same(engine(x), model(x))


@pytest.mark.parametrize(
    ("options", "engines", "in_pytorch"),
    [
        ({"min_block_size": 2}, 1, ["testing.soft_clip.default", "aten.linear.default"]),
        (
            {"torch_executed_ops": {"torch.ops.aten.tanh.default"}},
            2,
            ["aten.tanh.default", "testing.soft_clip.default"],
        ),
        (
            {"torch_executed_ops": [torch.ops.aten.addmm.default]},
            1,
            ["aten.linear.default", "testing.soft_clip.default", "aten.linear.default"],
        ),
    ],
)
def test_options_move_operators_to_pytorch(options, engines, in_pytorch):
    with pytest.warns(lowbeam.FallbackWarning):
        engine = lowbeam.compile(model := Sandwich(), (x := torch.randn(2, 5, 4),), **options)
    assert (engine.engine_count, engine.pytorch_operators) == (engines, in_pytorch)
    expected = model(x)
    model.last.weight.zero_()
    assert_same(engine(x), expected)


@pytest.mark.parametrize("after", [lambda x: x, lambda x: soft_clip(x, 3.0)], ids=["whole", "partitioned"])
def test_a_given_buffer_starts_anew_in_every_session(after):
    engine = split(model := Tally(after), x := torch.randn(4))
    sessions = [engine, engine.session(), engine.session()]
    for session in sessions:
        session(x)
    sessions[1].update_weights({"total": torch.full((4,), 0.25)})
    model.total.fill_(0.25)
    assert_same([session(x) for session in (*sessions, engine.session())], [model(x)] * 4)


def test_weights_that_one_part_refuses_reach_no_part():
    model = nn.Sequential(nn.Linear(256, 256), Function(lambda x: soft_clip(x, 3.0)), nn.Linear(256, 256))
    engine = split(model, x := torch.randn(2, 256), quantize="int8-weights")
    before = engine(x)
    with pytest.raises(lowbeam.Error, match="cannot be quantized"):
        engine.update_weights({"0.weight": torch.zeros(256, 256), "2.weight": torch.full((256, 256), torch.nan)})
    assert torch.equal(engine(x), before)


def test_a_dry_run_only_reports(tmp_path, capsys):
    engine = lowbeam.compile(model := Sandwich(), (x := torch.randn(2, 5, 4),), dryrun=tmp_path / "report")
    report = capsys.readouterr().out
    assert report.startswith("Dry run: lowbeam would run 3 operators in 2 engines, and 1 in PyTorch:\n")
    assert (tmp_path / "report").read_text() == report
    assert engine.engine_count == 0
    assert torch.equal(engine(x), model(x))


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.total = nn.Buffer(torch.ones(4))

    def forward(self, x):
        y = x.exp()
        row = y[0]
        halve_(y)
        x[1] = row + 1
        self.total.add_(row)
        return y * self.total


def test_state_belongs_to_the_engine():
    engine = split(model := Stateful(), x := torch.randn(3, 4))
    engine(x.clone())
    assert model.total.tolist() == [1] * 4
    model(x.clone())
    assert_same(engine.state(), {"total": model.total})
    engine.reset_state()
    assert engine.state()["total"].tolist() == [1] * 4
    with pytest.raises(lowbeam.Error, match="writes to input 'args_0', which shares memory"):
        split(Function(lambda x, y: soft_clip(x.add_(1), 1.0) * y), x, x)(x, x)


def sized_by_data(x):
    kept = positive_rows(x.sin())
    return kept.exp().flatten(), x[: kept.shape[0] // 2].cos(), kept.shape[0]


def number_crosses(x):
    count = (x > 0).sum().item()
    return soft_clip(x * count, 2.0) + count


def layout_matters(x):
    return soft_clip(x.t().sin(), 0.5).cos(), x.exp()[1:].as_strided((2, 2), (1, 3), 0) + 1


def unknown_dtype(x):
    return (x * 3).to(torch.float8_e4m3fn).t().float() + 1


def in_a_branch(x):
    return torch.cond(x.sum() > 0, lambda x: soft_clip(x, 0.1), torch.sin, (x * 2,)).exp()


def complex_numbers(x):
    z = torch.fft.fft(x)
    return z * soft_clip(z.abs(), 1.0)


@pytest.mark.parametrize(
    "model",
    [
        Stateful(),
        *map(Function, (sized_by_data, number_crosses, layout_matters, unknown_dtype, in_a_branch, complex_numbers)),
    ],
)
def test_what_crosses_between_the_two_sides(model):
    engine = split(model, torch.randn(3, 4), dynamic_shapes={0: "rows"})
    assert engine.engine_count > 0
    assert "aten.exp.default" not in engine.pytorch_operators
    for rows in (5, 4, 6):
        ours, theirs = (x := torch.randn(rows, 4)), x.clone()
        assert_same([engine(ours), ours], [model(theirs), theirs])


@pytest.mark.parametrize("seed", range(8))
def test_random_graphs_with_writes_and_views(seed):
    steps = [
        lambda a, b: a * b.tanh(),
        lambda a, b: soft_clip(a, 0.5) - b,
        lambda a, b: soft_clip(a, 0.7),
        lambda a, b: a.add_(b.sin()),
        lambda a, b: a.t().contiguous().t(),
        lambda a, b: a[:, :],
        lambda a, b: a.flatten().roll(b.shape[0]).view(b.shape),
    ]

    def run(*values):
        choose, values = random.Random(seed).choice, list(values)
        for _ in range(12):
            values.append(choose(steps)(choose(values), choose(values)))
        return values[-4:]

    engine = split(Function(run), torch.randn(3, 4), torch.randn(3, 4), dynamic_shapes={0: "rows"})
    theirs = copy.deepcopy(ours := [torch.randn(5, 4), torch.randn(5, 4)])
    assert_same([engine(*ours), ours], [run(*theirs), theirs])


@pytest.mark.parametrize("consumer", [consumers.cpu, consumers.onnx, consumers.fx])
def test_a_decomposition_serves_every_target(consumer, tmp_path):
    op = custom_ops.define(f"taught_for_{consumer.__name__}")
    lowbeam.register_decomposition(op)(custom_ops.soft_clip_in_torch)
    program = torch.export.export(model := Sandwich(op), (x := torch.randn(2, 5, 4),))
    assert_same(consumer(program, tmp_path)(x), model(x))


def test_a_decomposition_makes_one_engine_and_needs_no_fake_kernel():
    model, x = Sandwich(custom_ops.define("unfaked", has_fake=False)), torch.randn(2, 5, 4)
    with pytest.raises(lowbeam.Error, match=r"remedy: .*lowbeam\.register_decomposition"):
        split(model, x)
    lowbeam.register_decomposition("testing::unfaked", custom_ops.soft_clip_in_torch)
    engine = split(model, x)
    assert type(engine) is lowbeam.Engine
    assert_same(engine(x), model(x))


def test_a_decomposition_reaches_into_a_branch():
    lowbeam.register_decomposition(op := custom_ops.define("branched"), custom_ops.soft_clip_in_torch)
    model = Function(lambda x: op(torch.cond(x.sum() > 0, lambda x: op(x, 0.5), torch.sin, (x,)), 0.3))
    engine = lowbeam.compile(model, (x := torch.rand(3, 4),))
    assert_same([engine(x), engine(-x)], [model(x), model(-x)])


def test_bad_decompositions_are_refused():
    with pytest.raises(lowbeam.Error, match=r"no operator named 'testing\.absent'"):
        lowbeam.register_decomposition("testing::absent", torch.sin)
    lowbeam.register_decomposition(op := custom_ops.define("broken"), lambda x: x)
    with pytest.raises(lowbeam.Error, match=r"decomposition of testing.broken.default fails: .* 1 positional argument"):
        lowbeam.compile(torch.export.export(Sandwich(op), (torch.randn(2, 5, 4),)))
