"""Which engines may join the calls of several callers."""

import lowbeam
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import assert_same, language_models
from torch import nn


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.table = function, nn.Parameter(torch.randn(64, 1, 1))

    def forward(self, x):
        return self.function(self, x)


def compiled(function, shapes=None):
    sizes = {0: torch.export.Dim("batch", max=64), 1: torch.export.Dim("length")} if shapes is None else shapes
    return lowbeam.compile(Function(function), (torch.randn(3, 5, 4),), dynamic_shapes={"x": sizes})


@pytest.mark.parametrize(
    "function",
    [
        lambda _, x: x.flatten(0, 1).softmax(-1).view_as(x).cumsum(1) / x.size(1),
        lambda _, x: x.transpose(0, 1).flatten(0, 1).exp().unflatten(0, (x.size(1), -1)).sum(0),
        lambda _, x: F.scaled_dot_product_attention(x, x, x, is_causal=True) + x @ x.mT @ x,
        lambda _, x: x[torch.arange(x.size(0)), x[..., 0].argmax(1)],
        lambda own, x: F.avg_pool1d(F.conv1d(x.mT[:, :1], own.table), 3, 1, 1),
    ],
)
def test_rows_that_do_not_mix_give_the_same_in_any_batch(function):
    engine, x = compiled(function), torch.randn(4, 7, 4).numpy()
    assert engine.batch_limit() == (64, "")
    assert_same(engine.run([x])[0], np.concatenate([engine.run([row[None]])[0] for row in x]))


@pytest.mark.parametrize(
    ("function", "culprit"),
    [
        (lambda _, x: x - x.mean(0), "aten.mean"),
        (lambda _, x: x / x.abs().max(), "aten.max"),
        (lambda _, x: x * x.size(0), "aten.mul"),
        (lambda _, x: x.flip(0), "aten.flip"),
        (lambda own, x: x + own.table[: x.size(0)], "aten.slice"),
        (lambda _, x: x.transpose(0, 1).reshape(x.shape), "aten.reshape"),
        (lambda _, x: F.scaled_dot_product_attention(*[x.transpose(0, 1)] * 3).transpose(0, 1), "attention"),
        (lambda _, x: F.avg_pool1d(x.transpose(0, 2), 3, 1, 1).transpose(0, 2), "pool"),
        (lambda _, x: x.transpose(0, 1), "its outputs do not all start with the first axis"),
    ],
)
def test_rows_that_mix_are_found(function, culprit):
    rows, obstacle = compiled(function).batch_limit()
    assert rows == 1
    assert culprit in obstacle


def test_a_static_batch_is_not_joined():
    assert "do not all start with one dynamic axis" in compiled(lambda _, x: x + 1, {}).batch_limit()[1]


def test_a_transformer_has_its_names_and_is_joined():
    example = {"input_ids": torch.randint(97, (2, 5)), "attention_mask": torch.ones(2, 5).long()}
    sizes = {name: {0: "batch", 1: "length"} for name in example}
    engine = lowbeam.compile(language_models.distilbert(), kwargs=example, dynamic_shapes=sizes)
    assert engine.inputs == [("input_ids", "int64", [-1, -1]), ("attention_mask", "int64", [-1, -1])]
    assert (engine.outputs, engine.batch_limit()[1]) == ([("logits", "float32", [-1, 2])], "")
    with pytest.raises(lowbeam.Error, match="attention_mask"):
        engine.check_inputs([np.zeros((2, 5), np.int64), np.zeros((2, 6), np.int64)])
