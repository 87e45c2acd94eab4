"""QONNX, cleaned up and run by the qonnx package, beside Brevitas' own result and its own export."""

import brevitas.nn as qnn
import lowbeam
import onnx
import pytest
import torch
from brevitas import quant
from support import assert_same, consumers
from torch import nn


def with_bits(bits, **activation):
    return nn.Sequential(
        qnn.QuantIdentity(bit_width=8, return_quant_tensor=True),
        qnn.QuantConv2d(
            3, 6, 3, weight_bit_width=bits, weight_scaling_per_output_channel=True, bias_quant=quant.Int32Bias
        ),
        nn.BatchNorm2d(6),
        qnn.QuantReLU(bit_width=bits, **activation),
        nn.MaxPool2d(2),
        nn.Flatten(),
        qnn.QuantLinear(54, 5, bias=False, weight_bit_width=bits),
    )


def binary():
    signs = {"bias": False, "weight_quant": quant.SignedBinaryWeightPerTensorConst}
    return nn.Sequential(
        qnn.QuantIdentity(bit_width=8),
        qnn.QuantConv2d(3, 6, 3, **signs),
        nn.BatchNorm2d(6),
        qnn.QuantIdentity(act_quant=quant.SignedBinaryActPerTensorConst),
        nn.MaxPool2d(2),
        nn.Flatten(),
        qnn.QuantLinear(54, 5, **signs),
    )


def calibrated(model):
    model(torch.randn(16, 3, 8, 8))
    return model.eval()


def quantizers(path):
    """The kind of each, with its width and its attributes."""
    graph = onnx.load(path).graph
    values = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant":
            values[node.output[0]] = onnx.numpy_helper.to_array(node.attribute[0].t)

    def described(node):
        if node.op_type == "BipolarQuant":
            return (1,)
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        return (
            values[node.input[3]].item(),
            attributes["signed"],
            attributes["narrow"],
            attributes["rounding_mode"].upper().replace(b"ROUND_TO_ZERO", b"DOWN"),  # which is qonnx's word
        )

    return sorted(described(node) for node in graph.node if "Quant" in node.op_type)


MODELS = {
    "4 bits": lambda: with_bits(4),
    "2 bits": lambda: with_bits(2),
    "12 bits": lambda: with_bits(12),
    "floor": lambda: with_bits(3, float_to_int_impl_type="FLOOR"),
    "towards zero": lambda: with_bits(3, float_to_int_impl_type="ROUND_TO_ZERO"),
    "zero point": lambda: with_bits(5, act_quant=quant.ShiftedUint8ActPerTensorFloat),
    "binary": binary,
}


@pytest.mark.parametrize("name", MODELS)
def test_the_quantizers_are_those_that_brevitas_exports(name, tmp_path):
    from brevitas.export import export_qonnx

    model, x = calibrated(MODELS[name]()), torch.randn(2, 3, 8, 8)
    assert_same(consumers.qonnx(model, tmp_path, (x,))(x), model(x), 1e-5)
    saved = onnx.load(tmp_path / "m.onnx")
    onnx.checker.check_model(saved)
    assert len(saved.graph.input) == len(saved.graph.output) == 1
    layers = {"Conv", "Mul", "Add", "Relu", "MaxPool", "Reshape", "Transpose", "MatMul"}
    assert {node.op_type for node in saved.graph.node} <= {"Quant", "BipolarQuant", *layers}
    export_qonnx(model, x, tmp_path / "own.onnx", dynamo=False)
    assert quantizers(tmp_path / "m.onnx") == quantizers(tmp_path / "own.onnx")


def test_a_binary_network_runs_on_the_engine_without_state():
    model, x = calibrated(binary()), torch.randn(2, 3, 8, 8)
    engine = lowbeam.compile(model, (x,))
    assert_same(engine(x), model(x))
    assert len(lowbeam.inspect(model, (x,)).inputs) == 1


def test_integers_from_elsewhere_become_quant_nodes(tmp_path):
    model, x = calibrated(with_bits(4)), torch.randn(2, 3, 8, 8)
    lowbeam.compile(model, (x,)).save(tmp_path / "m.lbe")
    assert_same(consumers.qonnx(tmp_path / "m.lbe", tmp_path)(x), model(x), 1e-5)
    assert [bits for bits, *_ in quantizers(tmp_path / "m.onnx")][:4] == [4, 4, 4, 8]


def test_check_runs_it_on_qonnx():
    model = calibrated(with_bits(4))
    assert lowbeam.check(model, (torch.randn(2, 3, 8, 8),), target="qonnx").passed
