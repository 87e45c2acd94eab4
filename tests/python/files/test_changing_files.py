"""A file that is damaged, or changes while it is in use, gives the old answer or an error."""

import os
import shutil
import signal
import subprocess
import sys
import zipfile

import lowbeam
import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from support import assert_same, output_of
from support.small_models import Tagger, export_tagger, tagger_inputs
from torch import nn


def flip_a_bit_of(path, content):
    data = bytearray(path.read_bytes())
    data[data.index(content) + len(content) // 2] ^= 0x40
    path.write_bytes(data)


def test_a_flipped_bit_in_any_entry_is_noticed(command, tmp_path):
    model, path = Tagger(), tmp_path / "m.pt2"
    torch.export.save(export_tagger(model), path)
    np.savez(tmp_path / "in.npz", **tagger_inputs(2, 5))
    torch.save(model.state_dict(), tmp_path / "w.pt")
    run = ("run", path, "--inputs", tmp_path / "in.npz", "--weights", tmp_path / "w.pt")
    for file, ending in [
        (path, "weight_0"),
        (path, "model.json"),
        (path, "model.pt"),
        (run[3], "mask.npy"),
        (run[5], "data/0"),
    ]:
        whole = file.read_bytes()
        with zipfile.ZipFile(file) as archive:
            (entry,) = (name for name in archive.namelist() if name.endswith(ending))
            flip_a_bit_of(file, archive.read(entry))
        assert f"entry '{entry}' is damaged" in command.refusal(*run)
        file.write_bytes(whole)
    command.output(*run)


def test_pytorch_may_leave_out_the_checksums(tmp_path):
    model, inputs = Tagger(), tagger_inputs(2, 5)
    with torch.utils.serialization.config.patch("save.compute_crc32", False):
        torch.save(model.state_dict(), tmp_path / "w.pt")
    assert_same(lowbeam.compile(export_tagger(Tagger()), weights=tmp_path / "w.pt")(**inputs), model(**inputs))


def test_the_middle_of_a_referenced_tensor_is_checked(tmp_path):
    model, checkpoint = nn.Embedding(1000, 64), tmp_path / "w.safetensors"
    save_file(model.state_dict(), checkpoint)
    lowbeam.export(model, tmp_path / "m.lbe", (torch.arange(3),), weights=checkpoint, memory_limit="9MB")
    flip_a_bit_of(checkpoint, model.weight[500].numpy().tobytes())
    with pytest.raises(lowbeam.Error, match="its 'weight' has changed"):
        lowbeam.load(tmp_path / "m.lbe")


def layers():
    return nn.Sequential(*(nn.Linear(256, 256) for _ in range(8))).eval()


X = torch.ones(2, 256)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """Two engine files of one size, and the result of the first."""
    folder, model = tmp_path_factory.mktemp("engines"), layers().requires_grad_(False)
    lowbeam.export(model, folder / "a.lbe", (X,))
    lowbeam.export(folder / "a.lbe", folder / "b.lbe", weights=layers().state_dict())
    return folder, model(X)


@pytest.fixture
def files(originals, tmp_path):
    return [shutil.copy(originals[0] / name, tmp_path) for name in ("a.lbe", "b.lbe")]


def overwrite_unseen(path, other):
    before = os.stat(path)
    shutil.copyfile(other, path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "change",
    [lambda path, other: shutil.copyfile(other, path), lambda path, _: os.truncate(path, 99), overwrite_unseen],
)
def test_writing_into_a_file_under_a_memory_limit_is_an_error(change, files, tmp_path):
    engine = lowbeam.load(files[0], memory_limit="1MB")
    engine(X)
    change(*files)
    for use in (lambda: engine(X), lambda: engine.save(tmp_path / "m.lbe")):
        with pytest.raises(lowbeam.Error, match=r"a\.lbe' changed while it was in use|an input was cut short"):
            use()
    assert not (tmp_path / "m.lbe").exists()
    engine.update_weights((model := layers()).state_dict())
    assert_same(engine(X), model(X))


@pytest.mark.parametrize(
    "change",
    [
        lambda path, _: os.remove(path),
        lambda path, other: os.replace(other, path),
        lambda path, other: os.replace(path, other),
        lambda path, _: os.chmod(path, 0o400),
        lambda path, _: os.link(path, path + "2"),
    ],
)
def test_what_leaves_the_content_alone_does_no_harm(change, files, originals):
    engine = lowbeam.load(files[0], memory_limit="1MB")
    change(*files)
    assert_same(engine(X), originals[1])


# Every answer is that of one whole file. Enabling faulthandler puts a handler of the host's in front of lowbeam's.
REWRITE_MEANWHILE = """
import faulthandler, itertools, pathlib, sys, threading, time, numpy as np, lowbeam
path, limit, x = pathlib.Path(sys.argv[1]), sys.argv[3] or None, np.ones((2, 256), np.float32)
contents = [pathlib.Path(name).read_bytes() for name in sys.argv[1:3]]
answers = [lowbeam.load(name)(x) for name in sys.argv[1:3]]

def rewrite():
    for turn in itertools.count():
        path.write_bytes(contents[turn % 2])
        time.sleep(turn % 16 / 1000)

threading.Thread(target=rewrite, daemon=True).start()
noticed = right = 0
while min(noticed, right) < 20:
    try:
        faulthandler.disable()
        engine = lowbeam.load(path, threads=2, memory_limit=limit)
        faulthandler.enable()
        for _ in range(50 if limit else 1):
            result = engine(x)
            assert any(np.allclose(result, answer, atol=1e-5) for answer in answers)
            right += 1
    except lowbeam.Error as error:
        noticed += "changed while it was in use" in str(error)
"""


@pytest.mark.parametrize("limit", ["", "1MB"])
def test_a_file_is_rewritten_during_loads_and_calls(files, limit):
    output_of(sys.executable, "-c", REWRITE_MEANWHILE, *files, limit)


FAULT_OF_THE_HOSTS = """
import faulthandler, mmap, sys, numpy as np, lowbeam
engine = lowbeam.load(sys.argv[1], memory_limit="1MB")
if sys.argv[3]:
    faulthandler.enable()
engine(np.ones((2, 256), np.float32))
with open(sys.argv[2], "r+b") as file:
    own = mmap.mmap(file.fileno(), 0)
    file.truncate(0)
    own[5000]
"""


@pytest.mark.parametrize("handler", ["", "faulthandler"])
def test_the_hosts_own_bus_errors_stay_its_own(files, handler):
    script = [shutil.which("prlimit"), "--core=0", sys.executable, "-c", FAULT_OF_THE_HOSTS, *files, handler]
    done = subprocess.run(script, capture_output=True, text=True, timeout=60)
    assert done.returncode == -signal.SIGBUS
    assert done.stderr.count("Fatal Python error: Bus error") == bool(handler)


IS_HANDLED = """
import pathlib, re, signal, sys, lowbeam
def is_handled():
    caught = re.search(r"SigCgt:\\s*(\\w+)", pathlib.Path("/proc/self/status").read_text())[1]
    return int(caught, 16) >> signal.SIGBUS - 1 & 1
resident = lowbeam.load(sys.argv[1])
print(is_handled())
streaming = lowbeam.load(sys.argv[1], memory_limit="1MB")
print(is_handled())
del streaming
print(is_handled())
"""


def test_sigbus_is_handled_only_while_a_file_is_mapped(files):
    assert output_of(sys.executable, "-c", IS_HANDLED, files[0]).split() == ["0", "1", "0"]
