"""Weights that come apart from the graph, or replace those of an engine."""

import json

import lowbeam
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import DATA, assert_same, consumers, language_models
from support.small_models import Tagger, export_tagger, tagger_inputs
from torch import nn


def without_twin(model):
    """As a checkpoint has a tied weight: under its first name only."""
    return {name: weight for name, weight in model.state_dict().items() if name != "head.weight"}


def save_shards(weights, folder):
    places = {name: f"part-{index % 2}.safetensors" for index, name in enumerate(weights)}
    for file in set(places.values()):
        save_file({name: weights[name] for name in weights if places[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


@pytest.fixture(scope="module")
def on_meta(tmp_path_factory):
    with torch.device("meta"):
        program = export_tagger(Tagger())
    torch.export.save(program, path := tmp_path_factory.mktemp("meta") / "m.pt2")
    return program, path


def test_a_program_from_the_meta_device_takes_weights_in_any_form(on_meta, tmp_path):
    model, inputs = Tagger(), tagger_inputs(3, 4)
    save_shards(without_twin(model), tmp_path)
    shards = [tmp_path / f"part-{index}.safetensors" for index in range(2)]
    for source in on_meta:
        for weights in (tmp_path, tmp_path / "model.safetensors.index.json", shards, model.state_dict()):
            assert_same(lowbeam.compile(source, weights=weights)(**inputs), model(**inputs))
    lowbeam.export(on_meta[0], tmp_path / "m.lbe", weights=tmp_path)
    assert_same(consumers.onnx(tmp_path / "m.lbe", tmp_path)(*inputs.values()), model(**inputs))


def test_the_command_takes_weights(on_meta, tmp_path, command):
    model, inputs = Tagger(), tagger_inputs(3, 4)
    save_shards(without_twin(model), tmp_path)
    assert "give its value with --weights" in command.run("compile", on_meta[1], "-o", tmp_path / "m.lbe").stderr
    command.output("compile", on_meta[1], "--weights", tmp_path, "-o", tmp_path / "m.lbe")
    assert_same(lowbeam.load(tmp_path / "m.lbe")(**inputs), model(**inputs))

    save_file(inputs, tmp_path / "in.safetensors")
    save_file({"log_gain": model.log_gain.zero_()}, tmp_path / "gain.safetensors")
    options = ["--weights", tmp_path / "gain.safetensors", "--partial-weights", "--inputs", tmp_path / "in.safetensors"]
    command.output("run", tmp_path / "m.lbe", *options, "-o", tmp_path / "out.safetensors")
    assert_same(load_file(tmp_path / "out.safetensors"), model(**inputs))


def test_a_hugging_face_checkpoint_of_the_body_in_another_dtype(tmp_path):
    model, ids = language_models.gpt2().bfloat16(), torch.randint(97, (2, 5))
    model.transformer.save_pretrained(tmp_path, max_shard_size="20KB")
    with torch.device("meta"):
        empty = language_models.gpt2()
    call = {"input_ids": ids.to("meta"), "use_cache": False}
    engine = lowbeam.compile(empty, kwargs=call, dynamic_shapes={0: "batch"}, weights=tmp_path)
    assert_same(engine(ids, use_cache=False).logits, model.float()(ids).logits)


class Folded(nn.Module):
    """Has weights that are packed, merged, transformed for Winograd's method, folded, and written to."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(32, 32, 3, padding=1), nn.BatchNorm2d(32).eval()
        self.query, self.key = nn.Linear(16, 16), nn.Linear(16, 16)
        self.down, self.up = nn.Parameter(torch.randn(16, 2)), nn.Parameter(torch.randn(2, 16))
        self.calls = nn.Buffer(torch.randn(()))
        self.norm.running_var.uniform_(0.5, 2)

    def forward(self, x):
        x = self.norm(self.conv(x))
        return self.query(x) * self.key(x) + x @ (self.down @ self.up + self.key.weight) + self.calls.add_(1)


def test_each_weight_can_be_updated_alone(tmp_path):
    model, other, x = Folded(), Folded().state_dict(), torch.randn(1, 32, 16, 16)
    engine = lowbeam.compile(model, (x,))
    for name, weight in other.items():
        engine.update_weights({name: weight})
        model.load_state_dict({name: weight}, strict=False)
        assert_same(engine(x), model(x))
    engine.save(tmp_path / "m.lbe")
    model.load_state_dict(other)
    assert_same(lowbeam.load(tmp_path / "m.lbe")(x), model(x))


def test_a_saved_engine_knows_tied_and_unused_weights(tmp_path):
    lowbeam.compile(export_tagger(Tagger())).save(tmp_path / "m.lbe")
    engine, inputs = lowbeam.load(tmp_path / "m.lbe"), tagger_inputs(3, 4)
    engine.update_weights((model := Tagger()).state_dict())
    assert_same(engine(**inputs), model(**inputs))
    save_file(without_twin(model := Tagger()), tmp_path / "new.safetensors")
    engine.update_weights(tmp_path / "new.safetensors")
    assert_same(engine(**inputs), model(**inputs))


def test_the_first_format_takes_updates(tmp_path):
    stored = load_file(path := DATA / "engines/version_1.lbe")
    weights = {name: torch.ones_like(x) for name, x in stored.items() if not name.startswith("lowbeam.")}
    engine = lowbeam.load(path)
    engine.update_weights(weights)
    engine.save(tmp_path / "m.lbe")
    assert_same({name: load_file(tmp_path / "m.lbe")[name] for name in weights}, weights)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"mix.weigth": torch.ones(8, 8)}, "no weight named 'mix.weigth'; strict=False ignores"),
        ({"mix.weight": torch.ones(8, 7)}, r"'mix.weight' is float32\[8, 8\] in the model, but is given as .*\[8, 7\]"),
        ({"mix.bias": torch.ones(8).long()}, r"but is given as int64\[8\]"),
        ({"mix.bias": [1.0] * 8}, "'mix.bias' must be a tensor or an array that holds data"),
        ({"embed.weight": torch.ones(11, 8), "head.weight": torch.zeros(11, 8)}, "tied in the model, but are given"),
        ("absent.safetensors", "absent.safetensors: cannot open the file"),
        (7, "weights must be a path, a state dict or a list of those, not int"),
    ],
)
def test_a_refused_update_changes_nothing(weights, message):
    model, inputs = Tagger(), tagger_inputs(2, 5)
    engine = lowbeam.compile(export_tagger(model))
    with pytest.raises(lowbeam.Error, match=message):
        engine.update_weights([{"log_gain": torch.zeros(8)}, weights])
    assert_same(engine(**inputs), model(**inputs))


def test_bad_checkpoints_are_refused(on_meta, tmp_path):
    def refuses(weights, message):
        with pytest.raises(lowbeam.Error, match=message):
            lowbeam.compile(on_meta[1], weights=weights)

    refuses(tmp_path, "the folder holds no .safetensors file")
    refuses({"other": torch.ones(1)}, "none of the given weights: they have names such as 'other'")
    refuses({"log_gain": torch.ones(8)}, "weight 'mix.bias': it has no data, and is not among the given weights")
    save_shards(without_twin(Tagger()), tmp_path)
    for places, message in [
        ({"spare": "../part-1.safetensors"}, "must lie beside its index"),
        ({"absent": "part-0.safetensors"}, "the shard 'part-0.safetensors' lacks 'absent'"),
        ({}, "it has no weight_map"),
    ]:
        (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
        refuses(tmp_path, message)
