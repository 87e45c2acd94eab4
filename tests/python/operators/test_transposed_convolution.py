"""Transposed convolutions with random geometry, since each kind is decomposed in its own way."""

import random
import re

import lowbeam
import pytest
import torch
from support import assert_same, consumers
from torch import nn
from torch.export import Dim


def random_layer(draw):
    rank = draw.choice([1, 2, 2, 3])
    groups = draw.choice([1, 1, 2])
    stride, size, dilation = (
        [draw.choice(choices) for _ in range(rank)] for choices in ([1, 2, 2, 3, 5], [1, 2, 3, 4, 10], [1, 1, 2])
    )
    padding = [draw.randint(0, (k - 1) * d // 2) for k, d in zip(size, dilation, strict=True)]
    extra = [draw.randrange(max(s, d)) for s, d in zip(stride, dilation, strict=True)]
    kind = getattr(nn, f"ConvTranspose{rank}d")
    return kind(3 * groups, draw.choice([2, 16]) * groups, size, stride, padding, extra, groups, dilation=dilation)


@pytest.mark.parametrize("target", [consumers.cpu, consumers.onnx])
@pytest.mark.parametrize("seed", range(20))
def test_random_geometry(seed, target, tmp_path):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    layer = random_layer(draw).requires_grad_(False)
    sizes = [2, layer.in_channels, *(draw.choice([1, 2, 5]) for _ in layer.stride[1:])]
    program = torch.export.export(layer, (torch.randn(*sizes, 4),), dynamic_shapes=[{len(sizes): Dim.DYNAMIC}])
    run = target(program, tmp_path)
    for length in 2, 7:
        x = torch.randn(*sizes, length)
        assert_same(run(x), layer(x))


def test_no_output_is_computed_and_then_cropped(command, tmp_path):
    model = nn.Sequential(nn.ConvTranspose2d(8, 16, 4), nn.ConvTranspose2d(16, 16, 4, 2, 1))
    z = torch.randn(2, 8, 1, 1)
    engine = lowbeam.compile(model, (z,))
    assert_same(engine(z), model(z))

    engine.save(tmp_path / "m.lbe")
    profile = command.run("bench", tmp_path / "m.lbe", "--profile", "--seconds", "0").stdout
    assert re.findall(r"patch_matmul\S* +(float32\[.*\])", profile) == ["float32[2, 4, 4, 16]"] * 4
