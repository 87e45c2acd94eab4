"""The examples, on tiny models. test_pretrained.py runs those that download theirs."""

import contextlib
import os
import runpy
import shutil
import subprocess
import sys
import sysconfig

import lowbeam
import openai
import pytest
import timm
import torch
import tritonclient.http
from support import ROOT, assert_same, language_models, output_of, servers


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


@pytest.mark.slow
def test_detecting_objects(tmp_path):
    script = example("detect_objects")
    assert script["compare"](script["untrained"](), tmp_path)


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


@pytest.mark.slow
def test_the_repository_for_triton(tmp_path):
    """The server comes from nvidia-pytriton, whose Python backend needs NumPy 1."""
    venv, version = tmp_path / "venv", sysconfig.get_python_version()
    output_of(sys.executable, "-m", "venv", venv)
    output_of(venv / "bin/pip", "install", "--no-deps", "nvidia-pytriton==0.7.0", "numpy<2")
    packages = venv / f"lib/python{version}/site-packages"
    (packages / "lowbeam.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")
    triton = packages / "pytriton/tritonserver"
    shutil.copy(triton / f"python_backend_stubs/{version}/triton_python_backend_stub", triton / "backends/python")
    models = shutil.copytree(ROOT / "examples/triton", tmp_path / "models")
    model, x = timm.create_model("test_resnet").eval(), torch.randn(2, 3, 32, 32)
    lowbeam.export(model, models / "classifier/1/model.lbe", (x,), dynamic_shapes={0: "batch"})

    words = [triton / "bin/tritonserver", f"--model-repository={models}", f"--backend-directory={triton}/backends"]
    words += ["--http-address=127.0.0.1", f"--http-port={(port := servers.free_port())}"]
    libraries = [sysconfig.get_config_var("LIBDIR"), packages / "nvidia_pytriton.libs"]
    environment = {"PATH": f"{venv}/bin:{os.defpath}", "LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries))}

    def is_ready():
        assert server.poll() is None
        with contextlib.suppress(ConnectionError):
            return servers.Server(port).ask("/v2/models/classifier/ready")[0] == 200

    with subprocess.Popen([*words, "--allow-grpc=false", "--allow-metrics=false"], env=environment) as server:
        try:
            servers.wait_until(is_ready)
            with tritonclient.http.InferenceServerClient(f"127.0.0.1:{port}", concurrency=8) as client:
                batches = [torch.randn(1 + count % 3, 3, 32, 32) for count in range(16)]
                inputs = (
                    tritonclient.http.InferInput("x", list(x.shape), "FP32").set_data_from_numpy(x.numpy())
                    for x in batches
                )
                for answer, x in zip(
                    [client.async_infer("classifier", [each]) for each in inputs], batches, strict=True
                ):
                    assert_same(answer.get_result().as_numpy("output_0").copy(), model(x))
        finally:
            server.terminate()


def test_swin():
    model = timm.models.SwinTransformer(img_size=32, window_size=4, embed_dim=16, depths=(2, 1), num_heads=(2, 4))
    assert example("swin")["compare"](model, 32)
