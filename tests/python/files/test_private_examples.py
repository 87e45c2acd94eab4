"""An example may be a private prompt, so what lowbeam writes has only its shapes."""

import pickle

import lowbeam
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import DATA, assert_same
from torch import nn
from torch.export import Dim

SECRET = torch.tensor([list(b"a private prompt")])
NOTE = "lowbeam: note: the inputs are made up"


def holds_secret(content):
    return SECRET.numpy().tobytes() in content


def test_the_example_is_stored_only_when_asked_for(command, tmp_path):
    model, program, path = nn.Embedding(256, 4), tmp_path / "m.pt2", tmp_path / "m.lbe"
    torch.export.save(torch.export.export(model, (SECRET,)), program)
    engine = lowbeam.compile(model, (SECRET,))
    assert not holds_secret(pickle.dumps(engine))
    for save in [
        lambda keeps: engine.save(path, keep_example=keeps),
        lambda keeps: lowbeam.export(program, path, keep_example=keeps),
        lambda keeps: lowbeam.export(program, path, keep_example=keeps, memory_limit="1MB"),
        lambda keeps: command.output("compile", program, "-o", path, *["--keep-example"] * keeps),
    ]:
        for keeps in (False, True):
            save(keeps)
            assert holds_secret(path.read_bytes()) == keeps
    assert command.output("run", path) == command.output("run", program)

    lowbeam.load(path).save(path)
    assert not holds_secret(path.read_bytes())
    with pytest.raises(lowbeam.Error, match="there is no example to keep"):
        lowbeam.load(path).save(path, keep_example=True)


class Picky(nn.Module):
    """Refuses a type of 1, a divisor of 0, and a count that is small or odd."""

    def __init__(self):
        super().__init__()
        self.words, self.types = nn.Embedding(256, 4), nn.Embedding(1, 4)
        self.calls = nn.Buffer(torch.zeros(()))

    def forward(self, ids, types, mask, x, count):
        torch._check(count % 2 == 0)
        hidden = self.words(ids.view(-1)) + self.types(types[0].long()) + x.log() + self.calls.add_(1)
        return hidden * (ids // mask).T, ids + 0, mask + 0, x.new_ones(count)


def test_run_bench_and_check_make_up_inputs_that_the_model_takes(command, tmp_path):
    example = (SECRET, torch.zeros(1, 16, dtype=torch.int32), torch.ones_like(SECRET), torch.rand(16, 4), 6)
    length = Dim("length", max=64)
    sizes = ({1: length}, {1: length}, {1: length}, {0: length}, Dim.DYNAMIC(min=3))
    lowbeam.export(torch.export.export(Picky(), example, dynamic_shapes=sizes), tmp_path / "first.lbe")
    lowbeam.load(tmp_path / "first.lbe").save(path := tmp_path / "m.lbe")
    for action, *options in (["run", "-o", tmp_path / "out.npz"], ["bench", "--seconds", 0], ["check"]):
        done = command.run(action, path, *options)
        assert (done.returncode, done.stderr[: len(NOTE)]) == (0, NOTE)
    hidden, ids, mask, ones, _ = np.load(tmp_path / "out.npz").values()
    assert np.isfinite(hidden).all()
    assert (ids.shape, ones.shape) == ((1, 16), (4,))
    assert len(np.unique(ids)) > 8
    assert mask.all()

    report = lowbeam.check(path)
    assert report.passed
    assert "on made-up inputs" in str(report)


def test_made_up_offsets_suit_a_bag_of_embeddings(command, tmp_path):
    lowbeam.export(nn.EmbeddingBag(256, 4), tmp_path / "m.lbe", (SECRET[0], torch.tensor([0, 2, 10])))
    assert command.run("run", tmp_path / "m.lbe").stdout.startswith("output_0: float32[3, 4]")


def test_an_engine_file_of_version_4_still_runs(command, tmp_path):
    path = DATA / "engines/version_4.lbe"
    inputs, expected = (np.load(path.with_suffix(f".{part}.npz")) for part in ("inputs", "expected"))
    assert not [name for name in load_file(path) if name.startswith("lowbeam.")]
    assert_same(lowbeam.load(path)(**inputs), expected["output_0"])
    assert command.run("run", path).stdout.startswith("output_0: float32[2, 5, 11]")
