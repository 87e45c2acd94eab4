"""The examples, on tiny models. test_pretrained.py runs those that download theirs."""

import runpy
import sys

import openai
import pytest
import timm
import torch
from support import ROOT, language_models, output_of, servers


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


@pytest.mark.slow
def test_replicas_on_ray_serve(generator, embedder, chat_file, embedder_file, monkeypatch):
    import ray.serve

    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    ray.init(address="local", num_cpus=2, include_dashboard=False)
    try:
        ray.serve.start(http_options={"host": "127.0.0.1", "port": (port := servers.free_port())})
        ray.serve.run(example("ray_serve")["replicated"]([chat_file, embedder_file]))
        assert ray.serve.status().applications["default"].deployments["Lowbeam"].replica_states == {"RUNNING": 2}
        client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=0)
        for text in "abcdefgh":
            chunks = client.completions.create(model="chat", prompt=text, stream=True)
            assert "".join(x.choices[0].text for x in chunks) == generator.generate(text, max_new_tokens=16).text
            found = client.embeddings.create(model="e", input=text).data[0].embedding
            assert found == pytest.approx(embedder.encode(text), abs=1e-5)
    finally:
        ray.serve.shutdown()
        ray.shutdown()


def test_swin():
    model = timm.models.SwinTransformer(img_size=32, window_size=4, embed_dim=16, depths=(2, 1), num_heads=(2, 4))
    assert example("swin")["compare"](model, 32)
