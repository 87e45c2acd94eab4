"""The `torch.compile` backend."""

import copy
import gc
import logging
import os
import weakref
from concurrent.futures import ThreadPoolExecutor

import lowbeam
import pytest
import torch
from support import assert_same, custom_ops, language_models
from support.custom_ops import Sandwich
from torch import nn

WHOLE = {"require_full_compilation": True}


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch.compiler.reset()


@pytest.fixture
def steps(caplog):
    """Gives the first word of each long step since it was last called."""
    caplog.set_level(logging.INFO, "lowbeam")

    def since():
        words = [message.split()[0] for message in caplog.messages if " took " in message]
        caplog.clear()
        return words

    return since


def compiled(model, options=WHOLE, **settings):
    return torch.compile(model, backend="lowbeam", options=options, **settings)


def block():
    return nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64), nn.GELU(), nn.Linear(64, 64)).eval()


@pytest.mark.parametrize(("dynamic", "compiles"), [(False, 3), (None, 2), (True, 1)])
def test_static_and_dynamic_sizes(dynamic, compiles, steps):
    model = language_models.distilbert()
    run = compiled(model, dynamic=dynamic, fullgraph=True)
    for size in [(2, 5), (3, 7), (6, 9), (2, 5)]:
        ids = torch.randint(97, size)
        assert_same(run(ids, (ids > 9).long()), model(ids, (ids > 9).long()))
    assert steps().count("compiling") == compiles


def test_the_options_of_torch_tensorrt():
    options = {
        "truncate_long_and_double": True,
        "truncate_double": True,
        "enabled_precisions": {torch.float16, torch.float32},
        "device": torch.device("cpu"),
        "min_block_size": 5,
        "use_fp32_acc": False,
        "disable_tf32": True,
        "use_explicit_typing": True,
    }
    run = compiled(model := block(), options | WHOLE, dynamic=False)
    run(x := torch.randn(3, 64))
    with torch.autograd.profiler.profile() as profile:
        result = run(x)
    assert "aten::linear" not in {event.name for event in profile.function_events}
    assert_same(result, model(x))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_blocksize": 2}, "no option named 'min_blocksize'; did you mean 'min_block_size'"),
        ({"device": "mps"}, "no engine for the device 'mps'"),
        ({"tf32": True, "disable_tf32": True}, "contradict each other"),
        ({"debug": "yes"}, "debug must be True or False"),
        ({"enabled_precisions": torch.half}, "must be a set of dtypes"),
        ({"torch_executed_ops": {"aten.sine"}}, "no operator named 'aten.sine'"),
        ({"torch_executed_ops": {"sin"}} | WHOLE, "which require_full_compilation forbids"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(lowbeam.Error, match=message):
        compiled(torch.nn.ReLU(), options)(torch.ones(1))


def test_debug_shows_the_program(caplog):
    compiled(nn.ReLU(), {"debug": True})(torch.ones(1))
    assert "aten.relu" in caplog.text
    assert not logging.getLogger("lowbeam").isEnabledFor(logging.INFO)


def test_a_custom_operator_is_left_refused_or_decomposed(steps):
    model, x = Sandwich(op := custom_ops.define("under_dynamo")), torch.randn(2, 5, 4)
    with pytest.warns(UserWarning, match="in 2 engines, and 1 in PyTorch:\n  testing.under_dynamo.default .custom_ops"):
        assert_same(compiled(model, None, dynamic=True)(x), model(x))
    with pytest.raises(lowbeam.Error, match="this operator is not supported"):
        compiled(model)(x)
    lowbeam.register_decomposition(op, custom_ops.soft_clip_in_torch)
    assert_same(compiled(model)(x), model(x))


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model[0].weight[17, 33].add_(5),
        lambda model: model[0].weight.data.add_(0.1),
        lambda model: model[3].bias.detach().numpy().put(40, 9),
        lambda model: model.load_state_dict(block().state_dict()),
        lambda model: setattr(model[0].weight, "data", torch.randn(64, 64)),
        lambda model: setattr(model[0], "weight", nn.Parameter(torch.randn(64, 64))),
        lambda model: model[1].running_mean.add_(1),
    ],
)
def test_weights_are_packed_once_and_changes_are_noticed(change, steps):
    run, x = compiled(model := block()), torch.randn(3, 64)
    run(x), run(x)
    assert steps() == ["exporting", "compiling"]
    change(model)
    assert_same([run(x), run(x)], [model(x)] * 2)
    assert steps() == ["compiling"]


def test_modules_that_share_a_graph_keep_their_own_weights(steps):
    models, x = [block() for _ in range(3)], torch.randn(3, 64)
    for model in models * 2:
        assert_same(compiled(model)(x), model(x))
    assert steps() == ["exporting", "compiling", "compiling", "compiling"]
    storage = weakref.ref(models[0][0].weight.untyped_storage())
    del models[0]
    gc.collect()
    assert storage() is None


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain, self.written, self.replaced = (
            nn.Parameter(torch.randn(3)),
            nn.Buffer(torch.ones(3)),
            nn.Buffer(torch.ones(3)),
        )

    def forward(self, x):
        self.replaced = self.replaced + x
        return self.written.mul_(2) * self.gain + self.replaced


def test_state_lives_in_the_module(steps):
    run, twin = compiled(model := Counter()), copy.deepcopy(model)
    for x in torch.randn(8, 3):
        steps()
        assert_same([run(x), *model.buffers()], [twin(x), *twin.buffers()])
    assert steps() == []


def test_views_and_strides_survive_a_graph_break():
    def function(x):
        row, y = x.add_(1)[0], x.t() * 2
        column = y[:, 1]
        torch._dynamo.graph_break()
        row.mul_(3), column.zero_()
        torch._dynamo.graph_break()
        return x + 1, y.t().view(-1)

    ours, theirs = (x := torch.randn(3, 4)), x.clone()
    assert_same([compiled(function)(ours), ours], [function(theirs), theirs])


def test_a_write_to_inputs_that_share_memory():
    def function(x, y):
        return x.add_(1) * y

    ours, theirs = (x := torch.randn(4)), x.clone()
    with pytest.raises(lowbeam.Error, match="shares memory"):
        compiled(function)(ours[:3], ours[1:])
    with pytest.warns(UserWarning, match="leaves a whole graph to PyTorch"):
        assert_same(compiled(function, None)(ours[:3], ours[1:]), function(theirs[:3], theirs[1:]))


def test_numbers_that_change(steps):
    run, x = compiled(lambda x, count, scale: (x.repeat(count) * scale, count + 1)), torch.randn(3)
    for count in range(2, 9):
        assert_same(run(x, count, count / 7), (x.repeat(count) * (count / 7), count + 1))
    assert steps().count("compiling") <= 3


def test_autocast_and_inference_mode():
    with torch.inference_mode():
        run, x = compiled(model := block()), torch.randn(3, 64)
        assert_same(run(x), model(x))
        with torch.autocast("cpu", torch.bfloat16):
            assert_same(run(x), model(x))
        inside = torch.autocast("cpu", torch.bfloat16)(lambda x: model(x))
        assert_same(compiled(lambda x: (inside(x), model(x)))(x), (inside(x), model(x)))


def test_random_numbers_follow_the_seed():
    run, x = compiled(lambda x: x + torch.rand_like(x)), torch.zeros(8)
    first, second = (torch.manual_seed(1), run(x), run(x))[1:]
    assert not torch.equal(first, second)
    assert torch.equal((torch.manual_seed(1), run(x))[1], first)


def test_with_gradients_enabled_it_runs_and_backward_raises():
    model, x = block(), torch.randn(3, 64)

    def in_two_graphs(x):
        y = model(x)
        torch._dynamo.graph_break()
        return y.mul_(2)[0], x + 1

    with torch.enable_grad():
        for function in (lambda x: (model(x), x + 1)), in_two_graphs:
            result, constant = compiled(function)(x)
            assert_same(result.add_(1).detach(), function(x)[0].detach() + 1)
            assert not constant.requires_grad
            with pytest.raises(lowbeam.Error, match="backward has reached a result of lowbeam"):
                (result.sum() + model[0].bias.sum()).backward()
        assert not compiled(lambda x: model(x).detach())(x).requires_grad
        model.requires_grad_(False)
        assert not compiled(model)(x).requires_grad


def test_engines_start_no_threads_until_pytorchs_are_held_up():
    model, x = nn.Linear(512, 512), torch.randn(256, 512)
    expected = model(x).sin()

    def first_call():
        torch.randn(512, 512).sin()  # PyTorch starts a team for this thread
        before = set(os.listdir("/proc/self/task"))
        assert_same(compiled(model.requires_grad_(False))(x).sin(), expected)
        assert set(os.listdir("/proc/self/task")) <= before

    with ThreadPoolExecutor(1) as pool:  # whose team has not been held up yet, however busy the machine is
        pool.submit(first_call).result()
