"""Checkpoints as people have them: partial, from torch.save, or copied from macOS or Windows."""

import argparse
import json
import zipfile

import lowbeam
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import DATA, assert_same
from support.archives import as_bytes, entries_of, zipped
from torch import nn


class Mixed(nn.Module):
    """Only `first`, `norm` and one name of the tied weight are both used and in a state dict."""

    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(4, 4), nn.BatchNorm1d(4).eval(), nn.Linear(4, 4, bias=False)
        self.last.weight, self.spare = self.first.weight, nn.Parameter(torch.randn(2))
        self.gain, self.shift = nn.Buffer(torch.arange(4.0), persistent=False), torch.ones(4)
        self.norm.running_mean.normal_()

    def forward(self, x):
        return self.last(self.norm(self.first(x))) * self.gain + self.shift


NEEDED = ["first.weight", "first.bias", "norm.weight", "norm.bias", "norm.running_mean", "norm.running_var"]
X = torch.randn(3, 4)


def saved(model, names, path):
    save_file({name: model.state_dict()[name] for name in names}, path)
    return path


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder, program = tmp_path_factory.mktemp("mixed"), torch.export.export(Mixed(), (X,))
    torch.export.save(program, folder / "m.pt2")
    lowbeam.export(program, folder / "m.lbe")
    return program, folder / "m.pt2", folder / "m.lbe"


def test_a_checkpoint_needs_the_state_dicts_weights_that_are_used(sources, tmp_path):
    model = Mixed()
    head, tail = saved(model, NEEDED[:2], tmp_path / "head"), saved(model, NEEDED[2:], tmp_path / "tail")
    by_other_name = saved(model, ["last.weight", *NEEDED[1:]], tmp_path / "other")
    for source in sources:
        for weights in ([head, tail], by_other_name, [tail, load_file(head)]):
            assert_same(lowbeam.compile(source, weights=weights)(X), model(X))
        for function in (lowbeam.compile, lowbeam.inspect, lowbeam.check):
            with pytest.raises(lowbeam.Error, match=r"lacks 2 weights of the model: 'first\.bias', 'first\.weight'; "):
                function(source, weights=tail)
        with pytest.raises(lowbeam.Error, match=r"lacks 4 weights of the model: .*'norm\.running_mean'"):
            lowbeam.compile(source, weights=head)
        with pytest.raises(lowbeam.Error, match="lacks 6 weights"):
            lowbeam.compile(source, weights=saved(model, [], tmp_path / "empty"))


def test_a_partial_checkpoint_can_be_asked_for(command, tmp_path):
    model, part = Mixed(), saved(Mixed(), ["first.bias"], tmp_path / "part")
    engine, before = lowbeam.compile(model, (X,)), model(X)
    engine.save(tmp_path / "m.lbe")
    model.load_state_dict(load_file(part), strict=False)
    with pytest.raises(lowbeam.Error, match="lacks 5 weights"):
        engine.update_weights(part)
    assert_same(engine(X), before)
    engine.update_weights(part, strict=False)

    compile_it = ("compile", tmp_path / "m.lbe", "--weights", part, "-o", tmp_path / "new.lbe")
    assert "--partial-weights" in command.refusal(*compile_it)
    command.output(*compile_it, "--partial-weights")
    by_option = lowbeam.load(tmp_path / "m.lbe", weights=part, partial_weights=True)
    assert_same([engine(X), by_option(X), lowbeam.load(tmp_path / "new.lbe")(X)], [model(X)] * 3)


@pytest.mark.filterwarnings("ignore::lowbeam.FallbackWarning")
def test_a_partitioned_engine_refuses_a_partial_checkpoint_too(tmp_path):
    engine, model = lowbeam.compile(Mixed(), (X,), torch_executed_ops={"aten.mul.Tensor"}), Mixed()
    assert engine.pytorch_operators
    with pytest.raises(lowbeam.Error, match=r"lacks 1 weight of the model: 'norm\.running_var';"):
        engine.update_weights(saved(model, NEEDED[:-1], tmp_path / "part"))
    engine.update_weights(saved(model, NEEDED, tmp_path / "whole"))
    assert_same(engine(X), model(X))


def test_an_older_engine_file_refuses_a_partial_checkpoint_too(tmp_path):
    stored = load_file(DATA / "engines/version_3.weights.safetensors")
    save_file({"mix.weight": stored["mix.weight"]}, tmp_path / "part")
    with pytest.raises(lowbeam.Error, match=r"the checkpoint lacks .*'mix\.bias'"):
        lowbeam.load(DATA / "engines/version_3.lbe", weights=tmp_path / "part")


def in_training(model):
    optimizer = torch.optim.Adam(nn.Linear(2, 2).parameters())
    for parameter in optimizer.param_groups[0]["params"]:
        parameter.grad = torch.ones_like(parameter)
    optimizer.step()
    settings = {"args": argparse.Namespace(rate=0.1, tags={"a"}), "best": np.float64(2), "loss": torch.ones(())}
    return {"epoch": 3, "model": model.state_dict(), "optimizer": optimizer.state_dict(), **settings}


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("content", [Mixed.state_dict, lambda model: model.state_dict(keep_vars=True), in_training])
def test_a_checkpoint_from_torch_save(sources, content, protocol, tmp_path):
    torch.save(content(model := Mixed()), tmp_path / "pytorch_model.bin", pickle_protocol=protocol)
    torch.save(argparse.Namespace(), tmp_path / "training_args.bin")
    assert_same(lowbeam.compile(sources[1], weights=tmp_path)(X), model(X))


def test_what_else_torch_save_wrote_is_named_and_never_run(sources, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    for content, options, message in [
        (Mixed(), {}, r"no dict of tensors here, .* save model\.state_dict\(\)"),
        ({"weight": Trap()}, {}, "runs no code from a file"),
        ({"model": Mixed().state_dict(), "ema": Mixed().state_dict()}, {}, "several state dicts here, 'ema', 'model'"),
        (Mixed().state_dict(), {"_use_new_zipfile_serialization": False}, r"torch\.save wrote before torch 1\.6"),
    ]:
        torch.save(content, tmp_path / "w.pt", **options)
        with pytest.raises(lowbeam.Error, match=message):
            lowbeam.compile(sources[1], weights=tmp_path / "w.pt")
    assert not (tmp_path / "sprung").exists()


def test_a_folder_that_has_been_on_macos_and_windows(sources, tmp_path):
    model = Mixed()
    saved(model, NEEDED, tmp_path / "MODEL.SAFETENSORS")
    (tmp_path / "._MODEL.SAFETENSORS").write_bytes(b"\0\5\26\7")
    assert_same(lowbeam.compile(sources[1], weights=tmp_path)(X), model(X))
    index = json.dumps({"weight_map": dict.fromkeys(NEEDED, "MODEL.SAFETENSORS")})
    (tmp_path / "MODEL.SAFETENSORS.INDEX.JSON").write_text(index, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "._MODEL.SAFETENSORS.INDEX.JSON").write_bytes(b"\0\5\26\7")
    assert_same(lowbeam.compile(sources[1], weights=tmp_path)(X), model(X))


def test_archives_that_were_zipped_again_there(sources, tmp_path):
    def rezipped(data):
        entries = {name.replace("/", "\\"): content for name, content in entries_of(data).items()}
        return zipped(entries | {"._first.bias.npy": b"?", ".DS_Store": b"?", "m\\": b""}, zipfile.ZIP_DEFLATED)

    model = Mixed()
    (tmp_path / "M.PT2").write_bytes(rezipped(sources[1].read_bytes()))
    (tmp_path / "W.NPZ").write_bytes(
        rezipped(as_bytes(lambda weights, file: np.savez(file, **weights), model.state_dict()))
    )
    assert_same(lowbeam.compile(tmp_path / "M.PT2", weights=tmp_path / "W.NPZ")(X), model(X))


def test_a_checkpoint_with_other_names_says_so(tmp_path):
    model = Mixed()
    renamed = {name.replace("norm.", "old_norm."): weight for name, weight in model.state_dict().items()}
    save_file({name: weight.clone() for name, weight in renamed.items()}, tmp_path / "w.safetensors")
    with pytest.raises(lowbeam.Error, match=r"under other names, such as 'old_norm\..*the loaded model's state_dict"):
        lowbeam.compile(model, (X,), weights=tmp_path / "w.safetensors")
