"""The layers that ONNX has a node for: the node is written where it means the same, and the answer holds either way."""

import itertools

import lowbeam
import onnx
import pytest
import torch
import torch.nn.functional as F
from support import assert_same, consumers
from support.small_models import Function
from torch import nn


def count_after_agreeing(model, calls, folder, operator, **options):
    """The number of such nodes. The sizes in which the calls differ are dynamic."""
    model = model if isinstance(model, nn.Module) else Function(model)
    lowbeam.export(model.eval(), folder / "m.onnx", calls[0], examples=calls[1:], **options)
    run = consumers.onnx_runtime(folder / "m.onnx")
    for call in calls:
        assert_same(run(*call), model(*call))
    return sum(node.op_type == operator for node in onnx.load(folder / "m.onnx").graph.node)


def batches(*shapes):
    return [(torch.randn(shape),) for shape in shapes]


@pytest.mark.parametrize("opset", [17, 20])
def test_resize(opset, tmp_path):
    def native(x):
        return [
            *(F.interpolate(x, scale_factor=factor, mode=mode) for factor in (2, 0.5) for mode in modes),
            *(
                F.interpolate(x, size, mode=mode, align_corners=aligns)
                for size in ((7, 13), (1, 3))
                for mode in modes[2:]
                for aligns in (False, True)
            ),
            F.interpolate(x, scale_factor=(2.5, 0.75), mode="bilinear"),
            F.interpolate(x[:, :, 0], 9, mode="linear"),
            F.interpolate(x[None], scale_factor=2, mode="trilinear"),
        ]

    def other(x):
        return F.interpolate(x, (41, 123)), F.interpolate(x, scale_factor=1.3, mode="bilinear")

    modes = "nearest", "nearest-exact", "bilinear", "bicubic"
    calls = batches((2, 3, 6, 8), (1, 3, 9, 5))
    assert count_after_agreeing(native, calls, tmp_path, "Resize", opset=opset) == 19
    assert count_after_agreeing(other, calls, tmp_path, "Resize", opset=opset) == 0


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_a_static_resize_picks_the_pixels_that_pytorch_does(mode, tmp_path):
    def every_size(x):
        return [
            F.interpolate(x[..., :length], (1, count), mode=mode) for length in (2, 6, 14, 26) for count in range(1, 90)
        ]

    assert 250 < count_after_agreeing(every_size, batches((1, 1, 1, 26)), tmp_path, "Resize") < 356


@pytest.mark.parametrize("opset", [17, 20])
def test_grid_sample(opset, tmp_path):
    def samples(x, grid):
        ways = itertools.product(("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection"), (False, True))
        volume = F.grid_sample(x[:, None], torch.cat([grid, grid[..., :1]], -1)[:, None], align_corners=False)
        return [F.grid_sample(x, grid, *way) for way in ways], volume

    calls = [(torch.randn(n, 3, h, 7), 1.5 * torch.randn(n, 4, 9, 2)) for n, h in ((2, 5), (3, 8), (1, 1))]
    calls[0][1].mul_(4).round_().div_(4)  # so that some points are ties
    assert count_after_agreeing(samples, calls, tmp_path, "GridSample", opset=opset) == 12 + (opset == 20)


def test_grid_sample_far_outside_the_image(tmp_path):
    def samples(x, grid):
        return [
            F.grid_sample(x, grid, mode, pad, False) for mode in ("bilinear", "nearest") for pad in ("zeros", "border")
        ]

    grid = torch.tensor([[[[far, 0] for far in (torch.nan, torch.inf, -1e20, 1e10, 0.5)]]])
    call = torch.randn(1, 2, 5, 6), grid
    assert count_after_agreeing(samples, [call], tmp_path, "GridSample") == 4
    assert_same(lowbeam.compile(Function(samples), call)(*call), samples(*call))


def test_an_empty_batch(tmp_path):
    for layer in nn.LSTM(4, 5, batch_first=True), nn.GRU(4, 5, batch_first=True), nn.GroupNorm(2, 4):
        lowbeam.export(layer, tmp_path / "m.onnx", (torch.randn(2, 4, 4),), dynamic_shapes=({0: "batch"},), opset=21)
        for x in torch.randn(0, 4, 4), torch.randn(3, 4, 4):
            assert_same(consumers.onnx_runtime(tmp_path / "m.onnx")(x), layer(x))


@pytest.mark.parametrize(
    ("layer", "count"),
    [
        (lambda: nn.ConvTranspose2d(4, 6, (4, 3), 2, 1, (0, 1), groups=2), 1),
        (lambda: nn.ConvTranspose2d(4, 3, 2, 3, dilation=2, bias=False), 1),
        (lambda: nn.ConvTranspose2d(4, 3, 3, 1, output_padding=1, dilation=2), 0),
    ],
)
def test_conv_transpose(layer, count, tmp_path):
    assert count_after_agreeing(layer(), batches((2, 4, 5, 3), (1, 4, 2, 8)), tmp_path, "ConvTranspose") == count


def test_a_batch_norm_is_folded_into_a_conv_transpose(tmp_path):
    model = nn.Sequential(nn.ConvTranspose2d(4, 3, 2, 2), nn.BatchNorm2d(3))
    model(torch.randn(8, 4, 5, 3))
    assert count_after_agreeing(model, batches((2, 4, 5, 3)), tmp_path, "Mul") == 0


@pytest.mark.parametrize(
    ("layer", "operator", "count"),
    [
        (lambda: nn.LSTM(4, 5, 2, bidirectional=True), "LSTM", 2),
        (lambda: nn.LSTM(4, 5, bias=False, batch_first=True), "LSTM", 1),
        (lambda: nn.GRU(4, 5, 2, bidirectional=True, batch_first=True), "GRU", 2),
        (lambda: nn.RNN(4, 5), "RNN", 1),
        (lambda: nn.LSTM(4, 5, proj_size=3), "Loop", 1),
    ],
)
def test_recurrent_layers(layer, operator, count, tmp_path):
    calls = batches((6, 2, 4), (3, 5, 4), (1, 1, 4))
    calls[1][0][1, 1, 1] = torch.nan
    assert count_after_agreeing(layer(), calls, tmp_path, operator, opset=17) == count


@pytest.mark.parametrize(
    ("groups", "opset", "operator"),
    [(2, 17, "InstanceNormalization"), (2, 21, "GroupNormalization"), (6, 21, "InstanceNormalization")],
)
def test_group_norm(groups, opset, operator, tmp_path):
    layer = nn.GroupNorm(groups, 6)
    layer.weight.normal_(), layer.bias.normal_()
    calls = [(x + 30,) for (x,) in batches((2, 6, 5, 4), (1, 6, 700, 700))]
    assert count_after_agreeing(layer, calls[:1], tmp_path, operator, opset=opset) == 1
    assert count_after_agreeing(layer, calls, tmp_path, operator, opset=opset) == 0
    assert count_after_agreeing(layer, calls[:1], tmp_path, operator, opset=opset, decompose=["group_norm"]) == 0


def test_dft(tmp_path):
    def spectra(x):
        there = torch.fft.rfft(x, 64)
        return torch.view_as_real(there), torch.fft.irfft(there * 2), torch.fft.fft(x, 100).abs()

    assert count_after_agreeing(spectra, batches((2, 3, 70), (4, 3, 70)), tmp_path, "DFT") == 2


def test_each_expert_multiplies_only_its_own_rows(tmp_path):
    def experts(x, ends):
        return torch._grouped_mm(x, weight, ends)[:5]

    weight = torch.randn(3, 8, 16).bfloat16()
    model = Function(lambda x, ends: experts(x.bfloat16(), ends).float())
    calls = [(torch.randn(n, 8), torch.tensor(ends).int()) for n, ends in ((7, (2, 2, 7)), (9, (0, 4, 6)))]
    lowbeam.export(model, tmp_path / "m.onnx", calls[0], examples=calls[1:])
    for call in calls:
        assert_same(consumers.onnx_runtime(tmp_path / "m.onnx")(*call), model(*call), 2e-2)
    nodes = onnx.load(tmp_path / "m.onnx").graph.node
    assert sum(node.op_type == "MatMul" for node in nodes) == 3


def test_opset_17_has_reductions_and_scatters_but_no_bitwise_operators(tmp_path):
    def function(x, index):
        return x.amax(1), x.prod(0), x.scatter_reduce(0, index, 2 * x, "amax")

    calls = [(torch.randn(n, 3), torch.randint(n, (n, 3))) for n in (5, 90)]
    assert count_after_agreeing(function, calls, tmp_path, "ScatterElements", opset=17) == 0
    assert onnx.load(tmp_path / "m.onnx").ir_version == 8
    with pytest.raises(lowbeam.Error, match="bitwise operators from opset 18 on"):
        lowbeam.export(Function(lambda x: x & 5), tmp_path / "m.onnx", (torch.arange(3),), opset=17)
