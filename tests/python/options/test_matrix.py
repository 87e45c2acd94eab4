"""Every option at every entry point. It works wherever its row in the table says that it has a meaning, and is refused
by name anywhere else. A new row is walked here by its example value, with no change to this file."""

import ctypes
import functools
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import lowbeam
import numpy as np
import onnx
import pytest
import torch
from conftest import Command
from lowbeam._native import OptionType
from lowbeam._options import OPTIONS, TARGETS
from safetensors.torch import save_file
from support import ROOT, assert_same, c_library, consumers
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*torch_executed_ops:lowbeam.FallbackWarning")
IN_PYTORCH = {"torch_executed_ops": {"aten.tanh"}}
X = torch.randn(3, 64, generator=torch.Generator().manual_seed(0))


class Net(nn.Module):
    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.first, self.second = nn.Linear(64, 64), nn.Linear(64, 64)

    def forward(self, x):
        return {"scores": self.second(self.first(x).tanh()).softmax(-1)}


@functools.cache
def program():
    return torch.export.export(Net().eval(), (X,), dynamic_shapes=({0: torch.export.Dim("x_dim0")},))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("options")
    torch.export.save(program(), folder / "m.pt2")
    save_file(Net(seed=1).state_dict(), folder / "model.safetensors")
    save_file({"first.bias": Net(seed=1).first.bias.data}, folder / "partial.safetensors")
    np.save(folder / "x.npy", X.numpy())
    return folder


@pytest.fixture(autouse=True)
def _among_the_files(files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))


def as_texts(options):
    for name, value in options.items():
        items = [f"{size}={number}" for size, number in value.items()] if isinstance(value, dict) else value
        for item in items if isinstance(items, list) else [items]:
            yield name, str(item).lower() if isinstance(item, bool) else str(item)


def flag_of(name):
    return "--size" if name == "sizes" else f"--{name.replace('_', '-')}"


def command(*words, **options):
    flags = (flag_of(name) + f"={text}" * (text != "true") for name, text in as_texts(options))
    done = Command().run(*words, *flags)
    if done.returncode != 0:
        raise lowbeam.Error(done.stderr)
    return done.stdout


def through_c(**options):
    library, handle = c_library.open_library(ROOT / "build/release/liblowbeam.so"), ctypes.c_void_p()
    settings = c_library.Options.of(*map("=".join, as_texts(options)))
    if library.lowbeam_load(b"m.pt2", ctypes.byref(settings), ctypes.byref(handle)) != c_library.OK:
        raise lowbeam.Error(library.lowbeam_last_error().decode())
    return c_library.Engine(library, handle)(X)


def through_torch_compile(**options):
    torch.compiler.reset()
    return torch.compile(Net().eval(), backend="lowbeam", options=options)(X)


def through_run(**options):
    command("run", "m.pt2", "--inputs", "x.npy", "-o", "out.npz", **options)
    return np.load("out.npz")["scores" if options.get("named_outputs") else "output_0"]


def written_by(write, extension):
    def write_and_run(**options):
        write(path := Path(f"out{extension}"), options)
        if extension == ".mlir":
            return consumers.iree(path, options.get("parameters"))(X)
        return consumers.onnx_runtime(path)(X) if extension == ".onnx" else lowbeam.load(path)(X)

    return write_and_run


def by_export(path, options):
    lowbeam.export(program(), path, **options)


def by_command(path, options):
    command("compile", "m.pt2", "-o", path, **options)


def passing(diagnose, target):
    def report(**options):
        assert diagnose(program(), **{"target": target} | options).passed

    return report


def reporting(*words):
    def report(**options):
        assert command(*words, **options)

    return report


class Entry(NamedTuple):
    target: str
    call: Callable
    """Takes options, and returns the model's result, or None if the entry point only reports."""
    lacks: tuple[str, ...] = ()
    adds: tuple[str, ...] = ()


LIVE = ("weights", "partial_weights", "calibration", "sizes")  # the module's own weights are followed
FILES = ("lbe", "onnx", "linalg")
ENTRIES = {
    "compile": Entry("cpu", lambda **options: lowbeam.compile(program(), **options)(X)),
    "partitioned": Entry(
        "cpu", lambda **options: lowbeam.compile(program(), **IN_PYTORCH, **options)(X), lacks=("calibration", "sizes")
    ),
    "load": Entry("cpu", lambda **options: lowbeam.load("m.pt2", **options)(X)),
    "optimize": Entry("cpu", lambda **options: lowbeam.optimize(Net().eval(), **options)(X), lacks=LIVE),
    "torch.compile": Entry("cpu", through_torch_compile, lacks=LIVE),
    "decompose": Entry("fx", lambda **options: lowbeam.decompose(program(), **options)(X)),
    "C": Entry("cpu", through_c, adds=("keep_example",)),  # for lowbeam_save
    "lowbeam run": Entry("cpu", through_run, adds=("named_outputs",)),
    "lowbeam bench": Entry("cpu", reporting("bench", "m.pt2", "--seconds", 0)),
    "lowbeam check": Entry("cpu", reporting("check", "m.pt2")),
    **{f"export {name}": Entry(name, written_by(by_export, TARGETS[name].extension)) for name in FILES},
    **{f"lowbeam compile {name}": Entry(name, written_by(by_command, TARGETS[name].extension)) for name in FILES},
    **{f"check {name}": Entry(name, passing(lowbeam.check, name)) for name in ("cpu", "onnx", "linalg")},
    **{f"inspect {name}": Entry(name, passing(lowbeam.inspect, name)) for name in ("cpu", "fx", *FILES)},
    "lowbeam inspect": Entry("cpu", reporting("inspect", "m.pt2")),
}


def takes(entry, name):
    return name in entry.adds or (name not in entry.lacks and bool(OPTIONS[name].targets & TARGETS[entry.target].kind))


def example_of(option, entry):
    if option.name == "target":
        return entry.target
    if option.type == OptionType.SIZES:
        return {"x_dim0": len(X)}
    convert = {OptionType.FLAG: bool, OptionType.INTEGER: int}.get(option.type, str)
    return [option.example] if option.type in (OptionType.NAMES, OptionType.PATHS) else convert(option.example)


def entries_taking(name, *, with_results=False):
    chosen = (key for key, entry in ENTRIES.items() if takes(entry, name))
    keys = [key for key in chosen if not (with_results and any(map(key.__contains__, ("check", "inspect", "bench"))))]
    return pytest.mark.parametrize("entry", [ENTRIES[key] for key in keys], ids=keys)


def scores_of(result):
    (scores,) = torch.utils._pytree.tree_leaves(result)
    return torch.as_tensor(scores)


def error_of(result):
    return float((scores_of(result) / Net()(X)["scores"] - 1).abs().max())


@pytest.mark.parametrize("entry", ENTRIES.values(), ids=ENTRIES)
def test_every_option_is_taken_or_refused_by_name(entry):
    examples = {name: example_of(option, entry) for name, option in OPTIONS.items()}
    for name in (name for name in OPTIONS if not takes(entry, name)):
        with pytest.raises(lowbeam.Error, match=f"{name} has no meaning|has no flag '{flag_of(name)}'"):
            entry.call(**{name: examples[name]})
    taken = {name: value for name, value in examples.items() if takes(entry, name) and not OPTIONS[name].changes_model}
    changing = {name: value for name, value in examples.items() if takes(entry, name) and name not in taken}
    if (result := entry.call(**taken)) is not None:
        assert error_of(result) < 1e-5
    if (result := entry.call(**taken, **changing)) is not None:
        assert_same(result, lowbeam.compile(program(), **changing)(X), 2e-2)


@entries_taking("precision", with_results=True)
def test_the_precision_changes_the_arithmetic_but_for_kept_modules(entry):
    partly, wholly = (entry.call(precision="bfloat16", keep_float32=kept) for kept in (["sec*"], []))
    assert 1e-4 < error_of(partly) < 3e-2
    assert not torch.equal(scores_of(partly), scores_of(wholly))
    assert error_of(entry.call(precision="bfloat16", keep_float32=["*"])) < 1e-5


@entries_taking("quantize", with_results=True)
def test_quantizing_changes_the_weights(entry):
    assert 1e-4 < error_of(entry.call(quantize="int8-weights")) < 3e-2


@entries_taking("weights", with_results=True)
def test_given_weights_replace_the_models(entry):
    with pytest.raises(lowbeam.Error, match="the checkpoint lacks 3 weights"):
        entry.call(weights=["partial.safetensors"])
    model = Net()
    model.first.bias = Net(seed=1).first.bias
    assert_same(entry.call(weights=["partial.safetensors"], partial_weights=True), model(X))


@entries_taking("memory_limit")
def test_the_memory_limit_is_kept_to(entry):
    with pytest.raises(lowbeam.Error, match="the memory limit is 10 bytes, but"):
        entry.call(memory_limit=10)


@entries_taking("opset")
def test_the_opset_reaches_the_writer(entry):
    with pytest.raises(lowbeam.Error, match="the opset must be from 17 to 26, not 99"):
        entry.call(opset=99)


@pytest.mark.parametrize("write", [by_export, by_command])
def test_the_options_of_onnx_show_in_the_file(write):
    options = {"opset": 23, "input_names": ["a"], "named_outputs": True, "decompose": ["softmax"]}
    write("m.onnx", options | {"external_data": True})
    model = onnx.load("m.onnx")
    assert (model.opset_import[0].version, model.graph.input[0].name, model.graph.output[0].name) == (23, "a", "scores")
    assert "Softmax" not in {node.op_type for node in model.graph.node}
    assert Path("m.onnx.data").exists()


def test_reports_are_of_the_model_with_its_options():
    options = {"precision": "float16", "quantize": "int8-weights"}
    report = lowbeam.inspect(program(), **options)
    assert {"int8", "float16"} <= {weight["dtype"] for weight in report.weights}
    assert json.loads(command("inspect", "m.pt2", "--json", **options))["weights"] == report.weights
    assert "not PyTorch: its model is not quantized" in str(lowbeam.check(program(), **options))


@pytest.mark.parametrize("entry", ENTRIES.values(), ids=ENTRIES)
def test_an_unknown_option_gets_the_nearest_real_one(entry):
    with pytest.raises(lowbeam.Error, match=r"'(--)?quantise'; did you mean '(--)?quantize'\?"):
        entry.call(quantise="int8")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lowbeam.load("m.pt2", target="onnx"), "here the target must be 'cpu' or 'cuda', not 'onnx'"),
        (lambda: lowbeam.load("m.pt2", target="cpu", device="cuda"), "contradict each other"),
        (lambda: lowbeam.load("m.pt2", device="cuda", memory_limit=9), "memory_limit has no meaning for .* 'cuda'"),
        (lambda: lowbeam.export("m.pt2", "m.mlir", target="onnx"), "for a .mlir file the target must be 'linalg'"),
        (lambda: lowbeam.export("m.pt2", "m.lbe", **IN_PYTORCH), "torch_executed_ops has no meaning here"),
        (lambda: lowbeam.load("m.pt2", threads="2"), "threads must be a small integer, not '2'"),
    ],
)
def test_options_that_do_not_go_together(call, message):
    with pytest.raises(lowbeam.Error, match=message):
        call()
