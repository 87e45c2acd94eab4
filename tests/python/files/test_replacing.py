"""An output never replaces an input, and takes the place of an older output without changing what that is."""

import os
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lowbeam
import numpy as np
import onnxruntime
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import assert_same
from torch import nn

X = torch.randn(2, 32)


@pytest.fixture
def model(tmp_path, monkeypatch):
    """In the working folder: its program, checkpoint and inputs, and an engine file that refers to the checkpoint."""
    monkeypatch.chdir(tmp_path)
    model = nn.Linear(32, 32)
    torch.export.save(torch.export.export(model, (X,)), "m.pt2")
    save_file(model.state_dict(), "w.safetensors")
    save_file(model.state_dict(), "copy.safetensors")
    np.savez("in.npz", input=X)
    lowbeam.export("m.pt2", "m.lbe", weights="w.safetensors", memory_limit="1MB")
    return model


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def test_the_command_replaces_no_input_under_any_name(model, command):
    Path("index.json").write_text('{"weight_map": {"weight": "w.safetensors", "bias": "w.safetensors"}}')
    os.symlink("m.pt2", "link.lbe")
    os.link("m.pt2", "hard.onnx")
    os.symlink("w.safetensors", "m.onnx.data")
    before = contents()
    for words in [
        "compile m.lbe -o ./m.lbe --quantize int8",
        "compile m.lbe -o m.lbe --memory-limit 1MB",
        "compile m.pt2 -o link.lbe",
        "compile m.pt2 -o hard.onnx",
        "compile m.lbe -o m.onnx --external-data",
        "compile m.lbe -o m.mlir --parameters w.safetensors",
        "run m.pt2 --inputs in.npz -o in.npz",
        "run m.pt2 --weights index.json -o w.safetensors",
        "run m.lbe --weights copy.safetensors -o w.safetensors",
        "inspect m.pt2 --html link.lbe",
        "inspect m.lbe --html w.safetensors",
        "bench m.pt2 --weights index.json --trace index.json",
        "bench m.pt2 --inputs in.npz --html in.npz",
        "check m.lbe --reproducer m.lbe",
    ]:
        assert "would replace the input" in command.refusal(*words.split()), words
    assert "are one file" in command.refusal("bench", "m.pt2", "--trace", "out", "--html", "./out")
    assert contents() == before


def test_python_replaces_no_input(model):
    updated, before = lowbeam.load("m.pt2"), contents()
    updated.update_weights("copy.safetensors")
    for write in [
        lambda: lowbeam.load("m.pt2").save("m.pt2"),
        lambda: lowbeam.load("m.lbe").save("w.safetensors"),
        lambda: lowbeam.load("m.lbe", memory_limit="1MB").save("w.safetensors"),
        lambda: lowbeam.compile("m.lbe", precision="float16").save("m.lbe"),
        lambda: updated.save("copy.safetensors"),
        lambda: lowbeam.export("m.lbe", "m.lbe"),
        lambda: lowbeam.export(model, "m.mlir", (X,), weights="w.safetensors", parameters="w.safetensors"),
        lambda: lowbeam.inspect("m.pt2").save_html("m.pt2"),
    ]:
        with pytest.raises(lowbeam.Error, match="would replace the input"):
            write()
    assert contents() == before


@pytest.mark.parametrize("limit", [None, "1MB"])
def test_an_engine_can_be_saved_where_it_came_from(model, limit):
    engine = lowbeam.load("m.lbe", memory_limit=limit)
    engine.update_weights({"bias": model.bias.zero_()})
    engine.save("m.lbe")
    assert_same([engine(X), lowbeam.load("m.lbe")(X)], [model(X)] * 2)


def test_modes_and_links_stay(model):
    os.mkdir("real")
    Path("real/old.lbe").touch()
    os.chmod("real/old.lbe", 0o640)
    engine = lowbeam.load("m.lbe", memory_limit="1MB")
    for name in ("old.lbe", "new.lbe"):
        os.symlink(f"real/{name}", name)
        engine.save(name)
        assert os.path.islink(name)
        assert_same([lowbeam.load(name)(X), lowbeam.load(f"real/{name}")(X)], [model(X)] * 2)
    assert stat.S_IMODE(os.stat("real/old.lbe").st_mode) == 0o640
    assert os.stat("real/new.lbe").st_mode == os.stat("in.npz").st_mode


def test_a_pipe_or_a_descriptor_gets_the_content(model, command):
    os.mkfifo("pipe.safetensors")
    with ThreadPoolExecutor() as threads:
        received = threads.submit(Path("pipe.safetensors").read_bytes)
        command.output("run", "m.pt2", "-o", "pipe.safetensors")
    Path("received").write_bytes(received.result())
    assert_same(load_file("received")["output_0"], model(X))
    assert Path("pipe.safetensors").is_fifo()

    Path("log").write_text("earlier\n")
    with open("log", "a") as log:
        subprocess.run([command.path, "inspect", "m.pt2", "--html", "/proc/self/fd/1"], stdout=log, check=True)
    assert Path("log").read_text().lower().startswith("earlier\n<!doctype html>")


def test_extensions_may_be_in_upper_case(model, command):
    command.output("compile", "m.pt2", "-o", "M.ONNX")
    command.output("compile", "m.pt2", "-o", "M.LBE")
    command.output("run", "M.LBE", "--inputs", "in.npz", "-o", "OUT.NPZ")
    assert_same([np.load("OUT.NPZ")["output_0"], run_onnx("M.ONNX")], [model(X)] * 2)


def run_onnx(path):
    return onnxruntime.InferenceSession(path).run(None, {"input": X.numpy()})[0]


# Preloaded, this kills the process or fails at one rename, and refuses to rename a file that was not synced.
FAILING_RENAME = """
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static int syncs, renames;

int fsync(int file) { return ++syncs, 0; }

int rename(const char* from, const char* to) {
  if (syncs < 2) abort();
  if (++renames != atoi(getenv("NTH"))) return renameat(AT_FDCWD, from, AT_FDCWD, to);
  if (*getenv("KILLS")) raise(SIGKILL);
  errno = ENOSPC;
  return -1;
}
"""


def test_a_model_is_never_beside_the_data_of_another(model, command):
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", "fail.so"], input=FAILING_RENAME, text=True, check=True)
    save_file((other := nn.Linear(32, 32)).state_dict(), "other.safetensors")
    outcomes = []
    for kills in ("", "yes"):
        for nth in "1234":
            lowbeam.export("m.pt2", "m.onnx", external_data=True)
            command.environment |= {"LD_PRELOAD": os.path.abspath("fail.so"), "NTH": nth, "KILLS": kills}
            done = command.run("compile", "m.pt2", "--weights", "other.safetensors", "-o", "m.onnx", "--external-data")
            outcomes.append("absent" if not os.path.exists("m.onnx") else "old" if done.returncode else "new")
            if outcomes[-1] != "absent":
                assert_same(run_onnx("m.onnx"), (model if done.returncode else other)(X))
    assert outcomes == ["old", "old", "absent", "new", "old", "absent", "absent", "new"]


def test_nor_is_a_model_that_is_written_through_a_link(model):
    os.mkdir("real")
    lowbeam.export("m.pt2", "real/m.onnx", external_data=True)
    os.symlink("real/m.onnx", "m.onnx")
    with pytest.raises(lowbeam.Error, match="would be left beside old weights"):
        lowbeam.export("m.pt2", "m.onnx", external_data=True)
    os.symlink("real/m.onnx.data", "m.onnx.data")
    lowbeam.export("m.pt2", "m.onnx", external_data=True, weights={"weight": model.weight.neg_()})
    assert_same(run_onnx("real/m.onnx"), model(X))
