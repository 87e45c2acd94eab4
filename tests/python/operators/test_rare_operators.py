"""Histograms, gamma functions, packed sequences, and operators that only a fast path or another device records."""

import itertools
import math
import re

import lowbeam
import pytest
import torch
import torch.nn.functional as F
from support import assert_same, consumers
from support.consumers import assert_agrees
from support.small_models import Function
from torch import nn, randn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

aten = torch.ops.aten
on_every_target = pytest.mark.parametrize("consumer", consumers.EVERY_TARGET)


@on_every_target
def test_histograms(consumer, tmp_path):
    def counted(x, weights):
        return (
            torch.histogram(x, 10, range=(-1, 1)),
            torch.histogram(x, 7, weight=weights, density=True),
            torch.histogram(x, torch.tensor([-2.0, 0, 0.5, 3])),
            torch.histogramdd(x, [3, 2], weight=weights[:, 0], density=True),
        )

    calls = [(x, torch.rand_like(x)) for x in (randn(40, 2), torch.ones(3, 2), (randn(90, 2) * 2).round() / 2)]
    assert_agrees(consumer, counted, calls, tmp_path, [[0], [0]])


@pytest.mark.parametrize("consumer", consumers.EVERY_TARGET[:-1])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_gamma_functions(dtype, consumer, tmp_path):
    def family(x):
        derivatives = [torch.polygamma(n, x[7:]) for n in (1, 2, 5)]
        a, z = x.abs().nan_to_num(5, math.inf)[:, None], x.abs().nan_to_num(5)[::2]
        return x.lgamma(), x.digamma(), *derivatives, x[7:].abs().add(2).mvlgamma(3), a.igamma(z), a.igammac(z)

    x = torch.tensor(
        [0, -0.0, -3, math.inf, math.nan, 2e6, 3e3, 1, 2, 1e-4, -2.5, -17.3, 0.4, 1.4, 9.9, 31, 200], dtype=dtype
    )
    run = consumer(torch.export.export(Function(family), (x,)), tmp_path)
    for got, want in zip(run(x), family(x.double()), strict=True):
        torch.testing.assert_close(
            got, want.to(dtype), rtol=1e-6, atol=1e-30 if want.dim() == 1 else 1e-7, equal_nan=True
        )


def test_unique_consecutive_along_a_dim_gives_what_was_not_asked_for(tmp_path):
    def runs(x):
        return [aten.unique_consecutive(x, False, False, dim) for dim in (None, 0, 1)]

    assert_agrees(consumers.saved, runs, [(torch.tensor([[1.0, 1, 2], [1, 1, 2], [3, 3, 2]]),)], tmp_path)


def test_unique_consecutive_along_a_negative_dim(tmp_path):
    model, x = Function(lambda x: x.unique_consecutive(True, True, -1)), torch.tensor([[1.0, 1, 2], [4, 4, 2]])
    assert_same(consumers.saved(torch.export.export(model, (x,)), tmp_path)(x), model(x))
    model = Function(lambda x: x.unique_consecutive(dim=-1).mean(-1))
    assert_same(lowbeam.compile(model, (x,))(x), model(x))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTM(3, 5, 2, bidirectional=True, proj_size=4), nn.GRU(8, 4)

    def forward(self, x, lengths):
        packed, states = self.lstm(pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
        more, last = self.gru(packed)
        whole = pad_packed_sequence(more, padding_value=-1, total_length=x.size(1))
        return pad_packed_sequence(packed, batch_first=True), states, whole, last, more.data


@pytest.mark.parametrize("consumer", [consumers.cpu, consumers.onnx])
def test_packed_sequences(consumer, tmp_path):
    calls = [(randn(len(n), steps, 3), torch.tensor(n)) for steps, n in ((6, [2, 5, 3]), (9, [9, 1, 9, 4]), (2, [1]))]
    sizes = {"x": {0: "batch", 1: "steps"}, "lengths": {0: "batch"}}
    lowbeam.export(model := Tagger(), tmp_path / "m.lbe", calls[0], dynamic_shapes=sizes)
    run = consumer(tmp_path / "m.lbe", tmp_path)
    for call in calls:
        assert_same(run(*call), model(*call))
    with pytest.raises(Exception, match="must be positive"):
        run(calls[0][0], torch.tensor([2, 0, 3]))


def test_the_fast_paths_of_attention_layers(tmp_path):
    def fast(x, padding, future):
        layer, heads = encoder, encoder.self_attn
        projections = heads.in_proj_weight, heads.in_proj_bias, heads.out_proj.weight, heads.out_proj.bias
        rest = [w for part in (layer.norm1, layer.norm2, layer.linear1, layer.linear2) for w in part.parameters()]
        masks = (None, None), (padding, 1), (future, 0), (padding[:, None, None].expand(-1, 2, 5, -1), 2)
        attention, whole = aten._native_multi_head_attention, aten._transformer_encoder_layer_fwd
        return [
            *(attention(x, x + 1, x * 2, 8, 2, *projections, mask, False, True, kind)[0] for mask, kind in masks),
            *(whole(x, 8, 2, *projections, first, first, 1e-3, *rest, *masks[first]) for first in (False, True)),
        ]

    encoder = nn.TransformerEncoderLayer(8, 2, 16).requires_grad_(False)
    for weight in encoder.parameters():
        weight.normal_(std=0.4)
    call = randn(2, 5, 8), torch.arange(5) >= torch.tensor([[3], [5]]), torch.ones(5, 5).bool().triu(1)
    assert_agrees(consumers.saved, fast, [call], tmp_path)


def test_operators_of_other_devices_and_layouts(tmp_path):
    def recorded(x, weight, bias):
        return (
            aten._scaled_dot_product_attention_math(x, x, x, x[..., :4], scale=0.2)[0],
            aten._scaled_dot_product_fused_attention_overrideable(x, x, x, None, 0.0, True)[0],
            *(
                norm(x, bias, bias, bias, bias.abs(), False, 0.1, 1e-3)[0]
                for norm in (aten.cudnn_batch_norm, aten.miopen_batch_norm)
            ),
            torch.conv_tbc(x[0], weight, bias, 1),
        )

    x, weight, bias = call = randn(2, 3, 4, 8), randn(2, 8, 3), randn(3)
    attend, normed = F.scaled_dot_product_attention, F.batch_norm(x, bias, bias.abs(), bias, bias, eps=1e-3)
    expected = attend(x, x, x, x[..., :4], scale=0.2), attend(x, x, x, is_causal=True), normed, normed
    run = consumers.saved(torch.export.export(Function(recorded), call), tmp_path)
    assert_same(run(*call), [*expected, torch.conv_tbc(x[0], weight, bias, 1)])


def test_every_alias_agrees_with_eager():
    """Each overload that shares a rule runs on the first of a few argument lists that PyTorch takes for it."""
    x, y = torch.rand(3, 3) + 0.1, torch.rand(3, 3) + 0.1
    candidates = [(x,), (x, y), (x, 1), (x, 0, 1), (x, 2.5), (2.5, x), ([x, y],), (x[0], y[0]), (x, [1]), (x, [0], [1])]
    candidates += [((9 * x).long(), (4 * y).long()), ((9 * x).long(), 2), (2, (4 * y).long()), (2, x), (x, y, 1)]
    calls = []
    for target, schema in lowbeam._native.operator_schemas().items():
        namespace, name, *overload = target.split(".")
        is_random = (
            namespace != "aten" or torch.Tag.nondeterministic_seeded in getattr(getattr(aten, name), overload[0]).tags
        )
        if (
            is_random
            or "|" not in schema
            or re.search("empty|constrain|item|scalar_dense|_$|_index|svd|weight_norm|bucketize|searchsorted", name)
        ):
            continue
        op = getattr(getattr(aten, name), overload[0])
        calls += itertools.islice(((op, args) for args in candidates if takes(op, args)), 1)
    assert len(calls) > 200

    def results(op, args):  # these also return what only their gradients need
        return op(*args)[0] if re.search("_linalg_(slog)?det|_forward", str(op)) else op(*args)

    model = Function(lambda: [results(op, args) for op, args in calls])
    for (op, _), got, want in zip(calls, lowbeam.compile(torch.export.export(model, ()))(), model(), strict=True):
        try:
            assert_same(got, want, 1e-3)
        except AssertionError as error:
            pytest.fail(f"{op}: {error}")


def takes(op, args):
    kinds = [isinstance(arg, torch.Tensor) for arg in args]
    if kinds != [str(parameter.type) == "Tensor" for parameter in op._schema.arguments[: len(args)]]:
        return False
    try:
        op(*args)
    except (RuntimeError, TypeError, IndexError, ValueError):
        return False
    return True
