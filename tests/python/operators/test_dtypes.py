"""float8, the wider unsigned integers, and views as another dtype."""

import itertools
import math
import re

import lowbeam
import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from support import assert_same, consumers
from support.consumers import assert_agrees
from support.small_models import Function
from torch import randn

E4M3, E5M2 = FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2)
UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)
on_every_target = pytest.mark.parametrize("consumer", consumers.EVERY_TARGET)


def every_value(dtype):
    return torch.arange(256, dtype=torch.uint8).view(dtype)


@on_every_target
@pytest.mark.parametrize("dtype", FLOAT8)
def test_casts_to_float8_round_as_pytorch_does(dtype, consumer, tmp_path):
    values = every_value(dtype).float().nan_to_num(0, 0, 0).sort().values
    ties = (values[1:] + values[:-1]) / 2
    beyond = torch.tensor([464, 465, 61439, 61440, 1e30, math.inf, -math.inf, math.nan, 1e-30])
    x = torch.cat([values, ties, ties.nextafter(ties * 2), ties.nextafter(ties / 2), beyond])

    def rounded(x):
        return x.to(dtype).float(), torch.cat([x.to(dtype)[::2], x.half().to(dtype)]).float()

    assert_agrees(consumer, lambda x: rounded(x), [(x,)], tmp_path, tolerance=1e-30)


@pytest.mark.parametrize("rows", [1, 7, 30, 60])
@pytest.mark.parametrize("dtype", FLOAT8)
def test_matmuls_read_every_float8_value(dtype, rows):
    layer = torch.nn.Module()
    layer.register_buffer("weight", every_value(dtype)[:, None].repeat(1, 80))
    layer.forward = lambda x: F.linear(x, layer.weight.float() / 4)
    x = torch.rand(rows, 80)
    for run in (lowbeam.compile(layer, (x,)), lowbeam.optimize(layer)):
        torch.testing.assert_close(run(x), layer.forward(x), equal_nan=True, rtol=1e-5, atol=0)


class Stored(torch.nn.Module):
    def __init__(self, dtype=torch.float32):
        super().__init__()
        self.register_buffer("table", (randn(300, 256) * 20).to(E5M2))
        self.register_buffer("weight", (randn(512, 256) * 50).to(E4M3))
        self.register_buffer("scale", torch.rand(512, 1, dtype=dtype) / 50)
        self.register_buffer("bias", randn(512, dtype=dtype))

    def forward(self, ids):
        dtype = self.scale.dtype
        return F.linear(F.embedding(ids, self.table.to(dtype)), self.weight.to(dtype) * self.scale, self.bias).float()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_float8_weights_stay_one_byte_each(dtype, command, tmp_path):
    model, ids = Stored(dtype), torch.randint(300, (5,))
    count = model.table.numel() + model.weight.numel()
    engine = lowbeam.compile(model, (ids,))
    engine.save(tmp_path / "m.lbe")
    for run in (lowbeam.load(tmp_path / "m.lbe"), consumers.onnx(tmp_path / "m.lbe", tmp_path)):
        assert_same(run(ids), model(ids), 1e-4 if dtype == torch.float32 else 2e-2)
    assert all((tmp_path / name).stat().st_size < 1.1 * count for name in ("m.lbe", "m.onnx"))
    widest = command.output("inspect", tmp_path / "m.lbe", "--ir", "--optimized")
    assert not re.search(r"(float32|bfloat16)\[(256, 512|512, 256|300, 256)\]", widest)

    other = Stored(dtype)
    torch.save(other.state_dict(), tmp_path / "w.pt")
    save_file(model.state_dict(), tmp_path / "w.safetensors")
    for source, owner in ((tmp_path / "w.pt", other), (tmp_path / "w.safetensors", model)):
        engine.update_weights(source)
        assert_same(engine(ids), owner(ids), 2e-2)


@on_every_target
def test_scaled_matmul(consumer, tmp_path):
    weight, bias = (randn(32, 16) * 30).to(E4M3), randn(32)

    def scaled(x, rows, columns):
        left = x.to(E4M3)
        by_tensor = torch._scaled_mm(left, weight.t(), rows[0, 0], columns[0, 0], bias, out_dtype=torch.float32)
        return by_tensor, torch._scaled_mm(left, weight.t(), rows, columns, out_dtype=torch.float32)

    assert_agrees(consumer, scaled, [(randn(16, 16) * 9, torch.rand(16, 1), torch.rand(1, 32))], tmp_path)


@pytest.mark.parametrize("consumer", [consumers.saved, consumers.cuda, consumers.onnx])
@pytest.mark.parametrize("dtype", UNSIGNED)
def test_unsigned_integers_agree_with_numpy(dtype, consumer, tmp_path):
    """PyTorch can export more of these than it can run."""
    top = torch.iinfo(dtype).max
    edges = np.array([1, 2, 7, top // 2, top // 2 + 1, top // 2 + 9, top - 1, top], str(dtype).removeprefix("torch."))
    a, b = (np.array(side) for side in zip(*itertools.product(edges, edges), strict=True))

    def everything(x, y):
        moved = torch.where(x == y, x, y)[1::2], x.double(), (x.double() / 2).to(dtype), x.sort().values, x.amax()
        return x + y, x * y, x // y, x % y, x < y, torch.minimum(x, y), x ^ y, x >> 3, *moved

    moved = b[1::2], a.astype("f8"), (a.astype("f8") / 2).astype(a.dtype), np.sort(a), a.max()
    expected = a + b, a * b, a // b, a % b, a < b, np.minimum(a, b), a ^ b, a >> 3, *moved
    tensors = torch.from_numpy(a), torch.from_numpy(b)
    results = consumer(torch.export.export(Function(everything), tensors), tmp_path)(*tensors)
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_array_equal(got.numpy(), want, strict=True)


@pytest.mark.parametrize("dtype", FLOAT8 + UNSIGNED)
def test_they_go_in_and_out(dtype, command, tmp_path):
    x = torch.arange(12).view(3, 4).to(dtype)
    program = torch.export.export(Function(lambda x: x.t()), (x,))
    engine, expected = consumers.saved(program, tmp_path), x.t().float()
    save_file({"args_0": x}, tmp_path / "in.safetensors")
    command.output("run", tmp_path / "m.pt2", "--inputs", tmp_path / "in.safetensors", "-o", tmp_path / "o.safetensors")
    for result in (engine(x), load_file(tmp_path / "o.safetensors")["output_0"]):
        assert result.dtype == dtype
        assert torch.equal(result.float(), expected)
    assert np.array_equal(engine((x.float() if dtype in FLOAT8 else x).numpy()), expected)


@on_every_target
def test_views_as_another_dtype_keep_every_bit(consumer, tmp_path, request):
    consumers.expect_iree_to_fail(consumer, request)

    def viewed(words):
        kinds = (torch.uint8, E4M3, torch.int16, torch.float16, torch.float32, torch.int64)
        there_and_back = [words.view(kind).flip(0).view(torch.int32) for kind in kinds if kind != E4M3]
        floats = words.view(torch.float32)
        return (
            *there_and_back,
            words.view(torch.int8),
            words.view(torch.int64),
            floats.floor().nan_to_num().view(torch.int16),
        )

    calls = [(torch.randint(-(2**31), 2**31, (n, 64), dtype=torch.int32),) for n in (9, 2)]
    assert_agrees(consumer, viewed, calls, tmp_path, [[0]])


def test_an_old_opset_is_refused_before_anything_is_written(tmp_path):
    for function, opset in ((lambda x: x.view(torch.int32), 25), (lambda x: x.to(E4M3).float(), 18)):
        with pytest.raises(lowbeam.Error, match=f"from opset {opset + 1} on"):
            lowbeam.export(Function(function), tmp_path / "m.onnx", (randn(2),), opset=opset)
        assert not (tmp_path / "m.onnx").exists()
    stored = randn(4).half().view(torch.uint8)
    lowbeam.export(Function(lambda x: x * stored.view(torch.float16)), tmp_path / "m.onnx", (randn(4),))
    assert onnx.load(tmp_path / "m.onnx").opset_import[0].version == 20


def test_a_write_through_a_view_as_another_dtype_is_not_lost():
    def cleared(x):
        y = x.clone()
        y.view(torch.int32).zero_()
        return y

    with pytest.raises(lowbeam.Error, match="view of another dtype"):
        lowbeam.compile(Function(cleared), (randn(2),))
