"""NaNs and infinities in quantized models."""

from math import inf, nan

import lowbeam
import pytest
import torch
from support import assert_same, consumers
from support.quantized_models import BrevitasBlock, brevitas_cnn, calibrated, layers_of
from support.small_models import Function
from torch import nn
from torch.nn import functional as F


def rounded(x, scale=1 / 16, zero=128):
    """Its default scale is a power of two, so every sum below is exact, and no tie can go another way."""
    return ((x / scale + zero).round().clamp(0, 255) - zero) * scale


class WrittenOut(nn.Module):
    def __init__(self):
        super().__init__()
        for name, shape in {"dense": (8, 4, 3, 3), "grouped": (8, 4, 1, 2), "matrix": (5, 8)}.items():
            self.register_buffer(name, torch.randint(-9, 9, shape, dtype=torch.int8))
        self.bias = nn.Parameter(torch.arange(8) / 4)

    def forward(self, x):
        first = rounded(x)
        y = F.conv2d(first, self.dense.float() / 64, self.bias, stride=(1, 2), padding=(2, 1), dilation=(2, 1))
        y = F.max_pool2d(rounded(y).relu(), 2)
        z = rounded(F.conv2d(y, self.grouped.float() * 0.125, groups=2) + y[..., 1:])
        rows = z.flatten(2).mT
        by_row = rounded(x, x.abs().amax(-1, True) / 127)
        return first, z, rounded(rows @ (self.matrix.float() * 0.125).T), rows @ rows.mT, by_row.isnan()


@pytest.mark.parametrize("consumer", [consumers.cpu, consumers.cuda, consumers.onnx, consumers.fx, consumers.linalg])
def test_a_nan_goes_through_written_out_quantizers_as_in_pytorch(consumer, tmp_path):
    model, x = WrittenOut(), torch.randn(3, 4, 12, 20)
    engine = consumer(torch.export.export(model, (x,)), tmp_path)
    x[0, 1, 3, 4], x[1, 2, 11, 19], x[1, 0, 0, 0], x[2, 3, 5, 5], x[2, 0, 1] = nan, nan, inf, -inf, 0
    assert_same(engine(x), model(x))


def test_a_nan_among_the_weights_is_not_lost():
    model, x = WrittenOut(), torch.randn(1, 4, 12, 20)
    engine = lowbeam.compile(model, (x,))
    model.bias.data[2] = nan
    assert_same(lowbeam.compile(model, (x,))(x), model(x))
    with pytest.raises(lowbeam.Error, match="the weight 'bias' holds a NaN, which the model's quantizers would lose"):
        engine.update_weights({"bias": model.bias})


@pytest.mark.parametrize(("make", "shape"), [(brevitas_cnn, (3, 3, 16, 16)), (BrevitasBlock, (3, 9, 32))])
def test_a_nan_goes_through_brevitas(make, shape):
    x = torch.randn(shape)
    model = calibrated(make(8), x)
    engine = lowbeam.compile(model, (x,))
    x[1].view(-1)[7] = nan
    assert engine(x).isnan().flatten(1).float().mean(1).tolist() == [0, 1, 0]


@pytest.mark.parametrize("limits", [(0, 255), (-128, 127), (3, 90)])
def test_fake_quantization_gives_a_nan_the_lowest_level(limits):
    x = torch.tensor([nan, inf, -inf, 1.0])
    function = Function(lambda x: torch.fake_quantize_per_tensor_affine(x, 0.1, 10, *limits))
    assert_same(lowbeam.compile(function, (x,))(x), function(x))


def with_large_weights(layer):
    """None of them is rounded to 0, which would make NaN of an infinity."""
    layer.weight.data = (torch.rand_like(layer.weight) + 1) * torch.randn_like(layer.weight).sign()
    return layer


def assert_same_but_for_rounding(actual, expected):
    assert torch.equal(actual.isnan(), expected.isnan())
    assert torch.equal(actual[expected.isinf()], expected[expected.isinf()])
    is_finite = expected.isfinite()
    assert (actual[is_finite] - expected[is_finite]).norm() <= 0.12 * expected[is_finite].norm()


@pytest.mark.parametrize("scheme", ["int8", "int8-weights", "int4-weights"])
@pytest.mark.parametrize("width", [70, 600], ids=["plain", "vocabulary"])
def test_an_infinity_stays_one_in_a_quantized_matmul(scheme, width):
    model, x = with_large_weights(nn.Linear(64, width)), torch.randn(40, 64)
    engine = lowbeam.compile(model, (x,), dynamic_shapes=({0: "rows"},), quantize=scheme)
    x[0, 5], x[2, 63], x[3, 1], x[30, 0] = inf, -inf, nan, inf
    for rows in (1, 2, 5, 12, 40):
        assert_same_but_for_rounding(engine(x[:rows]), model(x[:rows]))


@pytest.mark.parametrize("scheme", ["int8", "int8-weights"])
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv2d(24, 24, 3, padding=1), (3, 24, 9, 7)),
        (nn.Conv2d(64, 64, 1, stride=2), (3, 64, 9, 7)),
        (nn.Conv1d(48, 32, 3).half(), (3, 48, 11)),
    ],
)
def test_an_infinity_or_a_nan_stays_in_its_windows_in_a_quantized_convolution(scheme, layer, shape, command, tmp_path):
    model, x = with_large_weights(layer), torch.randn(shape).to(layer.weight.dtype)
    lowbeam.export(model, tmp_path / "m.lbe", (x,), quantize=scheme)
    assert [arithmetic for arithmetic, _ in layers_of(tmp_path / "m.lbe", command, tmp_path)] == [scheme]
    x[0, 3].view(-1)[2], x[2, 5].view(-1)[-1] = inf, nan
    for engine in (lowbeam.load(tmp_path / "m.lbe"), lowbeam.decompose(tmp_path / "m.lbe")):
        assert_same_but_for_rounding(engine(x).float(), model(x).float())


@pytest.mark.parametrize("scheme", ["int8", "int8-weights", "int4-weights"])
@pytest.mark.parametrize(("shape", "has_bias"), [((5, 64), False), ((2, 5, 64), True), ((1, 64), True)])
def test_a_nan_survives_a_quantized_matmul_in_onnx_runtime(scheme, shape, has_bias, tmp_path):
    model, x = with_large_weights(nn.Linear(64, 70, has_bias)), torch.randn(shape)
    lowbeam.export(model, tmp_path / "m.onnx", (x,), quantize=scheme)
    x[..., 0, 9] = x[..., -1, 63] = nan
    assert_same_but_for_rounding(*consumers.onnx_runtime(tmp_path / "m.onnx")(x), model(x))
