"""`quantize=`, on float models."""

import lowbeam
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file
from support import DATA, assert_same, consumers, gpu
from support.quantized_models import fused_operators, layers_of, relative_error
from torch import nn
from torch.export import Dim

SCHEMES = ["int8", "int4", "int8-weights", "int4-weights"]
# Of one layer's result: rounding to n levels that span about six deviations leaves 6 / n / sqrt(12) of one.
ERROR = {"int8": 0.02, "int4": 0.12, "int8-weights": 0.015, "int4-weights": 0.12}


def spanned(x, levels):
    """Asymmetric min-max quantization along the last axis."""
    low, high = x.amin(-1, True).clamp(max=0), x.amax(-1, True).clamp(min=0)
    scale = (high - low) / levels
    zero = (-low / scale).round()
    return (((x * (1 / scale)).round() + zero).clamp(0, levels) - zero) * scale


def symmetric(weight, scale_dtype=torch.float32):
    scale = (weight.abs().amax(-1, True) / 127).to(scale_dtype).float()
    return (weight / scale).round().clamp(-127, 127) * scale


def by_block(x, length, quantize, *arguments):
    return torch.cat([quantize(block, *arguments) for block in x.split(length, -1)], -1)


def weight_of(engine, inputs):
    """A one-hot row is rounded exactly, so the results show the weight that an engine multiplies by."""
    rows = torch.eye(inputs)[None]
    return (engine(rows) - engine(0 * rows))[0].T


@pytest.mark.parametrize("inputs", [96, 128])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_linear_layer_computes_what_the_manual_says(scheme, inputs, tmp_path):
    model, x = nn.Linear(inputs, 67), torch.randn(3, 21, inputs)
    lowbeam.export(model, tmp_path / "m.lbe", (x,), dynamic_shapes=({0: "batch", 1: "length"},), quantize=scheme)
    engine, definition = lowbeam.load(tmp_path / "m.lbe"), lowbeam.decompose(tmp_path / "m.lbe")
    if "4" in scheme:
        weight = weight_of(engine, inputs)
        assert max(len(group.mul(1e3).round().unique()) for group in weight.reshape(-1, 32)) <= 20  # 16, and near ties
    else:
        has_groups = scheme == "int8" and inputs % 64 == 0
        weight = by_block(model.weight, 64, symmetric, torch.bfloat16) if has_groups else symmetric(model.weight)
    rounding = {"int8": (64, spanned, 255), "int4": (32, symmetric)}.get(scheme, (1, torch.clone))
    for other in (x, x[:1, :1], x[:2, :3]):
        expected = nn.functional.linear(by_block(other, *rounding), weight, model.bias)
        assert_same(engine(other), expected)
        assert_same(definition(other), expected)
    assert engine(x[:0]).shape == (0, 21, 67)
    x[0, 0, 5] = torch.nan
    assert engine(x).isnan().all(-1).flatten().tolist() == [True] + [False] * 62


@pytest.mark.parametrize("size", [1e-20, 1, 1e20])
def test_the_search_of_scales_beats_their_ranges(size):
    model = nn.Linear(256, 64, bias=False)
    model.weight.normal_(0, size)[5, :32] = 0
    engine = lowbeam.compile(model, (torch.eye(256)[None],), quantize="int4-weights")
    weight = model.weight / size
    by_range = relative_error(by_block(weight, 32, spanned, 15).nan_to_num(), weight)
    assert relative_error(weight_of(engine, 256) / size, weight) < 0.97 * by_range


def test_small_layers_get_a_fifth_bit(tmp_path):
    model, x = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 256)), torch.randn(9, 64)
    engine = lowbeam.compile(model, (x,), quantize="int4")
    engine.save(tmp_path / "m.lbe")
    sizes = {name: tensor.nbytes for name, tensor in load_file(tmp_path / "m.lbe").items()}
    assert (sizes["0.weight.integers"], sizes["1.weight.integers"]) == (64 * 64 * 5 // 8, 64 * 256 // 2)
    assert torch.equal(lowbeam.load(tmp_path / "m.lbe")(x), engine(x))
    x[2, 3] = torch.inf
    torch.testing.assert_close(engine(x), lowbeam.decompose(tmp_path / "m.lbe")(x), rtol=0, atol=5e-3, equal_nan=True)


def test_an_outlier_costs_only_its_own_block():
    model, x = nn.Linear(1024, 64), torch.randn(8, 1024)
    model.weight[:, 0], x[:, 0] = 0, 300
    assert relative_error(lowbeam.compile(model, (x,), quantize="int8")(x), model(x)) < 0.12
    assert relative_error(model(spanned(x, 255)), model(x)) > 0.3


@pytest.mark.parametrize("scheme", SCHEMES)
def test_kept_modules_are_not_quantized(scheme, command, tmp_path):
    model, x = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64)), torch.randn(3, 64)
    layers = layers_of(model, command, tmp_path, (x,), quantize=scheme, keep_float32=["1"])
    assert [arithmetic for arithmetic, _ in layers] == [scheme, "float"]
    assert_same(lowbeam.compile(model, (x,), quantize=scheme, keep_float32=["*"])(x), model(x))


def test_each_image_of_a_convolution_has_its_own_levels():
    model, x = (
        nn.Conv2d(20, 24, 3, stride=(1, 2), padding=1),
        torch.randn(3, 20, 7, 9) + torch.arange(3).view(3, 1, 1, 1),
    )
    weight = symmetric(model.weight.flatten(1)).view_as(model.weight)
    expected = nn.functional.conv2d(spanned(x.flatten(1), 255).view_as(x), weight, model.bias, (1, 2), 1)
    assert_same(lowbeam.compile(model, (x,), quantize="int8")(x), expected)


class Scorer(nn.Module):
    """Like GPT-2's head: one feature is huge, and all words are nearly equal along it."""

    def __init__(self):
        super().__init__()
        self.embed, self.mix = nn.Embedding(300, 64), nn.Linear(64, 64)
        self.embed.weight.data[:, 0] = 3 + 0.001 * torch.randn(300)
        self.mix.bias.data[0] = 500

    def forward(self, ids):
        return (self.mix(self.embed(ids)) @ self.embed.weight.T).log_softmax(-1)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_tied_table_keeps_the_differences_between_words(scheme, tmp_path):
    model, ids = Scorer(), torch.randint(300, (2, 7))
    engine = lowbeam.compile(model, (ids,), quantize=scheme)
    assert relative_error(engine(ids), model(ids)) < ERROR[scheme]
    engine.save(tmp_path / "m.lbe")
    assert torch.equal(lowbeam.load(tmp_path / "m.lbe")(ids), engine(ids))


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        settings = {"vocab_size": 2000, "dim": 128, "n_layers": 2, "n_heads": 2, "hidden_dim": 512}
        self.net = transformers.DistilBertForSequenceClassification(
            transformers.DistilBertConfig(max_position_embeddings=32, **settings)
        )

    def forward(self, ids, mask):
        return self.net(ids, mask).logits


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    torch.manual_seed(0)
    model, ids = Classifier().eval(), torch.randint(2000, (3, 11))
    call = ids, (torch.arange(11) < torch.tensor([[11], [4], [7]])).long()
    sizes = {0: Dim("batch", max=8), 1: Dim("length", max=32)}
    path = tmp_path_factory.mktemp("classifier") / "m.pt2"
    torch.export.save(torch.export.export(model, call, dynamic_shapes=(sizes, sizes)), path)
    return model, call, path


@pytest.mark.parametrize(("scheme", "share"), list(zip(SCHEMES, (0.3, 0.26, 0.3, 0.26), strict=True)))
def test_files_are_small_and_every_target_agrees(scheme, share, classifier, command, tmp_path):
    model, call, path = classifier
    for name in ("m.lbe", "m.onnx"):
        command.output("compile", path, "--quantize", scheme, "-o", tmp_path / name)
        assert (tmp_path / name).stat().st_size - 100_000 < share * 4 * sum(map(torch.numel, model.parameters()))
    expected = lowbeam.compile(path, quantize=scheme)(*call)
    assert relative_error(expected, model(*call)) < 2 * ERROR[scheme]
    assert torch.equal(lowbeam.load(tmp_path / "m.lbe")(*call), expected)
    # An activation that rounds the other way costs as much as any other rounding does.
    assert_same(lowbeam.decompose(tmp_path / "m.lbe")(*call), expected, None if "weights" in scheme else 0.02)
    (of_onnx,) = consumers.onnx_runtime(tmp_path / "m.onnx")(*call)
    if scheme == "int4":  # ONNX has no fifth bit
        expected = lowbeam.compile(path, quantize="int4-weights")(*call)
    assert_same(of_onnx, expected, 0.03)
    fused = fused_operators(tmp_path / "m.onnx")
    assert sum(fused[name] for name in ("MatMulNBits", "MatMulIntegerToFloat")) >= 12, fused


@pytest.mark.parametrize("scheme", SCHEMES)
def test_mlir_and_the_gpu_get_the_definition(scheme, tmp_path):
    model, x = nn.Linear(64, 64), torch.randn(5, 64)
    lowbeam.export(model, tmp_path / "q.lbe", (x,), quantize=scheme)
    expected = lowbeam.load(tmp_path / "q.lbe")(x)
    lowbeam.export(tmp_path / "q.lbe", tmp_path / "m.mlir")
    assert_same(consumers.iree(tmp_path / "m.mlir")(x), [expected])
    gpu.require()
    assert_same(lowbeam.load(tmp_path / "q.lbe", device="cuda")(x), expected)


def test_padding_is_still_skipped_and_changes_no_sentence(classifier, command):
    _, (ids, mask), path = classifier
    assert "bind_size" in command.output("inspect", path, "--quantize", "int8", "--ir", "--optimized")
    engine = lowbeam.compile(path, quantize="int8")
    assert_same(engine(ids, mask)[1], engine(ids[1:2, :4], mask[1:2, :4])[0], 0.02)


def test_inspect_says_why_a_layer_stays_float(command, tmp_path):
    model = nn.Sequential(nn.Conv1d(64, 64, 3), nn.Conv1d(64, 64, 3, groups=2), nn.Linear(8, 8))
    assert layers_of(model, command, tmp_path, (torch.randn(1, 64, 12),), quantize="int8") == [
        ("int8", ""),
        ("float", "grouped convolutions have float kernels only"),
        ("float", "its weight is float, and too small for quantize to touch"),
    ]


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_models(scheme, dtype):
    model, x = nn.Linear(128, 64).to(dtype), torch.randn(3, 128, dtype=dtype)
    result = lowbeam.compile(model, (x,), quantize=scheme)(x)
    assert result.dtype == dtype
    assert relative_error(result, model(x)) < ERROR[scheme]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_mixture_of_experts(scheme, command, tmp_path):
    settings = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.MixtralConfig(
        vocab_size=90, num_key_value_heads=2, num_local_experts=2, use_cache=False, **settings
    )
    model, ids = transformers.MixtralModel(config).eval(), torch.randint(90, (1, 9))
    arithmetic = [layer[0] for layer in layers_of(model, command, tmp_path, (ids,), quantize=scheme)]
    assert arithmetic[-2:] == [f"{scheme[:4]}-weights"] * 2
    assert relative_error(lowbeam.load(tmp_path / "layers.lbe")(ids)[0], model(ids)[0]) < ERROR[scheme]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_float_weights_can_still_be_swapped_in(scheme, tmp_path):
    first, second, ids = Scorer(), Scorer(), torch.randint(300, (2, 7))
    expected = lowbeam.compile(second, (ids,), quantize=scheme)(ids)
    engine = lowbeam.compile(first, (ids,), quantize=scheme)
    engine.save(tmp_path / "m.lbe")
    for swapped in (engine, lowbeam.load(tmp_path / "m.lbe")):
        swapped.update_weights(second.state_dict())
        assert torch.equal(swapped(ids), expected)
    assert torch.equal(lowbeam.load(tmp_path / "m.lbe", weights=second.state_dict())(ids), expected)


def test_the_backend_and_optimize_take_the_option():
    model, x = nn.Linear(64, 64), torch.randn(2, 64)
    expected = lowbeam.compile(model, (x,), quantize="int4-weights")(x)
    assert torch.equal(lowbeam.optimize(model, quantize="int4-weights")(x), expected)
    assert torch.equal(torch.compile(model, backend="lowbeam", options={"quantize": "int4-weights"})(x), expected)


def test_bad_schemes_and_weights_are_refused(command):
    model, x = nn.Linear(64, 64), torch.randn(2, 64)
    with pytest.raises(lowbeam.Error, match="quantize must be 'int8', 'int4', 'int8-weights' or 'int4-weights', not"):
        lowbeam.compile(model, (x,), quantize="int2")
    assert command.run("run", "m.pt2", "--quantize", "int2").returncode == 2
    model.weight[3, 3] = torch.inf
    with pytest.raises(lowbeam.Error, match="the weight 'weight' holds an infinity or a NaN"):
        lowbeam.compile(model, (x,), quantize="int8")


@pytest.mark.parametrize("version", [2, 5])
def test_a_quantized_engine_file_of_an_earlier_release_still_runs(version):
    inputs, expected = (np.load(DATA / f"engines/version_{version}.{part}.npz") for part in ("inputs", "expected"))
    assert_same(lowbeam.load(DATA / f"engines/version_{version}.lbe")(inputs["ids"]), expected["output_0"])


def test_quantizing_keeps_to_the_threads_that_it_is_given(command, tmp_path):
    """With stacks as large as the address space, no second thread can start."""
    torch.export.save(torch.export.export(nn.Linear(512, 512), (torch.randn(2, 512),)), tmp_path / "m.pt2")
    arguments = "run", tmp_path / "m.pt2", "--quantize", "int8", "--threads"
    caps = {"stack": 2**36, "as": 2**35}
    assert command.run(*arguments, 2, caps=caps).returncode != 0
    assert command.run(*arguments, 1, caps=caps).returncode == 0
