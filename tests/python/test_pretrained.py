"""A pretrained DistilBERT, exported once, in each consumer. These tests download the model."""

import runpy

import consumers
import lowbeam
import pytest
import torch
from support import ROOT
from torch.export import Dim

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def demo():
    return runpy.run_path(str(ROOT / "examples/classify_sentences.py"))


@pytest.fixture(scope="module")
def exported(demo):
    model = demo["AutoModelForSequenceClassification"].from_pretrained(demo["MODEL"]).eval().requires_grad_(False)
    example = {"input_ids": torch.ones(2, 9).long(), "attention_mask": torch.ones(2, 9).long()}
    axes = {0: Dim("batch", max=64), 1: Dim("length", max=512)}
    return model, torch.export.export(model, (), example, dynamic_shapes=dict.fromkeys(example, axes))


def openvino(source, folder):
    import openvino

    lowbeam.export(source, folder / "m.onnx")
    compiled = openvino.Core().compile_model(folder / "m.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda *tensors: [torch.tensor(array) for array in compiled([t.numpy() for t in tensors]).to_tuple()]


def test_the_demo_agrees_with_pytorch(demo, capsys):
    assert demo["main"]() == 0
    assert "POSITIVE NEGATIVE POSITIVE NEGATIVE" in capsys.readouterr().out


@pytest.mark.parametrize("consumer", [consumers.onnx, openvino, consumers.linalg])
def test_consumer_gives_pytorchs_logits(consumer, exported, tmp_path):
    model, program = exported
    run = consumer(program, tmp_path)
    for batch, length in [(1, 1), (1, 12), (8, 128)]:
        mask = (torch.arange(length) < length - 9 * torch.arange(batch)[:, None]).long()
        ids = torch.randint(1000, 30000, (batch, length)) * mask
        torch.testing.assert_close(run(ids, mask)[0], model(ids, mask).logits, rtol=0, atol=1e-4)
