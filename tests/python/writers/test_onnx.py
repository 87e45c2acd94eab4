"""What an ONNX file says, beyond its answers."""

import lowbeam
import onnx
import pytest
import torch
import torch.nn.functional as F
from support import assert_same, consumers
from support.library_models import flux
from support.small_models import Function, Tagger, export_tagger, tagger_inputs
from torch import nn
from torch.export import Dim


def dimensions(value):
    return [d.dim_param or d.dim_value for d in value.type.tensor_type.shape.dim]


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def test_float16_flux_has_just_the_users_names(tmp_path):
    model, calls, _ = flux(torch.float16)
    batch = {0: "B"}
    axes = [{0: "B", 1: "latent_dim"}, batch, batch, batch, {0: "latent_dim"}, None, None]
    inputs = ["image", "text", "pooled", "time", "image_ids", "text_ids"]
    sizes = dict(zip(calls[0], axes, strict=True))
    lowbeam.export(
        model, tmp_path / "m.onnx", kwargs=calls[0], dynamic_shapes=sizes, input_names=inputs, output_names=["noise"]
    )

    graph = onnx.load(tmp_path / "m.onnx").graph
    assert [value.name for value in [*graph.input, *graph.output]] == [*inputs, "noise"]
    assert dimensions(graph.input[0]) == dimensions(graph.output[0]) == ["B", "latent_dim", 8]
    assert {d for value in graph.input for d in dimensions(value) if isinstance(d, str)} == {"B", "latent_dim"}
    assert operators(tmp_path / "m.onnx").count("Shape") == 6  # each dynamic axis is read once
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    assert {types[n.input[1]] for n in graph.node if n.op_type == "LayerNormalization"} == {onnx.TensorProto.FLOAT16}

    call = (
        calls[1] | {name: calls[0][name][:1] for name in ["encoder_hidden_states"]} | {"txt_ids": calls[0]["txt_ids"]}
    )
    assert_same(consumers.onnx_runtime(tmp_path / "m.onnx")(*list(call.values())[:-1]), model(**call))


@pytest.mark.parametrize(
    ("options", "native"),
    [
        ({"opset": 18}, {"LayerNormalization"}),
        ({}, {"LayerNormalization", "Gelu"}),
        ({"opset": 23}, {"LayerNormalization", "Gelu", "RMSNormalization", "Attention"}),
        ({"opset": 23, "decompose": ["attention", "layer_norm"]}, {"Gelu", "RMSNormalization"}),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_native_operators_follow_the_opset(options, native, dtype, tmp_path):
    def block(x, keep):
        q, k = F.layer_norm(x, (8,)), F.rms_norm(x, (8,))
        return F.gelu(F.scaled_dot_product_attention(q, k, x, keep)), F.scaled_dot_product_attention(
            q, k[:, :, :3], x[:, :, :3], is_causal=True
        )

    keep = torch.rand(2, 1, 5, 5) > 0.3
    keep[0, 0, 2] = False  # a query that sees nothing
    call = (torch.randn(2, 3, 5, 8, dtype=dtype), keep)
    run = consumers.onnx(torch.export.export(Function(block), call), tmp_path, **options)
    assert_same(run(*call), block(*call))
    assert (
        set(operators(tmp_path / "m.onnx")) & {"LayerNormalization", "Gelu", "RMSNormalization", "Attention"} == native
    )


def test_nodes_say_where_they_came_from_and_names_stay_text(tmp_path):
    name = '<script>"; //'
    lowbeam.export(nn.Sequential(nn.Tanh()), tmp_path / "m.onnx", (torch.ones(2),), input_names=[name])
    graph = onnx.load(tmp_path / "m.onnx").graph
    metadata = {entry.key: entry.value for entry in graph.node[0].metadata_props}
    assert (graph.input[0].name, metadata["lowbeam.operator"], metadata["lowbeam.module"]) == (
        name,
        "aten.tanh.default",
        "0",
    )
    assert ".py:" in metadata["lowbeam.line"]


def test_external_data(tmp_path):
    model, x = nn.Sequential(nn.Linear(700, 900), nn.Linear(900, 3)), torch.randn(2, 700)
    run = consumers.onnx(torch.export.export(model, (x,)), tmp_path, external_data=True)
    assert (tmp_path / "m.onnx").stat().st_size < 2000 < (tmp_path / "m.onnx.data").stat().st_size
    assert_same(run(x), model(x))


def test_a_guard_is_enforced_by_the_runtime(tmp_path):
    model = Function(lambda x: x + 1 if x.shape[0] % 2 == 0 else x - 1)
    lowbeam.export(model, tmp_path / "m.onnx", (torch.ones(4),), dynamic_shapes={"args": ({0: "n"},)})
    run = consumers.onnx_runtime(tmp_path / "m.onnx")
    assert_same(run(torch.ones(6)), torch.full((6,), 2.0))
    with pytest.raises(Exception, match=r"the sizes must satisfy \(n % 2\) == 0"):
        run(torch.ones(5))


def test_lost_precision_is_said(tmp_path, command):
    program = torch.export.export(Function(torch.erf), (torch.rand(3).double(),))
    with pytest.warns(UserWarning, match="TensorRT computes float64 in float32"):
        lowbeam.export(program, tmp_path / "m.onnx", runtime="tensorrt")
    torch.export.save(program, tmp_path / "m.pt2")
    done = command.run("compile", tmp_path / "m.pt2", "-o", tmp_path / "m.onnx", "--runtime", "tensorrt")
    assert (done.returncode, done.stderr) == (0, "lowbeam: note: TensorRT computes float64 in float32\n")


def test_tensorrt_keeps_bfloat16_and_names_every_obstacle(tmp_path):
    lowbeam.export(nn.Linear(4, 4).bfloat16(), tmp_path / "m.onnx", (torch.ones(2, 4).bfloat16(),), runtime="tensorrt")
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    assert operators(tmp_path / "m.onnx") == ["Gemm"]

    with pytest.raises(lowbeam.Error, match=r"(?s)2 obstacles.*__and__.Scalar \(small_models.py:\d+\).*bitwise_not"):
        lowbeam.export(Function(lambda x: ~(x & 3)), tmp_path / "bits.onnx", (torch.arange(3),), runtime="tensorrt")
    assert not (tmp_path / "bits.onnx").exists()


def test_the_command_writes_onnx(tmp_path, command):
    model, inputs = Tagger(), tagger_inputs(3, 7)
    torch.export.save(export_tagger(model), tmp_path / "m.pt2")
    command.output("compile", tmp_path / "m.pt2", "-o", tmp_path / "m.onnx", "--opset", 19, "--input-names", "a,b")
    written = onnx.load(tmp_path / "m.onnx")
    assert (written.opset_import[0].version, [value.name for value in written.graph.input]) == (19, ["a", "b"])
    assert_same(consumers.onnx_runtime(tmp_path / "m.onnx")(*inputs.values()), model(**inputs))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("m.onnx", {"opset": 16}, "the opset must be from 17 to 26, not 16"),
        ("m.onnx", {"runtime": "tvm"}, "must be 'onnxruntime' or 'tensorrt'"),
        ("m.onnx", {"input_names": ["a", "b"]}, "there are 2 input names, but the model has 1 input"),
        ("m.onnx", {"input_names": ["a"], "output_names": ["a"]}, "need distinct names"),
        ("m.onnx", {"input_names": "a"}, "input_names must be a list of strings"),
        ("m.onnx", {"decompose": ["atention"]}, "'atention' cannot be decomposed; the choices are 'attention'"),
        ("m.mlir", {"opset": 20}, "opset has no meaning for the target 'linalg'; it goes with 'onnx', 'tensorrt' or"),
        ("m.txt", {}, "must end in .onnx, .mlir or .lbe"),
    ],
)
def test_bad_options_write_nothing(name, options, message, tmp_path):
    with pytest.raises(lowbeam.Error, match=message):
        lowbeam.export(nn.Tanh(), tmp_path / name, (torch.ones(2),), dynamic_shapes=({0: Dim("n")},), **options)
    assert not list(tmp_path.iterdir())


def test_input_names_never_go_to_other_inputs_than_forward_has_in_their_places(tmp_path):
    class Model(nn.Module):
        def forward(self, ids, mask, types):
            return ids * mask + 100 * types

    def names_given(source, names, **example):
        lowbeam.export(source, tmp_path / "m.onnx", input_names=names, **example)
        return [value.name for value in onnx.load(tmp_path / "m.onnx").graph.input]

    example = {name: torch.ones(2) for name in ("ids", "types", "mask")}
    program = torch.export.export(Model(), (), example)
    assert names_given(Model(), ["ids", "mask", "types"], kwargs=example) == list(example)
    assert names_given(program, ["ids", "mask", "types"]) == list(example)
    assert names_given(Model(), ["tokens"], kwargs=example) == ["tokens", "types", "mask"]
    with pytest.raises(lowbeam.Error, match="the name 'b' would go to the input 'types'"):
        names_given(Model(), ["a", "b", "c"], kwargs=example)
    with pytest.raises(lowbeam.Error, match="the name 'mask' would go to the input 'types'"):
        names_given(program, ["a", "mask", "c"])
