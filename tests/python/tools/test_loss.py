"""What `check` says of the loss from quantizing."""

import math

import lowbeam
import numpy as np
import pytest
import torch
from support.quantized_models import relative_error
from torch import nn


class Stack(nn.Module):
    """Its layers add little to the stream, but for one."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(64, 64) for _ in range(11))
        for index, layer in enumerate(self.layers):
            layer.weight.data *= 3 if index == 7 else 0.1

    def forward(self, x):
        for layer in self.layers:
            x = x + layer(x)
        return {"scores": x, "labels": x.argmax(-1)}


@pytest.mark.parametrize("scheme", ["int8", "int4"])
def test_the_figures_are_true_and_the_remedy_works(scheme):
    model, calls = Stack(), [torch.randn(rows, 64) for rows in (40, 90)]
    report = lowbeam.check(model, (calls[0],), examples=[(call,) for call in calls], quantize=scheme)
    options = {"dynamic_shapes": ({0: "rows"},), "quantize": scheme}
    x = torch.cat(calls)
    got, want = lowbeam.compile(model, (x,), **options)(x), model(x)
    scores, labels = report.loss.outputs
    assert report.passed
    assert (scores.name, scores.error) == ("scores", pytest.approx(relative_error(got["scores"], want["scores"]), 1e-3))
    assert scores.agreement == pytest.approx(float((got["labels"] == want["labels"]).float().mean()))
    assert labels.agreement == pytest.approx(scores.agreement)
    assert report.loss.layers[0].module == "layers.7"
    assert "layers.7" in report.loss.keep_float32
    mended = lowbeam.compile(model, (x,), keep_float32=report.loss.keep_float32, **options)(x)
    assert relative_error(mended["scores"], want["scores"]) < scores.error / 2
    errors = (
        relative_error(mended["scores"], want["scores"]),
        float((mended["labels"] != want["labels"]).float().mean()),
    )
    assert report.loss.error_if_kept == pytest.approx(math.hypot(*errors) / math.sqrt(2), 1e-3)


def test_a_mask_does_not_hide_the_loss():
    class Masked(nn.Linear):
        def forward(self, x):
            return super().forward(x).masked_fill(x > 1, -1e4)

    assert lowbeam.check(Masked(64, 64), (torch.randn(9, 64),), quantize="int4").loss.error > 0.03


def test_a_program_and_the_command_take_examples(command, tmp_path):
    model, x = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64)), torch.randn(5, 64)
    program = torch.export.export(model, (x,))
    assert lowbeam.check(program).loss is None
    report = lowbeam.check(program, examples=[x, 2 * x], quantize="int4", target="onnx")
    assert 0.02 < report.loss.error < 0.15
    with pytest.raises(lowbeam.Error, match=r"examples\[1\]: "):
        lowbeam.check(program, examples=[x, x[:2]], quantize="int8")

    torch.export.save(program, tmp_path / "m.pt2")
    np.save(tmp_path / "x.npy", x.numpy())
    assert lowbeam.check(program, examples=[tmp_path / "x.npy"], quantize="int8").loss.error > 0
    text = command.output("check", tmp_path / "m.pt2", "--quantize", "int4", *["--examples", tmp_path / "x.npy"] * 3)
    error = relative_error(lowbeam.compile(program, quantize="int4")(x), model(x))
    assert f"quantizing changes the result by {100 * error:.3g}%" in text
    assert "Against the model without quantize, on 3 calls" in text
    assert "The layers that lose most" in text
