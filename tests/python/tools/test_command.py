"""The native command's interface."""

import re
import subprocess

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import assert_same
from support.small_models import Function, Tagger, export_tagger, tagger_inputs


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model, path = Tagger().requires_grad_(False), tmp_path_factory.mktemp("command") / "modèle (1).pt2"
    program = export_tagger(model)
    torch.export.save(program, path)
    return model, path, program.example_inputs[0]


def test_compile_then_run_through_both_kinds_of_tensor_file(saved, command, tmp_path):
    model, path, _ = saved
    assert command.output("compile", path, "-o", tmp_path / "m.lbe") == ""
    inputs = tagger_inputs(3, 17)
    save_file(inputs, tmp_path / "in.safetensors")
    np.savez_compressed(tmp_path / "in.npz", **{name: np.asfortranarray(x.numpy()) for name, x in inputs.items()})

    command.output("run", tmp_path / "m.lbe", "--inputs", tmp_path / "in.safetensors", "-o", tmp_path / "out.npz")
    command.output("run", path, "--inputs", tmp_path / "in.npz", "-o", tmp_path / "out.safetensors", "--threads", 3)
    assert_same(dict(np.load(tmp_path / "out.npz")), {"output_0": model(**inputs)})
    assert_same(load_file(tmp_path / "out.safetensors")["output_0"], model(**inputs))


def test_run_prints_the_result_of_the_sample_inputs(saved, command, tmp_path):
    model, path, samples = saved
    command.output("compile", path, "-o", tmp_path / "m.lbe", "--keep-example")
    text = command.output("run", tmp_path / "m.lbe")
    assert text == command.output("run", path)
    assert text.startswith("output_0: float32[2, 5, 11] ")
    assert_same(torch.tensor([float(word) for word in text.split()[4:-1]]), model(*samples).flatten()[:8])


def test_inspect(saved, command):
    text = " ".join(command.output("inspect", saved[1]).split())
    assert "Inputs ids int64[ids_dim0, ids_dim1] mask float32[ids_dim0, ids_dim1]" in text
    assert "Sizes ids_dim0: 0 to 8 ids_dim1: 1 to 32" in text
    assert "Outputs output_0 float32[ids_dim0, ids_dim1, 11]" in text
    assert "linear 1 0 matmul 1 2" in text
    assert "Weights: 4 tensors, 168 elements, 672 bytes" in text
    assert re.search(
        r'= linear\(.*\) from\("aten.linear.default", "mix", ', command.output("inspect", saved[1], "--ir")
    )


def test_bench_at_given_sizes(saved, command):
    text = command.output("bench", saved[1], "--size", "ids_dim0=3,ids_dim1=31", "--seconds", 0, "--profile")
    assert "int64[3, 31]" in text
    assert re.search(r"Latency: median [\d.]+ ms", text)
    assert re.search(r"[\d.]+%\s+[\d.]+\s+matmul\+add\+tanh\+mul\s+float32\[3, 31, 8\]\s+mix", text)
    assert "no size named 'n'; its sizes are ids_dim0, ids_dim1" in command.refusal("bench", saved[1], "--size", "n=1")
    assert "must be from 1 to 32, not 0" in command.refusal("bench", saved[1], "--size", "ids_dim1=0")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ids": None, "idz": torch.zeros(1)}, "and the model has no input named 'idz'"),
        ({"mask": None}, "input 'mask' is missing"),
        ({"mask": torch.zeros(2, 5).long()}, "input 'mask' is int64, but the model was exported for float32"),
        ({"mask": torch.zeros(2, 5, 1)}, "input 'mask' has shape [2, 5, 1], but its rank must be 2"),
        (tagger_inputs(9, 5), "ids_dim0 must be from 0 to 8, not 9"),
        ({"mask": torch.zeros(3, 5)}, "axis 0 must be 2, as 'ids' set ids_dim0 = 2"),
        ({"ids": torch.full((2, 5), 99)}, "index 99 is out of range for an axis of size 11"),
    ],
)
def test_bad_inputs_get_one_sentence_and_no_output(saved, command, tmp_path, change, message):
    save_file({k: v for k, v in (tagger_inputs(2, 5) | change).items() if v is not None}, tmp_path / "in.safetensors")
    assert message in command.refusal(
        "run", saved[1], "--inputs", tmp_path / "in.safetensors", "-o", tmp_path / "o.npz"
    )
    assert [file.name for file in tmp_path.iterdir()] == ["in.safetensors"]


def test_an_unknown_operator_gets_one_sentence_and_no_engine(command, tmp_path):
    torch.export.save(torch.export.export(Function(torch.special.airy_ai), (torch.rand(3),)), tmp_path / "m.pt2")
    assert "aten.special_airy_ai.default (small_models.py:" in command.refusal(
        "compile", tmp_path / "m.pt2", "-o", tmp_path / "m.lbe"
    )
    assert not (tmp_path / "m.lbe").exists()


def test_a_failed_write_leaves_nothing_behind(saved, command, tmp_path):
    (tmp_path / "taken.lbe").mkdir()
    assert "Is a directory" in command.refusal("compile", saved[1], "-o", tmp_path / "taken.lbe")
    assert "No such file" in command.refusal("run", saved[1], "-o", tmp_path / "absent/out.npz")
    assert [file.name for file in tmp_path.iterdir()] == ["taken.lbe"]


@pytest.mark.parametrize(
    "words",
    ["", "fly m.pt2", "compile m.pt2", "compile m.pt2 -o m.txt", "run m.pt2 --threads 0", "bench m.pt2 --size n"],
)
def test_wrong_usage_has_status_2(command, words):
    done = command.run(*words.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("compiel m.pt2 -o m.lbe", "there is no subcommand 'compiel'; did you mean 'compile'?"),
        ("run --quantise int8 m.pt2", "run has no flag '--quantise'; did you mean '--quantize'?"),
        ("compile m.pt2 --opsett=20", "compile has no flag '--opsett'; did you mean '--opset'?"),
    ],
)
def test_a_misspelt_word_gets_the_nearest_real_one(command, words, message):
    done = command.run(*words.split())
    assert (done.returncode, done.stderr) == (2, f"lowbeam: {message}\n")


def test_it_links_neither_torch_nor_python(command):
    libraries = [line.split()[0] for line in subprocess.check_output(["ldd", command.path], text=True).splitlines()]
    assert "libc.so.6" in libraries
    assert not [name for name in libraries if re.search("torch|c10|python|LLVM", name)]


def test_complex_numbers_cross_in_the_formats_that_have_them(command, tmp_path):
    z = torch.randn(3, dtype=torch.complex128)
    torch.export.save(torch.export.export(Function(lambda z: z * z), (z,)), tmp_path / "m.pt2")
    np.savez(tmp_path / "in.npz", args_0=z.numpy())
    command.output("run", tmp_path / "m.pt2", "--inputs", tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    assert_same(np.load(tmp_path / "out.npz")["output_0"], z * z)
    assert "complex64 only" in command.refusal("run", tmp_path / "m.pt2", "-o", tmp_path / "out.safetensors")
