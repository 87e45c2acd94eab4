"""Pretrained models, which these tests download."""

import runpy

import lowbeam
import pytest
import timm
import torch
import transformers as hf
from support import ROOT, assert_same, consumers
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


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_generate_gives_pytorchs_tokens(name, capsys):
    assert runpy.run_path(str(ROOT / "examples/generate_text.py"))["main"](["--model", name, "--tokens", "24"]) == 0
    assert "lowbeam compiled 2 times" in capsys.readouterr().out


@pytest.mark.parametrize("consumer", [consumers.onnx, openvino, consumers.linalg])
def test_consumer_gives_pytorchs_logits(consumer, exported, tmp_path):
    model, program = exported
    run = consumer(program, tmp_path)
    for batch, length in [(1, 1), (1, 12), (8, 128)]:
        mask = (torch.arange(length) < length - 9 * torch.arange(batch)[:, None]).long()
        ids = torch.randint(1000, 30000, (batch, length)) * mask
        torch.testing.assert_close(run(ids, mask)[0], model(ids, mask).logits, rtol=0, atol=1e-4)


SENTENCES = ["translate English to German: The house is wonderful.", "The quick brown fox jumps over the lazy dog, and"]


def images():
    """A sunset over the sea, drawn here so that the test needs no file."""
    rows, columns = torch.meshgrid(torch.linspace(-1, 1, 224), torch.linspace(-1, 1, 224), indexing="ij")
    sun = ((rows + 0.1) ** 2 + columns**2 < 0.06) & (rows < 0)
    sky = torch.stack([1 + rows / 2, 0.4 + rows / 3, -rows / 2])
    sea = torch.tensor([0.1, 0.2, 0.4])[:, None, None] + 0.1 * (60 * rows + (9 * columns).sin()).sin()
    image = torch.where(sun, 1.0, torch.where(rows < 0, sky, sea)) * 2 - 1
    return [torch.stack([image, image.flip(1)]), image[None].mT.contiguous()]


def gpt2():
    tokenize = hf.AutoTokenizer.from_pretrained("openai-community/gpt2")
    calls = [{"input_ids": tokenize(text, return_tensors="pt").input_ids, "use_cache": False} for text in SENTENCES]
    return hf.AutoModelForCausalLM.from_pretrained("openai-community/gpt2"), calls


def t5():
    tokenize = hf.AutoTokenizer.from_pretrained("google-t5/t5-small")
    model, calls = hf.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small"), []
    for texts in (SENTENCES, SENTENCES[:1]):
        inputs = dict(tokenize(texts, padding=True, return_tensors="pt"))
        calls.append(
            inputs | {"decoder_input_ids": model.generate(**inputs, max_new_tokens=4 * len(texts)), "use_cache": False}
        )
    return model, calls


def whisper():
    """The sound is a rising vowel-like tone."""
    time = torch.arange(32000) / 16000
    sound = sum((2 * torch.pi * k * (120 * time + 15 * time**2)).sin() / k for k in range(1, 20)) / 10
    features = hf.AutoFeatureExtractor.from_pretrained("openai/whisper-tiny")(
        sound.numpy(), sampling_rate=16000, return_tensors="pt"
    )
    prompt = torch.tensor([[50258, 50259, 50359, 50363, 2425]])
    calls = [
        {"input_features": features.input_features, "decoder_input_ids": prompt[:, :n], "use_cache": False}
        for n in (5, 2)
    ]
    return hf.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny"), calls


def vit():
    return hf.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224"), [
        {"pixel_values": x} for x in images()
    ]


def resnet():
    return timm.create_model("resnet50.a1_in1k", pretrained=True), [{"x": x} for x in images()]


@pytest.mark.parametrize("load", [gpt2, t5, whisper, vit, resnet])
def test_the_engine_gives_pytorchs_logits(load):
    model, calls = load()
    sizes = {
        name: {axis: Dim.DYNAMIC for axis, size in enumerate(x.shape) if size != calls[1][name].shape[axis]}
        if isinstance(x, torch.Tensor)
        else None
        for name, x in calls[0].items()
    }
    engine = lowbeam.compile(model.eval(), (), calls[0], dynamic_shapes=sizes)
    for call in calls:
        got, want = (getattr(result, "logits", result) for result in (engine(**call), model(**call)))
        assert_same(got, want)
        assert torch.equal(got.argmax(-1), want.argmax(-1))
