"""Weights that stay in their files, and engine files that refer to them."""

import json
import pickle
import re
import shutil

import diffusers
import lowbeam
import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from support import DATA, assert_same
from torch import nn


def at_the_least_limit(run):
    """Few weights are then kept from one step to the next. Gives the limit, and what `run` does."""
    limit = 1000
    while True:
        try:
            return limit, run(limit)
        except lowbeam.Error as error:
            if not str(error).startswith("the memory limit is"):
                raise
            limit += limit // 3


def weight_bytes(model):
    return sum(weight.nbytes for weight in model.parameters())


def layers():
    return nn.Sequential(
        nn.Embedding(3000, 96), *(nn.Sequential(nn.Linear(96, 96), nn.Tanh()) for _ in range(8))
    ).eval()


def convolutions():
    blocks = [
        nn.Sequential(nn.Conv2d(32, 32, size, padding="same", groups=groups), nn.BatchNorm2d(32), nn.ReLU())
        for size, groups in [(3, 1), (1, 1), (3, 32), (3, 8), (5, 1)] * 6
    ]
    return nn.Sequential(*blocks).eval()


IDS = torch.tensor([[5, 2999, 0], [7, 7, 1]])


@pytest.mark.parametrize(
    ("make", "x", "quantize"),
    [
        (layers, IDS, None),
        (layers, IDS, "int8"),
        (layers, IDS, "int4-weights"),
        (convolutions, torch.randn(1, 32, 8, 8), None),
        (lambda: nn.LSTM(64, 64, 8).eval(), torch.randn(3, 1, 64), None),
    ],
)
def test_a_model_runs_in_less_than_its_weights(make, x, quantize, tmp_path):
    model = make()
    lowbeam.compile(model, (x,), quantize=quantize).save(tmp_path / "m.lbe")
    expected = lowbeam.load(tmp_path / "m.lbe")(x)
    if quantize is None:
        assert_same(expected, model(x))

    def twice(limit):
        engine = lowbeam.load(tmp_path / "m.lbe", memory_limit=limit)
        return [engine(x), engine(x)]

    limit, results = at_the_least_limit(twice)
    assert limit < weight_bytes(model) / 2
    assert_same([*results, *twice(2 * limit), *twice("1GB")], [expected] * 6, 1e-6)


def test_a_modules_weights_are_not_followed_but_can_be_swapped(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    model, other = layers(), layers()
    engine, expected = lowbeam.compile(model, (IDS,), memory_limit="200kB"), model(IDS)
    assert list(tmp_path.glob("lowbeam*")) == []
    model.load_state_dict(other.state_dict())
    assert_same(engine(IDS), expected)
    engine.update_weights(other.state_dict())
    engine.save(tmp_path / "m.lbe")
    assert_same([engine(IDS), lowbeam.load(tmp_path / "m.lbe")(IDS)], [other(IDS)] * 2)

    monkeypatch.setenv("TMPDIR", str(tmp_path / "absent"))
    with pytest.raises(lowbeam.Error, match=r"absent', which failed: No such file or directory; set TMPDIR"):
        engine.update_weights(layers().state_dict())
    assert_same(engine(IDS), other(IDS))


def test_a_limit_that_is_too_small_says_what_is_needed():
    program = torch.export.export(layers(), (IDS,), dynamic_shapes=({0: torch.export.Dim("batch")},))
    with pytest.raises(
        lowbeam.Error, match=r"the memory limit is 10\.2 kB, but the weights of one step take [\d.]+ kB"
    ):
        lowbeam.compile(program, memory_limit="10 KiB")
    engine = lowbeam.compile(program, memory_limit="0.2M")
    with pytest.raises(lowbeam.Error, match=r"the values of this call take [\d.]+ MB, .* or give smaller inputs"):
        engine(IDS.repeat(1000, 1))
    assert_same(engine(IDS), program.module()(IDS))


@pytest.mark.parametrize("limit", [0, -5, "", "GB", "4 gallons", "4iB", "nan", "1e30", True])
def test_what_is_no_limit_is_refused(limit):
    with pytest.raises(lowbeam.Error, match="a memory limit is a positive number of bytes"):
        lowbeam.load(DATA / "engines/version_1.lbe", memory_limit=limit)


def references_of(path):
    with safe_open(path, "np") as file:
        return json.loads(file.metadata()["lowbeam.references"])


@pytest.fixture
def referring(tmp_path, command):
    """A model, and the folder of its checkpoint and of an engine file that refers to that."""
    model, folder = layers(), tmp_path / "first"
    (folder / "weights").mkdir(parents=True)
    save_file(model.state_dict(), folder / "weights/w.safetensors")
    with torch.device("meta"):
        torch.export.save(torch.export.export(layers(), (IDS.to("meta"),)), tmp_path / "m.pt2")
    command.output(
        "compile", tmp_path / "m.pt2", "--weights", folder / "weights", "--memory-limit", "1MB", "-o", folder / "m.lbe"
    )
    return model, folder


def test_an_engine_file_moves_with_the_weights_below_it(referring, tmp_path, command):
    model, folder = referring
    assert {place["file"] for place in references_of(folder / "m.lbe").values()} == {"weights/w.safetensors"}
    assert (folder / "m.lbe").stat().st_size < weight_bytes(model) / 50
    moved = folder.rename(tmp_path / "second")
    np.savez(tmp_path / "in.npz", input=IDS.numpy())
    command.output(
        "run", moved / "m.lbe", "--memory-limit", "1MB", "--inputs", tmp_path / "in.npz", "-o", tmp_path / "out.npz"
    )
    assert_same(np.load(tmp_path / "out.npz")["output_0"], model(IDS))

    engine = lowbeam.load(moved / "m.lbe", memory_limit="1MB")
    pickled = pickle.dumps(engine)
    assert len(pickled) < weight_bytes(model) / 50
    assert_same(pickle.loads(pickled)(IDS), model(IDS))
    lowbeam.load(moved / "m.lbe").save(tmp_path / "whole.lbe")
    shutil.rmtree(moved)
    engine.save(tmp_path / "rescued.lbe")
    for name in ("whole.lbe", "rescued.lbe"):
        assert references_of(tmp_path / name) == {}
        assert_same(lowbeam.load(tmp_path / name)(IDS), model(IDS))


def test_weights_that_are_gone_or_changed_are_named_and_can_be_given(referring):
    _, folder = referring
    other, checkpoint = layers(), folder / "weights/w.safetensors"
    save_file(load_file(checkpoint) | {"3.0.weight": other[3][0].weight}, folder / "new")
    (folder / "new").rename(checkpoint)
    with pytest.raises(
        lowbeam.Error, match=re.escape(f"refers to {checkpoint} for its weights: its '3.0.weight' has changed")
    ):
        lowbeam.load(folder / "m.lbe")
    checkpoint.unlink()
    with pytest.raises(lowbeam.Error, match="No such file or directory; put that file back, give the weights"):
        lowbeam.load(folder / "m.lbe")
    assert_same(lowbeam.load(folder / "m.lbe", weights=other.state_dict())(IDS), other(IDS))


def test_an_engine_file_of_version_3_still_runs():
    inputs, expected = (np.load(DATA / f"engines/version_3.{part}.npz") for part in ("inputs", "expected"))
    assert references_of(DATA / "engines/version_3.lbe").keys() == {"head.weight", "mix.weight"}
    assert_same(lowbeam.load(DATA / "engines/version_3.lbe")(**inputs), expected["output_0"])


@pytest.mark.parametrize("version", "12")
def test_a_damaged_version_is_not_taken_for_an_earlier_one(version, tmp_path):
    whole = (DATA / "engines/version_3.lbe").read_bytes()
    (tmp_path / "m.lbe").write_bytes(whole.replace(b'.version":"3"', f'.version":"{version}"'.encode()))
    with pytest.raises(lowbeam.Error, match=r"the checksum of 'lowbeam\.version' is wrong"):
        lowbeam.load(tmp_path / "m.lbe")


def test_flux_from_the_meta_device_and_shards(tmp_path):
    def flux():
        sizes = {
            "attention_head_dim": 16,
            "num_attention_heads": 8,
            "joint_attention_dim": 32,
            "pooled_projection_dim": 32,
        }
        net = diffusers.FluxTransformer2DModel(num_layers=3, num_single_layers=6, axes_dims_rope=(4, 6, 6), **sizes)
        return net.to(torch.bfloat16).eval()

    shapes = {
        "hidden_states": (1, 16, 64),
        "encoder_hidden_states": (1, 4, 32),
        "pooled_projections": (1, 32),
        "timestep": (1,),
    }
    inputs = {name: torch.rand(shape, dtype=torch.bfloat16) for name, shape in shapes.items()}
    inputs |= {"img_ids": torch.randint(4, (16, 3)).float(), "txt_ids": torch.zeros(4, 3)}
    (model := flux()).save_pretrained(tmp_path, max_shard_size="1MB")
    with torch.device("meta"):
        empty = flux()
    limit, on_meta = weight_bytes(model) // 3, {name: value.to("meta") for name, value in inputs.items()}
    lowbeam.export(empty, tmp_path / "m.lbe", (), on_meta, weights=tmp_path, memory_limit=limit)
    assert len({place["file"] for place in references_of(tmp_path / "m.lbe").values()}) > 3
    assert_same(lowbeam.load(tmp_path / "m.lbe", memory_limit=limit)(**inputs).sample, model(**inputs).sample)
