"""Outputs have the model's names, and keep their numbers."""

from typing import NamedTuple

import lowbeam
import numpy as np
import onnxruntime
import pytest
import torch
from support import DATA, assert_same, language_models
from support.small_models import Function, Tally


class Pair(NamedTuple):
    low: torch.Tensor
    high: torch.Tensor


@pytest.mark.parametrize(
    ("model", "names"),
    [
        (Function(lambda x: (x + 1, x + 2)), ["output_0", "output_1"]),
        (Function(lambda x: {"a": x + 1, "none": None, "b": [x + 2, {"c": x + 3}]}), ["a", "b.0", "b.1.c"]),
        (Function(lambda x: (x + 1, {"a": x + 2})), ["output_0", "1.a"]),
        (Function(lambda x: Pair(x - 1, x + 1)), ["low", "high"]),
        (Function(lambda x: {"output_1": x + 1, "a.0": x + 2, "a": [x + 3]}), ["output_0", "a.0", "output_2"]),
        (Tally(lambda x: {"total": x}), ["total", "output_1"]),
    ],
)
def test_an_output_is_named_by_its_path_if_that_is_unambiguous(model, names):
    assert [output["name"] for output in lowbeam.inspect(model, (torch.ones(4),)).outputs] == names


def test_a_hugging_face_output_keeps_its_name_in_every_file(command, tmp_path):
    model, ids = language_models.distilbert(), torch.randint(97, (2, 5))
    torch.export.save(torch.export.export(model, (ids,)), program := tmp_path / "m.pt2")
    lowbeam.export(program, engine := tmp_path / "m.lbe", keep_example=True)
    assert "output_0  float32[2, 2]  logits" in command.output("inspect", engine)
    for flags, name in [([], "output_0"), (["--named-outputs"], "logits")]:
        command.output("run", engine, "-o", tmp_path / "out.npz", *flags)
        assert_same(dict(np.load(tmp_path / "out.npz")), {name: model(ids).logits})
        assert np.load(tmp_path / "out.npz").files == [name]
        command.output("compile", engine, "-o", tmp_path / "m.onnx", *flags)
        session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
        assert_same(session.run([name], {"input_ids": ids.numpy()}), model(ids).logits)


def test_an_onnx_output_never_takes_the_name_of_an_input(tmp_path):
    model = Function(lambda x: {"first": x + 1, "args_0": x + 2})
    lowbeam.export(model, tmp_path / "m.onnx", (torch.ones(2),), named_outputs=True, output_names=["given"])
    outputs = onnxruntime.InferenceSession(tmp_path / "m.onnx").get_outputs()
    assert [output.name for output in outputs] == ["given", "args_0.out"]


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_every_engine_file_has_names(version):
    assert all(output["name"] for output in lowbeam.inspect(DATA / f"engines/version_{version}.lbe").outputs)
