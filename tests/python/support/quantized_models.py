"""Models that Brevitas and torchao have quantized, and ways to see how lowbeam and ONNX Runtime run them."""

import collections
import re

import brevitas.nn as qnn
import lowbeam
import onnx
import onnxruntime
import torch
from brevitas.quant import Int8ActPerTensorFloat, Int8WeightPerChannelFloat, Int32Bias
from torch import nn
from torchao.quantization import pt2e
from torchao.quantization.pt2e import quantizer as annotations
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e


def calibrated(model, x):
    """On several batches. After just one, each scale is a simple fraction of some sum, and many sums are exact ties."""
    for batch in (x, torch.randn_like(x), torch.randn_like(x)):
        model.train()(batch)
    return model.eval()


def brevitas_cnn(bits):
    def convolution(before, after, size, **options):
        settings = {"weight_bit_width": bits, "weight_quant": Int8WeightPerChannelFloat, "bias_quant": Int32Bias}
        return qnn.QuantConv2d(before, after, size, bias=True, **settings, **options)

    def relu():
        return qnn.QuantReLU(bit_width=bits, return_quant_tensor=True)

    return nn.Sequential(
        qnn.QuantIdentity(return_quant_tensor=True),
        convolution(3, 16, 3, padding=1),
        relu(),
        nn.MaxPool2d(2),
        convolution(16, 24, 3, stride=2, padding=1),
        relu(),
        convolution(24, 8, 1),
        relu(),
        nn.Flatten(),
        qnn.QuantLinear(8 * 4 * 4, 10, weight_bit_width=bits, output_quant=Int8ActPerTensorFloat),
    )


class BrevitasBlock(nn.Module):
    def __init__(self, bits, width=32):
        super().__init__()
        parts = ("in_proj_input", "in_proj_weight", "out_proj_input", "out_proj_weight", "attn_output_weights", "v")
        widths = {f"{part}_bit_width": bits for part in (*parts, "q_scaled", "k_transposed")}
        self.attention = qnn.QuantMultiheadAttention(width, 2, batch_first=True, **widths)
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        settings = {"input_quant": Int8ActPerTensorFloat, "input_bit_width": bits, "weight_bit_width": bits}
        self.up, self.down = (
            qnn.QuantLinear(width, 2 * width, **settings),
            qnn.QuantLinear(2 * width, width, **settings),
        )

    def forward(self, x):
        normed = self.first_norm(x)
        x = x + self.attention(normed, normed, normed, need_weights=False)[0]
        return x + self.down(nn.functional.gelu(self.up(self.second_norm(x))))


class StaticQuantizer(annotations.Quantizer):
    """Asymmetric int8 activations around each convolution, linear layer and sum, and weights by channel."""

    def annotate(self, model):
        aten = torch.ops.aten
        spec = annotations.QuantizationSpec
        activation = spec(torch.int8, pt2e.MinMaxObserver, -128, 127, torch.per_tensor_affine)
        weight = spec(torch.int8, pt2e.PerChannelMinMaxObserver, -127, 127, torch.per_channel_symmetric, 0)
        for node in model.graph.nodes:
            if node.target in (aten.conv2d.default, aten.linear.default, aten.add.Tensor, aten.add_.Tensor):
                second = activation if "add" in node.name else weight
                inputs = {node.args[0]: activation, node.args[1]: second}
                last = next((user for user in node.users if "relu" in user.name), node)
                node.meta["quantization_annotation"] = annotations.QuantizationAnnotation(inputs, _annotated=True)
                last.meta.setdefault("quantization_annotation", annotations.QuantizationAnnotation(_annotated=True))
                last.meta["quantization_annotation"].output_qspec = activation
        return model

    def validate(self, model):
        pass


def by_pt2e(model, x, quantizer=None, sizes=None):
    prepared = prepare_pt2e(
        torch.export.export(model.eval(), (x,), dynamic_shapes=sizes).module(), quantizer or StaticQuantizer()
    )
    prepared(x)
    return convert_pt2e(prepared)


def layers_of(source, command, folder, *args, **options):
    """How `inspect` says that each runs: (arithmetic, reason)."""
    lowbeam.export(source, folder / "layers.lbe", *args, **options)
    table = (
        command.output("inspect", folder / "layers.lbe").partition("multiply integers\n")[2].partition("Weights:")[0]
    )
    return re.findall(r"  (int\d|int\d-weights|float)(?:  +(.*?))? *$", table, re.MULTILINE)


def fused_operators(path):
    """What ONNX Runtime makes of a file."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = f"{path}.fused.onnx"
    options.log_severity_level = 4
    onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return collections.Counter(node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node)


def relative_error(actual, expected):
    return float((torch.as_tensor(actual).float() - expected.float()).norm() / expected.float().norm())
