"""Graphs that come from the disk. A second wrapper of a second module finds them as a second process would."""

import collections
import enum
import functools
import gc
import json
import logging
import os
import runpy
import sys
import types
import typing

import lowbeam
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import assert_same, output_of
from torch import nn

X = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))
OFFSET = 1
SETTINGS = types.ModuleType("users_settings")
SETTINGS.gain = 1


def helper(x):
    return x + OFFSET


def scaling(factor):
    return lambda x: x * factor


class Model(nn.Module):
    shift = 0

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.slope, self.table, self.flags, self.scale = 0.5, {"power": [2]}, {"a", "b"}, scaling(2)
        self.index, self.array, self.activation = torch.tensor(1), np.ones(4, np.float32), torch.relu
        self.register_buffer("total", torch.zeros(4))
        self.eval()

    def forward(self, x):
        x = F.leaky_relu(self.second(self.activation(self.first(x))), self.slope) + torch.tensor([1.0, 2, 3, 4])
        x = helper(self.scale(x)) ** self.table["power"][0] + self.shift + len(self.flags) + int(self.index)
        x = x * torch.from_numpy(self.array) * getattr(SETTINGS, "ga" + "in"[:]) * int(os.getenv("USERS_GAIN", "1"))
        self.total = self.total + x.sum(0)
        return x, x.t(), self.total


@pytest.fixture
def exports(monkeypatch):
    """Counts the calls of `torch.export`."""
    calls, export = [], torch.export.export
    monkeypatch.setattr(torch.export, "export", lambda *args, **kwargs: calls.append(1) or export(*args, **kwargs))
    return calls


def check(make, *inputs, **options):
    torch.manual_seed(seed := int(torch.randint(999, ())))
    optimized = lowbeam.optimize(make(), **options)
    torch.manual_seed(seed)
    twin = make()
    for x in inputs or [X]:
        assert_same(optimized(x), twin(x))


def test_a_graph_serves_other_weights_and_sizes(exports, cache_folder, monkeypatch):
    check(Model)
    monkeypatch.setenv("UNRELATED", "1")
    check(Model, torch.randn(7, 4), X)
    assert len(exports) == 1
    assert (cache_folder / "graphs").stat().st_mode & 0o077 == 0


def test_a_graph_from_the_cache_still_follows_its_module(exports):
    check(Model)
    optimized = lowbeam.optimize(model := Model())
    optimized(X)
    model.table["power"][0] = 3
    model.first.weight.data *= 2
    assert_same(optimized(X)[0], model(X)[0])
    assert len(exports) == 2


def test_it_holds_no_weights(cache_folder):
    check(lambda: nn.Sequential(nn.Linear(4, 100_000)).eval())
    (entry,) = (cache_folder / "graphs").iterdir()
    assert entry.stat().st_size < 20_000


OWN = sys.modules[__name__]
CHANGES = {
    "float": lambda model, _: setattr(model, "slope", 0.25),
    "nested list": lambda model, _: model.table["power"].insert(0, 3),
    "set": lambda model, _: model.flags.add("c"),
    "closure": lambda model, _: setattr(model, "scale", scaling(3)),
    "builtin": lambda model, _: setattr(model, "activation", torch.tanh),
    "array": lambda model, _: model.array.fill(2),
    "tensor's value": lambda model, _: model.index.fill_(5),
    "tie": lambda model, _: setattr(model.second, "weight", model.first.weight),
    "missing bias": lambda model, _: setattr(model.first, "bias", None),
    "hook": lambda model, _: model.first.register_forward_hook(lambda _, __, y: -y),
    "unread attribute": lambda model, _: setattr(model, "note", "a"),
    "class": lambda _, patch: patch.setattr(Model, "shift", 4),
    "global": lambda _, patch: patch.setattr(OWN, "OFFSET", 2),
    "function": lambda _, patch: patch.setattr(OWN, "helper", lambda x: x - 1),
    "module's attribute": lambda _, patch: patch.setattr(SETTINGS, "gain", 2),
    "environment": lambda _, patch: patch.setenv("USERS_GAIN", "2"),
    "layer of PyTorch": lambda _, patch: patch.setattr(nn.Linear, "forward", lambda _, x: x),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_misses(change, exports, monkeypatch):
    def changed():
        CHANGES[change](model := Model(), monkeypatch)
        return model

    check(Model)
    check(changed)
    assert len(exports) == 2


def test_other_options_and_settings_miss(exports):
    check(Model)
    check(Model, dynamic_shapes={})
    check(lambda: Model().double(), X.double())
    assert len(exports) == 3


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@functools.cache
def remembered():
    return 2


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x * remembered(), "remembered may answer from its cache"),
        (lambda x: x * len(sys.argv), "uses sys"),
        (lambda x: x * os.getpid(), "uses os.getpid"),
        (lambda x: x * (hash("a") % 7), "uses hash"),
        (lambda x, view=memoryview(b"ab"): x * view[0], "memoryview, whose state is hidden"),  # noqa: B008
    ],
)
def test_what_cannot_be_keyed_is_not_cached(function, reason, caplog, cache_folder):
    with caplog.at_level(logging.INFO, "lowbeam"):
        check(lambda: Calling(function))
    assert reason in caplog.text
    assert not list(cache_folder.glob("graphs/*"))


def test_a_replaced_function_of_pytorch_is_not_trusted(monkeypatch):
    for factor in 2, 3:
        monkeypatch.setattr(torch, "tanh", scaling(factor))
        check(lambda: Calling(lambda x: torch.tanh(x)))


def test_a_decorators_settings_count():
    def product(x):
        return x @ x.t()

    for is_enabled in True, False:
        check(lambda on=is_enabled: Calling(torch.autocast("cpu", torch.bfloat16, on)(product)))


def named_tuple(factor):
    class Pair(typing.NamedTuple):
        first: int

        def scale(self):
            return factor

    return lambda x, pair=Pair(0): x * pair.scale()  # noqa: B008


def enum_member(factor):
    member = enum.Enum("Kind", ["ONE"], module=__name__).ONE
    member.factor = factor
    return lambda x: x * member.factor


def default_factory(factor):
    table = collections.defaultdict(lambda: factor)
    return lambda x: x * table.default_factory()


def matched_field(factor):
    def function(x, settings=types.SimpleNamespace(kind=factor)):  # noqa: B008
        match settings:
            case types.SimpleNamespace(kind=2):
                return x
        return -x

    return function


def dispatched(factor):
    choose = functools.singledispatch(lambda _: 2)
    choose.register(int if factor == 3 else str, lambda _: 3)
    return lambda x: x * choose(0)


@pytest.mark.parametrize("make", [named_tuple, enum_member, default_factory, matched_field, dispatched])
def test_state_in_odd_places_is_never_stale(make):
    for factor in 2, 3:
        check(functools.partial(Calling, make(factor)))
        gc.collect()


def test_a_relative_import_is_followed(monkeypatch):
    monkeypatch.setitem(sys.modules, "users_package", types.ModuleType("users_package"))
    monkeypatch.setitem(sys.modules, "users_package.settings", SETTINGS)
    namespace = {"__name__": "users_package.model", "__package__": "users_package"}
    exec("def function(x):\n    from .settings import gain\n    return x * gain", namespace)
    for factor in 2, 3:
        monkeypatch.setattr(SETTINGS, "gain", factor)
        check(functools.partial(Calling, namespace["function"]))


def test_a_replaced_method_and_a_file_are_not_trusted(monkeypatch, tmp_path):
    for factor in 2, 3:
        check(lambda: Calling(lambda x, path=tmp_path / "flag": x * path.exists()))
        (tmp_path / "flag").touch()
        with monkeypatch.context() as patch:
            patch.setattr(torch.Tensor, "abs", scaling(factor), raising=False)
            check(lambda: Calling(lambda x: x.abs()))


def test_what_code_asks_about_a_call_is_guarded():
    class Asking(nn.Module):
        def forward(self, x, y):
            return x + y + (x is y) + 2 * x.is_contiguous() + 4 * torch.is_inference_mode_enabled()

    for optimized in lowbeam.optimize(model := Asking()), lowbeam.optimize(model):
        for x, is_inference in (X.t().contiguous().t(), False), (X + 1, True), (X + 1, False):
            with torch.inference_mode(is_inference), torch.no_grad():
                assert_same(optimized(x, X), model(x, X))
        with pytest.warns(lowbeam.FallbackWarning, match="whether two of its arguments are one tensor"):
            assert_same(optimized(X, X), model(X, X))


def test_an_object_that_cannot_be_described_costs_only_the_cache(caplog):
    with caplog.at_level(logging.INFO, "lowbeam"):
        check(lambda: Calling(lambda x, huge=10**5000: x * (huge % 7)))
    assert "making its key failed with ValueError" in caplog.text


def test_editing_the_source_misses(tmp_path, exports):
    source = "import torch\nclass M(torch.nn.Module):\n    def forward(self, x):\n        return x * {}\n"
    for factor in 2, 2, 3:
        (path := tmp_path / "users_model.py").write_text(source.format(factor))
        check(runpy.run_path(str(path), run_name="users_model")["M"])
    assert len(exports) >= 2


def test_damage_costs_only_time(cache_folder, exports):
    check(Model)
    (entry,) = (cache_folder / "graphs").iterdir()
    whole = entry.read_bytes()
    for damaged in b"", whole[:-1], whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:]:
        for each in entry.parent.iterdir():
            each.write_bytes(damaged)
        check(Model)
    check(Model)
    assert len(exports) == 4


def test_an_entry_can_name_no_other_function():
    from lowbeam._caching.partitions import _graph_from

    for node in (
        ["call_function", "eval", ["1"]],
        ["call_function", "aten.from_file.default", []],
        ["call_method", "x", []],
    ):
        with pytest.raises(ValueError, match="no partition calls"):
            _graph_from(json.loads(json.dumps([node])))


def test_the_cache_is_bounded_shown_and_cleared(cache_folder, command, exports, monkeypatch):
    def entries():
        return list((cache_folder / "graphs").glob("[0-9a-f]*"))

    check(lambda: Calling(scaling(0)))
    monkeypatch.setenv("LOWBEAM_CACHE_LIMIT", str(int(2.5 * entries()[0].stat().st_size)))
    for factor in 1, 0, 2, 0, 3:
        check(functools.partial(Calling, scaling(factor)))
    assert (len(exports), len(entries())) == (4, 2)
    (cache_folder / "graphs/notes.txt").touch()
    command.environment["LOWBEAM_CACHE"] = str(cache_folder)
    assert "graphs: 2 files" in command.output("cache")
    (cache_folder / "kernels").unlink(missing_ok=True)
    assert "graphs: 0 files" in command.output("cache", "clear")
    assert os.listdir(cache_folder / "graphs") == ["notes.txt"]


def test_a_folder_that_others_can_write_to_is_not_used(cache_folder, command, exports):
    check(Model)
    (cache_folder / "graphs").chmod(0o777)
    check(Model)
    command.environment["LOWBEAM_CACHE"] = str(cache_folder)
    assert len(exports) == 2
    assert "not in use, as other users can write to" in command.output("cache")


def test_torch_compile_uses_it_too(exports):
    for activation, width in (nn.ReLU, 5), (nn.ReLU, 5), (nn.Tanh, 5), (nn.ReLU, 6):
        torch.compiler.reset()
        model = nn.Sequential(nn.Linear(4, width), activation()).eval()
        assert_same(torch.compile(model, backend="lowbeam")(X), model(X))
    assert len(exports) == 3


GENERATE = """import sys, lowbeam, torch
from support import language_models
if sys.argv[1] == "second":
    torch.export.export = None
model, prompt = language_models.llama(), torch.randint(1, 97, (1, len(sys.argv[1])))
found = lowbeam.optimize(model).generate(prompt, max_new_tokens=5)
assert torch.equal(found, model.generate(prompt, max_new_tokens=5))"""


def test_a_second_process_generates_without_exporting():
    for turn in "first", "second":
        output_of(sys.executable, "-c", GENERATE, turn, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)})
