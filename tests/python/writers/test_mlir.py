"""What an MLIR file says, beyond its answers."""

import re

import lowbeam
import torch
from support import assert_same, consumers
from support.small_models import Tagger, export_tagger, tagger_inputs
from torch import nn


def test_the_command_writes_upstream_dialects_with_sizes_and_locations(tmp_path, command):
    model, inputs = Tagger(), tagger_inputs(3, 7)
    torch.export.save(export_tagger(model), tmp_path / "m.pt2")
    command.output("compile", tmp_path / "m.pt2", "-o", tmp_path / "m.mlir")
    text = (tmp_path / "m.mlir").read_text()
    assert "func.func @main(%ids: tensor<?x?xi64>, %mask: tensor<?x?xf32>) -> (tensor<?x?x11xf32>)" in text
    assert re.search(r'linalg.matmul .* loc\("aten.linear.default in mix"\("small_models.py":\d+:0\)\)', text)
    assert "dense_resource<mix.weight>" in text
    consumers.verify_mlir(tmp_path / "m.mlir")
    assert_same(consumers.iree(tmp_path / "m.mlir")(*inputs.values()), model(**inputs))


def test_weights_as_parameters_for_iree(tmp_path):
    model, inputs = Tagger(), tagger_inputs(3, 7)
    lowbeam.export(export_tagger(model), tmp_path / "m.mlir", parameters=tmp_path / "weights.safetensors")
    assert "dense_resource" not in (tmp_path / "m.mlir").read_text()
    assert_same(
        consumers.iree(tmp_path / "m.mlir", tmp_path / "weights.safetensors")(*inputs.values()), model(**inputs)
    )


def test_names_stay_text(tmp_path):
    class Odd(nn.Module):
        def __init__(self):
            super().__init__()
            self.parts = nn.ModuleDict({'<script> \\"é': nn.Linear(2, 2)})
            self.keep = nn.Buffer(torch.tensor([True, False]))

        def forward(self, x):
            return torch.where(self.keep, next(iter(self.parts.values()))(x), 0)

    model, x = Odd(), torch.randn(3, 2)
    assert_same(consumers.linalg(torch.export.export(model, (x,)), tmp_path)(x), model(x))
    assert r"<script> \5C\22\C3\A9" in (tmp_path / "m.mlir").read_text()
