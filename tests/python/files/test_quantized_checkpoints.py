"""`weights=` from GPTQ, AWQ and compressed-tensors. The last comes from its own library. The others' libraries are no
longer kept up, so their layouts are written out here."""

import copy
import json

import lowbeam
import pytest
import torch
import transformers
from compressed_tensors import ModelCompressor
from compressed_tensors import quantization as ct
from compressed_tensors.quantization.utils import calculate_qparams
from safetensors.torch import save_file
from support import assert_same, consumers
from support.quantized_models import layers_of, relative_error
from torch import nn
from transformers.pytorch_utils import Conv1D

X = torch.randn(5, 96, generator=torch.Generator().manual_seed(0))


def packed(integers, bits):
    """Each row as a little-endian stream of int32."""
    stream = (integers[..., None] >> torch.arange(bits) & 1).reshape(len(integers), -1, 32)
    return (stream << torch.arange(32)).sum(-1).to(torch.int32)


def quantized(weight, bits, groups):
    """`groups` has each input's. Returns the integers, scales and zero points, and the weight that they stand for."""
    parts = [weight[:, groups == group] for group in range(int(groups.max()) + 1)]
    low, high = (torch.stack([end(part, 1) for part in parts], 1) for end in (torch.amin, torch.amax))
    low = low.clamp(max=0)
    scale = ((high - low) / (2**bits - 1)).half()
    zero = (-low / scale).round().long()
    integers = ((weight / scale[:, groups]).round().long() + zero[:, groups]).clamp(0, 2**bits - 1)
    return integers, scale, zero, (integers - zero[:, groups]) * scale[:, groups].float()


def gptq(weight, bits=4, size=32, order=slice(None), offset=1):
    groups = (torch.arange(weight.shape[1]) // size)[order]
    integers, scale, zero, exact = quantized(weight, bits, groups)
    tensors = {"qweight": packed(integers, bits).T, "qzeros": packed(zero.T - offset, bits), "scales": scale.T}
    return tensors | {"g_idx": groups.int()}, exact


def awq(weight):
    integers, scale, zero, exact = quantized(weight, 4, torch.arange(weight.shape[1]) // 32)
    order = torch.arange(len(weight)).view(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].flatten()
    return {"qweight": packed(integers.T[:, order], 4), "qzeros": packed(zero.T[:, order], 4), "scales": scale.T}, exact


def checkpoint(model, quantize, path, **settings):
    """Returns the float model that the checkpoint stands for."""
    exact, tensors = copy.deepcopy(model), {}
    for name, module in exact.named_modules():
        if isinstance(module, nn.Linear | Conv1D):
            weight = module.weight if isinstance(module, nn.Linear) else module.weight.T
            parts, rounded = quantize(weight, **settings)
            weight.copy_(rounded)
            tensors |= {f"{name}.{part}": x.contiguous() for part, x in (parts | {"bias": module.bias}).items()}
    save_file(tensors, path)
    return exact


def network():
    return nn.Sequential(nn.Linear(96, 64), nn.ReLU(), Conv1D(64, 64), Conv1D(32, 64))


@pytest.mark.parametrize(
    ("quantize", "settings"),
    [
        (awq, {}),
        *((gptq, {"bits": bits}) for bits in (2, 3, 4, 8)),
        (gptq, {"size": 64}),
        (gptq, {"offset": 0}),
        (lambda weight: gptq(weight, order=torch.randperm(weight.shape[1])), {}),
    ],
)
def test_gptq_and_awq_stay_narrow_and_give_their_own_answers(quantize, settings, command, tmp_path):
    path = tmp_path / "model.safetensors"
    exact = checkpoint(network(), quantize, path, **settings)
    with torch.device("meta"):
        blank = network()
    layers = layers_of(blank, command, tmp_path, (X.to("meta"),), weights=path)
    assert [layer[0] for layer in layers] == ["int8-weights" if settings.get("bits") == 8 else "int4-weights"] * 3
    assert_same(lowbeam.load(tmp_path / "layers.lbe")(X), exact(X))


def test_such_a_model_runs_in_integers_and_in_onnx(command, tmp_path):
    path = tmp_path / "model.safetensors"
    expected = checkpoint(network(), gptq, path)(X)
    lowbeam.export(network(), tmp_path / "float.lbe", (X,))
    layers = layers_of(tmp_path / "float.lbe", command, tmp_path, weights=path, quantize="int4")
    assert layers == [("int4", "")] * 3
    assert relative_error(lowbeam.load(tmp_path / "layers.lbe")(X), expected) < 0.02
    lowbeam.export(tmp_path / "float.lbe", tmp_path / "m.onnx", weights=path)
    assert relative_error(consumers.onnx_runtime(tmp_path / "m.onnx")(X)[0], expected) < 0.02


@pytest.mark.parametrize(
    ("preset", "layout"), [("W4A16", "pack"), ("W4A16_ASYM", "pack"), ("W8A16", "pack"), ("W8A16", "int")]
)
def test_compressed_tensors(preset, layout, tmp_path):
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 1, "num_attention_heads": 2}
    config, ids = transformers.LlamaConfig(vocab_size=50, use_cache=False, **sizes), torch.randint(50, (1, 7))
    model = transformers.LlamaForCausalLM(config).eval()
    exact = copy.deepcopy(model)
    ct.apply_quantization_config(model, ct.QuantizationConfig(config_groups={preset: ["Linear"]}, ignore=["lm_head"]))
    for name, module in model.named_modules():
        if scheme := getattr(module, "quantization_scheme", None):
            groups = module.weight.unflatten(1, (module.weight_scale.shape[1], -1))
            scale, zero = calculate_qparams(groups.amin(-1), groups.amax(-1), scheme.weights)
            module.weight_scale.copy_(scale)
            module.weight_zero_point.copy_(zero)
            exact.get_submodule(name).weight.copy_(ct.fake_quantize(module.weight, scale, zero, scheme.weights))
    ModelCompressor.from_pretrained_model(model, quantization_format=f"{layout}-quantized").compress_model(model)
    save_file({name: x.contiguous() for name, x in model.state_dict().items()}, tmp_path / "model.safetensors")
    engine = lowbeam.compile(transformers.LlamaForCausalLM(config).eval(), (ids,), weights=tmp_path)
    assert_same(engine(ids).logits, exact(ids).logits)


def test_the_configuration_says_which_gptq_it_is(tmp_path):
    model = nn.Sequential(nn.Linear(96, 32))
    model[0].weight[:, 1:].abs_()  # with a mean that is far from 0, the data cannot tell
    exact = checkpoint(model, gptq, tmp_path / "model.safetensors", offset=0, size=96)
    (tmp_path / "config.json").write_text(json.dumps({"quantization_config": {"checkpoint_format": "gptq_v2"}}))
    assert_same(lowbeam.compile(model, (X,), weights=tmp_path)(X), exact(X))


def test_a_short_last_group_needs_its_indices_or_the_configuration(tmp_path):
    def without_indices(weight):
        tensors, exact = gptq(weight, size=64)
        return {part: x for part, x in tensors.items() if part != "g_idx"}, exact

    model = nn.Sequential(nn.Linear(96, 32))
    exact = checkpoint(model, without_indices, tmp_path / "model.safetensors")
    with pytest.raises(lowbeam.Error, match="has 2 groups for 96 inputs, and no g_idx"):
        lowbeam.compile(model, (X,), weights=tmp_path)
    (tmp_path / "quantize_config.json").write_text(json.dumps({"bits": 4, "group_size": 64}))
    assert_same(lowbeam.compile(model, (X,), weights=tmp_path)(X), exact(X))


def test_what_cannot_be_taken_is_refused():
    model = nn.Sequential(nn.Linear(96, 32))
    whole = {f"0.{part}": x for part, x in gptq(model[0].weight)[0].items()}
    for change, message in [
        ({"0.qzeros": whole["0.qzeros"][:1]}, r"layer '0' has a qzeros of int32\[1, 4\]"),
        ({"0.scales": torch.ones(3, 7)}, "layer '0' has a scales of"),
        ({"0.g_idx": whole["0.g_idx"] + 1}, "has 3 groups, but its g_idx names others"),
        ({"act.scales": torch.ones(4)}, r"scales an activation by 'act\.scales'"),
    ]:
        with pytest.raises(lowbeam.Error, match=message):
            lowbeam.compile(model, (X,), weights=whole | change)
    with pytest.raises(lowbeam.Error, match="'0' is given in a quantized form"):
        lowbeam.compile(model, (X,)).update_weights(whole, strict=False)
    with pytest.raises(lowbeam.Error, match=r"'0\.weight' cannot be replaced"):
        lowbeam.compile(model, (X,), weights=whole).update_weights(model.state_dict())
