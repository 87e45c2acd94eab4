"""Functions of one element that are applied to many: `vmap`, `associative_scan` and `flex_attention`."""

import lowbeam
import pytest
import torch
import torch.nn.functional as F
from support import assert_same, consumers, custom_ops
from support.consumers import assert_agrees
from support.small_models import Function
from torch import randn, vmap
from torch._higher_order_ops import associative_scan
from torch.nn.attention.flex_attention import AuxRequest, create_block_mask, flex_attention

on_every_target = pytest.mark.parametrize("consumer", consumers.EVERY_TARGET)
pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")


@on_every_target
def test_vmap(consumer, tmp_path):
    weight, filters = randn(5, 6), randn(2, 4, 3)

    def of_matrices(a, b):
        layers = F.layer_norm(F.linear(a, weight, weight[:, 0]), (5,)).softmax(0), F.conv1d(a, filters)
        moved = (
            torch.cat([a.t()[1:], b.t()]).cumsum(0),
            a[b[:, 0].argsort()],
            a.index_add(0, b[0].argmax()[None] % 4, b[:1]),
        )
        return a @ b.t(), weight @ a[0], a.sum(1) * b[0, 0], F.max_pool1d(a, 2), *layers, *moved

    def mapped(x, y):
        return vmap(of_matrices)(x, y), vmap(vmap(torch.dot), in_dims=1)(x, y)

    call = randn(3, 4, 6), randn(3, 4, 6)
    lowbeam.export(Function(mapped), tmp_path / "whole.lbe", call)  # torch.export alone fails where a batch axis moves
    assert_same(
        (consumers.cpu if consumer is consumers.saved else consumer)(tmp_path / "whole.lbe", tmp_path)(*call),
        mapped(*call),
    )
    outer = vmap(lambda row: row[:, None] * row.softmax(0))
    assert_agrees(consumer, outer, [(randn(3, 4),), (randn(5, 2),)], tmp_path, [[0, 1]])


@pytest.mark.filterwarnings("ignore::lowbeam.FallbackWarning")
def test_vmap_among_operators_that_stay_in_pytorch():
    model, x = Function(lambda x: custom_ops.soft_clip(vmap(lambda row: row.dot(row))(x), 2.0)), randn(3, 4)
    assert_same(lowbeam.compile(model, (x,), require_full_compilation=False)(x), model(x))


@on_every_target
@pytest.mark.parametrize("mode", ["generic", "pointwise"])
def test_associative_scan(mode, consumer, tmp_path):
    def compose(earlier, later):
        return earlier[0] * later[0], later[0] * earlier[1] + later[1]

    def recurrence(gains, x):
        return associative_scan(compose, (gains, x), 1, combine_mode=mode)[1]

    lengths = (7, 2, 33) if mode == "pointwise" else (7,)
    calls = [(torch.rand(2, n, 3), randn(2, n, 3)) for n in lengths]
    shapes = {"args": ({1: torch.export.Dim.DYNAMIC},) * 2} if mode == "pointwise" else None
    run = consumer(torch.export.export(Function(recurrence), calls[0], dynamic_shapes=shapes), tmp_path)
    for gains, x in calls:
        expected = x.clone()
        for step in range(1, x.size(1)):
            expected[:, step] += gains[:, step] * expected[:, step - 1]
        assert_same(run(gains, x), expected)


class Flex(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.slopes = torch.nn.Parameter(torch.rand(4))

    def forward(self, q, k, v, documents):
        def alibi(score, _batch, head, i, j):
            return score - (i - j).abs() * self.slopes[head]

        def earlier_in_document(batch, _head, i, j):
            return (documents[batch, i] == documents[batch, j]) & (j < i)

        mask = create_block_mask(earlier_in_document, q.size(0), None, q.size(2), k.size(2), device="cpu")
        capped, more = flex_attention(
            q, q, q, lambda s, *_: 2 * (s / 2).tanh(), scale=0.3, return_aux=AuxRequest(lse=True)
        )
        return flex_attention(q, k, v, alibi, mask, enable_gqa=True), capped, more.lse


def flex_call(length):
    return randn(2, 4, length, 16), randn(2, 2, length, 16), randn(2, 2, length, 8), torch.rand(2, length).round()


@pytest.mark.parametrize("consumer", [consumers.cpu, *consumers.EVERY_TARGET[1:]])
def test_flex_attention(consumer, tmp_path):
    model, call = Flex(), flex_call(9)
    assert_same(consumer(torch.export.export(model, call), tmp_path)(*call), model(*call))


def test_flex_attention_takes_any_length_and_becomes_the_attention_kernel(command, tmp_path):
    sizes = {"q": {2: "n"}, "k": {2: "n"}, "v": {2: "n"}, "documents": {1: "n"}}
    engine = lowbeam.compile(model := Flex(), flex_call(9), dynamic_shapes=sizes)
    engine.save(tmp_path / "m.lbe")
    assert " attention(" in command.output("inspect", tmp_path / "m.lbe", "--ir", "--optimized")
    for call in map(flex_call, (3, 70)):
        assert_same(engine(*call), model(*call))
