"""The examples, on tiny models. test_pretrained.py runs those that download theirs."""

import runpy
import sys

import pytest
import timm
import torch
from support import ROOT, language_models, output_of


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


def test_classifying_sentences():
    def encoding(batch, length):
        return {"input_ids": torch.randint(97, (batch, length)), "attention_mask": torch.ones(batch, length).long()}

    assert example("classify_sentences")["compare"](language_models.distilbert(), [encoding(1, 3), encoding(8, 9)])


def test_generating_text():
    prompt = {"input_ids": torch.randint(1, 97, (1, 4)), "attention_mask": torch.ones(1, 4).long()}
    ours, theirs = example("generate_text")["generate_twice"](language_models.gpt2(), prompt, 6)
    assert torch.equal(ours, theirs)


def test_a_flux_pipeline(capsys):
    assert example("flux_pipeline")["main"]() == 0
    assert "with 1 compile" in capsys.readouterr().out


@pytest.mark.slow
def test_batches_over_ray(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    assert "100 images were classified" in output_of(sys.executable, ROOT / "examples/ray_batches.py")


def test_swin():
    model = timm.models.SwinTransformer(img_size=32, window_size=4, embed_dim=16, depths=(2, 1), num_heads=(2, 4))
    assert example("swin")["compare"](model, 32)
