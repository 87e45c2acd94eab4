"""Long sums, extreme values and NaNs, and Fourier transforms of awkward lengths."""

from math import inf, nan

import lowbeam
import pytest
import torch
from support import assert_same, consumers
from support.small_models import Function
from torch import nn
from torch.export import Dim
from torch.nn import functional as F

ENGINES = [consumers.cpu, consumers.cuda]


def run(consumer, function, x, folder):
    return consumer(torch.export.export(Function(function), (x,)), folder)(x)


def error_of(actual, exact):
    return float((actual.double() - exact).abs().max() / exact.abs().max())


@pytest.mark.parametrize("marker", [nan, inf, -9999.0, 1e30])
@pytest.mark.parametrize(("side", "filters"), [(7, 64), (30, 40), (30, 1)])
def test_a_marked_pixel_spoils_only_the_windows_that_hold_it(marker, side, filters):
    model, x = nn.Conv2d(64, filters, 3, padding=1), torch.rand(2, 64, side, side)
    engine = lowbeam.compile(model, (x,))
    is_marked = torch.zeros(2, 1, side, side)
    is_marked[0, 0, 3, 4] = is_marked[1, 0, -1, 0] = 1
    x[:, 5:6].masked_fill_(is_marked > 0, marker)
    is_touched = F.max_pool2d(is_marked, 3, 1, 1) > 0
    actual, expected = engine(x), model(x)
    assert_same(actual.masked_fill(is_touched, 0), expected.masked_fill(is_touched, 0))
    assert_same(actual, expected)


@pytest.mark.parametrize("outlier", [inf, 1e6])
def test_an_outlying_weight_spoils_only_the_results_that_it_is_part_of(outlier):
    model, x = nn.Conv2d(32, 32, 3), torch.rand(1, 32, 30, 30)
    x[:, 7] *= (torch.rand(30, 30) < 0.2) | (outlier == inf)
    engine = lowbeam.compile(model, (x,))
    model.weight.data[3, 7, 1, 2] = outlier
    engine.update_weights(model.state_dict())
    torch.testing.assert_close(engine(x), model(x), rtol=1e-4, atol=1e-4)


STATISTICS = {
    "sums": lambda x: (x.sum(), x.sum((2, 3)), x.sum(2), x.mean((0, 1, 2)), x[..., ::3].sum((1, 3))),
    "channels_last": lambda x: (x.movedim(1, -1).contiguous().mean((1, 2)),),
    "variances": lambda x: (x.var(), x.var((2, 3)), x.std(2), x.std((0, 2, 3), correction=0)),
    "norms": lambda x: (F.instance_norm(x), F.group_norm(x, 4), F.layer_norm(x, x.shape[1:])),
    "pools": lambda x: (F.avg_pool2d(x, 100), F.adaptive_avg_pool2d(x, 3)),
    "scans": lambda x: (x.flatten().cumsum(0), x.cumsum(2), x.flatten(2).mT.softmax(1)),
}


@pytest.mark.parametrize("consumer", ENGINES)
@pytest.mark.parametrize("name", STATISTICS)
def test_long_sums_are_about_as_accurate_as_in_pytorch(name, consumer, tmp_path):
    side = 400 if consumer is consumers.cpu else 100
    shape = (1, 16, side, side)
    function = STATISTICS[name]
    nearly_flat = torch.full(shape, 0.7).masked_fill(torch.rand(shape) < 0.02, 0.1)
    engine = consumer(torch.export.export(Function(function), (nearly_flat,)), tmp_path)
    for x in (nearly_flat, 1000 + 0.01 * torch.rand(shape)):
        for actual, eager, exact in zip(engine(x), function(x), function(x.double()), strict=True):
            assert error_of(actual, exact) < 4 * error_of(eager, exact) + 1e-6


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_long_sums_in_other_dtypes(dtype, tmp_path):
    def function(x):
        return x.mean(0), x.mean(), x.var(0), F.instance_norm(x.T[None])[..., :9]

    x = (0.7 + 0.1 * (torch.rand(200_000, 16) < 0.1)).to(dtype)
    tolerance = 1e-13 if dtype == torch.float64 else 2 * torch.finfo(dtype).eps
    for actual, exact in zip(run(consumers.cpu, function, x, tmp_path)[:3], function(x.double()), strict=False):
        assert error_of(actual, exact) < (1e-11 if dtype == torch.float64 and exact.dim() else tolerance)


def test_sums_do_not_overflow_when_a_model_is_narrowed():
    model = nn.Sequential(nn.Conv2d(2, 16, 1), nn.GroupNorm(4, 16), nn.ReLU(), nn.AdaptiveAvgPool2d(1))
    x = 5 + 5 * torch.rand(1, 2, 400, 400)
    assert_same(lowbeam.compile(model, (x,), precision="float16")(x), model(x), 1e-2)


@pytest.mark.parametrize("consumer", [*ENGINES, consumers.onnx, consumers.fx])
def test_deviations_neither_overflow_nor_vanish(consumer, tmp_path):
    x = torch.randn(5, 500) * torch.tensor([[1e-25], [1e-15], [1], [1e18], [1e37]])
    actual = run(consumer, lambda x: (x.std(1), x.var(1), x.T.std(0)), x, tmp_path)
    torch.testing.assert_close(list(actual), [x.std(1), x.var(1), x.std(1)], rtol=1e-5, atol=0)


def test_a_layer_norm_that_is_written_with_var_is_one_step(command, tmp_path):
    def norm(x):
        return (x - x.mean(-1, keepdim=True)) / (x.var(-1, keepdim=True, correction=0) + 1e-5).sqrt()

    x = torch.randn(3, 40)
    module = lowbeam.decompose(torch.export.export(Function(norm), (x,)))
    assert torch.ops.aten.abs.default not in [node.target for node in module.graph.nodes]
    assert_same(module(x), norm(x))


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_antialiasing_spreads_a_nan_no_further_than_its_filter(mode):
    def resize(x):
        return [
            F.interpolate(x, (11, 50), mode=mode, antialias=True),
            F.interpolate(x, (1, 7), mode=mode, antialias=True, align_corners=True),
            F.interpolate(x, scale_factor=0.3, mode=mode, antialias=True),
        ]

    calls = [torch.rand(2, 3, 37, 29), torch.rand(2, 3, 11, 64)]
    engine = lowbeam.compile(Function(resize), calls[:1], dynamic_shapes={"args": ({2: "h", 3: "w"},)})
    for x in calls:
        x[0, 1, 5, 20] = nan
        assert_same(engine(x), resize(x))


def transforms(x):
    z = torch.complex(x, x.flip(-1))
    spectra = torch.fft.rfft(x), torch.fft.ifft(z, norm="ortho"), torch.fft.fft(x.T, dim=0)
    return *map(torch.view_as_real, spectra), torch.fft.irfft(z, x.shape[-1])


@pytest.mark.parametrize("length", [1031, 2 * 1031, 100_003])
def test_fourier_transforms_of_a_length_with_a_large_prime_factor(length, tmp_path):
    x = torch.randn(2, length)
    assert_same(run(consumers.cpu, transforms, x, tmp_path), transforms(x), 1e-5)


@pytest.mark.parametrize(
    "consumer", [*ENGINES, consumers.onnx, consumers.fx, pytest.param(consumers.linalg, marks=pytest.mark.slow)]
)
def test_fourier_transforms_of_any_length(consumer, tmp_path):
    function = transforms if consumer is consumers.cpu else lambda x: transforms(x)[:1]
    program = torch.export.export(
        Function(function), (torch.randn(2, 9),), dynamic_shapes={"args": ({1: Dim.DYNAMIC},)}
    )
    engine = consumer(program, tmp_path)
    for length in (3, 33, 2049, *([100_003, 300_000] if consumer is consumers.cpu else [])):
        x = torch.randn(2, length)
        assert_same(engine(x), function(x), 1e-5)


def test_a_long_transform_in_float64_and_in_frames(tmp_path):
    def frames(x):
        return torch.stft(x, 1033, 400, window=torch.hann_window(1033, dtype=x.dtype), return_complex=True).abs()

    x = torch.randn(3000, dtype=torch.float64)
    assert_same(run(consumers.cpu, frames, x, tmp_path), frames(x))


def test_the_first_frequency_of_a_real_signal_is_real(tmp_path):
    x = -torch.rand(20, 1031)
    assert_same(run(consumers.cpu, lambda x: torch.fft.rfft(x)[:, 0].angle(), x, tmp_path), torch.full((20,), torch.pi))
