"""`lowbeam.decompose`: whole graphs, and splices."""

import lowbeam
import pytest
import torch
import torch.nn.functional as F
from support import assert_same
from support.library_models import flux
from support.small_models import Function, Nested, Tagger, export_tagger, nested_call, tagger_inputs
from torch.export import Dim
from torch.fx.experimental.proxy_tensor import make_fx

aten = torch.ops.aten


def targets(module):
    return [str(node.target) for node in module.graph.nodes if node.op == "call_function"]


def test_a_whole_graph_is_called_like_the_model():
    module = lowbeam.decompose(Nested(), *nested_call())
    (pair, times), kwargs = nested_call()
    actual, expected = module(pair, times, **kwargs), Nested()(pair, times, **kwargs)
    assert (actual["rows"], actual["mode"], actual["parts"][1][1]) == (3, "sum", None)
    assert_same(actual["total"], expected["total"])
    with pytest.raises(RuntimeError, match="exporting fixed 'times' at 2"):
        module(pair, 3, **kwargs)


def test_sizes_stay_symbolic_and_weights_keep_their_names(tmp_path):
    model = Tagger()
    torch.export.save(export_tagger(model), tmp_path / "m.pt2")
    module = lowbeam.decompose(tmp_path / "m.pt2")
    assert {"mix.weight", "log_gain"} <= module.state_dict().keys()
    inputs = tagger_inputs(7, 1)
    assert_same(module(**inputs), model(**inputs))
    assert_same(export_tagger(module).module()(*inputs.values()), model(**inputs))
    with pytest.raises(RuntimeError, match="ids_dim1 <= 32"):
        module(**tagger_inputs(1, 33))


def flash(q, k, v):
    """The view is legal only for the strides that this operator's result has."""
    heads = aten._scaled_dot_product_flash_attention(
        q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), is_causal=True
    )[0]
    return heads.transpose(1, 2).view(q.shape[0], -1, 16)


@pytest.mark.parametrize(
    "op", [aten._scaled_dot_product_flash_attention.default, "_scaled_dot_product_flash_attention"]
)
@pytest.mark.parametrize("traced", [False, True])
def test_flash_attention_by_name_leaves_matmuls_and_a_softmax(op, traced):
    calls = [tuple(torch.randn(2, length, 2, 8) for _ in range(3)) for length in (5, 1, 33)]
    if traced:
        module = lowbeam.decompose(make_fx(flash, tracing_mode="fake")(*calls[0]), calls[0], ops=[op])
    else:
        program = torch.export.export(Function(flash), calls[0], dynamic_shapes={"args": ({1: Dim("n", max=99)},) * 3})
        module = lowbeam.decompose(program, ops=[op])
    assert (targets(module).count("aten.bmm.default"), targets(module).count("aten._softmax.default")) == (2, 1)
    assert not [target for target in targets(module) if "attention" in target]
    for call in calls[:1] if traced else calls:
        expected = F.scaled_dot_product_attention(*(x.transpose(1, 2) for x in call), is_causal=True)
        assert_same(module(*call), expected.transpose(1, 2).flatten(2))


def test_decomposing_attention_in_flux_leaves_its_linears_alone():
    model, calls, sizes = flux(torch.float32)
    program = torch.export.export(model, (), calls[0], dynamic_shapes=sizes)
    before = targets(program)
    module = lowbeam.decompose(program, ops=["attention"])
    assert targets(program) == before
    assert targets(module).count("aten.linear.default") == before.count("aten.linear.default") > 0
    assert not [target for target in targets(module) if "attention" in target]
    for call in calls:
        assert_same(module(**call), model(**call))


def test_a_splice_keeps_sizes_writes_and_operators_that_lowbeam_lacks():
    def model(x):
        copy = F.gelu(x).repeat(x.shape[0], 1).to(torch.float64)
        copy[0].zero_()
        return torch.special.airy_ai(copy), x

    sizes = {"args": ({0: "n"},)}
    module = lowbeam.decompose(Function(model), (torch.rand(3, 2),), dynamic_shapes=sizes, ops=[aten.gelu, aten.repeat])
    assert {"aten.erf.default", "aten.special_airy_ai.default", "aten.zero_.default"} <= set(targets(module))
    x = torch.rand(5, 2) + 0.1
    assert_same(module(x), model(x), 1e-4)


@pytest.mark.parametrize(
    ("ops", "message"),
    [
        ([aten.tanh], "aten.tanh.default would remain"),
        ([aten.special_airy_ai], "aten.special_airy_ai.default .* is not supported"),
        (["no_such_thing"], "PyTorch has no operator named 'no_such_thing'"),
        ("tanh", "ops must be a list"),
    ],
)
def test_a_request_that_cannot_be_met_is_an_error(ops, message):
    with pytest.raises(lowbeam.Error, match=message):
        lowbeam.decompose(Function(lambda x: torch.special.airy_ai(x.tanh())), (torch.rand(3),), ops=ops)


def test_a_request_that_finds_nothing_is_said():
    with pytest.warns(UserWarning, match="the graph has no aten.gelu"):
        lowbeam.decompose(Function(torch.tanh), (torch.rand(3),), ops=["gelu"])
