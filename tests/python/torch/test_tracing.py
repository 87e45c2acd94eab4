"""Exporting a module: dynamic sizes, arguments as they come, and what a failure says."""

import dataclasses
import os
import re

import lowbeam
import numpy as np
import onnx
import pytest
import torch
import transformers as hf
from support import assert_same, language_models
from support.small_models import Function, Tagger, tagger_inputs
from torch import nn
from torch.export import Dim

AXES = {0: "batch", 1: "length"}


@pytest.mark.parametrize(
    "shapes",
    [
        AXES,
        {"ids": AXES, "mask": {-2: "batch", -1: "length"}},
        (AXES, ("batch", "length")),
        {0: Dim("batch"), 1: Dim("length", max=99)},
    ],
)
def test_an_example_of_size_one_fixes_nothing(shapes):
    model = Tagger()
    engine = lowbeam.compile(model, kwargs=tagger_inputs(1, 1), dynamic_shapes=shapes)
    assert repr(engine) == "<lowbeam.Engine (ids: int64[batch, length], mask: float32[batch, length])>"
    for inputs in (tagger_inputs(1, 1), tagger_inputs(3, 7)):
        assert_same(engine(**inputs), model(**inputs))


def test_a_multiple_of_a_dim_whose_example_is_one():
    model = Function(lambda x: x.unflatten(0, (-1, 4)).sum(1))
    engine = lowbeam.compile(model, (torch.randn(4),), dynamic_shapes=({0: 4 * Dim("quads")},))
    assert_same(engine(x := torch.randn(12)), model(x))


def test_sizes_and_numbers_are_inferred_from_examples():
    model = Function(lambda x, count, scale: x.repeat(count, 1) * scale)
    engine = lowbeam.compile(model, examples=[(torch.randn(1, 4), 2, 0.5), (torch.randn(3, 4), 3, 1.5)])
    assert_same(engine(x := torch.randn(5, 4), 4, 2.5), model(x, 4, 2.5))
    with pytest.raises(lowbeam.Error, match="axis 1 must be 4, as that size is static"):
        engine(torch.randn(5, 3), 4, 2.5)


def test_pytorchs_own_collections_of_sizes():
    more = torch.export.AdditionalInputs()
    more.add((), tagger_inputs(3, 5))
    engine = lowbeam.compile(model := Tagger(), kwargs=tagger_inputs(2, 5), dynamic_shapes=more)
    assert_same(engine(**(inputs := tagger_inputs(7, 5))), model(**inputs))


def test_one_tensor_passed_twice_is_two_inputs():
    x, y = torch.randn(3), np.random.default_rng(0).random(3, np.float32)
    assert_same(lowbeam.compile(Function(torch.sub), (x, x))(x, y), x - torch.tensor(y))


@pytest.mark.parametrize("shapes", [{"x": {0: "n"}, "shift": {0: "n"}}, {"x": ["n"], "more": {"shift": ["n"]}}])
def test_forward_takes_any_keywords(shapes):
    class Model(nn.Module):
        def forward(self, x, **more):
            return x * more.get("scale", 1) + more["shift"]

    call = {"shift": torch.randn(2), "scale": 3, "x": torch.randn(2)}
    engine = lowbeam.compile(Model(), kwargs=call, dynamic_shapes=shapes)
    assert_same(engine(x := torch.randn(5), scale=3, shift=x + 1), 4 * x + 1)


@pytest.mark.parametrize("size", [Dim("n"), 2 * Dim("pairs")])
def test_guards_that_always_hold_do_not_stop_the_export(size):
    model = Function(lambda x: x.sin() if (x.shape[0] ** 3 - x.shape[0]) % 3 == 0 else x)
    engine = lowbeam.compile(model, (torch.randn(4),), dynamic_shapes={0: size})
    assert_same(engine(x := torch.randn(10)), x.sin())


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize("batch_first", [False, True])
def test_recurrent_layers_take_any_length(layer, batch_first):
    model = layer(3, 4, 2, batch_first=batch_first, bidirectional=batch_first).eval()
    engine = lowbeam.compile(model, (torch.randn(1, 5, 3),), dynamic_shapes={0: "a", 1: "b"})
    assert_same(engine(x := torch.randn(6, 2, 3)), model(x))


def test_objects_go_in_and_come_out_as_they_are():
    @dataclasses.dataclass
    class Tally:
        total: torch.Tensor
        dtype: torch.dtype
        earlier: list

    def step(x, tally):
        tally.total = tally.total + x.sum()
        return Tally(x.to(tally.dtype), torch.bool, [tally])

    engine = lowbeam.compile(Function(step), (torch.ones(2), Tally(torch.zeros(()), torch.int32, [])))
    result = engine(torch.tensor([1.5, 2.0]), tally := Tally(torch.ones(()), torch.int32, []))
    assert (type(result), result.dtype, result.total.tolist(), tally.total.item()) == (Tally, torch.bool, [1, 2], 4.5)
    assert result.earlier[0] is tally
    with pytest.raises(lowbeam.Error, match=r"is .*torch.int8.*, but exporting fixed it at .*torch.int32"):
        engine(torch.ones(2), Tally(torch.ones(()), torch.int8, []))


def test_a_bare_classifier_takes_what_its_tokenizer_gives():
    model = language_models.distilbert()
    encoding = hf.BatchEncoding({"input_ids": torch.randint(97, (1, 4)), "attention_mask": torch.ones(1, 4).long()})
    engine = lowbeam.compile(model, kwargs=encoding, dynamic_shapes=AXES)
    for size in [(8, 11), (1, 1)]:
        ids = torch.randint(97, size)
        result, expected = engine(ids, ids + 1), model(ids, ids + 1)
        assert type(result) is type(expected)
        assert_same(result, expected)


def test_a_cache_is_updated_in_place(tmp_path):
    model, token = language_models.llama(), torch.tensor([[5], [6]])
    prefill = lowbeam.compile(model, (torch.randint(97, (1, 3)),), dynamic_shapes=AXES)
    example = {"input_ids": token[:1], "past_key_values": model(torch.randint(97, (1, 3))).past_key_values}
    sizes = {"input_ids": {0: "batch"}, "past_key_values": {0: "batch", 2: "past"}}
    lowbeam.compile(model, kwargs=example, dynamic_shapes=sizes).save(tmp_path / "step.lbe")
    assert example["past_key_values"].get_seq_length() == 3

    step, prompt = lowbeam.load(tmp_path / "step.lbe"), torch.randint(97, (2, 6))
    ours, theirs = prefill(prompt).past_key_values, model(prompt).past_key_values
    for _ in range(3):
        result = step(token, past_key_values=ours)
        assert_same(result.logits, model(token, past_key_values=theirs).logits)
        assert result.past_key_values is ours
    assert (type(ours), ours.get_seq_length()) == (hf.DynamicCache, 9)

    lowbeam.export(model, tmp_path / "step.onnx", kwargs=example, dynamic_shapes=sizes)
    graph = onnx.load(tmp_path / "step.onnx").graph
    assert (graph.input[1].name, len(graph.output)) == ("past_key_values_layers_0_keys", 5)


def doubled_if_alone(x):
    if x.shape[0] == 1:
        return x * 2
    return x * 3


def test_a_branch_on_size_one_is_never_taken_wrongly():
    model, line = Function(doubled_if_alone), r"test_tracing.py:\d+, in doubled_if_alone: if x.shape\[0\] == 1:"
    with pytest.raises(lowbeam.Error, match=rf"another path when 'n' \(axis 0 of args_0\) is 1\n  at {line}"):
        lowbeam.compile(model, (torch.zeros(1),), dynamic_shapes={0: "n"})
    with pytest.warns(UserWarning, match=line):
        engine = lowbeam.compile(model, (torch.zeros(2),), dynamic_shapes={0: "n"})
    assert engine(torch.ones(3)).tolist() == [3, 3, 3]
    with pytest.raises(lowbeam.Error, match="the inputs have n = 1"):
        engine(torch.ones(1))


def test_a_shortcut_at_size_one_is_harmless():
    model = Function(lambda x: x[0] if x.shape[0] == 1 else x.sum(0))
    assert_same(lowbeam.compile(model, (x := torch.randn(1, 3),), dynamic_shapes={0: "n"})(x), x[0])


def test_a_size_that_tracing_fixed_at_two_is_not_widened():
    options = {"dynamic_shapes": (({0: Dim.AUTO},),), "prefer_deferred_runtime_asserts_over_guards": True}
    engine = lowbeam.compile(torch.export.export(Function(lambda x: x * len(x)), (torch.ones(2),), **options))
    with pytest.raises(lowbeam.Error, match=r"has shape \[1\], but"):
        engine(torch.ones(1))


def test_a_range_that_the_model_narrows_is_reported():
    model = Function(lambda x: x + torch.arange(8.0)[: x.shape[0]] if x.shape[0] <= 8 else x)
    with pytest.warns(UserWarning, match=r"takes 'n' \(axis 0 of args_0\) up to 8, not 20"):
        engine = lowbeam.compile(model, (torch.ones(3),), dynamic_shapes={0: Dim("n", max=20)})
    with pytest.raises(lowbeam.Error, match="n must be from 0 to 8, not 9"):
        engine(torch.ones(9))


@pytest.mark.parametrize(
    ("function", "cause", "remedy"),
    [
        (lambda x: x if x.sum() > 0 else -x, "depends on a tensor's values", "torch.where or torch.cond"),
        (lambda x: torch.tensor(x.numpy()), r"\.numpy\(\) is not supported", "with torch operators"),
        (lambda x: x.view(3, 1), r"'n' \(axis 0 of args_0\) is dynamic, but .* only where it is 3", "leave it out"),
        (lambda x: x * len(x), "only where it is 3", "make this code take any size"),
        (lambda x: x.missing, "has no attribute 'missing'", "runs on this example"),
    ],
)
def test_a_failure_shows_the_line_and_one_remedy(function, cause, remedy, capfd):
    with pytest.raises(lowbeam.Error) as raised:
        lowbeam.compile(Function(function), (torch.ones(3),), dynamic_shapes={0: "n"})
    first, second, third = str(raised.value).splitlines()
    assert re.search(cause, first)
    assert second.startswith(f"  at {os.path.basename(__file__)}:{function.__code__.co_firstlineno}, in <lambda>: ")
    assert remedy in third
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dynamic_shapes": {"idz": AXES}}, r"names 'idz', but the example has only \['ids', 'mask'\]"),
        ({"dynamic_shapes": {"ids": {2: "n"}}}, r"names axis 2 of ids, whose shape is \[2, 5\]"),
        ({"dynamic_shapes": {"ids": {0: 1.5}}}, "gives 1.5 for ids; a size is a string, a Dim or None"),
        ({"dynamic_shapes": {"ids": "n"}}, "must say which axis of ids it means"),
        ({"dynamic_shapes": {0: "n", 1: "n"}}, "is 2, but 'n' .axis 1 of ids. is 5; sizes with one name must be equal"),
        ({"dynamic_shapes": {1: Dim("n", max=4)}}, "is 5, which is outside its range"),
        ({"examples": [{"ids": torch.ones(3), "mask": None}]}, "ids is a torch.int64 tensor of rank 2 in example 1"),
        ({"examples": [{"ids": torch.ones(3)}]}, "does not fit Tagger.forward: missing a required argument: 'mask'"),
        ({"dynamic_shape": AXES}, "no option named 'dynamic_shape'; did you mean 'dynamic_shapes'"),
    ],
)
def test_bad_sizes_are_refused(options, message):
    with pytest.raises(lowbeam.Error, match=message):
        lowbeam.compile(Tagger(), kwargs=tagger_inputs(2, 5), **options)


def test_a_length_that_a_size_of_one_would_make_negative():
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 32, "conv_dim": [16] * 7}
    model = hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(num_hidden_layers=1, **sizes)).eval()
    engine = lowbeam.compile(model, (x := torch.randn(1, 16000),), dynamic_shapes={1: "n"})
    assert_same(engine(x[:, :9000]).logits, model(x[:, :9000]).logits)


def test_sizes_that_the_model_makes_equal_get_a_warning():
    model = Function(lambda x: x if x.shape[0] == x.shape[1] else -x)
    with pytest.warns(UserWarning, match=r"needs 'width' \(axis 1 of args_0\) to equal 'height'"):
        lowbeam.compile(model, (torch.ones(4, 4),), dynamic_shapes={0: "height", 1: "width"})


def test_an_error_inside_numpy_cites_the_models_line():
    with pytest.raises(lowbeam.Error, match=r"at test_tracing\.py:\d+, in <lambda>"):
        lowbeam.compile(Function(lambda x: x * np.linalg.norm(x)), (torch.ones(4),))


class Strided(torch.nn.Module):
    """Its convolution leaves one step of 8 to 11 samples."""

    def __init__(self, at_one_step):
        super().__init__()
        self.conv, self.linear, self.at_one_step = torch.nn.Conv1d(1, 4, 8, 4), torch.nn.Linear(4, 4), at_one_step

    def forward(self, x):
        steps = self.linear(torch.nn.functional.group_norm(self.conv(x), 2).transpose(1, 2))
        return steps - steps.mean(1, True) if steps.size(1) > 1 else self.at_one_step * steps


def test_a_derived_size_may_be_1_unless_the_model_differs_there():
    example, short, sizes = (torch.randn(2, 1, 40),), torch.randn(3, 1, 9), {0: "batch", 2: "samples"}
    same, other = Strided(0), Strided(1)
    assert_same(lowbeam.compile(same, example, dynamic_shapes=sizes)(short), same(short))
    assert "samples: 8 or more" in str(lowbeam.inspect(same, example, dynamic_shapes=sizes))
    with pytest.raises(lowbeam.Error, match="samples = 9"):
        lowbeam.compile(other, example, dynamic_shapes=sizes)(short)
    fast = lowbeam.optimize(other)
    assert_same([fast(*example), fast(short)], [other(*example), other(short)])


def test_guards_that_follow_from_the_ranges_are_not_listed():
    shapes = ({2: torch.export.Dim.AUTO},)
    report = lowbeam.inspect(torch.export.export(Strided(0), (torch.randn(2, 1, 40),), dynamic_shapes=shapes))
    assert "x_dim2: 12 or more" in str(report)
    assert "needs" not in str(report)


def test_an_einsum_of_three_operands_keeps_its_sizes_dynamic():
    assert torch.backends.opt_einsum.is_available()  # it comes with jax
    model = Function(lambda x, y: torch.einsum("bi,ij,bj->b", x, y, x))
    engine = lowbeam.compile(model, (torch.randn(3, 4), torch.randn(4, 4)), dynamic_shapes={"args": ({0: "n"}, None)})
    call = torch.randn(7, 4), torch.randn(4, 4)
    assert_same(engine(*call), model(*call))
