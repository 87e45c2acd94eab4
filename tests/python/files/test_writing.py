"""A write that fails or is cut short leaves the old file as it was, and nothing beside it."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
import torch
from torch import nn

OLD = b"what was there before"
# The options, and the files that they write.
WRITES = {
    "engine": ("compile -o m.lbe", ["m.lbe"]),
    "onnx": ("compile -o m.onnx", ["m.onnx"]),
    "onnx_data": ("compile -o m.onnx --external-data", ["m.onnx", "m.onnx.data"]),
    "mlir": ("compile -o m.mlir", ["m.mlir"]),
    "mlir_parameters": ("compile -o m.mlir --parameters m.safetensors", ["m.mlir", "m.safetensors"]),
    "npz": ("run -o m.npz", ["m.npz"]),
    "safetensors": ("run -o m.safetensors", ["m.safetensors"]),
    "page": ("inspect --html m.html", ["m.html"]),
    "trace": ("bench --seconds 0 --trace m.json", ["m.json"]),
}
# Preloaded, this answers as a file system like NFS does.
WITHOUT_NAMELESS_FILES = """
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>

int open(const char* path, int flags, ...) {
  if ((flags & O_TMPFILE) != O_TMPFILE) return openat(AT_FDCWD, path, flags, 0666);
  errno = EOPNOTSUPP;
  return -1;
}
"""


def save_linear(path, width):
    torch.export.save(torch.export.export(nn.Linear(width, width), (torch.randn(2, width),)), path)
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_linear(tmp_path_factory.mktemp("model") / "model.pt2", 32)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder. Where its file system has no nameless files, a kill does leave a temporary one."""
    monkeypatch.chdir(tmp_path)
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        pytest.skip("this file system has no O_TMPFILE")
    return tmp_path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("kind", WRITES)
def test_a_full_disk_or_a_kill_leaves_the_old_files(kind, model, command, folder):
    """Past the cap on a file's size, a write fails if SIGXFSZ is ignored, as Python has it, and else kills."""
    (action, *options), names = WRITES[kind][0].split(), WRITES[kind][1]
    command.output(action, model, *options)
    whole = contents(folder)
    assert sorted(whole) == names
    for name in names:
        (folder / name).write_bytes(OLD)

    # A trace holds times, so its length varies.
    largest = max(map(len, whole.values())) // (2 if kind == "trace" else 1)
    for room in (0, largest // 2, largest - 1):
        full = command.run(action, model, *options, caps={"fsize": room}, restore_signals=False)
        assert full.returncode == 1
        assert full.stderr in [f"lowbeam: cannot write '{name}': File too large\n" for name in names]
        assert command.run(action, model, *options, caps={"fsize": room, "core": 0}).returncode == -signal.SIGXFSZ
        assert contents(folder) == dict.fromkeys(names, OLD)

    command.output(action, model, *options)
    assert sorted(contents(folder)) == names
    assert OLD not in contents(folder).values()


def test_without_nameless_files_only_a_kill_leaves_a_part(model, command, folder, tmp_path_factory):
    compile_it = ("compile", model, "-o", "m.mlir")
    command.output(*compile_it)
    whole = contents(folder)
    (folder / "m.mlir").write_bytes(OLD)

    library = tmp_path_factory.mktemp("preload") / "refuse.so"
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(build, input=WITHOUT_NAMELESS_FILES, text=True, check=True)
    command.environment["LD_PRELOAD"] = str(library)

    assert "File too large" in command.refusal(*compile_it, caps={"fsize": 100}, restore_signals=False)
    assert contents(folder) == {"m.mlir": OLD}

    assert command.run(*compile_it, caps={"fsize": 100, "core": 0}).returncode == -signal.SIGXFSZ
    (part,) = folder.glob("m.mlir.*.part")
    part.unlink()
    assert contents(folder) == {"m.mlir": OLD}

    command.output(*compile_it)
    assert contents(folder) == whole


def bytes_being_written(process, folder):
    files = Path(f"/proc/{process.pid}/fd").iterdir()
    return sum(file.stat().st_size for file in files if file.readlink().parent == folder)


def test_sigkill_in_the_middle_of_a_write(command, folder, tmp_path_factory):
    large = save_linear(tmp_path_factory.mktemp("large") / "model.pt2", 4096)
    (folder / "m.mlir").write_bytes(OLD)
    with subprocess.Popen([command.path, "compile", large, "-o", "m.mlir"], env=command.environment) as process:
        try:
            while True:  # it is stopped to be looked at, so that it cannot finish between the look and the kill
                process.send_signal(signal.SIGSTOP)
                assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
                if bytes_being_written(process, folder) > len(OLD):
                    break
                process.send_signal(signal.SIGCONT)
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL
    assert contents(folder) == {"m.mlir": OLD}


def test_a_place_that_cannot_be_written_is_named(model, command, folder):
    (folder / "taken.lbe").mkdir()
    assert command.refusal("compile", model, "-o", "taken.lbe") == "lowbeam: cannot write 'taken.lbe': Is a directory"
    assert "cannot write 'absent/m.lbe': No such file" in command.refusal("compile", model, "-o", "absent/m.lbe")
    assert [path.name for path in folder.iterdir()] == ["taken.lbe"]
