"""Model files as they arrive: from other releases, repacked, mistaken, and damaged."""

import json
import pickle
import random
import struct
import zipfile

import lowbeam
import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save
from support import DATA, assert_same
from support.archives import as_bytes, entries_of, with_entry, zipped
from support.small_models import Tagger, export_tagger, tagger_inputs
from torch import nn


@pytest.fixture(scope="module")
def tagger():
    model = Tagger().requires_grad_(False)
    return model, as_bytes(torch.export.save, export_tagger(model))


@pytest.mark.parametrize(
    "model", sorted(DATA.glob("*/*.pt2")) + sorted(DATA.glob("*/*.lbe")), ids=lambda path: path.name
)
def test_files_of_earlier_releases_of_torch_and_lowbeam(model, command, tmp_path):
    command.output("run", model, "--inputs", model.with_suffix(".inputs.npz"), "-o", tmp_path / "out.npz")
    assert_same(dict(np.load(tmp_path / "out.npz")), dict(np.load(model.with_suffix(".expected.npz"))))
    assert command.run("run", model).stdout.startswith("output_0: ")
    assert isinstance(lowbeam.load(model), lowbeam.Engine)


@pytest.mark.parametrize("as_if_huge", [False, True])
@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_repacked_archives(tagger, method, as_if_huge, monkeypatch, tmp_path):
    model, data = tagger
    if as_if_huge:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 0)
    (tmp_path / "m.pt2").write_bytes(zipped(entries_of(data), method))
    inputs = tagger_inputs(3, 4)
    assert_same(lowbeam.compile(tmp_path / "m.pt2")(**inputs), model(**inputs))


def test_weights_that_are_views(tmp_path):
    class Views(nn.Module):
        def __init__(self):
            super().__init__()
            shared = torch.randn(9, 12)
            self.left, self.right = nn.Parameter(shared[1:7].t()), nn.Parameter(shared[:6, ::3])
            self.shift = nn.Buffer(torch.randn(1).expand(4), persistent=False)

        def forward(self, x):
            return x @ self.left @ self.right + self.shift

    model, x = Views(), torch.randn(2, 12)
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "m.pt2")
    lowbeam.compile(tmp_path / "m.pt2").save(tmp_path / "m.lbe")
    assert_same(lowbeam.load(tmp_path / "m.lbe")(x), model(x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_engine_file_is_a_safetensors_file_of_the_original_weights(dtype, tmp_path):
    model = Tagger().to(dtype)
    lowbeam.compile(export_tagger(model)).save(tmp_path / "m.lbe")
    weights = {
        name: tensor for name, tensor in load_file(tmp_path / "m.lbe").items() if not name.startswith("lowbeam.")
    }
    assert len(weights) == 4
    assert all(torch.equal(tensor, model.state_dict()[name]) for name, tensor in weights.items())
    with safe_open(tmp_path / "m.lbe", "pt") as file:
        assert "size batch in [0, 8]" in file.metadata()["lowbeam.graph"]


def test_an_engine_outlives_its_file(tagger, tmp_path):
    model, data = tagger
    path, inputs = tmp_path / "m.lbe", tagger_inputs(2, 2)
    path.write_bytes(data)
    engine = lowbeam.load(path)
    path.write_bytes(b"")
    engine.save(path)
    assert_same([engine(**inputs), lowbeam.load(path)(**inputs)], [model(**inputs)] * 2)


def with_schema(text, major):
    return json.dumps(json.loads(text) | {"schema_version": {"major": major, "minor": 0}}).encode()


MISTAKES = {
    "the file is empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "Git LFS": lambda data: b"version https://git-lfs.github.com/spec/v1\n",
    "HTML": lambda data: b"\n<!DOCTYPE html>",
    "written by torch.save": lambda data: as_bytes(torch.save, Tagger().state_dict()),
    "tensors and no graph": lambda data: save({"x": torch.ones(1)}),
    "not valid JSON": lambda data: with_entry(data, "model.json", lambda text: text[:99]),
    "schema version 9.0": lambda data: with_entry(data, "model.json", lambda text: with_schema(text, 9)),
    "weight 'log_gain': its data is missing": lambda data: with_entry(data, "weight_0", lambda content: None),
    "weight 'log_gain': the data is truncated": lambda data: with_entry(data, "weight_0", lambda content: content[:-4]),
    "weight 'log_gain': it was saved without data": lambda data: with_entry(data, "weight_0", lambda content: b""),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_what_is_no_usable_program_is_named(tagger, cause, command, tmp_path):
    (tmp_path / "m.pt2").write_bytes(MISTAKES[cause](tagger[1]))
    assert cause in command.refusal("inspect", tmp_path / "m.pt2").removeprefix(f"lowbeam: {tmp_path}")


def test_pickles_run_no_code(tagger, command, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    trapped = with_entry(as_bytes(torch.save, {}), "data.pkl", lambda _: pickle.dumps({"w": Trap()}, protocol=2))
    old = (DATA / "releases/torch_2_7.pt2").read_bytes()
    (tmp_path / "weights.pt2").write_bytes(with_entry(old, "state_dict.pt", lambda _: trapped))
    (tmp_path / "samples.pt2").write_bytes(with_entry(tagger[1], "sample_inputs/model.pt", lambda _: trapped))
    assert "lowbeam runs no code from a file" in command.refusal("run", tmp_path / "weights.pt2")
    assert "the inputs are made up" in command.run("run", tmp_path / "samples.pt2").stderr
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("cause", "damage"),
    [
        ("the checksum of", lambda data: data[:-1] + bytes([data[-1] ^ 1])),
        ("the checksum of 'lowbeam.graph'", lambda data: data.replace(b"= tanh(", b"= sqrt(")),
        ("format version 9", lambda data: data.replace(b'"lowbeam.version":"1"', b'"lowbeam.version":"9"')),
        ("truncated", lambda data: data[:-9]),
        ("truncated", lambda data: struct.pack("<Q", 2**31) + data[8:]),
    ],
)
def test_damaged_engine_files(cause, damage, command, tmp_path):
    (tmp_path / "m.lbe").write_bytes(damage((DATA / "engines/version_1.lbe").read_bytes()))
    assert cause in command.refusal("run", tmp_path / "m.lbe")


def test_random_damage_never_crashes(command, tmp_path):
    data, generator = (DATA / "releases/torch_2_7.pt2").read_bytes(), random.Random(0)

    def damaged(content, alphabet):
        content = bytearray(content)
        places = [i for i, byte in enumerate(content) if byte in alphabet]
        for place in generator.sample(places, 2):
            content[place] = generator.choice(alphabet)
        return bytes(content)

    statuses = set()
    for _ in range(60):
        for variant in (
            with_entry(data, ".json", lambda text: damaged(text, b"0123456789")),
            with_entry(data, "dict.pt", lambda inner: with_entry(inner, ".pkl", lambda p: damaged(p, range(256)))),
            data[:-600] + damaged(data[-600:], range(256)),
        ):
            (tmp_path / "m.pt2").write_bytes(variant)
            done = command.run("run", tmp_path / "m.pt2")
            assert done.returncode in (0, 1), done.stderr
            assert "bug in lowbeam" not in done.stderr
            statuses.add(done.returncode)
    assert statuses == {0, 1}


def test_filters_in_winograds_domain_are_saved_as_they_came(command, tmp_path):
    model, x = nn.Conv2d(16, 24, 3, padding=1), torch.randn(1, 16, 20, 20)
    lowbeam.compile(model, (x,)).save(tmp_path / "m.lbe", keep_example=True)
    assert "winograd:" in command.output("bench", tmp_path / "m.lbe", "--profile", "--seconds", 0)
    assert any(torch.equal(saved, model.weight) for saved in load_file(tmp_path / "m.lbe").values())
    assert_same(lowbeam.load(tmp_path / "m.lbe")(x), model(x))


def test_an_engine_file_of_version_7_still_runs():
    inputs, expected = (np.load(DATA / f"engines/version_7.{part}.npz") for part in ("inputs", "expected"))
    assert_same(lowbeam.load(DATA / "engines/version_7.lbe")(**inputs), list(expected.values()))
