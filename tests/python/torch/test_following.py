"""`optimize` and `torch.compile` give eager's answer however the module changes between calls."""

import collections
import contextvars
import copy
import ctypes
import dataclasses
import functools
import gc
import os
import random
import sys
import types
import weakref

import lowbeam
import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from support import arithmetic_in_pytorch, assert_same, language_models
from support.small_models import Function
from torch import nn

GAIN = 1.0
OFFSET = contextvars.ContextVar("offset", default=0)

WRAPPERS = {"optimize": lowbeam.optimize, "compile": functools.partial(torch.compile, backend="lowbeam")}
with_each_wrapper = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch.compiler.reset()
    with torch._dynamo.config.patch(recompile_limit=100):
        yield


@dataclasses.dataclass(slots=True)
class Processor:
    power: int = 1

    def __call__(self, x):
        return x**self.power


class Knobs(nn.Module):
    sign = 1

    def __init__(self):
        super().__init__()
        self.embed, self.conv, self.linear = nn.Embedding(99, 64), nn.Conv1d(3, 3, 3, padding=1), nn.Linear(64, 96)
        self.scaling, self.shifts, self.act = {"default": 1.0}, [0.5, [1]], torch.relu
        self.config, self.processor = types.SimpleNamespace(temperature=1.0), Processor()
        self.tables, self.disabled, self.tail = [torch.ones(96)], set(), nn.Sequential()

    def forward(self, ids):
        y = self.processor(self.act(self.linear(self.conv(self.embed(ids))))) * self.tables[0] * self.sign * GAIN
        y = y * self.scaling["default"] / self.config.temperature * getattr(self, "late", 1.0)
        return self.tail(y if "shift" in self.disabled else F.silu(y) + self.shifts[0] + sum(self.shifts[1]))


def scale_forward(module, factor):
    inner = module.forward
    module.forward = lambda x: inner(x) * factor


class Negated(nn.Linear):
    def forward(self, x):
        return -super().forward(x)


def remove_hooks(model):
    for part in model.modules():
        part._forward_hooks.clear()


# Each takes the model, and a number from 0.5 to 2.
EDITS = {
    "dict": lambda m, r: m.scaling.update(default=r),
    "list": lambda m, r: m.shifts.__setitem__(0, r),
    "inner_list": lambda m, r: m.shifts[1].append(2),
    "set": lambda m, r: m.disabled.symmetric_difference_update({"shift"}),
    "tuples": lambda m, r: vars(m.conv).update(padding=(d := m.conv.padding[0] % 2 + 1,), dilation=(d,)),
    "function": lambda m, r: setattr(m, "act", torch.tanh if m.act is torch.relu else torch.relu),
    "partial": lambda m, r: setattr(m, "act", functools.partial(F.leaky_relu, negative_slope=r)),
    "config": lambda m, r: setattr(m.config, "temperature", r),
    "slot": lambda m, r: setattr(m.processor, "power", 3 - m.processor.power),
    "new_attribute": lambda m, r: setattr(m, "late", r),
    "hides_class_attribute": lambda m, r: setattr(m, "sign", -m.sign),
    "tensor_in_list": lambda m, r: m.tables.__setitem__(0, torch.rand(96)),
    "write_to_tensor_in_list": lambda m, r: m.tables[0][7:9].fill_(r),
    "patched_forward": lambda m, r: scale_forward(m.linear, r),
    "class": lambda m, r: setattr(m.linear, "__class__", Negated if type(m.linear) is nn.Linear else nn.Linear),
    "hook": lambda m, r: m.conv.register_forward_hook(lambda module, args, y: y * r),
    "pre_hook": lambda m, r: m.linear.register_forward_pre_hook(lambda module, args: args[0] + r),
    "no_hooks": lambda m, r: remove_hooks(m),
    "submodule": lambda m, r: setattr(m, "linear", nn.Linear(64, 96)),
    "appended": lambda m, r: m.tail.append(nn.Linear(96, 96)),
    "parameter": lambda m, r: setattr(m.linear, "weight", nn.Parameter(torch.randn(96, 64))),
    "data": lambda m, r: setattr(m.linear.weight, "data", torch.randn(64, 96).T),
    "rows": lambda m, r: m.linear.weight.data[5:8].fill_(r),
    "element": lambda m, r: m.conv.weight.data[1, 2, 0].fill_(r),
    "numpy": lambda m, r: m.embed.weight.detach().numpy()[7].fill(r),
    "state_dict": lambda m, r: m.load_state_dict({name: x * r for name, x in m.state_dict().items()}),
}
IDS = torch.tensor([[7, 8, 9]])


@pytest.mark.parametrize("edit", EDITS)
def test_each_kind_of_edit(edit):
    fast = lowbeam.optimize(model := Knobs().eval())
    fast(IDS)
    EDITS[edit](model, 1.5)
    assert_same(fast(IDS), model(IDS))
    assert not arithmetic_in_pytorch(lambda: fast(IDS))


@with_each_wrapper
@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 12))])
def test_random_edits(wrap, seed):
    chance, fast = random.Random(seed), wrap(model := Knobs().eval())
    history = []
    for _ in range(16):
        for name in chance.sample(list(EDITS), chance.choice([1, 1, 2])):
            EDITS[name](model, chance.uniform(0.5, 2))
            history.append(name)
        ids = torch.randint(5, 12, (chance.randint(1, 3), 3))
        print(history)
        assert_same(fast(ids), model(ids))


def test_what_the_code_names_outside_the_module(monkeypatch):
    factor = 1

    def outside(x):
        return x * factor + OFFSET.get() + int(os.environ.get("LOWBEAM_TEST_SHIFT", "0"))

    def set_factor():
        nonlocal factor
        factor = 2

    fast = lowbeam.optimize(model := nn.Sequential(Knobs(), Function(outside)).eval())
    hooks = []
    edits = [
        lambda: None,
        set_factor,
        lambda: OFFSET.set(3),
        lambda: monkeypatch.setenv("LOWBEAM_TEST_SHIFT", "4"),
        lambda: monkeypatch.setattr(sys.modules[__name__], "GAIN", 3),
        lambda: monkeypatch.setattr(Knobs, "sign", -1),
        lambda: monkeypatch.setattr(Processor, "__call__", lambda self, x: x + 1),
        lambda: monkeypatch.setattr(F, "silu", F.gelu),
        lambda: monkeypatch.setattr(nn.Linear, "forward", lambda self, x: x @ self.weight.T),
        lambda: hooks.append(nn.modules.module.register_module_forward_hook(lambda module, args, y: y + 1)),
        lambda: hooks.pop().remove(),
    ]
    try:
        for edit in edits:
            edit()
            assert_same(fast(IDS), model(IDS))
    finally:
        for hook in hooks:
            hook.remove()


def test_values_that_python_reads():
    model = Function(lambda x: x[: model.length] * model.gain.item() + torch.from_numpy(model.array))
    model.length, model.gain, model.array = torch.tensor(3), torch.tensor(2.0), np.ones(1, np.float32)
    fast, x = lowbeam.optimize(model), torch.randn(9)
    for edit in lambda: None, lambda: model.length.add_(1), lambda: model.gain.add_(1), lambda: model.array.fill(5):
        edit()
        assert_same(fast(x), model(x))


def test_the_state_of_a_branch_and_of_a_function_that_is_an_argument():
    gains = [1, 2]
    branching = Function(lambda x: torch.cond(x.sum() > 0, lambda x: x * gains[0], lambda x: -x, (x,)))
    for model, arguments in (branching, ()), (Function(lambda x, f: f(x)), (lambda x: x * gains[1],)):
        fast, x = lowbeam.optimize(model), torch.ones(3)
        for _ in range(2):
            assert_same(fast(x, *arguments), model(x, *arguments))
            gains[:] = [gain + 2 for gain in gains]


def test_going_back_to_an_earlier_state_compiles_nothing():
    fast = lowbeam.optimize(model := Knobs().eval())
    for edit in ["set", "function"] * 4:
        EDITS[edit](model, 1.0)
        assert_same(fast(IDS), model(IDS))
    assert fast.compile_count == 4


def test_a_float_that_changes_becomes_an_input_with_conditions():
    def scaled(x):
        gain = model.gain if isinstance(model.gain, float) else model.gain[0]
        return x if gain == 1 else x * gain if gain < 5 else x / gain

    model = Function(scaled)
    fast, x = lowbeam.optimize(model), torch.randn(1, 3)
    for model.gain, compiles in [(0.5, 1), (0.7, 2), (0.2, 2), (1.0, 3), (3.0, 3), (6.0, 4), (7.0, 4), (1.0, 4)]:
        assert_same(fast(x), model(x))
        assert fast.compile_count == compiles


def test_a_float_that_an_operator_needs_constant():
    fast = lowbeam.optimize(model := nn.Sequential(nn.LayerNorm(4), nn.LeakyReLU(), nn.Softplus()))
    for value in 0.1, 0.2, 0.3:
        model[0].eps = model[1].negative_slope = model[2].beta = value
        assert_same(fast(x := torch.randn(3, 4)), model(x))


# Weights


def mapped(weight, folder):
    safetensors.torch.save_file({"weight": weight}, folder / "weight.safetensors")
    return safetensors.torch.load_file(folder / "weight.safetensors")["weight"]


def misaligned(weight, folder):
    memory = bytearray(bytes(3) + weight.numpy().tobytes())
    return torch.frombuffer(memory, dtype=weight.dtype, offset=3).view(weight.shape)


def raw_view(weight):
    return np.ctypeslib.as_array((ctypes.c_float * weight.numel()).from_address(weight.data_ptr()))


# Where a weight lies, and how to get something to write through: before the first call, or after it.
MEMORIES = {
    "numpy_before": (lambda weight, folder: weight, lambda weight: weight.numpy(), True),
    "dlpack_before": (lambda weight, folder: weight, np.from_dlpack, True),
    "view_before": (lambda weight, folder: weight, lambda weight: weight.data, True),
    "pointer_after": (lambda weight, folder: weight, raw_view, False),
    "from_numpy": (lambda weight, folder: torch.from_numpy(weight.numpy().copy()), raw_view, True),
    "shared": (lambda weight, folder: weight.share_memory_(), raw_view, True),
    "misaligned": (misaligned, raw_view, True),
    "mapped": (mapped, raw_view, True),
}


@with_each_wrapper
@pytest.mark.parametrize("memory", MEMORIES)
def test_a_write_by_any_means(wrap, memory, tmp_path):
    place, open_for_writing, is_opened_before = MEMORIES[memory]
    model, x = nn.Sequential(nn.Conv2d(32, 32, 3), nn.Flatten(), nn.Linear(128, 70)), torch.randn(2, 32, 4, 4)
    for layer in model[0], model[2]:
        layer.weight.data = place(layer.weight.data.clone(), tmp_path / ".")
        (tmp_path / "weight.safetensors").unlink(missing_ok=True)
    fast = wrap(model)
    if not is_opened_before:
        fast(x)
    views = [open_for_writing(layer.weight.detach()).reshape(-1) for layer in (model[0], model[2])]
    for step in range(4):
        assert_same(fast(x), model(x))
        views[step % 2][1000 + step] = 9.0


@with_each_wrapper
def test_weights_without_a_version_counter(wrap):
    with torch.inference_mode():
        fast, x = wrap(model := nn.Sequential(nn.Linear(128, 128))), torch.randn(3, 128)
        for _ in range(3):
            assert_same(fast(x), model(x))
            model.load_state_dict({"0.weight": model[0].weight.index_fill(0, torch.tensor([5]), x[0, 0])}, False)
            x = x.roll(1)


@pytest.mark.parametrize("make", [language_models.gpt2, language_models.distilbert])
def test_a_model_whose_checkpoint_is_mapped_at_an_odd_address(make):
    model = make()
    for weight in model.parameters():
        weight.data = misaligned(weight.data, None)
    fast = lowbeam.optimize(model)
    for size in (4, 16), (1, 2):
        ids = torch.randint(97, size)
        assert_same(fast(ids).logits, model(ids).logits)


def test_quantized_weights_are_followed():
    fast, x = lowbeam.optimize(model := nn.Linear(256, 256), quantize="int8-weights"), torch.randn(3, 256)
    for row in range(3):
        assert_same(fast(x), lowbeam.compile(model, (x,), quantize="int8-weights")(x))
        model.weight.data[row] += 1


def test_tensor_subclasses_are_followed():
    from torchao.quantization import Int8WeightOnlyConfig, quantize_

    quantize_(model := nn.Sequential(nn.Linear(256, 256)), Int8WeightOnlyConfig())
    fast, x = lowbeam.optimize(model), torch.randn(3, 256)
    for row in range(3):
        assert_same(fast(x), model(x))
        getattr(model[0].weight, model[0].weight.__tensor_flatten__()[0][0])[row] = 7


def test_replaced_weights_are_let_go():
    fast = lowbeam.optimize(model := nn.Sequential(nn.Linear(128, 128)))
    fast(torch.ones(2, 128)), fast(torch.ones(2, 3, 128))
    old = weakref.ref(model[0].weight.untyped_storage())
    model[0] = nn.Linear(128, 128)
    fast(torch.ones(2, 128))
    gc.collect()
    assert old() is None


def test_a_function_that_was_an_argument_is_let_go():
    model, kept = Function(lambda x, f: f(x)), lambda x: x + 1
    engine = lowbeam.compile(model, (x := torch.ones(2), copy.copy(kept)))
    other = weakref.ref(function := lambda x: x + 2)
    with pytest.raises(lowbeam.Error, match="exporting fixed it"):
        engine(x, function)
    del function
    gc.collect()
    assert other() is None
    assert_same(engine(x, kept), x + 1)


def test_attributes_that_the_code_cannot_read_cost_no_export():
    fast = lowbeam.optimize(model := Knobs().eval())
    model.owner = types.SimpleNamespace(results=[])
    for model.calls in range(3):
        model.owner.results.append(fast(IDS))
        with model.conv.register_forward_hook(double):
            assert_same(fast(IDS), model(IDS))
    assert fast.compile_count == 2


def double(module, args, y):
    return y * 2


def settings_module():
    settings = types.ModuleType("settings")
    settings.gain = 1
    return settings, lambda held: held.gain, lambda: setattr(settings, "gain", 2)


def computed_name():
    record = types.SimpleNamespace(gain_1=1)
    return record, lambda held: getattr(held, f"gain_{len('x')}"), lambda: setattr(record, "gain_1", 2)


def all_attributes():
    record = types.SimpleNamespace(unnamed=1)
    return record, lambda held: sum(vars(held).values()), lambda: setattr(record, "unnamed", 2)


class Gains:
    def total(self):
        return sum(self.__dict__.values())


def own_attributes():
    gains = Gains()
    return gains, lambda held: held.total(), lambda: setattr(gains, "unnamed", 2)


def gradient_flag():
    weight = torch.ones(1)
    return weight, lambda held: 1 + held.requires_grad, weight.requires_grad_


def read_only_view():
    table = {"gain": 1}
    return types.MappingProxyType(table), lambda held: held["gain"], lambda: table.update(gain=2)


def order():
    table = collections.OrderedDict(a=1, b=2)
    return table, lambda held: next(iter(held.values())), lambda: table.move_to_end("a")


def distribution():
    normal = torch.distributions.Normal(torch.zeros(2), torch.ones(2), validate_args=False)
    return normal, lambda held: held.mean, lambda: setattr(normal, "loc", torch.ones(2))


@pytest.mark.parametrize(
    "make",
    [
        settings_module,
        computed_name,
        all_attributes,
        own_attributes,
        gradient_flag,
        read_only_view,
        order,
        distribution,
    ],
)
def test_other_ways_to_hold_state(make):
    held, read, edit = make()
    model = Function(lambda x: x * read(model.held))
    model.held = held
    fast, x = lowbeam.optimize(model), torch.randn(2)
    fast(x)
    edit()
    assert_same(fast(x), model(x))


def test_a_sealed_weight_can_be_offloaded_and_brought_back():
    fast, x = lowbeam.optimize(model := nn.Linear(128, 128)), torch.randn(2, 128)
    fast(x)
    storage = model.weight.untyped_storage()
    storage.resize_(0), storage.resize_(4 * 128 * 128)
    model.weight.fill_(0.5)
    assert_same(fast(x), model(x))


def test_a_write_after_contiguous_reaches_what_it_does_in_pytorch():
    fast = lowbeam.optimize(model := Function(lambda x: x.contiguous().add_(1) * 2))
    for x in torch.randn(3, 3), torch.randn(3, 3).T:
        twin = x.clone()
        assert_same([fast(x), x], [model(twin), twin])
