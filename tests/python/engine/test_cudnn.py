"""The problems that go to cuDNN: on whichever GPU `gpu.py` gives, and before the real cuDNN without a device."""

import importlib.metadata
import os
import sys

import lowbeam
import pytest
import torch
import torch.nn.functional as F
from support import assert_same, gpu, library_models, output_of
from support.small_models import Function
from torch import nn

pytestmark = pytest.mark.usefixtures("some_gpu")
# The larger a GPU, the larger must a problem be for cuDNN to get it.
HEADS, LENGTH = (16, 1100) if gpu.IS_REAL else (2, 260)


def attention(is_causal=False):
    def attend(q, k, v):
        heads = (x.transpose(1, 2) for x in (q, k, v))
        return F.scaled_dot_product_attention(*heads, is_causal=is_causal, enable_gqa=True).transpose(1, 2).flatten(2)

    return Function(attend)


def tokens(batch, queries, keys, heads=HEADS, depth=64, dtype=torch.float16):
    shapes = [(queries, heads), (keys, heads // 2), (keys, heads // 2)]
    return tuple(torch.randn(batch, *shape, depth).to(dtype) for shape in shapes)


def kernels_of(engine, call):
    return [name for name, _ in engine._native.profile(list(call))]


def kept_plan(folder):
    """The file of the only plan in the cache, which is another if it has been made again."""
    (plan,) = (path for path in folder.glob("cache/kernels/*") if b"cudnn_backend_data" in path.read_bytes())
    return plan.stat().st_ino


def assert_right(engine, model, call):
    assert_same(gpu.back(engine(*gpu.there(call))), model(*(x.float() for x in call)).half(), 3e-3)


@pytest.mark.parametrize("is_causal", [False, True])
def test_dynamic_sizes_share_a_plan(is_causal):
    model = attention(is_causal)
    calls = [tokens(3, LENGTH + 1, LENGTH + 30), tokens(4, LENGTH + 9, LENGTH)]
    engine = lowbeam.compile(model, examples=calls, device="cuda")
    earlier = gpu.IS_REAL or gpu.simulated_count("cudnn plans")
    for call in calls:
        assert_right(engine, model, call)
    assert gpu.IS_REAL or gpu.simulated_count("cudnn plans") - earlier <= 1
    assert kernels_of(engine, tokens(1, LENGTH, LENGTH)) == ["attention_lengths", "attention"]
    assert kernels_of(engine, tokens(2, 9, 9)) == ["flash_attention"]


def test_nothing_is_read_beyond_the_true_lengths():
    inner = attention()
    model = Function(lambda q, k: inner(q, *[k[:, : k.size(1) // 3]] * 2))
    calls = [tokens(3, length, 3 * length)[:2] for length in (LENGTH, LENGTH + 5)]
    for q, k in calls:
        k[:, q.size(1) :] = torch.nan
    engine = lowbeam.compile(model, examples=calls, device="cuda")
    assert_right(engine, model, calls[1])
    assert kernels_of(engine, calls[1]) == ["attention_lengths", "attention"]


def test_heads_that_lie_apart_are_copied_for_dynamic_sizes():
    model = Function(lambda q, k, v: F.scaled_dot_product_attention(q, k, v, enable_gqa=True))
    calls = [tuple(x.transpose(1, 2).contiguous() for x in tokens(1, n, n, 2 * HEADS)) for n in (LENGTH, LENGTH + 7)]
    engine = lowbeam.compile(model, examples=calls, device="cuda")
    assert_right(engine, model, calls[1])
    assert kernels_of(engine, calls[1]) == ["copy", "copy", "copy", "attention_lengths", "attention", "copy"]


def test_a_plan_is_kept_for_the_process_and_on_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("LOWBEAM_CACHE", str(tmp_path / "cache"))
    model, call = attention(), tokens(1, LENGTH + 2, LENGTH + 2)
    lowbeam.export(model, tmp_path / "m.lbe", call)
    for is_first in (True, False):
        earlier = gpu.IS_REAL or gpu.simulated_count("cudnn plans")
        assert_right(engine := lowbeam.load(tmp_path / "m.lbe", device="cuda"), model, call)
        assert gpu.IS_REAL or gpu.simulated_count("cudnn plans") - earlier == is_first
    assert kernels_of(engine, call) == ["attention"]
    written = kept_plan(tmp_path)
    output_of(sys.executable, "-c", RUN, tmp_path / "m.lbe")
    assert kept_plan(tmp_path) == written


def test_attention_of_more_items_than_cudnn_can_launch():
    x = torch.randn(65_537 if gpu.IS_REAL else 33, 2, 2, 8).half()
    assert_right(lowbeam.compile(attention(), (x, x, x), device="cuda"), attention(), (x, x, x))


@gpu.only_simulated
def test_a_refusal_is_logged_once_and_a_broken_cudnn_is_an_error(caplog, command, tmp_path, monkeypatch):
    monkeypatch.setenv("LOWBEAM_CACHE", str(tmp_path / "cache"))
    model, call = attention(), tokens(1, LENGTH + 3, LENGTH, depth=72)
    engine = lowbeam.compile(model, call, device="cuda")
    with gpu.simulating("missing prerequisites"), pytest.raises(lowbeam.Error, match=r"attention.*cuDNN failed with"):
        engine(*call)
    with gpu.simulating("refusals"):
        for _ in range(2):
            assert_right(engine, model, call)
    assert sum("falls back to slower kernels, as cuDNN does not support it" in each for each in caplog.messages) == 1
    caplog.clear()

    engine.save(tmp_path / "m.lbe")
    command.environment |= {name: os.environ[name] for name in ("PATH", "LOWBEAM_CUDA_PATH", "LOWBEAM_CACHE")}
    command.environment["LOWBEAM_SIMULATED_TROUBLE"] = "refusals"
    profile = command.run("bench", tmp_path / "m.lbe", "--device", "cuda", "--seconds", "0", "--profile").stdout
    assert "fell back, as cuDNN does not support it" in profile


RUN = """import sys, lowbeam, numpy
for path in sys.argv[1:]:
    engine = lowbeam.load(path, device="cuda")
    engine.run([numpy.zeros(port.shape, port.dtype) for port in engine.inputs])"""


@pytest.fixture
def real_cudnn(command, tmp_path):
    """Runs a program's example, with nothing computed, and returns how many problems the real cuDNN had plans for."""
    files = importlib.metadata.distribution("nvidia-cudnn-cu13")
    command.environment |= {
        "LOWBEAM_CUDA_PATH": str(gpu.SIMULATOR / "deviceless"),
        "LOWBEAM_CACHE": str(tmp_path / "cache"),
        "LOWBEAM_REAL_CUDNN": str(files.locate_file("nvidia/cudnn/lib/libcudnn.so.9")),
    }

    def plans_for(program):
        lowbeam.export(program, tmp_path / "m.lbe", keep_example=True)
        done = command.run("run", tmp_path / "m.lbe", "--device", "cuda", "-o", tmp_path / "out.safetensors")
        assert (done.returncode, "falls back" in done.stderr) == (0, False), done.stderr
        return done.stdout.count("cuDNN would run a plan")

    return plans_for


@gpu.only_simulated
@pytest.mark.parametrize(
    ("batch", "heads", "depth", "dtype", "is_causal", "is_dynamic"),
    [
        (1, 24, 128, torch.bfloat16, False, False),
        (1, 24, 128, torch.bfloat16, False, True),
        (3, 8, 64, torch.float16, True, True),
        *(
            pytest.param(2, 2, depth, torch.float16, *flags, marks=pytest.mark.slow)
            for depth in (40, 160, 256)
            for flags in [(False, True), (True, False)]
        ),
    ],
)
def test_the_real_cudnn_accepts_attention(batch, heads, depth, dtype, is_causal, is_dynamic, real_cudnn, tmp_path):
    call = tokens(batch, 1200, 1300, heads, depth, dtype)
    sizes = ((({1: torch.export.Dim.DYNAMIC},) * 3),) if is_dynamic else None
    program = torch.export.export(attention(is_causal), call, dynamic_shapes=sizes)
    assert real_cudnn(program) == 1
    written = kept_plan(tmp_path)
    assert real_cudnn(program) > 0  # restoring a plan may warm it up
    assert kept_plan(tmp_path) == written


@gpu.only_simulated
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_the_real_cudnn_accepts_convolutions(dtype, real_cudnn):
    def convolve(x):
        return [layer(x[(..., *[0] * (3 - len(layer.stride)))]) for layer in layers]

    layers = [
        nn.Conv1d(12, 5, 3, padding=1),
        nn.Conv2d(12, 64, 7, 2, 3),
        nn.Conv2d(12, 96, 4, 4),
        nn.Conv2d(12, 32, 3, padding=2, dilation=2, groups=4),
        nn.Conv2d(12, 24, 3, groups=12),
        nn.Conv2d(12, 16, 4, padding="same"),
        nn.Conv3d(12, 16, (3, 3, 2), (1, 2, 2)),
    ]
    layers = [layer.to(dtype) for layer in layers]
    program = torch.export.export(Function(convolve), (torch.randn(2, 12, 30, 28, 6).to(dtype),))
    assert real_cudnn(program) == len(layers)


@gpu.only_simulated
@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet18", "resnext50_32x4d", "mobilenetv3_small_050", "convnext_atto"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_real_cudnn_accepts_the_convolutions_of_a_model(name, dtype, real_cudnn):
    model = pytest.importorskip("timm").create_model(name).eval().to(dtype)
    assert real_cudnn(torch.export.export(model, (torch.randn(8, 3, 224, 224).to(dtype),))) > 0


@gpu.only_simulated
@pytest.mark.slow
@pytest.mark.parametrize("build", [library_models.distilbert, library_models.flux, library_models.swin])
def test_the_test_models_are_too_small_for_cudnn(build, real_cudnn):
    model, calls, sizes = build(torch.bfloat16)
    assert real_cudnn(torch.export.export(model, (), calls[0], dynamic_shapes=sizes)) == 0
