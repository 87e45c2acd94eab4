"""TOSA, run by IREE, and in the slow tests validated and run by Arm's own tools."""

import re

import lowbeam
import pytest
import torch
import torchvision
from support import assert_same, consumers, tosa_tools
from support.small_models import Function, Tagger, export_tagger, tagger_call
from torch import nn


def operators(path):
    """Each operator's name, with the element type of its first operand."""
    return re.findall(r'"tosa\.(\w+)"\(.* : \(tensor<(?:\d+x)*(\w+)>', path.read_text())


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.ReLU6(), nn.Conv2d(8, 8, 1))
        self.head = nn.Linear(8, 5)
        self.stem[1].weight.data[0], self.stem[1].bias.data[0] = 1e-12, 0.5  # a dead channel, which is all bias

    def forward(self, x):
        x = self.stem(x)
        return self.head((x + self.block(x)).relu().mean((2, 3)))


def test_a_dynamic_program_needs_its_sizes(command, tmp_path):
    model = Tagger().eval()
    torch.export.save(program := export_tagger(model), tmp_path / "m.pt2")
    with pytest.raises(lowbeam.Error, match=r"TOSA needs static sizes.*--size batch=N,length=N"):
        lowbeam.export(program, tmp_path / "m.mlir", target="tosa")
    call = tagger_call(2, 6)
    assert_same(consumers.tosa(program, tmp_path, sizes={"batch": 2, "length": 6})(*call), model(*call))
    names = [entry["name"] for entry in lowbeam.inspect(tmp_path / "m.pt2").sizes]
    command.output(
        "compile",
        tmp_path / "m.pt2",
        "-o",
        tmp_path / "c.mlir",
        "--target",
        "tosa",
        "--size",
        "{}=2,{}=6".format(*names),
    )
    assert operators(tmp_path / "c.mlir") == operators(tmp_path / "m.mlir")
    assert lowbeam.check(program, target="tosa", sizes={"batch": 1, "length": 4}).passed


def test_a_convolutional_network_is_transposed_only_at_its_input(tmp_path):
    model, x = Residual().eval(), torch.randn(2, 3, 18, 16)
    assert_same(consumers.tosa(model, tmp_path, (x,))(x), model(x))
    assert [name for name, _ in operators(tmp_path / "m.mlir")].count("transpose") == 1


def test_a_calibrated_model_is_all_integers_between_its_ends(tmp_path):
    model, x = Residual().eval(), torch.randn(4, 3, 18, 16)
    run = consumers.tosa(model, tmp_path, (x,), quantize="int8", calibration=[(x,)])
    found = operators(tmp_path / "m.mlir")
    layers = [each for each in found if re.search("conv|pool|matmul|add|reduce_sum", each[0])]
    assert {dtype for _, dtype in layers} == {"i8", "i32"}
    assert sum(name == "rescale" for name, _ in found) >= 6
    assert_same(run(x), model(x), 0.03)
    x[0, 0, 0, 0] = torch.nan
    assert run(x)[0].isnan().all()


def test_a_model_that_pytorch_quantized_keeps_its_integers(tmp_path):
    import torchao.quantization.pt2e.quantize_pt2e  # noqa: F401 - it defines the operators

    def rounded(x, scale, zero, limits=(0, 255, torch.uint8)):
        ops = torch.ops.quantized_decomposed
        return ops.dequantize_per_tensor(ops.quantize_per_tensor(x, scale, zero, *limits), scale, zero, *limits)

    def function(x):
        hidden = nn.functional.linear(rounded(x, 0.03, 120), rounded(weight, 0.02, 0, (-127, 127, torch.int8)), bias)
        return rounded(hidden.relu().flatten(1), 0.05, 0)

    weight, bias, x = torch.randn(7, 16), torch.randn(7), torch.randn(2, 3, 16)
    (result,) = consumers.tosa(torch.export.export(Function(function), (x,)), tmp_path)(x)
    assert {("matmul", "i8"), ("rescale", "i32")} <= set(operators(tmp_path / "m.mlir"))
    assert (result - function(x)).abs().max() < 0.051
    assert (result != function(x)).sum() <= 1


def test_stacked_linear_layers_pass_integers_on(tmp_path):
    model, x = nn.Sequential(nn.Linear(8, 9), nn.BatchNorm1d(9), nn.ReLU(), nn.Linear(9, 3)).eval(), torch.randn(16, 8)
    assert_same(consumers.tosa(model, tmp_path, (x,), quantize="int8", calibration=[(x,)])(x), model(x), 0.03)
    names = " ".join(name for name, _ in operators(tmp_path / "m.mlir"))
    assert "conv2d rescale conv2d" in names.replace(" reshape", "")


def test_a_float_bias_keeps_its_digits_beside_narrow_integers(tmp_path):
    import brevitas.nn as qnn

    layers = (
        qnn.QuantConv2d(3, 4, 3, weight_bit_width=2),
        qnn.QuantReLU(bit_width=2),
        qnn.QuantLinear(6, 5, weight_bit_width=2),
    )
    model, x = nn.Sequential(qnn.QuantIdentity(bit_width=2), *layers), torch.randn(2, 3, 8, 8)
    model(x)
    assert_same(consumers.tosa(model.eval(), tmp_path, (x,))(x), model(x))
    assert {("conv2d", "i8"), ("matmul", "i8")} <= set(operators(tmp_path / "m.mlir"))


def test_an_int64_that_outgrows_int32_is_not_passed_off_as_right(tmp_path):
    run = consumers.tosa(Function(lambda x: (x * 100_000 % 7).float()), tmp_path, (torch.arange(3),))
    assert run(torch.tensor([1, 2, 20_000]))[0].tolist() == [5, 3, 5]
    assert run(torch.tensor([1, 2, 30_000]))[0].isnan().all()
    with pytest.raises(lowbeam.Error, match="needs the integer 5000000000, and TOSA"):
        consumers.tosa(Function(lambda x: x + 5_000_000_000), tmp_path, (torch.arange(3),))


def spelled_out(x, y):
    whole = (9 * y).round() + 41
    return [
        *(f(x) for f in (torch.tan, torch.atan, torch.round, torch.trunc, torch.sqrt, torch.expm1, torch.log1p)),
        *(f(x, y) for f in (torch.div, torch.fmod, torch.pow)),
        x.pow(whole - 41),
        (7 * whole / whole).floor(),
        (1000 * x).fmod(0.1),
        (x * 0.5).round(),
        x * 0,
        x[10].expand(2, 2).amax(1),
        nn.functional.max_pool2d(x[10].expand(1, 2, 2), 2),
        (y.bfloat16() * 1000).float(),
        (y * 9).to(torch.int8) * 7,
    ]


def test_the_arithmetic_that_tosa_lacks(tmp_path):
    special = torch.tensor([0, -0.0, 1, -1, 3, 5, -5, 1e-6, 1.5708, torch.inf, -torch.inf, torch.nan])
    call = torch.cat([special, 3 * torch.randn(200)]), torch.randn(212).clamp(-3, 3)
    consumers.assert_agrees(consumers.tosa, spelled_out, [call], tmp_path)


@pytest.mark.slow
def test_the_reference_model_agrees_on_floats(tmp_path):
    def ordered(x, index):
        return x.sort(stable=True).values, x.index_add(1, index, x), x.cumsum(1), x[:, 1::3] / x.sum()

    call = torch.randn(2, 300), torch.randint(300, (300,))
    for model, args in (
        (Tagger().eval(), tagger_call(2, 6)),
        (Residual().eval(), (torch.randn(2, 3, 18, 16),)),
        (Function(ordered), call),
    ):
        lowbeam.export(model, tmp_path / "m.mlir", args, target="tosa")
        assert_same(tosa_tools.reference_model(tmp_path / "m.mlir")(*args), model(*args))


@pytest.mark.slow
def test_an_int8_resnet_has_the_labels_of_the_engine(tmp_path):
    import skimage.data
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    prepare = torchvision.models.ResNet18_Weights.DEFAULT.transforms()
    names = "chelsea", "coffee", "rocket", "astronaut"
    images = torch.stack([prepare(torch.from_numpy(getattr(skimage.data, name)()).permute(2, 0, 1)) for name in names])
    options = {"quantize": "int8", "calibration": [(images,), (images.flip(3),)]}
    lowbeam.export(model, tmp_path / "m.mlir", (images,), target="tosa", **options)
    assert {dtype for name, dtype in operators(tmp_path / "m.mlir") if "conv" in name} == {"i8"}
    (logits,) = tosa_tools.reference_model(tmp_path / "m.mlir")(images)
    assert logits.argmax(1).tolist() == lowbeam.compile(model, (images,), **options)(images).argmax(1).tolist()
